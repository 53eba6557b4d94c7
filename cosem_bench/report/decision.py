"""Which engine to fly on each board: the Pareto front, and the most accurate row that passes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from cosem_bench.report.budgets import Budgets, Finding, Status, judge, worst_of
from cosem_bench.report.rows import Row, by_board
from cosem_bench.report.table import counted, joined

RankBy = Literal["abs-rel", "miou"]


@dataclass(frozen=True)
class Ranking:
    """The rows of one set of data, board and power mode."""

    rows: list[Row]  # the most accurate first
    front: list[Row]  # the fastest first
    recommended: Row | None
    caveats: list[str]  # to be read beside the recommendation


@dataclass(frozen=True)
class Decision:
    budgets: Budgets
    rank_by: RankBy
    findings: dict[Row, list[Finding]]
    rankings: list[Ranking]

    @property
    def rows(self) -> list[Row]:
        return list(self.findings)

    @property
    def front(self) -> set[Row]:
        return {row for ranking in self.rankings for row in ranking.front}

    @property
    def recommended(self) -> list[Row]:
        return [ranking.recommended for ranking in self.rankings if ranking.recommended]

    def status_of(self, row: Row) -> Status:
        return _status(self.findings[row])

    @property
    def status(self) -> Status:
        if not self.budgets:
            return "failed" if any(row.gate == "failed" for row in self.rows) else "passed"
        return self.status_among(self.rows)

    def status_among(self, rows: list[Row]) -> Status:
        if any(self.status_of(row) == "passed" for row in rows):
            return "passed"
        # No amount of evidence lets a simulation or saved predictions fly, so they keep no question open.
        real = [row for row in rows if row.result.latency and not row.simulated] or rows
        return "undecided" if any(self.status_of(row) == "undecided" for row in real) else "failed"


def decide(rows: list[Row], budgets: Budgets, rank_by: RankBy = "abs-rel") -> Decision:
    findings = {row: judge(row, budgets) for row in rows}
    rankings = []
    for same_board in by_board(rows):
        in_tie_order = sorted(same_board, key=lambda row: _tie_break(row, budgets))
        ranked = sorted(in_tie_order, key=_error_among(same_board, rank_by))
        best = next((row for row in ranked if budgets and _status(findings[row]) == "passed"), None)
        caveats = list(_caveats(best, ranked, findings)) if best else []
        rankings.append(Ranking(ranked, _front(ranked, budgets), best, caveats))
    return Decision(budgets, rank_by, findings, rankings)


def time_ms(row: Row, budgets: Budgets) -> float | None:
    """The time that a row is ranked by: p99 where that has a budget, else the median."""
    latency = row.result.latency
    if latency is None or row.simulated:
        return None
    return latency.p50_ms if budgets.max_p99_ms is None else latency.p99_ms


def labels_compare(rows: list[Row]) -> bool:
    return len({row.class_names for row in rows if row.accuracy.miou is not None}) <= 1


def _status(findings: list[Finding]) -> Status:
    return worst_of(finding.status for finding in findings)


def _last_if_absent(value: float | None) -> float:
    return math.inf if value is None else value


def _error_among(rows: list[Row], rank_by: RankBy) -> Callable[[Row], tuple[float, ...]]:
    """A sort key, least for the most accurate."""
    use_labels = labels_compare(rows)

    def error(row: Row) -> tuple[float, ...]:
        miou = row.accuracy.miou if use_labels else None
        scores = _last_if_absent(row.abs_rel()), _last_if_absent(None if miou is None else -miou)
        if min(scores) < math.inf:
            return scores if rank_by == "abs-rel" else scores[::-1]
        # Without ground truth, the variant that predicts the most pixels and strays least is the best guess.
        model, parity = row.result.engine.model, row.result.parity
        pixels = math.prod(model.size) * 0.25 ** min(model.exit_level - 1, 64) if model else 0
        strayed = (parity.depth_rel_diff or 0, -(parity.label_agreement or 1)) if parity else (0, -1)
        return *scores, -pixels, *strayed

    return error


def _tie_break(row: Row, budgets: Budgets) -> tuple[float, str, str]:
    """The faster, and after that by name and hash, so that the order of the files never decides."""
    return _last_if_absent(time_ms(row, budgets)), row.name, row.result.engine.sha256 or ""


def _front(ranked: list[Row], budgets: Budgets) -> list[Row]:
    """A row is on the front when it is faster than every row that is more accurate."""
    front: list[Row] = []
    fastest_ms = math.inf
    for row in ranked:
        own_ms = _last_if_absent(time_ms(row, budgets))
        if own_ms < fastest_ms and row.gate != "failed" and not row.doubts:
            front.insert(0, row)
            fastest_ms = own_ms
    return front


def _caveats(best: Row, ranked: list[Row], findings: dict[Row, list[Finding]]) -> Iterator[str]:
    result = best.result
    if result.parity and result.parity.unchecked:
        yield f"Limits of the gate that went unchecked: {joined(*result.parity.unchecked)}."
    if result.parity and result.parity.restart_every:
        every = counted(result.parity.restart_every, "frame")
        yield f"The gate restarted it every {every}, so longer flights were not checked."
    yield from result.notes
    if best.abs_rel() is None and (best.accuracy.miou is None or not labels_compare(ranked)):
        yield "No score against ground truth could rank it, so it was chosen by resolution, then by parity."
    if best.accuracy.miou is None and any(row.accuracy.miou is not None for row in ranked):
        yield "Its labels were not scored, and other rows' were."
    if best.abs_rel() is None and any(row.abs_rel() is not None for row in ranked):
        yield "Its depth was not scored, and other rows' was."
    if result.latency and not result.latency.settled:
        yield "Its time had not settled when the warm-up ended."
    if result.latency and (drift := result.latency.drift) and drift.drifted:
        yield f"Its median drifted from {drift.first_ms:.2f} to {drift.last_ms:.2f} ms during the run."
    if (feed := result.camera_feed) and (feed.dropped or feed.deadline_misses):
        missed = f"{feed.dropped:,} of {feed.offered:,} were dropped and {feed.deadline_misses:,} late"
        yield f"At {feed.fps:g} frames a second, {missed}."
    for row, found in findings.items():
        same_engine = result.engine.sha256 and row.result.engine.sha256 == result.engine.sha256
        if same_engine and row.name == best.name and row.board == best.board and _status(found) == "failed":
            yield f"The same engine fails in #{row.number}, on {row.result.data.name}."
    if open_rows := [row for row in ranked[: ranked.index(best)] if _status(findings[row]) == "undecided"]:
        yield f"Ranked above it, but lacking evidence: {joined(*(row.tag for row in open_rows))}."
