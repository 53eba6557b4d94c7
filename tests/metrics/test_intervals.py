import numpy as np
import pytest
from scipy import stats

from cosem_bench.formats.scores import Accuracy, FlightScore
from cosem_bench.metrics.intervals import abs_rel_interval, miou_interval, paired_abs_rel, paired_miou


def flights(values):
    return [
        FlightScore(
            name=str(at),
            depth_frames=9,
            abs_rel=value,
            intersection_px=[round(value * 1e6), 0],
            union_px=[10**6, 0],
        )
        for at, value in enumerate(values)
    ]


@pytest.mark.parametrize("count", [3, 8, 60])
@pytest.mark.parametrize("interval", [abs_rel_interval, miou_interval])
def test_with_equal_flights_the_interval_is_students(count, interval):
    values = np.random.default_rng(count).normal(0.5, 0.03, count)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(flights(values)) == pytest.approx((low, high), abs=0.04 * (high - low))


def test_a_long_flight_weighs_more():
    short, long = flights([0.30, 0.31])
    long.depth_frames = 81
    assert np.mean(abs_rel_interval([short, long])) == pytest.approx(0.309)


@pytest.mark.parametrize("paired", [paired_abs_rel, paired_miou])
def test_pairing_shows_a_difference_that_the_spread_between_flights_would_hide(paired):
    random = np.random.default_rng(0)
    second = random.uniform(0.1, 0.6, 10)
    first = second + random.normal(0.01, 0.002, 10)
    low, high = stats.ttest_rel(first, second).confidence_interval()
    found = paired(
        Accuracy(frames=1, by_flight=flights(first)), Accuracy(frames=1, by_flight=flights(second)[::-1])
    )
    assert found == pytest.approx((low, high), abs=0.04 * (high - low))
    assert found[0] > 0 and np.diff(abs_rel_interval(flights(first))) > 0.1


def test_one_flight_or_other_flights_give_no_interval():
    assert abs_rel_interval(flights([0.2])) is None and miou_interval([]) is None
    three, two = (Accuracy(frames=1, by_flight=flights([0.1, 0.2, 0.3][:count])) for count in (3, 2))
    assert paired_abs_rel(three, two) is None and paired_miou(three, Accuracy(frames=1)) is None
