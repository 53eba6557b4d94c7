"""Results against earlier ones of the same engines, as a check for continuous integration."""

from collections.abc import Iterator
from dataclasses import dataclass

from cosem_bench.formats.result import Latency, Percentile
from cosem_bench.report.budgets import MIN_CLASS_PIXELS, Finding, Status, gate_finding, within, worst_of
from cosem_bench.report.rows import Row, data_key

DEFAULT_MAX_SLOWDOWN_PCT = 10.0  # halfway between no change and the 20% that must be caught
MAX_TAIL_GROWTH = 1.5  # tails vary between runs far more than medians do
# The gate's limits for FP16, because a rebuilt plan may pick kernels that round differently.
MAX_MIOU_LOST = 0.003
MAX_ABS_REL_GAINED_PCT = 2.0
MAX_CLASS_ABS_REL_GAINED_PCT = 4.0
CLASS_ABS_REL_SLACK = 0.005


@dataclass(frozen=True)
class Regression:
    findings: dict[Row, list[Finding]]
    not_run: list[Row]  # baselines that no result was compared with

    @property
    def status(self) -> Status:
        return worst_of(finding.status for found in self.findings.values() for finding in found)


def compare(rows: list[Row], baselines: list[Row], max_slowdown_pct: float) -> Regression:
    findings, used = {}, set()
    for row in rows:
        # One file against one file needs no matching, so an engine may be renamed.
        same_engine = (
            baselines if len(rows) == len(baselines) == 1 else [b for b in baselines if b.name == row.name]
        )
        baseline = _closest(row, same_engine)
        used.add(baseline)
        findings[row] = [*gate_finding(row), *_changes(row, baseline, max_slowdown_pct)]
    return Regression(findings, [baseline for baseline in baselines if baseline not in used])


def _same_data(row: Row, baseline: Row) -> bool:
    return data_key(row.result.data) == data_key(baseline.result.data)


def _closest(row: Row, candidates: list[Row]) -> Row | None:
    """On the same board, then on the same data, then the newest."""
    return max(
        candidates,
        key=lambda other: (
            other.board == row.board,
            _same_data(row, other),
            other.result.created.timestamp(),
        ),
        default=None,
    )


def _changes(row: Row, baseline: Row | None, max_slowdown_pct: float) -> list[Finding]:
    if baseline is None:
        return [Finding("undecided", "no baseline has this engine, model, size, exit level and runtime")]
    findings = [*_time(row, baseline, max_slowdown_pct), *_accuracy(row, baseline)]
    if row.gate == "unchecked" and baseline.gate != "unchecked":
        findings.append(Finding("undecided", "not checked against a reference, as its baseline was"))
    return findings or [Finding("undecided", "it shares no figure with its baseline")]


def _time(row: Row, baseline: Row, max_slowdown_pct: float) -> Iterator[Finding]:
    now, before = row.result.latency, baseline.result.latency
    if before is None or baseline.simulated:
        return
    if now is None or row.simulated:
        yield Finding("undecided", "time not compared: only the baseline was really timed")
    elif row.board != baseline.board:
        yield Finding("undecided", f"time not compared: the baseline ran on {baseline.board}")
    elif any(run.throttled or run.result.interrupted for run in (row, baseline)):
        yield Finding("undecided", "time not compared: one of the runs was throttled or interrupted")
    elif not (_median_is_bounded(now) and _median_is_bounded(before)):
        yield Finding("undecided", "time not compared: too few frames to bound the medians")
    else:
        slowdown_pct = round(100 * (now.p50_ms / before.p50_ms - 1), 2)
        what = f"median {before.p50_ms:.2f} to {now.p50_ms:.2f} ms: slowdown"
        yield within(what, slowdown_pct, max_slowdown_pct, "%")
        at_most_ms = before.bounds.get("p99", Percentile()).at_most_ms
        at_least_ms = now.bounds.get("p99", Percentile()).at_least_ms
        allowed = max(MAX_TAIL_GROWTH, 1 + max_slowdown_pct / 100)
        if at_most_ms and at_least_ms and at_least_ms > allowed * at_most_ms:
            yield Finding(
                "failed", f"p99 rose from at most {at_most_ms:.2f} to at least {at_least_ms:.2f} ms"
            )


def _median_is_bounded(latency: Latency) -> bool:
    return latency.p50_ms > 0 and latency.bounds.get("p50", Percentile()).at_most_ms is not None


def _accuracy(row: Row, baseline: Row) -> Iterator[Finding]:
    before = baseline.result.accuracy
    if before is None:
        return
    if not _same_data(row, baseline) or row.accuracy.frames != before.frames:
        yield Finding("undecided", "accuracy not compared: the baseline scored other frames")
        return
    change = Row(row.number, row.result, before)  # gains and losses, now against the baseline
    if before.abs_rel is not None:
        yield _gain(change, None, before.abs_rel, MAX_ABS_REL_GAINED_PCT)
    if before.miou is not None:
        if change.miou_lost is None or row.class_names != baseline.class_names:
            yield Finding("undecided", "mIoU not compared: it is absent, or of another list of classes")
        else:
            yield within("mIoU lost", change.miou_lost, MAX_MIOU_LOST)
    for name, abs_rel in (before.abs_rel_by_class or {}).items():
        now = row.abs_rel(name)
        enough = (before.pixels_by_class or {}).get(name, 0) >= MIN_CLASS_PIXELS
        if enough and (now is None or now - abs_rel > CLASS_ABS_REL_SLACK):
            yield _gain(change, name, abs_rel, MAX_CLASS_ABS_REL_GAINED_PCT)


def _gain(change: Row, class_name: str | None, before: float, limit_pct: float) -> Finding:
    what = "AbsRel" if class_name is None else f"AbsRel on {class_name}"
    now, gained_pct = change.abs_rel(class_name), change.abs_rel_gained_pct(class_name)
    if now is None:
        return Finding("undecided", f"{what} not compared: only the baseline has it")
    if gained_pct is None:
        return Finding("failed", f"{what} rose from {before:g} to {now:.5g}")
    return within(f"{what} gained", gained_pct, limit_pct, "%")
