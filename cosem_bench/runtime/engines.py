"""From an engine's path to a runner, with proof that the file is the one that was gated."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from cosem_bench.errors import InputError, require
from cosem_bench.files import sha256_of
from cosem_bench.formats.bundle import Bundle, plan_record_path
from cosem_bench.formats.manifest import GraphEntry, PlanRecord
from cosem_bench.formats.result import EngineInfo
from cosem_bench.runtime.runner import Runner

MAX_GRAPH_BYTES = 2 << 30  # the most that an ONNX file can hold

_CAMERA_SHAPES = {"rotation": (4,), "translation": (3,), "intrinsics": (4,), "restart": (1,)}


@dataclass(frozen=True)
class Opened:
    runner: Runner
    info: EngineInfo
    bundle: Bundle | None


def open_engine(
    path: Path,
    size: tuple[int, int] | None,
    exit_level: int | None,
    previous_depth_floor_m: float | None,
    device: Literal["cpu", "cuda"] | None,
    cuda: Literal["cuda-bindings", "pycuda"],
    allow_failed: bool,
) -> Opened:
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"There is no device {device!r}. Choose cpu or cuda.")
    kind = path.suffix.lower()
    if kind not in (".plan", ".engine", ".onnx"):
        require("torch", "export")
        from cosem_bench.runtime.torch_weights import open_weights

        return Opened(*open_weights(path, size, exit_level, previous_depth_floor_m, device), None)
    if (size, exit_level, previous_depth_floor_m) != (None, None, None):
        raise InputError(f"{path} has its size, exit level and floor built in. Set them when you export.")

    bundle = Bundle.holding(path)
    if not path.is_file():
        hint = "Check the path."
        if bundle is not None:
            hint = (
                f"This bundle has {', '.join(bundle.manifest.graphs)}; `cosem-bench build` makes the plans."
            )
        raise InputError(f"There is no engine at {path}. {hint}")
    if kind == ".onnx":
        runner, entry = _open_graph(path, bundle, device, cuda, allow_failed)
    elif device == "cpu":
        raise InputError(f"{path} runs only on a GPU. For the CPU, choose one of the .onnx files.")
    else:
        runner, entry = _open_plan(path, bundle, cuda, allow_failed)
    _check_contract(runner, path)

    info = EngineInfo(name=path.name, sha256=sha256_of(path), runner=runner.info)
    if bundle is None or entry is None:
        return Opened(runner, info, None)
    info.precision, info.model = entry.precision, bundle.manifest.model
    info.quantised_pct = entry.quantisation.arithmetic_pct if entry.quantisation else None
    return Opened(runner, info, bundle)


def _open_graph(
    path: Path, bundle: Bundle | None, device: str | None, cuda: str, allow_failed: bool
) -> tuple[Runner, GraphEntry | None]:
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_GRAPH_BYTES >> 30} GB. Export it again.")
    entry = bundle.graph(path.name, allow_failed=allow_failed) if bundle else None
    if device == "cuda":
        from cosem_bench.runtime.ort_cuda import OrtCudaRunner

        return OrtCudaRunner(path, cuda=cuda), entry
    from cosem_bench.runtime.ort_cpu import OrtCpuRunner

    if bundle and entry and entry.simulation:
        return OrtCpuRunner(bundle.verified(entry.simulation), simulated=True), entry
    return OrtCpuRunner(path), entry


def _open_plan(
    path: Path, bundle: Bundle | None, cuda: Literal["cuda-bindings", "pycuda"], allow_failed: bool
) -> tuple[Runner, GraphEntry | None]:
    from cosem_bench.runtime.tensorrt_runner import TensorRTRunner

    record_path = plan_record_path(path)
    record = PlanRecord.read(record_path) if record_path.exists() else None
    if record and record.plan_sha256 != sha256_of(path):
        raise InputError(f"{path} does not match its hash in {record_path}. {PlanRecord.REMEDY}")
    entry = None
    if bundle:
        # A plan made by trtexec has no record. It is held to the graph of its name, on the clip.
        graph = record.graph if record else path.with_suffix(".onnx").name
        if record or graph in bundle.manifest.graphs:
            entry = bundle.graph(graph, allow_failed=allow_failed)
        if record and record.graph_sha256 != bundle.manifest.sha256[graph]:
            raise InputError(f"{path} was built from another {graph} than this one. {PlanRecord.REMEDY}")
    return TensorRTRunner(path, cuda=cuda, record=record), entry


def _check_contract(runner: Runner, path: Path) -> None:
    image = runner.inputs.get("image", np.empty(0))
    others = {name: buffer.shape for name, buffer in runner.inputs.items() if name != "image"}
    if not (
        (image.dtype, image.ndim, image.shape[-1]) == (np.uint8, 4, 3)
        and others in ({}, _CAMERA_SHAPES)
        and set(runner.outputs)
        in ({"labels"}, {"depth_m", "depth_mask"}, {"labels", "depth_m", "depth_mask"})
        and all(buffer.ndim == 4 for buffer in runner.outputs.values())
    ):
        cause = f"it takes {', '.join(runner.inputs)} and gives {', '.join(runner.outputs)}"
        runner.close()
        raise InputError(f"{path} is not one of our graphs: {cause}. Adapt it with `cosem-bench wrap`.")
