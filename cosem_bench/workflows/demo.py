"""`demo`: export, run and report on the bundled weights and synthetic flights."""

from dataclasses import dataclass
from pathlib import Path

from cosem_bench.progress import Progress, silent
from cosem_bench.report.verdict import Report
from cosem_bench.runtime.tensorrt_library import find_tensorrt
from cosem_bench.workflows.export import export
from cosem_bench.workflows.report import report, write_markdown, write_page
from cosem_bench.workflows.sweep import RESULTS, Running, Swept, run_bundles

PAGE = "report.html"
TABLE = "report.md"


@dataclass(frozen=True)
class Demo:
    swept: Swept
    report: Report | None  # None if no engine could be run


def demo(out: Path, progress: Progress = silent) -> Demo:
    """Leaves a bundle in `out`, with its results, the table and the page."""
    swept = Swept()
    swept.note_bundle(export(out, plans=False, progress=progress).bundle)
    run_bundles(swept, out / RESULTS, Running(device=None if find_tensorrt() else "cpu"), progress)
    if not swept.results:
        return Demo(swept, None)
    progress("Writing the page", 0, 0)
    made = report(swept.results)
    write_markdown(made, out / TABLE)
    write_page(made, out / PAGE)
    return Demo(swept, made)
