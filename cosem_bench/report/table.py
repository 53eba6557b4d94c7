"""A table that knows nothing of where it is shown, and how figures are written in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Tone = Literal["good", "bad", "unsure"]

ABSENT = "-"


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # set for a figure, which is never wrapped, and sorts by this
    tone: Tone | None = None


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    notes: list[str]
    key_columns: int  # those that name a row; a table too wide for its terminal repeats them

    @cached_property
    def numeric_columns(self) -> set[int]:
        return {column for row in self.rows for column, cell in enumerate(row) if cell.value is not None}


Fields = Mapping[str, Cell | str | None]
"""One row by header. None means not measured."""


def tabulate(title: str, rows: Sequence[Fields], notes: Sequence[str] = (), key_columns: int = 1) -> Table:
    """Columns in which nothing was measured are left out."""
    headers = list(dict.fromkeys(header for row in rows for header in row))
    headers = [header for header in headers if any(row.get(header) is not None for row in rows)]
    cells = [[_cell(row.get(header)) for header in headers] for row in rows]
    return Table(title, headers, cells, list(notes), key_columns)


def listing(title: str, facts: Mapping[str, str | None], notes: Sequence[str] = ()) -> Table:
    """Named facts, one a line, with no header."""
    rows = [[Cell(name), Cell(fact)] for name, fact in facts.items() if fact]
    return Table(title, ["", ""], rows, list(notes), 1)


def figure(value: float | None, spec: str = "#.5g", unit: str = "", tone: Tone | None = None) -> Cell | None:
    """Five significant digits unless told otherwise, as in the paper's code."""
    return None if value is None else Cell(_written(value, spec) + unit, value, tone)


def _written(value: float, spec: str) -> str:
    """A value too small to show has no minus sign."""
    text = format(value, spec)
    return text if text.strip("-0.%") else format(0.0, spec)


def quantity(value: float | None, spec: str, unit: str = "") -> str | None:
    return None if value is None else f"{_written(value, spec)} {unit}".rstrip()


def span(low: float | None, high: float | None, spec: str, to: str = "to") -> str | None:
    """An interval, of which either end may be open."""
    if low is None:
        return None if high is None else f"up to {high:{spec}}"
    return f"{low:{spec}} or more" if high is None else f"{low:{spec}} {to} {high:{spec}}"


def joined(*parts: str | None) -> str:
    return ", ".join(part for part in parts if part)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move a cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _cell(field: Cell | str | None) -> Cell:
    return field if isinstance(field, Cell) else Cell(ABSENT if field is None else field)
