"""`cosem-bench demo`."""

import typer

from cosem_bench.cli.console import say, showing_progress, stdout
from cosem_bench.cli.options import DEFAULT_OUT, Out
from cosem_bench.cli.sweep import summarise


def demo(out: Out = DEFAULT_OUT / "demo") -> None:
    """Export, check, time and report the bundled weights on synthetic flights. Needs no download."""
    from cosem_bench.report.verdict import print_report
    from cosem_bench.workflows import demo as workflow

    with showing_progress() as progress:
        done = workflow.demo(out, progress)
    if done.report:
        print_report(done.report, stdout())
    code = summarise(done.swept)
    if done.report:
        say(f"The table is in {out / workflow.TABLE}. Open {out / workflow.PAGE} for plots and pictures.")
    raise typer.Exit(code)
