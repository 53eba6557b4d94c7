"""The report as one HTML file, with its styles, script, plots and pictures inside."""

from base64 import b64encode
from dataclasses import dataclass, replace

from jinja2 import Environment, PackageLoader, StrictUndefined

from cosem_bench import __version__
from cosem_bench.report.comparison import (
    accuracy_table,
    class_table,
    notes_table,
    overview_table,
    paired_table,
)
from cosem_bench.report.decision import Decision, Ranking
from cosem_bench.report.details import detail_tables
from cosem_bench.report.plots import Plot, featured, plots_of
from cosem_bench.report.rows import Row, by_data, describe_data
from cosem_bench.report.table import Table, printable
from cosem_bench.report.verdict import STATUS_CELLS, Report

MAX_BOARDS_PLOTTED = 3  # `--plots` draws them all
MAX_PICTURE_BYTES = 4_000_000  # so that the page can still be mailed


@dataclass(frozen=True)
class _Section:
    """One set of data."""

    title: str
    plots: dict[str, list[Plot]]  # by board
    overview: Table
    tables: list[Table]


def as_html(report: Report) -> str:
    decision = report.decision
    rankings = sorted(decision.rankings, key=lambda ranking: ranking.recommended is None)
    environment = Environment(
        loader=PackageLoader("cosem_bench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    pictured = _pictured(rankings)
    return environment.get_template("page.html.j2").render(
        version=__version__,
        statements=report.statements(),
        tones={status: cell.tone for status, cell in STATUS_CELLS.items()},
        reasons=report.reasons(),
        sections=[_section(rows, rankings[:MAX_BOARDS_PLOTTED], decision) for rows in by_data(decision.rows)],
        boards_not_plotted=len(rankings[MAX_BOARDS_PLOTTED:]),
        pictured=pictured,
        rows_not_pictured=sum(bool(row.result.worst_frames) for row in decision.rows) - len(pictured),
        details={row: detail_tables(row) for row in decision.rows},
    )


def _section(rows: list[Row], plotted: list[Ranking], decision: Decision) -> _Section:
    plots = {
        ranking.rows[0].board: plots_of(ranking, decision) for ranking in plotted if ranking.rows[0] in rows
    }
    scores = [accuracy_table(rows), class_table(rows), paired_table(rows)]
    overview = replace(overview_table(rows, decision.front), title="Accuracy against latency")
    tables = [*(table for table in scores if table.rows), notes_table(rows)]
    return _Section(describe_data(rows[0].result.data), plots, overview, tables)


def _pictured(rankings: list[Ranking]) -> list[Row]:
    """The rows whose worst frames fit: the recommended first, then those that failed the gate."""
    rows = [row for ranking in rankings for row in [*featured(ranking), *ranking.rows]]
    recommended = [ranking.recommended for ranking in rankings]
    pictured, room = [], MAX_PICTURE_BYTES
    for row in sorted(dict.fromkeys(rows), key=lambda row: (row not in recommended, row.gate != "failed")):
        frames = row.result.worst_frames
        size = sum(len(frame.image + frame.reference + frame.engine + frame.difference) for frame in frames)
        if 0 < size <= room:
            pictured.append(row)
            room -= size
    return pictured
