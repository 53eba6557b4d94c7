"""95% intervals that resample whole flights, because the frames of one flight are not independent.

Each is the estimate plus or minus Student's t times the bootstrap's standard error. With the few flights
that people have, the bootstrap's own percentiles would be far too close together. One flight gives none.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cosem_bench.formats.scores import Accuracy, FlightScore, Interval

RESAMPLES = 1000
_BATCH = 50  # resamples held at once

_Statistic = Callable[[np.ndarray], np.ndarray]
"""From how often each flight is drawn, (resamples, flights), to a value for each resample."""


def abs_rel_interval(flights: Sequence[FlightScore]) -> Interval | None:
    scored = _with_depth(flights)
    interval = _interval(_abs_rel(scored), len(scored))
    return interval and (max(interval[0], 0.0), interval[1])


def miou_interval(flights: Sequence[FlightScore]) -> Interval | None:
    scored = _with_labels(flights)
    interval = _interval(_miou(scored), len(scored))
    return interval and (max(interval[0], 0.0), min(interval[1], 1.0))


def paired_abs_rel(first: Accuracy, second: Accuracy) -> Interval | None:
    """The interval of the first's AbsRel minus the second's. None unless both scored the same flights."""
    return _paired(_abs_rel, _with_depth(first.by_flight or ()), _with_depth(second.by_flight or ()))


def paired_miou(first: Accuracy, second: Accuracy) -> Interval | None:
    """The interval of the first's mIoU minus the second's. None unless both scored the same flights."""
    return _paired(_miou, _with_labels(first.by_flight or ()), _with_labels(second.by_flight or ()))


def _with_depth(flights: Sequence[FlightScore]) -> list[FlightScore]:
    scored = (flight for flight in flights if flight.abs_rel is not None and flight.depth_frames > 0)
    return sorted(scored, key=lambda flight: flight.name)


def _with_labels(flights: Sequence[FlightScore]) -> list[FlightScore]:
    scored = [flight for flight in flights if flight.intersection_px and any(flight.union_px or ())]
    lengths = {len(counts or ()) for f in scored for counts in (f.intersection_px, f.union_px)}
    return sorted(scored, key=lambda flight: flight.name) if len(lengths) == 1 else []


def _abs_rel(flights: Sequence[FlightScore]) -> _Statistic:
    frames = np.array([flight.depth_frames for flight in flights], float)
    totals = frames * np.array([flight.abs_rel for flight in flights], float)
    return lambda drawn: (drawn @ totals) / (drawn @ frames)


def _miou(flights: Sequence[FlightScore]) -> _Statistic:
    intersections = np.array([flight.intersection_px for flight in flights], float)
    unions = np.array([flight.union_px for flight in flights], float)

    def miou(drawn: np.ndarray) -> np.ndarray:
        union = drawn @ unions
        return ((drawn @ intersections) / np.maximum(union, 1)).sum(axis=1) / np.count_nonzero(union, axis=1)

    return miou


def _paired(
    statistic: Callable[[Sequence[FlightScore]], _Statistic],
    first: Sequence[FlightScore],
    second: Sequence[FlightScore],
) -> Interval | None:
    if [flight.name for flight in first] != [flight.name for flight in second]:
        return None
    of_first, of_second = statistic(first), statistic(second)
    return _interval(lambda drawn: of_first(drawn) - of_second(drawn), len(first))


def _interval(statistic: _Statistic, flights: int) -> Interval | None:
    if flights < 2:
        return None
    from scipy.special import stdtrit

    random = np.random.default_rng(0)
    evenly = np.full(flights, 1 / flights)
    resampled = [statistic(random.multinomial(flights, evenly, _BATCH)) for _ in range(RESAMPLES // _BATCH)]
    # The bootstrap's variance is too small by (n - 1) / n.
    standard_error = np.std(resampled) * (flights / (flights - 1)) ** 0.5
    margin = float(stdtrit(flights - 1, 0.975) * standard_error)
    estimate = float(statistic(np.ones((1, flights)))[0])
    return estimate - margin, estimate + margin
