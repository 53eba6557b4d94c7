"""The PyTorch model on a GPU, eager or as one captured CUDA graph."""

import copy
from contextlib import ExitStack
from typing import Any

from cosem_bench.errors import require
from cosem_bench.runtime.cuda.executor import Executor, Tensor
from cosem_bench.runtime.cuda.with_torch import TorchDevice


class TorchCudaRunner(Executor):
    """Runs a copy of `step`: a module with `input_names`, `output_names` and `example_inputs()`."""

    def __init__(self, step: Any, captured: bool = True) -> None:
        self._torch = torch = require("torch", "export")
        device = TorchDevice()
        super().__init__(device)
        with ExitStack() as on_error:
            on_error.callback(self.close)
            with device.current():
                self._step = copy.deepcopy(step).eval().to(device.place)
                examples = [example.to(device.place) for example in step.example_inputs()]
                inputs = dict(zip(step.input_names, examples, strict=True))
                outputs = dict(zip(step.output_names, self._forward(examples), strict=True))
                self.allocate(_describe(inputs), _describe(outputs))

            def buffer(name: str, like: Any) -> Any:
                return device.bytes_at(self.addresses[name], like.nbytes).view(like.dtype).view(like.shape)

            self._sources = [buffer(name, like) for name, like in inputs.items()]
            self._targets = [buffer(name, like) for name, like in outputs.items()]
            self.start(self._compute, runtime="pytorch", version=str(torch.__version__), capture=captured)
            on_error.pop_all()

    @property
    def device_memory_mb(self) -> float:
        """The most that PyTorch has held on the GPU in this process."""
        return self._torch.cuda.max_memory_allocated(0) / 1e6

    def _forward(self, inputs: list[Any]) -> tuple[Any, ...]:
        # cuDNN rounds FP32 to TF32 unless told not to.
        exact = self._torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
        with self._torch.no_grad(), exact:
            return self._step(*inputs)

    def _compute(self) -> None:
        for target, value in zip(self._targets, self._forward(self._sources), strict=True):
            target.copy_(value)

    def close(self) -> None:
        super().close()
        self._step, self._sources, self._targets = None, [], []


def _describe(tensors: dict[str, Any]) -> dict[str, Tensor]:
    return {
        name: Tensor(tuple(tensor.shape), tensor.new_empty(0, device="cpu").numpy().dtype)
        for name, tensor in tensors.items()
    }
