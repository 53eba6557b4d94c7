"""`export`: weights to a bundle of gated graphs."""

from dataclasses import dataclass, field
from pathlib import Path

from cosem_bench.errors import InputError
from cosem_bench.export.plan import find_tensorrt
from cosem_bench.formats.bundle import Bundle, refuse_to_overwrite, staged
from cosem_bench.formats.manifest import CLIP, MANIFEST, WEIGHTS, PlanRecord
from cosem_bench.formats.result import EngineInfo, Result
from cosem_bench.formats.scores import Accuracy
from cosem_bench.model.config import check_size
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.cuda import find_gpu
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.workflows.build import GraphsRefused, build
from cosem_bench.workflows.recipe import Options, Recipe, read_recipe


@dataclass(frozen=True)
class Exported:
    bundle: Bundle
    plans: list[PlanRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # about the plans; the rest are in the manifest

    @property
    def passed(self) -> bool:
        return all(entry.parity.passed for entry in self.bundle.manifest.graphs.values())

    @property
    def plans_run_here(self) -> bool:
        return bool(self.plans) and find_gpu() is not None

    def results(self) -> list[Result]:
        """Each graph's accuracy and verdict on the clip, as results without a time."""
        manifest, environment = self.bundle.manifest, describe_environment(None)
        return [
            Result(
                engine=EngineInfo(
                    name=name,
                    precision=entry.precision,
                    model=manifest.model,
                    quantised_pct=entry.quantisation.arithmetic_pct if entry.quantisation else None,
                ),
                environment=environment,
                data=manifest.clip,
                parity=entry.parity,
                accuracy=entry.accuracy,
                full_model_accuracy=manifest.full_model_accuracy,
            )
            for name, entry in manifest.graphs.items()
        ]


def export(
    out: Path,
    options: Options | None = None,
    *,
    size: tuple[int, int] | None = None,
    exit_level: int = 1,
    plans: bool = True,
    progress: Progress = silent,
) -> Exported:
    """Write a bundle, gate each graph, and build plans where TensorRT is present."""
    if size:  # before the seconds that PyTorch takes to load
        check_size(size)
    refuse_to_overwrite(out, [MANIFEST, WEIGHTS, CLIP])
    progress("Reading the weights and the flights", 0, 0)
    bundle = export_variant(out, read_recipe(options or Options()), size, exit_level, progress)
    return with_plans(bundle, progress) if plans else Exported(bundle)


def export_variant(
    out: Path,
    recipe: Recipe,
    size: tuple[int, int] | None,
    exit_level: int,
    progress: Progress,
    full_model_accuracy: Accuracy | None = None,
) -> Bundle:
    """`full_model_accuracy` saves running the full model again, where another variant already has."""
    from cosem_bench.workflows.bundling import Bundler

    variant = recipe.variant(size, exit_level)
    with staged(out) as folder:
        Bundler(folder, recipe, variant, progress).write(full_model_accuracy)
    return Bundle.open(out)


def with_plans(bundle: Bundle, progress: Progress) -> Exported:
    """A plan that does not build here is no error: the bundle is whole, and plans are made on the target."""
    graphs = bundle.manifest.graphs
    wanted = [name for name, entry in graphs.items() if entry.target == "tensorrt" and entry.parity.passed]
    try:
        if not wanted or find_tensorrt() is None:
            return Exported(bundle)
        return Exported(bundle, build(bundle.folder, graphs=wanted, progress=progress))
    except InputError as error:
        built = error.built if isinstance(error, GraphsRefused) else []
        return Exported(bundle, built, [f"Not every plan was built here. {error}"])
