"""`cosem-bench export`, and the options that it shares with `sweep`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cosem_bench.cli.console import FAILED, PASSED, showing_progress, stdout
from cosem_bench.cli.options import DEFAULT_OUT, Classes, Data, Out, Split, parse_list, parse_size
from cosem_bench.cli.results import Columns, parse_columns

if TYPE_CHECKING:
    from cosem_bench.workflows.export import Exported
    from cosem_bench.workflows.recipe import Options

Weights = Annotated[
    Path | None,
    typer.Option(help="The authors' checkpoint, safetensors or a state dict. The demo's by default."),
]
CalibrationSplit = Annotated[str | None, typer.Option(help="Flights that calibrate INT8; train by default.")]
Precisions = Annotated[str, typer.Option(metavar="NAMES", help="Which precisions, between commas.")]
FullSize = Annotated[
    str | None,
    typer.Option(metavar="WxH", help="The size of the full model, which variants are measured against."),
]
CheckFrames = Annotated[
    int | None,
    typer.Option(metavar="N", help="The most frames to gate on; 144 by default. They become the clip."),
]
MinBaseline = Annotated[
    float | None,
    typer.Option(metavar="M", help="How far the camera must move for valid depth; 0.2 by default."),
]
Floor = Annotated[
    float | None,
    typer.Option(metavar="M", help="The floor that keeps the loop stable; 0.5 by default, 0 as the authors."),
]
ALL_PRECISIONS = "fp32,fp16,int8"


def export(
    context: typer.Context,
    weights: Weights = None,
    data: Data = None,
    calibration_split: CalibrationSplit = None,
    split: Split = None,
    columns: Columns = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The input size; the data's scoring size by default.")
    ] = None,
    exit_level: Annotated[int, typer.Option(metavar="N", help="The last level run; 1 is the finest.")] = 1,
    classes: Classes = None,
    precision: Precisions = ALL_PRECISIONS,
    out: Out = DEFAULT_OUT,
    plans: Annotated[bool, typer.Option(help="Build plans, if TensorRT is present.")] = True,
    full_size: FullSize = None,
    check_frames: CheckFrames = None,
    min_baseline_m: MinBaseline = None,
    previous_depth_floor_m: Floor = None,
) -> None:
    """Write a bundle of graphs, each checked against PyTorch over whole flights."""
    from cosem_bench.workflows import export as workflow

    with showing_progress() as progress:
        exported = workflow.export(
            out,
            options_of(context),
            size=None if size is None else parse_size(size),
            exit_level=exit_level,
            plans=plans,
            progress=progress,
        )
    _print(exported)
    raise typer.Exit(PASSED if exported.passed else FAILED)


def options_of(context: typer.Context) -> "Options":
    """The shared options that were given. The others keep the workflow's defaults."""
    from cosem_bench.workflows.recipe import Options

    given = {name: value for name, value in context.params.items() if value is not None}
    given["precisions"] = given["precision"].lower()
    parsers: dict[str, Callable[[str], Any]] = {
        "weights": Path,
        "data": Path,
        "columns": parse_columns,
        "classes": parse_list,
        "precisions": parse_list,
        "full_size": parse_size,
    }
    names = given.keys() & Options.__dataclass_fields__
    return Options(**{name: parsers[name](given[name]) if name in parsers else given[name] for name in names})


def _print(exported: "Exported") -> None:
    from cosem_bench.report.gate_table import print_gate
    from cosem_bench.report.quantisation import print_quantisation
    from cosem_bench.report.tables import print_tables

    console, folder, manifest = stdout(), exported.bundle.folder, exported.bundle.manifest
    print_gate({name: entry.parity for name, entry in manifest.graphs.items()}, console)
    print_quantisation(manifest, console)
    print_tables(exported.results(), console)
    for note in (*manifest.notes, *exported.notes):
        console.print(note, soft_wrap=True)
    console.print(f"Wrote {folder}, with {len(manifest.graphs)} graphs and {len(exported.plans)} plans.")

    passed = [name for name, entry in manifest.graphs.items() if entry.parity.passed]
    if not passed:
        console.print("No graph passed the gate, so none of them may be built or flown.")
        return
    on_cpu = [name for name in passed if manifest.graphs[name].target == "cpu"]
    engine = (on_cpu or passed)[-1]
    if exported.plans_run_here:
        engine = exported.plans[-1].graph.replace(".onnx", ".plan")
    else:
        console.print(
            f"On the target, after copying it: cosem-bench build {shlex.quote(str(folder))}", soft_wrap=True
        )
    console.print(f"Next: cosem-bench run --engine {shlex.quote(str(folder / engine))}", soft_wrap=True)
