"""`cosem-bench build`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cosem_bench.cli.console import say, showing_progress, stdout
from cosem_bench.cli.options import DEFAULT_OUT, AllowFailed, parse_list

if TYPE_CHECKING:
    from cosem_bench.formats.manifest import PlanRecord


def build(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle written by export.")] = DEFAULT_OUT,
    precision: Annotated[
        str | None, typer.Option(help="Which of fp32, fp16 and int8, between commas. By default, all.")
    ] = None,
    allow_failed: AllowFailed = False,
) -> None:
    """Build a bundle's TensorRT plans, on the machine that will run them."""
    from cosem_bench.formats.bundle import plan_name
    from cosem_bench.workflows import build as workflow

    with showing_progress() as progress:
        records = workflow.build(
            folder,
            precisions=parse_list((precision or "").lower()),
            allow_failed=allow_failed,
            progress=progress,
        )
    _print_plans(records)
    chosen = next((record for record in records if record.graph == "fp16.onnx"), records[0])
    command = f"cosem-bench run --engine {shlex.quote(str(folder / plan_name(chosen.graph)))}"
    if chosen.gpu is None and chosen.builder == "tensorrt_rtx":
        say(f"No GPU was found, so these are for RTX cards of capability {chosen.compute_capability}.")
    say(f"A plan is unchecked until it has run. Next: {command}{' --allow-failed' if allow_failed else ''}")


def _print_plans(records: "list[PlanRecord]") -> None:
    from rich import box
    from rich.table import Column, Table

    from cosem_bench.formats.bundle import plan_name

    numbers = (Column(name, justify="right") for name in ("Layers", "Activations MB", "Build s"))
    table = Table("Plan", "Builder", "GPU", "Capability", *numbers, box=box.SIMPLE_HEAD)
    for record in records:
        table.add_row(
            plan_name(record.graph),
            f"{record.builder} {record.builder_version}",
            record.gpu or "-",
            record.compute_capability or "-",
            str(record.layers),
            "-" if record.activation_bytes is None else f"{record.activation_bytes / 1e6:.1f}",
            f"{record.build_s:.1f}",
        )
    stdout().print(table)
