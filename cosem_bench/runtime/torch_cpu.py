"""The reference: PyTorch on the CPU."""

from collections.abc import Mapping

import torch

from cosem_bench.formats.result import RunnerInfo
from cosem_bench.model.step import Step
from cosem_bench.runtime.runner import state_pairs


class TorchCpuRunner:
    def __init__(self, step: Step) -> None:
        # oneDNN convolves this layout without reordering it first.
        self.step = step.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.info = RunnerInfo(
            runtime="pytorch", version=torch.__version__, device="cpu", threads=torch.get_num_threads()
        )
        self._tensors = dict(zip(step.input_names, step.example_inputs(), strict=True))
        self._pairs = state_pairs(step.input_names)
        self.inputs = {name: x.numpy() for name, x in self._tensors.items() if name not in self._pairs}
        self.outputs = {
            name: x.numpy() for name, x in self._forward().items() if name not in self._pairs.values()
        }

    def run(self, keep_state: bool = False) -> None:
        results = self._forward()
        for name, buffer in self.outputs.items():
            buffer[...] = results[name].numpy()
        if not keep_state:
            self._tensors.update({name: results[source] for name, source in self._pairs.items()})

    def reset(self) -> None:
        self._tensors.update({name: torch.zeros_like(self._tensors[name]) for name in self._pairs})

    def device_times_ms(self) -> Mapping[str, float]:
        return {}

    def close(self) -> None:
        """Python frees what this holds."""

    @torch.no_grad()
    def _forward(self) -> dict[str, torch.Tensor]:
        return dict(zip(self.step.output_names, self.step(*self._tensors.values()), strict=True))
