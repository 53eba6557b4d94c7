"""ONNX to a TensorRT plan. Needs neither PyTorch nor `onnx`."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.files import write_whole
from cosem_bench.formats.bundle import plan_name, plan_record_path
from cosem_bench.formats.manifest import PlanRecord
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.cuda import find_gpu
from cosem_bench.runtime.tensorrt_library import Log, find_tensorrt, listen, require_tensorrt

__all__ = ["TIMING_CACHE", "build_plan", "find_tensorrt"]

TIMING_CACHE = "timing.cache"
_RTX_TARGET_WITHOUT_GPU = "8.6"  # Ampere, the nearest to Orin that TensorRT for RTX builds for


def build_plan(graph: Path, *, progress: Progress = silent) -> PlanRecord:
    """Write `NAME.plan` and its record beside `NAME.onnx`. The graph's own types set the precision."""
    trt, gpu = require_tensorrt(), find_gpu()
    plan, stage = graph.with_name(plan_name(graph.name)), f"Building {plan_name(graph.name)}"
    progress(stage, 0, 0)
    started_s = time.perf_counter()
    log = listen(trt)
    try:
        builder = trt.Builder(log.logger)
    except TypeError as error:  # how pybind11 reports a null builder
        raise MissingRequirement(
            f"TensorRT cannot start ({log.cause}). Build on the machine whose GPU will run the plan."
        ) from error
    # The flag's bit moved in TensorRT 11, where every network is strongly typed.
    flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if flag is None else 1 << int(flag))
    parser, source = trt.OnnxParser(network, log.logger), graph.read_bytes()
    if not parser.parse(source):
        cause = parser.get_error(0).desc() if parser.num_errors else log.cause
        raise InputError(f"TensorRT {trt.__version__} cannot read {graph}: {cause}. Export it again.")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, it rounds FP32 convolutions to 10 bits
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # keeps each layer's origin and types
    config.progress_monitor = monitor = _monitor(trt, stage, progress)
    cache, target = None, gpu.compute_capability if gpu else None
    if trt.__name__ == "tensorrt_rtx":  # it times nothing while building, and ignores a timing cache
        target = _name_target(trt, config, target or _RTX_TARGET_WITHOUT_GPU)
    else:
        cache = _load_cache(config, graph.with_name(TIMING_CACHE))

    log = listen(trt)
    # On a thread of its own: here Ctrl-C would land in one of TensorRT's callbacks, which swallow it.
    with ThreadPoolExecutor(1) as thread:
        try:
            built = thread.submit(builder.build_serialized_network, network, config).result()
        finally:
            monitor.go_on = False
    if built is None:
        raise _failure(trt, graph, log)
    content = bytes(built)
    record = PlanRecord(
        graph=graph.name,
        graph_sha256=hashlib.sha256(source).hexdigest(),
        plan_sha256=hashlib.sha256(content).hexdigest(),
        builder=trt.__name__,
        builder_version=trt.__version__,
        gpu=gpu.name if gpu else None,
        compute_capability=target,
        multiprocessors=gpu.multiprocessors if gpu else None,
        layers=network.num_layers,
        activation_bytes=log.activation_bytes,
        build_s=time.perf_counter() - started_s,
    )
    write_whole(plan, content)
    record.write(plan_record_path(plan))
    if cache is not None:
        write_whole(graph.with_name(TIMING_CACHE), bytes(config.get_timing_cache().serialize()))
    return record


def _failure(trt: ModuleType, graph: Path, log: Log) -> InputError:
    return InputError(
        f"TensorRT {trt.__version__} could not build {graph}: {log.cause}. "
        "If memory ran out, close other programs or export a smaller --size."
    )


def _name_target(trt: ModuleType, config: Any, capability: str) -> str:
    """Have TensorRT for RTX build for one compute capability, and return it."""
    target = getattr(trt.ComputeCapability, "SM" + capability.replace(".", ""), None)
    config.num_compute_capabilities = 1
    if target is None or not config.set_compute_capability(target, 0):
        raise MissingRequirement(
            f"tensorrt-rtx {trt.__version__} cannot build for this GPU (compute capability {capability}). "
            "Install TensorRT itself: pip install '.[gpu]'"
        )
    return capability


def _load_cache(config: Any, path: Path) -> Any:
    """Attach the kernel timings of earlier builds. A damaged cache, or another GPU's, starts afresh."""
    for saved in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(saved)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            return cache
    return None


def _monitor(trt: ModuleType, stage: str, progress: Progress) -> Any:
    """Reports the builder's longest open phase, and cancels the build once `go_on` is false."""

    class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.phases: dict[str, tuple[int, int]] = {}  # steps in all, and done
            self.go_on = True

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.phases[phase_name] = num_steps, 0

        def step_complete(self, phase_name: str, step: int) -> bool:
            self.phases[phase_name] = self.phases[phase_name][0], step + 1
            total, done = max(self.phases.values())
            progress(stage, done, total)
            return self.go_on

        def phase_finish(self, phase_name: str) -> None:
            self.phases.pop(phase_name, None)

    return Monitor()
