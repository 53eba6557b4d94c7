"""A TensorRT plan on the CUDA executor. The same calls serve TensorRT 10.3 to 11 and TensorRT for RTX."""

import json
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.formats.bundle import Bundle
from cosem_bench.formats.manifest import WEIGHTS, PlanRecord
from cosem_bench.runtime.cuda import CudaError, Gpu, open_device
from cosem_bench.runtime.cuda.executor import Executor, Tensor
from cosem_bench.runtime.tensorrt_library import listen, require_tensorrt

MAX_PLAN_BYTES = 2 << 30


class TensorRTRunner(Executor):
    """With `on_layer`, each frame is a plain enqueue that reports every layer's name and milliseconds."""

    def __init__(
        self,
        plan: Path,
        cuda: str = "cuda-bindings",
        record: PlanRecord | None = None,
        *,
        on_layer: Callable[[str, float], None] | None = None,
    ) -> None:
        self.plan, self.cuda, self.record = plan, cuda, record
        size_bytes = plan.stat().st_size
        if not 0 < size_bytes <= MAX_PLAN_BYTES:
            raise self._unusable(f"it has {size_bytes} bytes, and a plan has 1 to {MAX_PLAN_BYTES}")
        with ExitStack() as on_error:
            try:
                super().__init__(open_device(cuda))
                on_error.callback(self.close)
                self._trt = trt = require_tensorrt(record.builder if record else None)
            except MissingRequirement as error:
                raise MissingRequirement(f"{plan} cannot run here. {error}\n{_what_runs(plan)}") from error
            if record is not None:
                _refuse_if_foreign(plan, record, trt, self.device.gpu)
            with self.device.current():
                self._load()
                self._bind()
            if on_layer is not None:
                self._context.profiler = self._profiler = _profiler(trt, on_layer)
            self.start(self._compute, runtime=trt.__name__, version=trt.__version__, capture=on_layer is None)
            on_error.pop_all()
        self.device_memory_mb = (size_bytes + self._engine.device_memory_size_v2 + self.buffer_bytes) / 1e6
        """The plan, its activations and the executor's buffers; not CUDA's own context."""

    def _load(self) -> None:
        self._log = listen(self._trt)
        self._runtime = self._trt.Runtime(self._log.logger)
        self._engine = self._runtime.deserialize_cuda_engine(self.plan.read_bytes())
        if self._engine is None:
            here = _describe(self._trt.__name__, self._trt.__version__, *self.device.gpu)
            raise self._unusable(f"it is damaged, or not built for {here}. TensorRT says: {self._log.cause}")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise CudaError(f"TensorRT could not set up {self.plan}: {self._log.cause}")
        self._context.nvtx_verbosity = self._trt.ProfilingVerbosity.NONE  # markers slow a plain enqueue

    def _bind(self) -> None:
        trt, engine = self._trt, self._engine
        inputs: dict[str, Tensor] = {}
        outputs: dict[str, Tensor] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
                raise self._unusable(f"its tensor {name} is not in row-major order")
            try:
                dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            except TypeError as error:
                raise self._unusable(f"its tensor {name} has a type that NumPy lacks") from error
            side = inputs if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT else outputs
            side[name] = Tensor(tuple(engine.get_tensor_shape(name)), dtype)
        self.allocate(inputs, outputs)
        for name, address in self.addresses.items():
            if not self._context.set_tensor_address(name, address):
                raise CudaError(f"TensorRT refused the buffer for {name}: {self._log.cause}")

    def _compute(self) -> None:
        if not self._context.execute_async_v3(self.device.stream):
            raise CudaError(f"TensorRT could not run {self.plan}: {self._log.cause}")

    def layers(self) -> list[Any]:
        """The inspector's entry for each layer; a bare name in a plan that was built without details."""
        inspector = self._engine.create_engine_inspector()
        text = inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)
        return json.loads(text, strict=False)["Layers"]  # it parts names with control characters

    def _unusable(self, cause: str) -> InputError:
        return InputError(f"{self.plan} is not a usable plan: {cause}. {_rebuild(self.plan)}")

    def close(self) -> None:
        super().close()  # first, since its graphs point into the context
        self._context = None
        self._engine = None
        self._runtime = None


def _profiler(trt: ModuleType, on_layer: Callable[[str, float], None]) -> Any:
    class Profiler(trt.IProfiler):  # type: ignore[name-defined]
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            on_layer(layer_name, ms)

    return Profiler()


def _refuse_if_foreign(plan: Path, record: PlanRecord, trt: ModuleType, gpu: Gpu) -> None:
    """TensorRT only warns of another model of GPU, though its kernels may then be slow or hang."""
    built = record.builder, record.builder_version, record.gpu, record.compute_capability
    here = trt.__name__, trt.__version__, gpu.name, gpu.compute_capability
    pairs = [*zip(built, here, strict=True), (record.multiprocessors, gpu.multiprocessors)]
    if record.builder == "tensorrt_rtx":  # it compiles for the very card as it loads
        pairs = [pairs[0], pairs[1], pairs[3]]
    if any(then is not None and then != now for then, now in pairs):
        raise InputError(
            f"{plan} was built for {_describe(*built, record.multiprocessors)}, and this is "
            f"{_describe(*here, gpu.multiprocessors)}. {_rebuild(plan)}"
        )


def _describe(builder: str, version: str, gpu: str | None, capability: str | None, count: int | None) -> str:
    facts = [capability and f"compute capability {capability}", count and f"{count} multiprocessors"]
    known = ", ".join(str(fact) for fact in facts if fact)
    return f"{builder} {version} on {gpu or 'a GPU'}" + (f" ({known})" if known else "")


def _rebuild(plan: Path) -> str:
    folder = shlex.quote(str(plan.parent)) if Bundle.holding(plan) else "BUNDLE_FOLDER"
    return f"Build it on this machine: cosem-bench build {folder}"


def _what_runs(plan: Path) -> str:
    bundle = Bundle.holding(plan)
    graphs = bundle.manifest.graphs if bundle else {}
    passed = sorted((name for name in graphs if graphs[name].parity.passed), key=lambda n: graphs[n].target)
    if not passed:
        return "Without a GPU, a bundle's .onnx files run on the CPU, and so do weights, in PyTorch."
    weights = f", and so does {WEIGHTS}, in PyTorch" if plan.with_name(WEIGHTS).is_file() else ""
    return (
        f"Without a GPU, the bundle's graphs ({', '.join(passed)}) run on the CPU{weights}. "
        f"Try: cosem-bench run --engine {shlex.quote(str(plan.with_name(passed[0])))}"
    )
