"""What `run` and `score` share: two options, and handing over the result."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cosem_bench.cli.console import say, stdout
from cosem_bench.cli.options import parse_list
from cosem_bench.errors import InputError

if TYPE_CHECKING:
    from cosem_bench.formats.result import Result

Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the result here, for `report`.")]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="OURS=THEIRS,...", help="The names of DDOS's pose columns, if not AirSim's usual ones."
    ),
]


def parse_columns(text: str | None) -> dict[str, str] | None:
    pairs = [item.partition("=") for item in parse_list(text or "")]
    if not all(ours.strip() and theirs.strip() for ours, _, theirs in pairs):
        raise InputError(f"--columns {text!r} is not a list of pairs. Write it as in x=pos_x,qw=rot_w.")
    return {ours.strip(): theirs.strip() for ours, _, theirs in pairs} or None


def check_writable(json: Path | None) -> None:
    """Find out now, not after a day's soak."""
    if json is None:
        return
    if json.exists() and not json.is_file():
        raise InputError(f"--json {json} is not a plain file. Name one, such as result.json.")
    json.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=json.parent).close()


def deliver(result: "Result", json: Path | None) -> None:
    from cosem_bench.report.tables import print_tables

    try:
        if json:
            result.write(json)
    finally:  # the figures are worth seeing even on a full disk
        print_tables([result], stdout())
    if json:
        say(f"Wrote {json}.")
