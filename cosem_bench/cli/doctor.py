"""`cosem-bench doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from cosem_bench.cli.console import BAD_INPUT, PASSED, showing_progress, stdout

_STYLES = {"ok": "green", "absent": "dim", "warning": "yellow", "problem": "bold red"}


def doctor(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Bundles, plans, ONNX models, results or folders of them to examine too."),
    ] = None,
) -> None:
    """Check this machine, run a tiny engine on it, and give the fix for each problem. Changes nothing."""
    from rich.table import Column, Table
    from rich.text import Text

    from cosem_bench.report.table import printable
    from cosem_bench.workflows import doctor as workflow

    with showing_progress() as progress:
        findings = workflow.doctor(paths or [], progress)
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
    for finding in findings:
        found = printable(finding.found) + (f"\nFix: {finding.fix}" if finding.fix else "")
        table.add_row(
            Text(finding.status, _STYLES[finding.status]), Text(printable(finding.subject)), Text(found)
        )
    stdout().print(table)
    raise typer.Exit(BAD_INPUT if any(finding.status == "problem" for finding in findings) else PASSED)
