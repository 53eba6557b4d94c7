"""`cosem-bench sweep`."""

import shlex
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cosem_bench.cli.console import BAD_INPUT, FAILED, PASSED, say, showing_progress, stdout
from cosem_bench.cli.export import (
    ALL_PRECISIONS,
    CalibrationSplit,
    CheckFrames,
    Floor,
    FullSize,
    MinBaseline,
    Precisions,
    Weights,
    options_of,
)
from cosem_bench.cli.options import Classes, Data, Out, Split, parse_list, parse_size
from cosem_bench.cli.results import Columns, parse_columns
from cosem_bench.cli.run import Device, Duration, Fps, Frames
from cosem_bench.errors import InputError

if TYPE_CHECKING:
    from cosem_bench.workflows.sweep import Swept


class Half(str, Enum):
    export = "export"
    run = "run"


def sweep(
    context: typer.Context,
    weights: Weights = None,
    data: Data = None,
    calibration_split: CalibrationSplit = None,
    split: Split = None,
    columns: Columns = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH,...", help="Input sizes; the data's scoring size by default.")
    ] = None,
    exit_level: Annotated[str, typer.Option(metavar="N,...", help="Exit levels.")] = "1,2",
    classes: Classes = None,
    precision: Precisions = ALL_PRECISIONS,
    out: Out = Path("out/sweep"),
    only: Annotated[
        Half | None, typer.Option(help="One half: export on the workstation, or build and run on the board.")
    ] = None,
    device: Annotated[
        Device | None, typer.Option(help="cuda runs plans, and is the default where there is a GPU.")
    ] = None,
    frames: Frames = None,
    duration: Duration = None,
    fps: Fps = None,
    full_size: FullSize = None,
    check_frames: CheckFrames = None,
    min_baseline_m: MinBaseline = None,
    previous_depth_floor_m: Floor = None,
) -> None:
    """Export and run a grid of sizes, exit levels and precisions. Run it again to resume.

    Engines run on their clips. With --only run, --data and --split name other frames to run on.
    """
    from cosem_bench.report.verdict import print_report
    from cosem_bench.workflows import sweep as workflow
    from cosem_bench.workflows.report import report

    if not all(level.isdecimal() for level in parse_list(exit_level)):
        raise InputError(f"--exit-level {exit_level!r} is not a list of levels. Write it as in 1,2.")
    flights = (data, split, parse_columns(columns)) if only is Half.run else (None, None, None)
    with showing_progress() as progress:
        swept = workflow.sweep(
            out,
            options_of(context),
            sizes=[None] if size is None else [parse_size(item) for item in parse_list(size)],
            exit_levels=[int(level) for level in parse_list(exit_level)],
            running=workflow.Running(device.value if device else None, *flights, frames, duration, fps),
            only=only.value if only else None,
            progress=progress,
        )
    if swept.results:
        print_report(report(swept.results), stdout())
    code = summarise(swept)
    if only is Half.export:
        say(f"Next, on the board: cosem-bench sweep --only run --out {shlex.quote(str(out))}")
    elif swept.results:
        say(f"Next: cosem-bench report {shlex.quote(str(out / workflow.RESULTS))} --max-p99-ms 33")
    raise typer.Exit(code)


def summarise(swept: "Swept") -> int:
    """Say what went wrong and what was reused, and return the exit code."""
    for note in swept.notes:
        say(note)
    if swept.reused:
        say(f"Kept {len(swept.reused)} finished bundles and results. Delete one to make it again.")
    for engine in swept.failed_gate:
        say(f"{engine} failed the gate.")
    for error in swept.errors:
        say(f"Error: {error}")
    return FAILED if swept.failed_gate else BAD_INPUT if swept.errors else PASSED
