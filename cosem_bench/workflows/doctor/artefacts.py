"""The traps that show only in a user's files: plans, ONNX models, bundles and results."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cosem_bench.errors import InputError, require
from cosem_bench.formats.bundle import Bundle, plan_name
from cosem_bench.formats.manifest import MANIFEST
from cosem_bench.formats.result import Result
from cosem_bench.formats.scores import Parity
from cosem_bench.runtime.engines import open_engine
from cosem_bench.workflows.doctor.finding import Finding, Status
from cosem_bench.workflows.doctor.machine import LOCK_CLOCKS, Machine

SLOWER = 1.2  # times another median: well outside the spread between runs
FASTER = 0.95  # INT8 that saves less than this does not pay for its error


def examine_files(paths: Sequence[Path], machine: Machine) -> Iterator[Finding]:
    results: dict[Path, Result] = {}
    for path in paths:
        yield from _examine(path, machine, results)
    for path, result in results.items():
        found = [*_alone(path, result), *_against(path, result, results)]
        yield from found or [Finding(str(path), "ok", "shows none of the known traps")]


def _examine(path: Path, machine: Machine, results: dict[Path, Result]) -> Iterator[Finding]:
    try:
        if path.is_dir():
            yield from _folder(path, machine, results)
        elif path.suffix == ".json":
            results[path] = Result.read(path)
        elif path.suffix == ".plan":
            yield _plan(path, machine)
        elif (bundle := Bundle.holding(path)) and path.name in bundle.manifest.graphs:
            yield _graph(path, bundle)
        else:
            yield _foreign_model(path)
    except InputError as error:
        yield Finding(str(path), "problem", str(error))


def _folder(folder: Path, machine: Machine, results: dict[Path, Result]) -> Iterator[Finding]:
    """A bundle's graphs and plans; in any other folder, the files that look like ours."""
    if bundle := Bundle.holding(folder / MANIFEST):
        graphs = [folder / name for name in bundle.manifest.graphs]
        files = graphs + [plan for graph in graphs if (plan := folder / plan_name(graph.name)).is_file()]
    else:
        found = (path for suffix in ("onnx", "plan", "json") for path in sorted(folder.glob(f"*.{suffix}")))
        files = [path for path in found if path.is_file() and not path.name.endswith(".plan.json")]
    if not files:
        yield Finding(str(folder), "absent", "holds no bundle, plan, ONNX model or result")
    for path in files:
        yield from _examine(path, machine, results)
    if bundle:
        for name in sorted(bundle.manifest.sha256.keys() - bundle.manifest.graphs.keys()):
            bundle.verified(name)


def _plan(path: Path, machine: Machine) -> Finding:
    if not (machine.cuda_apis and machine.has_tensorrt):
        return Finding(str(path), "absent", "not loaded, since that needs a GPU and TensorRT")
    open_engine(path, None, None, None, None, machine.cuda_apis[0], allow_failed=True).runner.close()
    return Finding(str(path), "ok", "loads on this GPU; `run` checks its answers")


def _graph(path: Path, bundle: Bundle) -> Finding:
    entry = bundle.graph(path.name, allow_failed=True)
    if not entry.parity.passed:
        return _failed_gate(path, entry.parity, "warning")
    return Finding(str(path), "ok", "unchanged since it passed the gate at export")


def _foreign_model(path: Path) -> Finding:
    try:
        require("onnx", "export")
    except InputError:
        return Finding(str(path), "absent", "not read, since that needs onnx", "pip install onnx")
    from cosem_bench.export import foreign_onnx

    model = foreign_onnx.read_structure(path)
    if foreign_onnx.samples_nearest_in_tensorrt(model):
        opset = foreign_onnx.opset_of(model)
        found = f"has a GridSample at opset {opset}. TensorRT builds it cleanly and samples nearest"
        return Finding(
            str(path), "problem", found, "Export it at opset 18, or lower it with `cosem-bench wrap`."
        )
    if foreign_onnx.has_unparsable_quantisation(model):
        found = "is quantised as ONNX Runtime does by default, which TensorRT cannot parse"
        fix = "Use a bundle's int8.onnx, or quantise to Q/DQ pairs in symmetric int8 with QuantizeBias off."
        return Finding(str(path), "problem", found, fix)
    return Finding(str(path), "ok", "shows none of the known traps")


def _failed_gate(path: Path, parity: Parity, status: Status) -> Finding:
    if "finite" in parity.failed and parity.precision != "fp32":
        found, fix = "gives NaN or infinity", "FP16 overflows above 65504. Fly the FP32 engine."
    else:
        found = f"runs, but gives wrong answers ({', '.join(parity.failed)})"
        fix = "Do not fly it. Choose an engine that passed; if FP32 fails, build with another TensorRT."
    return Finding(str(path), status, found, fix)


def _alone(path: Path, result: Result) -> Iterator[Finding]:
    if result.parity and not result.parity.passed:
        yield _failed_gate(path, result.parity, "problem")
    runner, latency = result.engine.runner, result.latency
    if not (runner and latency and runner.device == "cuda"):
        return
    compute_ms = latency.parts_ms.get("compute")
    if compute_ms and latency.p50_ms > SLOWER * compute_ms:
        found = (
            f"a frame takes {latency.p50_ms:.2f} ms, and trtexec's GPU Compute covers {compute_ms:.2f}. "
            "The rest is resizing, copies and waiting, which flight pays too"
        )
        fix = "Have the camera deliver frames at the engine's size"
        yield Finding(
            str(path), "warning", found, fix + ("." if runner.cuda_graph else ", and use cuda-bindings.")
        )


def _against(path: Path, result: Result, results: dict[Path, Result]) -> Iterator[Finding]:
    """The traps that take two runs to see."""
    for other_path, other in results.items():
        if not (
            result.latency
            and other.latency
            and _conditions(result)
            and _conditions(result) == _conditions(other)
        ):
            continue
        ratio = result.latency.p50_ms / max(other.latency.p50_ms, 1e-6)
        medians = f"{result.latency.p50_ms:.2f} ms against {other.latency.p50_ms:.2f} in {other_path}"
        precisions = result.engine.precision, other.engine.precision
        if precisions == ("int8", "fp16") and _fps(result) == _fps(other) and ratio > FASTER:
            fix = "Fly FP16. `run --profile` shows which layers really ran in INT8, and where the time goes."
            yield Finding(str(path), "warning", f"INT8 gains nothing on FP16: {medians}", fix)
        if (
            result.engine.sha256 == other.engine.sha256
            and _fps(result)
            and not _fps(other)
            and ratio > SLOWER
        ):
            fix = LOCK_CLOCKS if result.environment.l4t else "Lock them with `sudo nvidia-smi -lgc MHZ`."
            yield Finding(
                str(path), "warning", f"is slower at camera rate, as when clocks drop: {medians}", fix
            )


def _conditions(result: Result) -> tuple | None:
    """What two runs on a GPU must share for their times to compare."""
    engine, here = result.engine, result.environment
    if engine.runner is None or engine.runner.device != "cuda" or engine.model is None or result.then:
        return None
    return engine.model, engine.runner, here.board, here.power_mode


def _fps(result: Result) -> float | None:
    return result.camera_feed.fps if result.camera_feed else None
