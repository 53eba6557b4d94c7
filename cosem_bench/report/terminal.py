"""Tables on a terminal. One that is too wide continues below, so that no figure is cut short."""

from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from cosem_bench.report.table import Table, Tone, printable

_STYLES = {"good": "green", "bad": "bold red", "unsure": "yellow", None: ""}
_GAP = 2
_HEADER_WIDTH = 24
_PROSE_WIDTH = 30  # text may wrap down to this; figures never do


def print_line(text: str, console: Console, tone: Tone | None = None) -> None:
    console.print(Text(printable(text), _STYLES[tone]))


def print_table(table: Table, console: Console) -> None:
    if not table.rows and not table.notes:
        return
    console.print(Text(printable(table.title), "bold"))
    if table.rows:
        widths = [_natural_width(table, column) for column in range(len(table.headers))]
        for part, columns in enumerate(_parts(table, widths, console.width)):
            if part:
                console.print()
            console.print(_grid(table, columns, widths, console.width), crop=False)
    for note in table.notes:
        print_line(note, console)
    console.print()


def _natural_width(table: Table, column: int) -> int:
    """That of the widest cell or of the header. A long header wraps between its words."""
    header = printable(table.headers[column])
    texts = [*header.split(), *(printable(row[column].text) for row in table.rows)]
    return max(*map(cell_len, texts), min(cell_len(header), _HEADER_WIDTH))


def _least_width(table: Table, column: int, natural: int) -> int:
    return natural if column in table.numeric_columns else min(natural, _PROSE_WIDTH)


def _parts(table: Table, widths: list[int], available: int) -> Iterator[list[int]]:
    keys = list(range(min(table.key_columns, len(widths))))
    least = [_least_width(table, column, width) + _GAP for column, width in enumerate(widths)]
    part = keys
    for column in range(len(keys), len(widths)):
        if part != keys and sum(least[shown] for shown in [*part, column]) - _GAP > available:
            yield part
            part = keys
        part = [*part, column]
    yield part


def _grid(table: Table, columns: list[int], widths: list[int], available: int) -> RichTable:
    fitted = {column: widths[column] for column in columns}
    for column in sorted(columns, key=fitted.__getitem__, reverse=True):
        excess = max(0, sum(fitted.values()) + _GAP * (len(columns) - 1) - available)
        fitted[column] = max(fitted[column] - excess, _least_width(table, column, widths[column]))
    grid = RichTable(
        box=box.SIMPLE_HEAD,
        show_header=any(table.headers),
        show_edge=False,
        pad_edge=False,
        padding=(0, _GAP - 1, 0, 0),  # the box adds one column
        width=sum(fitted.values()) + _GAP * (len(columns) - 1),
    )
    for column in columns:
        grid.add_column(
            Text(printable(table.headers[column])),
            justify="right" if column in table.numeric_columns else "left",
            width=fitted[column],
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(row[column].text), _STYLES[row[column].tone]) for column in columns))
    return grid
