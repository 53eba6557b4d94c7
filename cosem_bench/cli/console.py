"""Exit codes, and the two streams: results on stdout, progress and messages on stderr."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from cosem_bench.progress import Progress

PASSED, FAILED, BAD_INPUT, UNDECIDED = 0, 1, 2, 3

_WIDTH_WHEN_PIPED = 200  # Rich would otherwise squeeze tables into 80 columns


def stdout() -> Console:
    """Markup is off, so that users' names stay text."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_WHEN_PIPED
    return console


def say(message: str) -> None:
    Console(stderr=True, markup=False, highlight=False, emoji=False).print(message, soft_wrap=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal, and one line a stage elsewhere. It draws only when told, never during a step."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Bars(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as bars:
        task = bars.add_task("")
        shown, drawn_s = "", 0.0

        def show(stage: str, done: int, total: int) -> None:
            nonlocal shown, drawn_s
            if stage != shown:
                bars.reset(task, description=stage)
                if not console.is_terminal:
                    say(stage)
            elif bars.get_time() - drawn_s < 0.2:
                return
            shown, drawn_s = stage, bars.get_time()
            bars.update(task, completed=done, total=total or 1, refresh=True)

        yield show
