"""Which tables a list of results gets: all of a single one, or several side by side for each set of data."""

from collections.abc import Collection, Sequence

from rich.console import Console

from cosem_bench.formats.result import Result
from cosem_bench.report.comparison import accuracy_table, class_table, notes_table, overview_table
from cosem_bench.report.details import detail_tables
from cosem_bench.report.rows import Row, by_data, rows_of
from cosem_bench.report.table import Table
from cosem_bench.report.terminal import print_table


def print_tables(results: Sequence[Result], console: Console) -> None:
    for table in tables_of(rows_of(results)):
        print_table(table, console)


def tables_of(rows: list[Row], front: Collection[Row] = ()) -> list[Table]:
    if len(rows) == 1:
        return detail_tables(rows[0])
    return [table for same_data in by_data(rows) for table in comparison_tables(same_data, front)]


def comparison_tables(rows: list[Row], front: Collection[Row]) -> list[Table]:
    tables = [overview_table(rows, front), accuracy_table(rows), class_table(rows), notes_table(rows)]
    return [table for table in tables if table.rows or table.notes]
