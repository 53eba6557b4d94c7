"""Weights as an engine, run in PyTorch. A bundle's own weights keep the settings stored with them."""

from pathlib import Path

from cosem_bench.formats.bundle import Bundle
from cosem_bench.formats.manifest import WEIGHTS, ModelInfo
from cosem_bench.formats.result import EngineInfo
from cosem_bench.model.step import Step
from cosem_bench.model.weights import load_model, weights_sha256
from cosem_bench.runtime.runner import Runner
from cosem_bench.runtime.torch_cpu import TorchCpuRunner

DEFAULT_SIZE = (384, 384)


def open_weights(
    path: Path,
    size: tuple[int, int] | None,
    exit_level: int | None,
    floor_m: float | None,
    device: str | None,
) -> tuple[Runner, EngineInfo]:
    stored = None
    if path.name == WEIGHTS and (bundle := Bundle.holding(path)):
        bundle.verified(WEIGHTS)
        stored = bundle.manifest.model
        floor_m = stored.previous_depth_floor_m if floor_m is None else floor_m
    model = load_model(path, floor_m)
    step = Step(model, size or DEFAULT_SIZE, 1 if exit_level is None else exit_level)

    runner: Runner
    if device == "cuda":
        from cosem_bench.runtime.torch_cuda import TorchCudaRunner

        runner = TorchCudaRunner(step)
    else:
        runner = TorchCpuRunner(step)
    about = ModelInfo(
        name=model.architecture.name,
        weights_sha256=weights_sha256(model),
        size=step.size,
        exit_level=step.exit_level,
        full_size=stored.full_size if stored else None,
        class_names=stored.class_names if stored else None,
        previous_depth_floor_m=model.previous_depth_floor_m if model.architecture.depth else None,
    )
    info = EngineInfo(name=path.name, precision="fp32", model=about, runner=runner.info, is_reference=True)
    return runner, info
