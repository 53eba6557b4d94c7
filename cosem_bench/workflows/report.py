"""`report`: tabulate results, decide against budgets and a baseline, and write it all out."""

import math
from collections.abc import Iterable
from pathlib import Path

from cosem_bench.errors import InputError
from cosem_bench.files import write_whole
from cosem_bench.report.budgets import Budgets, check_class_names
from cosem_bench.report.decision import RankBy, decide
from cosem_bench.report.loading import Source, check_replaceable, load_rows
from cosem_bench.report.regression import DEFAULT_MAX_SLOWDOWN_PCT, compare
from cosem_bench.report.text_formats import as_csv, as_json, as_markdown
from cosem_bench.report.verdict import Report


def report(
    results: Iterable[Source],
    budgets: Budgets | None = None,
    *,
    baseline: Iterable[Source] | None = None,
    max_slowdown_pct: float = DEFAULT_MAX_SLOWDOWN_PCT,
    rank_by: RankBy = "abs-rel",
) -> Report:
    """Each of `results` and `baseline` is a result, its file, or a folder of such files."""
    if not (math.isfinite(max_slowdown_pct) and max_slowdown_pct >= 0):
        raise InputError(
            f"--max-slowdown-pct {max_slowdown_pct:g} is no limit. Give a finite number, 0 or more."
        )
    budgets = budgets or Budgets()
    rows = load_rows(results)
    check_class_names(budgets, rows)
    regression = None if baseline is None else compare(rows, load_rows(baseline), max_slowdown_pct)
    return Report(decide(rows, budgets, rank_by), regression)


def write_page(report: Report, path: Path) -> None:
    """One HTML file that needs no network."""
    from cosem_bench.report.page import as_html

    _write(path, as_html(report))


def write_plots(report: Report, folder: Path) -> list[Path]:
    """Each board's plots, as SVG and PNG."""
    from cosem_bench.report.plots import plots_of

    paths = []
    for number, ranking in enumerate(report.decision.rankings, 1):
        prefix = f"{number}-" if len(report.decision.rankings) > 1 else ""
        for plot in plots_of(ranking, report.decision):
            for suffix in ("svg", "png"):
                paths.append(folder / f"{prefix}{plot.name}.{suffix}")
                write_whole(paths[-1], plot.encoded(suffix))
    return paths


def write_markdown(report: Report, path: Path, paired: bool = False) -> None:
    _write(path, as_markdown(report, paired))


def write_csv(report: Report, path: Path) -> None:
    _write(path, as_csv(report))


def write_json(report: Report, path: Path) -> None:
    _write(path, as_json(report))


def _write(path: Path, text: str) -> None:
    check_replaceable(path)
    write_whole(path, text.encode())
