"""What an engineer asks of an engine, and whether one row's evidence meets it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from cosem_bench.errors import InputError
from cosem_bench.formats.result import Latency, Percentile
from cosem_bench.report.rows import Row
from cosem_bench.report.table import counted, joined

Status = Literal["passed", "failed", "undecided"]

FRAMES_TO_BOUND_P99 = 299  # the least n for which 0.99^n is under 5%
MIN_CLASS_PIXELS = 200  # as the gate asks of thin structures
_MAX_MIOU_LOST = 0.5  # a larger figure is surely in points, and would let anything through
_ROUNDING = 1e-12  # 0.71 - 0.70 is not quite 0.01


@dataclass(frozen=True)
class Budgets:
    """Each is named as its option is. Gains and losses are against the full FP32 model."""

    max_p99_ms: float | None = None
    min_depths_per_s: float | None = None
    max_watts: float | None = None
    max_mj: float | None = None
    max_memory_mb: float | None = None
    max_miou_lost: float | None = None
    max_abs_rel: float | None = None
    max_abs_rel_gained_pct: float | None = None
    max_class_abs_rel: Mapping[str, float] = field(default_factory=dict)
    max_class_abs_rel_gained_pct: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for option, bound in self._options():
            if not (math.isfinite(bound) and bound >= 0):
                raise InputError(f"{option}{bound:g} is not a budget. Give a finite number, 0 or more.")
        if (self.max_miou_lost or 0) >= _MAX_MIOU_LOST:
            raise InputError(
                f"--max-miou-lost {self.max_miou_lost:g} would pass anything, as mIoU runs from 0 to 1. "
                "For one point, write 0.01."
            )

    def __bool__(self) -> bool:
        return any(self._options())

    def __str__(self) -> str:
        return " ".join(f"{option}{bound:g}" for option, bound in self._options())

    def _options(self) -> Iterator[tuple[str, float]]:
        for name, bound in asdict(self).items():
            option = "--" + name.replace("_", "-")
            if isinstance(bound, Mapping):
                yield from ((f"{option} {class_name}=", value) for class_name, value in bound.items())
            elif bound is not None:
                yield f"{option} ", bound


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str


def worst_of(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=("failed", "undecided", "passed").index, default="passed")


def check_class_names(budgets: Budgets, rows: list[Row]) -> None:
    """A class that no data has is a slip of the keyboard, not a lack of evidence."""
    known = {
        name.casefold(): name
        for row in rows
        for name in [*(row.accuracy.abs_rel_by_class or ()), *(row.result.data.class_names or ())]
    }
    for name in [*budgets.max_class_abs_rel, *budgets.max_class_abs_rel_gained_pct]:
        if known and name.casefold() not in known:
            raise InputError(f"No result has a class {name!r}. Choose from: {joined(*known.values())}.")


def gate_finding(row: Row) -> list[Finding]:
    if row.gate != "failed" or row.result.parity is None:
        return []
    limits = joined(*row.result.parity.failed)
    return [Finding("failed", f"failed the gate{f' on {limits}' if limits else ''}")]


def judge(row: Row, budgets: Budgets) -> list[Finding]:
    """The gate, whatever casts doubt on the run, and one finding for each budget."""
    findings = [*gate_finding(row), *(Finding("undecided", doubt) for doubt in row.doubts)]
    if not row.simulated:
        findings += _cost(row, budgets)
    return [*findings, *_accuracy(row, budgets)]


def within(what: str, value: float, bound: float, unit: str = "", floor: bool = False) -> Finding:
    met = value >= bound - _ROUNDING if floor else value <= bound + _ROUNDING
    relation = ("reaches" if met else "is under") if floor else ("is within" if met else "is over")
    return Finding("passed" if met else "failed", f"{what} {value:.5g}{unit} {relation} {bound:g}{unit}")


def _measured(
    what: str, value: float | None, bound: float, unit: str, lack: str, floor: bool = False
) -> Finding:
    if value is None:
        return Finding("undecided", f"{what} unknown: {lack}")
    return within(what, value, bound, unit, floor)


def _cost(row: Row, budgets: Budgets) -> Iterator[Finding]:
    latency, telemetry = row.result.latency, row.result.telemetry
    if budgets.max_p99_ms is not None:
        yield _p99(latency, budgets.max_p99_ms)
    if budgets.min_depths_per_s is not None:
        rate = latency.valid_depths_per_s if latency else None
        yield _measured(
            "valid depths", rate, budgets.min_depths_per_s, "/s", "no depth was timed", floor=True
        )
    if budgets.max_watts is not None:
        power_w = telemetry.mean_power_w if telemetry else None
        yield _measured("mean power", power_w, budgets.max_watts, " W", "no power sensor was read")
    if budgets.max_mj is not None:
        energy_mj = telemetry.energy_per_frame_mj if telemetry else None
        yield _measured("energy a frame", energy_mj, budgets.max_mj, " mJ", "no power sensor was read")
    if budgets.max_memory_mb is not None:
        yield _memory(row, budgets.max_memory_mb)


def _p99(latency: Latency | None, budget_ms: float) -> Finding:
    if latency is None:
        return Finding("undecided", "p99 unknown: nothing was timed")
    if latency.p50_ms > budget_ms:
        return Finding(
            "failed", f"even the median, {latency.p50_ms:.2f} ms, is over the p99 budget of {budget_ms:g} ms"
        )
    # What bounds a lower percentile from below bounds p99 too.
    at_least_ms = max((bound.at_least_ms or 0 for bound in latency.bounds.values()), default=0)
    if at_least_ms > budget_ms:
        return Finding("failed", f"p99 is at least {at_least_ms:.2f} ms, over {budget_ms:g} ms")
    at_most_ms = latency.bounds.get("p99", Percentile()).at_most_ms
    frames = counted(len(latency.samples_ms), "frame")
    if at_most_ms is None or len(latency.samples_ms) < FRAMES_TO_BOUND_P99:
        return Finding(
            "undecided",
            f"{frames} cannot bound p99: time at least {FRAMES_TO_BOUND_P99}, with run --frames",
        )
    if max(at_most_ms, latency.p99_ms) <= budget_ms:
        return Finding("passed", f"p99 is at most {at_most_ms:.2f} ms, within {budget_ms:g} ms")
    return Finding(
        "undecided",
        f"{frames} put p99 between {at_least_ms:.2f} and {at_most_ms:.2f} ms, on both sides of "
        f"{budget_ms:g} ms: time more frames",
    )


def _memory(row: Row, budget_mb: float) -> Finding:
    memory = row.result.memory
    known_mb = (memory.host_peak_mb or 0) + (memory.device_peak_mb or 0) if memory else 0
    if row.memory_mb is None and known_mb <= budget_mb:
        return Finding("undecided", "peak memory unknown: the host's or the device's was not measured")
    return within("peak memory", known_mb, budget_mb, " MB")


def _accuracy(row: Row, budgets: Budgets) -> Iterator[Finding]:
    if budgets.max_miou_lost is not None:
        lack = _lack("labels", row.accuracy.miou)
        yield _measured("mIoU lost", row.miou_lost, budgets.max_miou_lost, "", lack)
    lack = _lack("depth", row.abs_rel())
    if budgets.max_abs_rel is not None:
        yield _measured("AbsRel", row.abs_rel(), budgets.max_abs_rel, "", lack)
    if budgets.max_abs_rel_gained_pct is not None:
        yield _measured("AbsRel gained", row.abs_rel_gained_pct(), budgets.max_abs_rel_gained_pct, "%", lack)
    for name, bound in budgets.max_class_abs_rel.items():
        yield _of_class(row, name, bound, gained=False)
    for name, bound in budgets.max_class_abs_rel_gained_pct.items():
        yield _of_class(row, name, bound, gained=True)


def _lack(output: str, own_figure: float | None) -> str:
    if own_figure is None:
        return f"no {output} scored against ground truth"
    return "add a result of the full FP32 model on the same frames"


def _of_class(row: Row, typed: str, bound: float, gained: bool) -> Finding:
    scored = row.accuracy.abs_rel_by_class or {}
    name = (
        typed if typed in scored else {name.casefold(): name for name in scored}.get(typed.casefold(), typed)
    )
    what = f"AbsRel {'gained ' if gained else ''}on {name}"
    pixels = (row.accuracy.pixels_by_class or {}).get(name, 0)
    if pixels < MIN_CLASS_PIXELS:
        return Finding(
            "undecided",
            f"{what} unknown: {counted(pixels, 'pixel')} scored, of the {MIN_CLASS_PIXELS} needed",
        )
    value = row.abs_rel_gained_pct(name) if gained else row.abs_rel(name)
    return _measured(what, value, bound, "%" if gained else "", _lack("depth", row.abs_rel(name)))
