"""Tables of text, as programs and spreadsheets save them: split files, pose logs and frame times."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from cosem_bench.data.storage import read_text
from cosem_bench.errors import InputError

MAX_TABLE_BYTES = 256 << 20
MAX_ROWS = 1_000_000
MAX_TITLE_LINES = 100
SEPARATORS = ("\t", ";", ",", "|", " ")


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, under our names for them."""

    path: Path
    titles: dict[str, str]  # the file's name for each column, from left to right; empty with no header
    cells: dict[str, list[str]]
    lines: list[int]  # where each row is in the file

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def numbers(self, *columns: str) -> np.ndarray:
        """Finite float64 values, (rows, columns). A decimal comma is taken unless points occur too."""
        commas = not any("." in cell for column in columns for cell in self.cells[column])
        values = np.array([[_number(cell, commas) for cell in self.cells[column]] for column in columns]).T
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            name = columns[column]
            raise InputError(
                f"{self.where(row)}: {self.titles.get(name, name)} is {self.cells[name][row][:40]!r}, not a "
                "finite number. Write it as in -1234.5, with the same decimal mark throughout."
            )
        return values


def _number(cell: str, commas: bool) -> float:
    try:
        return float((cell.replace(",", ".") if commas else cell).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def plain(title: str) -> str:
    """A column's name without case, punctuation or a unit in brackets."""
    return re.sub(r"[\[(][^\d\[\]()]*[\])]|[\W_]", "", title.casefold())


def read_table(
    path: Path,
    patterns: Mapping[str, str],
    required: Sequence[str],
    advice: str,
    headerless: Sequence[Sequence[str]] = (),
) -> Table:
    """Read the columns whose `plain` titles match `patterns`, past title lines, comments and empty rows.

    A file with no header is taken if its rows start with a number and are as wide as one of the lists
    of columns in `headerless`. `advice` ends the message when the columns are not found.
    """
    text = io.StringIO(read_text(path, MAX_TABLE_BYTES), newline=None)
    try:
        skipped, separator, header, places = _find_columns(text, path, patterns, required, advice, headerless)
        table = Table(path, {name: header[place] for name, place in places.items() if header}, {}, [])
        table.cells.update({name: [] for name in places})
        width = len(header) or len(places)
        for line, row in _rows(text, separator, skipped):
            if row == header:  # files that were joined end to end
                continue
            if len(row) <= max(places.values()) or len(row) > width:
                absent = [table.titles.get(name, name) for name in places if places[name] >= len(row)]
                fault = f"has no {', '.join(absent)}" if absent else f"has {len(row)} values, not {width}"
                raise InputError(
                    f"{path}, line {line}: the row {' '.join(row)[:60]!r} {fault}. Mend or remove that line; "
                    "the file may be cut short."
                )
            if len(table.lines) == MAX_ROWS:
                raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Divide it into flights.")
            table.lines.append(line)
            for name, place in places.items():
                table.cells[name].append(row[place])
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Check its quotation marks.") from error
    if not table.lines:
        raise InputError(f"{path} has a header but no rows. Replace the file.")
    return table


def _rows(text: io.StringIO, separator: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    lines = (" ".join(line.split()) if separator == " " else line for line in text)
    lines = ("" if line.lstrip().startswith("#") else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield skipped + reader.line_num, cells


def _find_columns(
    text: io.StringIO,
    path: Path,
    patterns: Mapping[str, str],
    required: Sequence[str],
    advice: str,
    headerless: Sequence[Sequence[str]],
) -> tuple[int, str, list[str], dict[str, int]]:
    """The lines before the first row, the separator, the header and each column's place in it.

    Leaves `text` at the first row.
    """
    nearest: tuple[int, list[str], list[str]] = (-1, [], list(required))
    start = 0
    for number, line in enumerate(islice(iter(text.readline, ""), MAX_TITLE_LINES)):
        comment = line.lstrip().startswith(("#", "%"))
        for separator in SEPARATORS:
            _, cells = next(_rows(io.StringIO(line[:100_000].lstrip("#% ")), separator), (0, []))
            titles = [plain(cell) for cell in cells]
            found = {
                name: places
                for name, pattern in patterns.items()
                if (places := [place for place, title in enumerate(titles) if re.fullmatch(pattern, title)])
            }
            missing = [name for name in required if name not in found]
            if not missing:
                for name, places in found.items():
                    if len(places) > 1:
                        both = " and ".join(repr(cells[place]) for place in places[:2])
                        raise InputError(f"{path}: both {both} could be the column {name}. {advice}")
                ordered = sorted(found, key=found.__getitem__)
                return number + 1, separator, cells, {name: found[name][0] for name in ordered}
            if cells and (len(found), len(cells)) > (nearest[0], len(nearest[1])):
                nearest = (len(found), cells, missing)
            if cells and not comment and math.isfinite(_number(cells[0], commas=separator in "\t; ")):
                for columns in headerless:
                    lone = len(cells) == 1 and separator != ","  # 1,5 may be two values
                    if len(columns) == len(cells) and not lone and not _has_other_header(nearest):
                        text.seek(start)
                        return number, separator, [], {name: place for place, name in enumerate(columns)}
        start = text.tell()
    _, cells, missing = nearest
    seen = f"Its nearest line reads {', '.join(cells)[:300]!r}" if cells else "It is empty"
    raise InputError(f"{path} has no column for {', '.join(missing)}. {seen}. {advice}")


def _has_other_header(nearest: tuple[int, list[str], list[str]]) -> bool:
    """Whether a line above names several columns, so that guessing their order could misread them."""
    return nearest[0] >= 3
