"""ONNX Runtime's CUDA provider, bound to the CUDA executor's buffers and stream."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cosem_bench.errors import InputError, MissingRequirement, require
from cosem_bench.runtime.cuda import CudaError, open_device
from cosem_bench.runtime.cuda.executor import Executor, Tensor
from cosem_bench.runtime.ort_cpu import host_buffers

_PROVIDER = "CUDAExecutionProvider"
_REPAIR = (
    "Remove both onnxruntime and onnxruntime-gpu, install the second alone, and run `cosem-bench doctor`."
)


class OrtCudaRunner(Executor):
    """Every node runs on the GPU, or the graph is refused."""

    def __init__(
        self, graph: Path, cuda: str = "cuda-bindings", *, profile_prefix: str | None = None
    ) -> None:
        self.graph, self.cuda = graph, cuda
        ort = require("onnxruntime", "gpu")
        if _PROVIDER not in ort.get_available_providers():
            raise MissingRequirement(
                f"This ONNX Runtime ({ort.__version__}) has no CUDA provider. {_REPAIR} "
                "Or leave out --device, to run on the CPU."
            )
        super().__init__(open_device(cuda))
        with ExitStack() as on_error:
            on_error.callback(self.close)
            with self.device.current():
                self.session = self._open_session(ort, profile_prefix)
            inputs, outputs = (
                self._describe(self.session.get_inputs()),
                self._describe(self.session.get_outputs()),
            )
            self.allocate(inputs, outputs)
            self._binding = self.session.io_binding()
            for bind, tensors in ((self._binding.bind_input, inputs), (self._binding.bind_output, outputs)):
                for name, (shape, dtype) in tensors.items():
                    bind(name, "cuda", 0, dtype.type, shape, self.addresses[name])
            # Its run waits for the stream, which a capture forbids.
            self.start(self._compute, runtime="onnxruntime", version=ort.__version__, capture=False)
            on_error.pop_all()

    def _open_session(self, ort: Any, profile_prefix: str | None) -> Any:
        options = ort.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if profile_prefix is not None:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        settings = {"device_id": "0", "use_tf32": "0", "user_compute_stream": str(self.device.stream)}
        ort.preload_dlls()  # finds CUDA and cuDNN where pip put them
        try:
            session = ort.InferenceSession(
                os.fspath(self.graph), options, providers=[(_PROVIDER, settings)], enable_fallback=0
            )
        except Exception as error:  # its errors share no base class
            raise InputError(
                f"{self.graph} does not load wholly on ONNX Runtime's CUDA provider ({error}). "
                "Choose fp32.onnx or fp16.onnx, or build a plan. If those fail too, run `cosem-bench doctor`."
            ) from error
        # A provider whose libraries do not load is dropped with only a warning.
        if session.get_providers()[0] != _PROVIDER:
            raise MissingRequirement(f"ONNX Runtime's CUDA provider did not start. {_REPAIR}")
        session.disable_fallback()
        return session

    def _describe(self, tensors: list[Any]) -> dict[str, Tensor]:
        return {name: Tensor(x.shape, x.dtype) for name, x in host_buffers(tensors, str(self.graph)).items()}

    def _compute(self) -> None:
        try:
            self.session.run_with_iobinding(self._binding)
        except Exception as error:
            raise CudaError(f"ONNX Runtime could not run {self.graph}: {error}") from error

    def close(self) -> None:
        self._binding = self.session = None  # first, since the session uses the stream
        super().close()
