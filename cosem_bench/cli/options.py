"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from cosem_bench.errors import InputError

DEFAULT_OUT = Path("out")

Data = Annotated[
    Path | None, typer.Option(help="A dataset or a flight of your own; its layout is recognised.")
]
Split = Annotated[str | None, typer.Option(help="train, val, test, or a split file or a folder of them.")]
Out = Annotated[Path, typer.Option(help="The folder to write.")]
Classes = Annotated[
    str | None, typer.Option(metavar="NAMES", help="The model's class names, in order, between commas.")
]
AllowFailed = Annotated[bool, typer.Option("--allow-failed", help="Accept a graph that failed the gate.")]


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX]\s*(\d{1,9})\s*", text)
    if match is None:
        raise InputError(f"--size {text!r} is not width x height. Write it as in 1280x720.")
    return int(match[1]), int(match[2])


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
