"""A whole report, and its verdict in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rich.console import Console

from cosem_bench.report.budgets import Finding, Status, worst_of
from cosem_bench.report.comparison import key_cells, paired_table
from cosem_bench.report.decision import Decision, Ranking
from cosem_bench.report.regression import Regression
from cosem_bench.report.rows import Row, by_data
from cosem_bench.report.table import Cell, Fields, Table, counted, joined, tabulate
from cosem_bench.report.tables import tables_of
from cosem_bench.report.terminal import print_line, print_table

STATUS_CELLS: dict[Status, Cell] = {
    "passed": Cell("passes", tone="good"),
    "failed": Cell("FAILS", tone="bad"),
    "undecided": Cell("lacks evidence", tone="unsure"),
}


@dataclass(frozen=True)
class Statement:
    status: Status
    headline: str
    lines: list[str]


@dataclass(frozen=True)
class Report:
    decision: Decision
    regression: Regression | None = None

    @property
    def status(self) -> Status:
        """passed, failed or undecided: exit code 0, 1 or 3."""
        return worst_of(part.status for part in (self.decision, self.regression) if part)

    def statements(self) -> list[Statement]:
        """The verdict: against the baseline, then for each board."""
        decision = self.decision
        statements = [_against_baseline(self.regression)] if self.regression else []
        if not decision.budgets:
            return [*statements, _of_gates(decision.rows)]
        return [*statements, *(_of_board(decision, ranking) for ranking in decision.rankings)]

    def reasons(self) -> list[Table]:
        """Why each row passes, fails or lacks evidence."""
        tables = []
        if budgets := self.decision.budgets:
            tables.append(_findings_table(f"Against the budgets: {budgets}", self.decision.findings))
        if self.regression:
            tables.append(_findings_table("Against the baseline", self.regression.findings))
        return tables

    def tables(self, paired: bool = False) -> list[Table]:
        rows = self.decision.rows
        differences = [paired_table(same_data) for same_data in by_data(rows)] if paired else []
        return [*tables_of(rows, self.decision.front), *differences]


def print_report(report: Report, console: Console, paired: bool = False) -> None:
    """The verdict comes last, where a terminal leaves it in view."""
    for table in [*report.tables(paired), *report.reasons()]:
        print_table(table, console)
    for statement in report.statements():
        print_line(statement.headline, console, STATUS_CELLS[statement.status].tone)
        for line in statement.lines:
            print_line(f"  {line}", console)


def reasons_for(findings: list[Finding]) -> tuple[Status, str]:
    """The status of some findings, and the reasons that decide it."""
    status = worst_of(finding.status for finding in findings)
    return status, "; ".join(finding.reason for finding in findings if finding.status == status)


def _findings_table(title: str, findings: Mapping[Row, list[Finding]]) -> Table:
    rows: list[Fields] = []
    for row, found in findings.items():
        status, why = reasons_for(found)
        rows.append({**key_cells(row), "Verdict": STATUS_CELLS[status], "Why": why})
    return tabulate(title, rows, key_columns=2)


def _tags(rows: list[Row]) -> str:
    return joined(*(row.tag for row in rows))


def _of_gates(rows: list[Row]) -> Statement:
    lines = ["No budget was set, so no engine is recommended. Add one, such as --max-p99-ms 33."]
    if unchecked := [row for row in rows if row.gate == "unchecked"]:
        lines.insert(0, f"Not checked against a reference: {_tags(unchecked)}.")
    if failed := [row for row in rows if row.gate == "failed"]:
        return Statement("failed", f"Failed the gate: {_tags(failed)}", lines)
    if passed := sum(row.gate == "passed" for row in rows):
        return Statement("passed", f"{counted(passed, 'engine')} passed the gate, and none failed", lines)
    return Statement("undecided", "No result here went through the gate", lines)


def _of_board(decision: Decision, ranking: Ranking) -> Statement:
    first = ranking.rows[0]
    place = f"{first.board}; data: {first.result.data.name}."
    if best := ranking.recommended:
        _, why = reasons_for(decision.findings[best])
        lines = [place, f"The most accurate that passes: {why}.", *_losses(best), *ranking.caveats]
        sha256 = best.result.engine.sha256
        if source := joined(
            f"result {best.file}" if best.file else None, sha256 and f"SHA-256 {sha256[:12]}"
        ):
            lines.append(f"To find it again: {source}.")
        return Statement("passed", f"Recommended: #{best.number} {best.name}", lines)
    status = decision.status_among(ranking.rows)
    # The most accurate open question, or else the row that fails the fewest budgets.
    nearest = min(
        (row for row in ranking.rows if decision.status_of(row) == status),
        key=lambda row: (row.simulated, sum(found.status == status for found in decision.findings[row])),
    )
    headline = (
        "No engine meets the budgets" if status == "failed" else "Too little evidence to recommend an engine"
    )
    return Statement(
        status, headline, [place, f"{nearest.tag}: {reasons_for(decision.findings[nearest])[1]}."]
    )


def _losses(row: Row) -> Iterator[str]:
    if losses := row.losses:
        yield f"Against the full FP32 model: {losses}."
    elif row.is_reduced:
        yield "It is a reduced variant, and what it loses against the full FP32 model was not measured."


def _against_baseline(regression: Regression) -> Statement:
    headlines = {
        "passed": "No regression against the baseline",
        "failed": "Regressed against the baseline",
        "undecided": "Too little evidence to compare with the baseline",
    }
    reasons = {row: reasons_for(found) for row, found in regression.findings.items()}
    lines = [f"{row.tag}: {why}." for row, (status, why) in reasons.items() if status != "passed"]
    if regression.not_run:
        lines.append(f"Only in the baseline: {'; '.join(row.name for row in regression.not_run)}.")
    return Statement(regression.status, headlines[regression.status], lines)
