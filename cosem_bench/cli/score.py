"""`cosem-bench score`."""

from pathlib import Path
from typing import Annotated

import typer

from cosem_bench.cli.console import showing_progress
from cosem_bench.cli.options import Classes, Split, parse_list
from cosem_bench.cli.results import Columns, Json, check_writable, deliver, parse_columns


def score(
    data: Annotated[Path, typer.Option(help="The dataset, with its ground truth.")],
    predictions: Annotated[
        Path,
        typer.Option(help="A folder that mirrors it: for each image, an .npz of depth_m, labels or both."),
    ],
    split: Split = None,
    columns: Columns = None,
    classes: Classes = None,
    json: Json = None,
) -> None:
    """Score any model's saved predictions."""
    from cosem_bench.workflows import score as workflow

    check_writable(json)
    with showing_progress() as progress:
        result = workflow.score(
            data,
            predictions,
            split=split,
            columns=parse_columns(columns),
            classes=parse_list(classes or ""),
            progress=progress,
        )
    deliver(result, json)
