"""From the timed loop's trace to latency, its bounds, drift, and the camera feed's figures."""

import numpy as np
from scipy.special import bdtr

from cosem_bench.formats.result import CameraFeed, Drift, Latency, Percentile
from cosem_bench.runtime.timing import Trace, WarmUp

DRIFT = 0.05  # between the medians of a soak's first and last tenths
MIN_DRIFT_SAMPLES = 5  # in each tenth

_DECIMALS_MS, _DECIMALS_S = 5, 6  # finer than any clock here, and half the size in a file


def percentile(ordered: np.ndarray, percent: int) -> float:
    """Of sorted samples, as trtexec has it: the nearest rank, but a median averages the middle pair."""
    if percent == 50:
        return float(np.median(ordered))
    return float(ordered[-(-percent * len(ordered) // 100) - 1])


def bounds(ordered: np.ndarray, percent: int) -> Percentile:
    """Order statistics that hold for any distribution, given independent samples."""
    count = len(ordered)
    # The chance that the sample at each place in the order lies above the true percentile.
    above = bdtr(np.arange(count), count, percent / 100)

    def lower(risk: float) -> float | None:
        safe = ordered[above <= risk]
        return float(safe[-1]) if len(safe) else None

    def upper(risk: float) -> float | None:
        safe = ordered[above >= 1 - risk]
        return float(safe[0]) if len(safe) else None

    return Percentile(
        low_ms=lower(0.025), high_ms=upper(0.025), at_least_ms=lower(0.05), at_most_ms=upper(0.05)
    )


def latency_of(
    trace: Trace, warm_up: WarmUp, cold_start_ms: float | None = None, soak: bool = False
) -> Latency | None:
    """None if no frame did the full work."""
    full = trace.steps[trace.steps["full"] > 0]
    if not len(full):
        return None
    samples_ms = ((full["ended_s"] - full["started_s"]) * 1e3).round(_DECIMALS_MS)
    started_s = (full["started_s"] - full["started_s"][0]).round(_DECIMALS_S)
    ordered = np.sort(samples_ms)
    return Latency(
        mean_ms=samples_ms.mean(),
        p50_ms=percentile(ordered, 50),
        p90_ms=percentile(ordered, 90),
        p99_ms=percentile(ordered, 99),
        max_ms=ordered[-1],
        bounds={"p50": bounds(ordered, 50), "p90": bounds(ordered, 90), "p99": bounds(ordered, 99)},
        samples_ms=samples_ms.tolist(),
        started_s=started_s.tolist(),
        parts_ms={part: float(np.median(times)) for part, times in trace.parts_ms.items() if times},
        warmup_frames=warm_up.frames,
        settled=warm_up.settled,
        cold_start_ms=cold_start_ms,
        valid_depths_per_s=_valid_depths_per_s(trace),
        drift=_drift(samples_ms, started_s) if soak else None,
    )


def camera_feed_of(trace: Trace) -> CameraFeed | None:
    """None unless frames were fed at a camera's rate."""
    steps = trace.steps
    if not trace.fps or not len(steps):
        return None
    age_ms = ((steps["ended_s"] - (trace.start_s + steps["number"] / trace.fps)) * 1e3).round(_DECIMALS_MS)
    late = trace.start_s + (steps["number"] + 1) / trace.fps < steps["ended_s"]
    ordered = np.sort(age_ms)
    return CameraFeed(
        fps=trace.fps,
        offered=trace.offered,
        dropped=trace.offered - len(steps),
        deadline_misses=int(late.sum()),
        age_ms=age_ms.tolist(),
        age_p50_ms=percentile(ordered, 50),
        age_p99_ms=percentile(ordered, 99),
    )


def working_window(trace: Trace) -> tuple[float, float, int]:
    """From the first sample's start to when another frame could have begun, and the steps in between."""
    steps = trace.steps[np.argmax(trace.steps["full"]) :]
    return float(steps["started_s"][0]), trace.end_s, len(steps)


def _valid_depths_per_s(trace: Trace) -> float | None:
    """The time given to first frames is left out: a real flight has one, and looped data has many."""
    steps = trace.steps
    if not steps["depth_valid"].any():
        return None
    spans_s = np.diff(steps["started_s"], append=trace.end_s)
    return float(steps["depth_valid"].sum() / spans_s[steps["first"] == 0].sum())


def _drift(samples_ms: np.ndarray, started_s: np.ndarray) -> Drift | None:
    first, last = samples_ms[started_s <= 0.1 * started_s[-1]], samples_ms[started_s >= 0.9 * started_s[-1]]
    if min(len(first), len(last)) < MIN_DRIFT_SAMPLES:
        return None
    first_ms, last_ms = float(np.median(first)), float(np.median(last))
    return Drift(first_ms=first_ms, last_ms=last_ms, drifted=abs(last_ms - first_ms) > DRIFT * first_ms)
