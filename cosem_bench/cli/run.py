"""`cosem-bench run`."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cosem_bench.cli.console import FAILED, PASSED, UNDECIDED, showing_progress
from cosem_bench.cli.options import AllowFailed, Classes, Data, Split, parse_list, parse_size
from cosem_bench.cli.results import Columns, Json, check_writable, deliver, parse_columns

if TYPE_CHECKING:
    from cosem_bench.formats.result import Result


class Device(str, Enum):
    cpu = "cpu"
    cuda = "cuda"


class CudaApi(str, Enum):
    bindings = "cuda-bindings"
    pycuda = "pycuda"


Frames = Annotated[
    int | None, typer.Option(metavar="N", help="Repeat the data until N frames are timed; p99 needs 299.")
]
Duration = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Soak for this long, and show any drift.")
]
Fps = Annotated[
    float | None,
    typer.Option(metavar="R", help="Feed frames at this rate, dropping those that must wait."),
]


def run(
    engine: Annotated[
        Path, typer.Option(help="A .plan, an .onnx, or weights. A bare name is sought here, then in out/.")
    ],
    then: Annotated[
        Path | None,
        typer.Option(help="A second engine, run after the first on each frame and timed with it."),
    ] = None,
    data: Data = None,
    split: Split = None,
    columns: Columns = None,
    json: Json = None,
    frames: Frames = None,
    duration: Duration = None,
    fps: Fps = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each layer and stage.")] = False,
    save_predictions: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each scored frame's output, for `score`.")
    ] = None,
    reference: Annotated[
        bool, typer.Option(help="Run PyTorch on --data too, to gate there. The clip is gated either way.")
    ] = True,
    device: Annotated[Device | None, typer.Option(help="For an .onnx or weights; cpu by default.")] = None,
    cuda: Annotated[CudaApi, typer.Option(help="The CUDA library that drives a plan.")] = CudaApi.bindings,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="For weights: the input size.")] = None,
    exit_level: Annotated[
        int | None, typer.Option(metavar="N", help="For weights: the last level run.")
    ] = None,
    classes: Classes = None,
    allow_failed: AllowFailed = False,
) -> None:
    """Time an engine and check it, on its bundle's clip or on --data."""
    from cosem_bench.workflows import run as workflow

    check_writable(json)
    with showing_progress() as progress:
        result = workflow.run(
            engine,
            then=then,
            data=data,
            split=split,
            columns=parse_columns(columns),
            size=None if size is None else parse_size(size),
            exit_level=exit_level,
            classes=parse_list(classes or ""),
            device=device.value if device else None,
            cuda=cuda.value,
            allow_failed=allow_failed,
            frames=frames,
            duration_s=duration,
            fps=fps,
            profile=profile,
            reference=reference,
            save_predictions=save_predictions,
            progress=progress,
        )
    deliver(result, json)
    raise typer.Exit(exit_code(result))


def exit_code(result: "Result") -> int:
    if result.parity and not result.parity.passed:
        return FAILED
    is_reference = all(engine.is_reference for engine in (result.engine, result.then) if engine)
    checked = result.parity is not None or is_reference
    return PASSED if checked and result.latency and not result.interrupted else UNDECIDED
