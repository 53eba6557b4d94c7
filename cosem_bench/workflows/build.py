"""`build`: a bundle's graphs to TensorRT plans, on the machine that will run them."""

from collections.abc import Sequence
from pathlib import Path

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.export.plan import build_plan
from cosem_bench.formats.bundle import Bundle, plan_name
from cosem_bench.formats.manifest import PlanRecord
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.tensorrt_library import require_tensorrt


class GraphsRefused(InputError):
    """Some graphs were not built. `built` holds the records of the others."""

    def __init__(self, reasons: Sequence[str], built: list[PlanRecord]) -> None:
        if built:
            reasons = [*reasons, f"Built: {', '.join(plan_name(record.graph) for record in built)}."]
        super().__init__("\n".join(reasons))
        self.built = built


def build(
    folder: Path,
    *,
    graphs: Sequence[str] | None = None,
    precisions: Sequence[str] | None = None,
    allow_failed: bool = False,
    progress: Progress = silent,
) -> list[PlanRecord]:
    """Build every TensorRT graph of a bundle, or those chosen by file name or by precision.

    A graph that failed the gate, differs from its manifest or does not build raises `GraphsRefused`, after
    the others have been built.
    """
    bundle = Bundle.open(Path(folder))
    chosen = _choose(bundle, graphs, precisions)
    require_tensorrt()
    built, reasons = [], []
    for name in chosen:
        try:
            bundle.graph(name, allow_failed=allow_failed)
            built.append(build_plan(bundle.folder / name, progress=progress))
        except MissingRequirement:
            raise
        except InputError as error:
            reasons.append(str(error))
    if reasons:
        raise GraphsRefused(reasons, built)
    return built


def _choose(bundle: Bundle, graphs: Sequence[str] | None, precisions: Sequence[str] | None) -> list[str]:
    offered = {
        name: entry.precision for name, entry in bundle.manifest.graphs.items() if entry.target == "tensorrt"
    }
    if not offered:
        raise InputError(f"{bundle.folder} has no graph for TensorRT. Export it again.")
    for wanted, known in ((graphs, list(offered)), (precisions, list(offered.values()))):
        for item in wanted or ():
            if item not in known:
                raise InputError(
                    f"{bundle.folder} has no {item} to build a plan from. Choose from {', '.join(known)}."
                )
    return [
        name
        for name, precision in offered.items()
        if (graphs is None or name in graphs) and (not precisions or precision in precisions)
    ]
