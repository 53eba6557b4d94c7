"""`sweep`: a grid of variants, exported and run. Whatever is already finished is kept."""

import hashlib
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Literal

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.sampling import fingerprint
from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.files import sha256_of
from cosem_bench.formats.bundle import Bundle, plan_name, plan_record_path
from cosem_bench.formats.manifest import GraphEntry, ModelInfo, PlanRecord
from cosem_bench.formats.result import Result, RunnerInfo
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.cuda import find_gpu
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.runtime.tensorrt_library import require_tensorrt
from cosem_bench.runtime.timing import Schedule
from cosem_bench.workflows.build import build
from cosem_bench.workflows.export import export_variant
from cosem_bench.workflows.recipe import Options, Recipe, read_recipe

RESULTS = "results"
MAX_VARIANTS = 64

_VARIANT_FOLDER = re.compile(r"\d+x\d+-level\d+")


@dataclass(frozen=True)
class Running:
    """How each engine is run. With no device, plans run if there is a GPU, else graphs on the CPU."""

    device: Literal["cpu", "cuda"] | None = None
    data: Path | None = None  # the bundle's clip by default
    split: str | None = None
    columns: Mapping[str, str] | None = None
    frames: int | None = None
    duration_s: float | None = None
    fps: float | None = None

    def __post_init__(self) -> None:
        Schedule(self.frames, self.duration_s, self.fps)  # refuses bad numbers before any export


@dataclass
class Swept:
    bundles: list[Path] = field(default_factory=list)
    results: list[Path] = field(default_factory=list)
    reused: list[Path] = field(default_factory=list)  # the bundles and results that were already there
    failed_gate: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def carrying_on(self, what: Path) -> Iterator[None]:
        """One variant's failure, running out of memory included, is noted and stops no other."""
        try:
            yield
        except MissingRequirement:
            raise
        except (InputError, MemoryError, RuntimeError) as error:
            self.errors.append(f"{what}: {error or type(error).__name__}")

    def note_bundle(self, bundle: Bundle) -> None:
        self.bundles.append(bundle.folder)
        graphs = bundle.manifest.graphs
        self.failed_gate += [bundle.folder / name for name in graphs if not graphs[name].parity.passed]
        self.notes += [note for note in bundle.manifest.notes if note not in self.notes]


def sweep(
    out: Path,
    options: Options | None = None,
    *,
    sizes: Sequence[tuple[int, int] | None] = (None,),
    exit_levels: Sequence[int] = (1, 2),
    running: Running | None = None,
    only: Literal["export", "run"] | None = None,
    progress: Progress = silent,
) -> Swept:
    """Export to `out/WxH-levelN/`, then run into `out/results/`. `only="run"` needs no PyTorch."""
    swept = Swept()
    if only == "run":
        folders = sorted(path for path in out.glob("*") if _VARIANT_FOLDER.fullmatch(path.name))
        if not folders:
            raise InputError(
                f"{out} holds no variants. Copy there what `cosem-bench sweep --only export` wrote."
            )
        for folder in folders:
            with swept.carrying_on(folder):
                swept.note_bundle(Bundle.open(folder))
    else:
        if not 0 < len(sizes) * len(exit_levels) <= MAX_VARIANTS:
            raise InputError(
                f"A sweep takes 1 to {MAX_VARIANTS} pairs of size and exit level. Change the lists."
            )
        progress("Reading the weights and the flights", 0, 0)
        _export_grid(out, read_recipe(options or Options()), sizes, exit_levels, swept, progress)
    if only != "export":
        run_bundles(swept, out / RESULTS, running or Running(), progress)
    return swept


def _export_grid(
    out: Path,
    recipe: Recipe,
    sizes: Sequence[tuple[int, int] | None],
    exit_levels: Sequence[int],
    swept: Swept,
    progress: Progress,
) -> None:
    variants = [recipe.variant(size, level) for size, level in product(sizes, exit_levels)]
    by_folder = {out / "{}x{}-level{}".format(*each.size, each.exit_level): each for each in variants}
    shared = None  # the full model's accuracy, which the first variant measures for all
    for folder, variant in sorted(by_folder.items(), key=lambda item: not item[1].is_full):
        with swept.carrying_on(folder):
            if bundle := _finished_bundle(folder, recipe, variant):
                swept.reused.append(folder)
            else:
                named = _prefixed(progress, folder.name)
                bundle = export_variant(folder, recipe, variant.size, variant.exit_level, named, shared)
            swept.note_bundle(bundle)
            if bundle.manifest.restart_every is None:
                shared = bundle.manifest.full_model_accuracy


def _finished_bundle(folder: Path, recipe: Recipe, variant: ModelInfo) -> Bundle | None:
    """The bundle in a folder, if it is whole and is what this recipe would write."""
    with suppress(InputError):
        bundle = Bundle.open(folder)
        manifest = bundle.manifest
        if (
            (manifest.model, manifest.min_baseline_m) == (variant, recipe.min_baseline_m)
            and {entry.precision for entry in manifest.graphs.values()} == set(recipe.precisions)
            and manifest.clip.fingerprint == fingerprint(recipe.check)
            and (manifest.calibration and manifest.calibration.fingerprint)
            == (recipe.calibration and fingerprint(recipe.calibration))
            and all(map(bundle.verified, manifest.sha256))
        ):
            return bundle
    return None


def run_bundles(swept: Swept, results: Path, running: Running, progress: Progress) -> None:
    """Run one engine of each precision that passed, in each of `swept.bundles`."""
    on_gpu = running.device == "cuda" or (running.device is None and find_gpu() is not None)
    if not on_gpu:
        swept.notes.append("These ran in ONNX Runtime on the CPU. Their times say nothing of a GPU's.")
    setting = _setting(running, on_gpu)
    for folder in swept.bundles:
        bundle = Bundle.open(folder)
        for graph in _graphs_to_run(bundle.manifest.graphs, on_gpu):
            named = _prefixed(progress, f"{folder.name}/{graph}")
            with swept.carrying_on(folder / graph):
                engine = _plan_of(bundle, graph, named) if on_gpu else folder / graph
                path = results / f"{folder.name}.{engine.name}.{setting}.json"
                if result := _finished_result(path, engine, bundle, running):
                    swept.reused.append(path)
                else:
                    named("Running", 0, 0)
                    result = _run_apart(engine, running, path)
                swept.results.append(path)
                if result.parity and not result.parity.passed:
                    swept.failed_gate.append(engine)


def _run_apart(engine: Path, running: Running, path: Path) -> Result:
    """In a process of its own, so that memory and cold start are the engine's, and a crash is too."""
    options = {
        "engine": engine.absolute(),
        "json": path,
        "data": running.data,
        "split": running.split,
        "columns": running.columns and ",".join(map("=".join, running.columns.items())),
        "frames": running.frames,
        "duration": running.duration_s,
        "fps": running.fps,
    }
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    path.unlink(missing_ok=True)
    done = subprocess.run(
        [sys.executable, "-m", "cosem_bench", "run", *given], capture_output=True, text=True
    )
    if not path.exists():
        said = done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
        raise InputError(f"its run ended with code {done.returncode}: {said}")
    return Result.read(path)


def _graphs_to_run(graphs: Mapping[str, GraphEntry], on_gpu: bool) -> list[str]:
    """A CPU runs its own form of a precision where there is one."""
    own_forms = {entry.precision for entry in graphs.values() if entry.target == "cpu" and not on_gpu}
    return [
        name
        for name, entry in graphs.items()
        if entry.parity.passed and (entry.target == "cpu") == (entry.precision in own_forms)
    ]


def _setting(running: Running, on_gpu: bool) -> str:
    """Part of a result's name, so that another board, power mode or way of running never overwrites it."""
    gpu = find_gpu() if on_gpu else None
    runner = RunnerInfo(runtime="", version="", device="cuda", gpu=gpu.name) if gpu else None
    environment = describe_environment(runner)
    place = re.sub(r"\W+", "-", f"{environment.board} {environment.power_mode or ''}").strip("-")
    data = running.data and fingerprint(open_dataset(running.data, running.split, need_motion=False))
    how = repr((data, running.frames, running.duration_s, running.fps))
    return f"{place}.{hashlib.sha256(how.encode()).hexdigest()[:6]}"


def _plan_of(bundle: Bundle, graph: str, progress: Progress) -> Path:
    """The graph's plan for this GPU, built unless it is there."""
    plan, gpu, trt = bundle.folder / plan_name(graph), find_gpu(), require_tensorrt()
    with suppress(InputError, FileNotFoundError):
        record = PlanRecord.read(plan_record_path(plan))
        built = (
            record.graph_sha256,
            record.plan_sha256,
            record.builder_version,
            record.gpu,
            record.multiprocessors,
        )
        wanted = bundle.manifest.sha256[graph], sha256_of(plan), trt.__version__
        if gpu and built == (*wanted, gpu.name, gpu.multiprocessors):
            return plan
    build(bundle.folder, graphs=[graph], progress=progress)
    return plan


def _finished_result(path: Path, engine: Path, bundle: Bundle, running: Running) -> Result | None:
    with suppress(InputError):
        result, manifest = Result.read(path), bundle.manifest
        same_data = running.data or result.data == manifest.clip
        same_engine = (result.engine.sha256, result.engine.model) == (sha256_of(engine), manifest.model)
        if same_data and same_engine and not result.interrupted:
            return result
    return None


def _prefixed(progress: Progress, name: str) -> Progress:
    return lambda stage, done, total: progress(f"{name}: {stage}", done, total)
