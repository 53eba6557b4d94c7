"""ONNX Runtime on the CPU, on buffers that are allocated once."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cosem_bench.errors import InputError, require
from cosem_bench.formats.result import RunnerInfo
from cosem_bench.runtime.runner import state_pairs

_DTYPES = {"float": "float32", "float16": "float16", "uint8": "uint8", "int32": "int32", "bool": "bool"}


class OrtCpuRunner:
    def __init__(
        self,
        graph: Path | bytes,
        *,
        simulated: bool = False,
        threads: int | None = None,
        profile_prefix: str | None = None,
    ) -> None:
        ort = require("onnxruntime", "cpu")
        self.graph = graph
        options = ort.SessionOptions()
        options.log_severity_level = 4  # every error is also raised
        options.intra_op_num_threads = threads or 0
        # Else idle threads spin between frames, and take cores from decoding and from other engines.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if simulated:
            # Fusing Q/DQ into the CPU's integer kernels would replace the rounding to be imitated.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        if profile_prefix is not None:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        source = graph if isinstance(graph, bytes) else os.fspath(graph)
        name = "The graph" if isinstance(graph, bytes) else str(graph)
        try:
            self.session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise InputError(f"{name} does not load in ONNX Runtime ({error}). Export it again.") from error
        self.info = RunnerInfo(
            runtime="onnxruntime", version=ort.__version__, device="cpu", threads=threads, simulated=simulated
        )

        self.inputs = host_buffers(self.session.get_inputs(), name)
        self.outputs = host_buffers(self.session.get_outputs(), name)
        pairs = state_pairs(self.inputs)
        if missing := set(pairs.values()) - set(self.outputs):
            raise InputError(f"{name} has no output {min(missing)}. Export it again.")
        # Two copies of the state take turns as input and output, so none is ever copied.
        old = {name: self.inputs.pop(name) for name in pairs}
        new = {name: self.outputs.pop(source) for name, source in pairs.items()}
        self._state = [*old.values(), *new.values()]
        self._bindings = [
            self._bind(ort, self.inputs | read, self.outputs | {pairs[name]: write[name] for name in pairs})
            for read, write in ((old, new), (new, old))
        ]

    def run(self, keep_state: bool = False) -> None:
        self.session.run_with_iobinding(self._bindings[0])
        if not keep_state:
            self._bindings.reverse()

    def reset(self) -> None:
        for buffer in self._state:
            buffer.fill(0)

    def device_times_ms(self) -> Mapping[str, float]:
        return {}

    def close(self) -> None:
        self._bindings, self._state, self.session = [], [], None

    def _bind(self, ort: Any, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> Any:
        binding = self.session.io_binding()
        for name, buffer in inputs.items():
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(buffer))
        for name, buffer in outputs.items():
            binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(buffer))
        return binding


def host_buffers(tensors: list[Any], graph_name: str) -> dict[str, np.ndarray]:
    """Zeros for each of a session's inputs or outputs."""
    buffers = {}
    for tensor in tensors:
        dtype = _DTYPES.get(tensor.type.removeprefix("tensor(").removesuffix(")"))
        if dtype is None or not all(isinstance(side, int) for side in tensor.shape):
            raise InputError(
                f"{graph_name} is not one of our graphs: {tensor.name} is {tensor.type} {tensor.shape}. "
                "Adapt it with `cosem-bench wrap`."
            )
        buffers[tensor.name] = np.zeros(tensor.shape, dtype)
    return buffers
