"""`cosem-bench wrap`."""

import shlex
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from cosem_bench.cli.console import FAILED, say, showing_progress, stdout
from cosem_bench.cli.options import Classes, Data, Out, Split, parse_list, parse_size
from cosem_bench.errors import InputError, require


class Layout(str, Enum):
    nchw = "nchw"
    nhwc = "nhwc"


class DepthKind(str, Enum):
    metres = "metres"
    inverse = "inverse"
    log = "log"


class LabelsKind(str, Enum):
    logits = "logits"
    ids = "ids"


def _input(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="The model's input")


def _output(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="The model's outputs")


def wrap(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="An FP32 model of one image.")],
    out: Out,
    name: Annotated[
        str | None, typer.Option(help="What tables call it. By default, the file's name.")
    ] = None,
    classes: Classes = None,
    data: Data = None,
    split: Split = None,
    size: Annotated[str | None, _input("Needed if the model leaves it open.", metavar="WxH")] = None,
    layout: Annotated[Layout | None, _input("Needed if its shape does not show it.")] = None,
    bgr: Annotated[bool, _input("It takes blue first.", "--bgr")] = False,
    scale: Annotated[
        str | None, _input("It takes (pixel * scale - mean) / std. By default 1/255.", metavar="NUMBER")
    ] = None,
    mean: Annotated[str, _input("One number, or three in the model's channel order.", metavar="A,B,C")] = "0",
    std: Annotated[str, _input("As --mean.", metavar="A,B,C")] = "1",
    depth: Annotated[str | None, _output("The output that holds depth.", "NAME")] = None,
    depth_kind: Annotated[
        DepthKind | None,
        _output("Metres are scale * x, scale / x or scale * exp(x). Needed for depth."),
    ] = None,
    depth_scale: Annotated[str, _output("The scale of --depth-kind.", "NUMBER")] = "1",
    labels: Annotated[str | None, _output("The output that holds classes.", "NAME")] = None,
    labels_kind: Annotated[LabelsKind | None, _output("Needed for ids stored as floats.")] = None,
    output_layout: Annotated[Layout | None, _output("Needed if their shapes do not show it.")] = None,
) -> None:
    """Make a bundle of another team's stateless depth, segmentation or joint model, as a baseline."""
    require("onnx", "export")
    from cosem_bench.report.gate_table import print_gate
    from cosem_bench.report.terminal import print_line
    from cosem_bench.workflows import wrap as workflow

    conventions = workflow.Conventions(
        size=None if size is None else parse_size(size),
        layout=layout.value if layout else None,
        bgr=bgr,
        scale=None if scale is None else _number("--scale", scale),
        mean=[_number("--mean", text) for text in parse_list(mean)],
        std=[_number("--std", text) for text in parse_list(std)],
        depth_output=depth,
        depth_kind=depth_kind.value if depth_kind else None,
        depth_scale=_number("--depth-scale", depth_scale),
        labels_output=labels,
        labels_kind=labels_kind.value if labels_kind else None,
        output_layout=output_layout.value if output_layout else None,
    )
    with showing_progress() as progress:
        bundle = workflow.wrap(
            model,
            out,
            conventions,
            name=name,
            class_names=None if classes is None else parse_list(classes),
            data=data,
            split=split,
            progress=progress,
        )
    console, parity = stdout(), bundle.manifest.graphs[workflow.GRAPH].parity
    for note in bundle.manifest.notes:
        print_line(note, console)
    if not parity.passed:
        print_gate({workflow.GRAPH: parity}, console)
        say("The model gives NaN or infinity, or differs from run to run. Check its normalisation.")
        raise typer.Exit(FAILED)
    say(f"Wrote {out}. Next: cosem-bench run --engine {shlex.quote(str(out / workflow.GRAPH))}")


def _number(option: str, text: str) -> float:
    try:
        numerator, _, denominator = text.partition("/")
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(f"{option} {text!r} is not a number. Write it as in 0.5 or 1/255.") from error
