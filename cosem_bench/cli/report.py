"""`cosem-bench report`."""

from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from cosem_bench.cli.console import FAILED, PASSED, UNDECIDED, say, stdout
from cosem_bench.errors import InputError

_EXIT_CODES = {"passed": PASSED, "failed": FAILED, "undecided": UNDECIDED}


class _RankBy(str, Enum):
    ABS_REL = "abs-rel"
    MIOU = "miou"


def _budget(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Budgets")


def _output(option: str, help: str, metavar: str = "FILE") -> Any:
    return typer.Option(option, metavar=metavar, help=help, rich_help_panel="Files to write")


def report(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT", help="Result files, or folders of them.")
    ],
    max_p99_ms: Annotated[
        float | None, _budget("MS", "The 99th percentile of a step, at 95% confidence.")
    ] = None,
    min_depths_per_s: Annotated[float | None, _budget("RATE", "Valid depth maps a second.")] = None,
    max_watts: Annotated[float | None, _budget("W", "Mean power.")] = None,
    max_mj: Annotated[float | None, _budget("MJ", "Energy a frame, in millijoules.")] = None,
    max_memory_mb: Annotated[float | None, _budget("MB", "Peak memory, host and device together.")] = None,
    max_miou_lost: Annotated[
        float | None, _budget("MIOU", "Against the full FP32 model; 0.01 is one point.")
    ] = None,
    max_abs_rel: Annotated[float | None, _budget("ABSREL", "Over all classes.")] = None,
    max_abs_rel_gained_pct: Annotated[
        float | None, _budget("PCT", "Rise over the full FP32 model's.")
    ] = None,
    max_class_abs_rel: Annotated[
        list[str] | None, _budget("CLASS=ABSREL", "On one class; repeatable.")
    ] = None,
    max_class_abs_rel_gained_pct: Annotated[
        list[str] | None, _budget("CLASS=PCT", "Rise on one class; wire=0 means no worse on wires.")
    ] = None,
    rank_by: Annotated[_RankBy, typer.Option(help="What most accurate means.")] = _RankBy.ABS_REL,
    paired: Annotated[
        bool, typer.Option("--paired", help="Add paired intervals of the differences.")
    ] = False,
    baseline: Annotated[
        list[Path] | None,
        typer.Option(metavar="RESULT", help="Fail on a regression from this file or folder."),
    ] = None,
    max_slowdown_pct: Annotated[
        float, typer.Option(metavar="PCT", help="How far the median may rise over the baseline's.")
    ] = 10.0,
    html: Annotated[Path | None, _output("--html", "One page that works offline.")] = None,
    markdown: Annotated[Path | None, _output("--markdown", "The verdict and the tables.")] = None,
    csv: Annotated[Path | None, _output("--csv", "One line for each result.")] = None,
    json: Annotated[Path | None, _output("--json", "The verdict and each row's figures.")] = None,
    plots: Annotated[Path | None, _output("--plots", "The plots, as SVG and PNG.", "DIR")] = None,
) -> None:
    """Tabulate results, and choose the engine that meets your budgets."""
    from cosem_bench.report.budgets import Budgets
    from cosem_bench.report.verdict import print_report
    from cosem_bench.workflows import report as workflow

    budgets = Budgets(
        max_p99_ms=max_p99_ms,
        min_depths_per_s=min_depths_per_s,
        max_watts=max_watts,
        max_mj=max_mj,
        max_memory_mb=max_memory_mb,
        max_miou_lost=max_miou_lost,
        max_abs_rel=max_abs_rel,
        max_abs_rel_gained_pct=max_abs_rel_gained_pct,
        max_class_abs_rel=_by_class(max_class_abs_rel),
        max_class_abs_rel_gained_pct=_by_class(max_class_abs_rel_gained_pct),
    )
    made = workflow.report(
        results, budgets, baseline=baseline or None, max_slowdown_pct=max_slowdown_pct, rank_by=rank_by.value
    )
    print_report(made, stdout(), paired)
    outputs: list[tuple[Path | None, Any]] = [
        (html, workflow.write_page),
        (markdown, partial(workflow.write_markdown, paired=paired)),
        (csv, workflow.write_csv),
        (json, workflow.write_json),
        (plots, workflow.write_plots),
    ]
    for path, write in outputs:
        if path is not None:
            write(made, path)
            say(f"Wrote {path}")
    raise typer.Exit(_EXIT_CODES[made.status])


def _by_class(pairs: list[str] | None) -> dict[str, float]:
    bounds: dict[str, float] = {}
    for pair in pairs or []:
        name, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            bound = float(number)
        except ValueError:
            name = ""
        if not name or name in bounds:
            raise InputError(f"{pair!r} is not a class and its budget. Give each class once, as in wire=0.2.")
        bounds[name] = bound
    return bounds
