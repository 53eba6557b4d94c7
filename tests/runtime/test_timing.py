import time
import tracemalloc
from fractions import Fraction
from math import comb
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.transform import Rotation

from cosem_bench.errors import InputError
from cosem_bench.runtime import timing
from cosem_bench.runtime.latency import bounds, camera_feed_of, latency_of, percentile, working_window
from cosem_bench.runtime.memory import PeakMemory
from cosem_bench.runtime.replay import InTurn, delivered
from cosem_bench.runtime.timing import Schedule, WarmUp, hold, time_frames, warm_up
from tests.runtime.scripted import IMAGE, FakeClock, flight, scripted

WARM = WarmUp(0, True)


def timed(times_ms, frames, **schedule):
    pipeline = scripted(times_ms)
    clock = pipeline.runner.clock
    return time_frames(pipeline, frames, Schedule(**schedule), clock, clock.sleep)


def test_latency_on_a_fake_clock_equals_figures_worked_out_by_hand():
    times_ms = np.random.default_rng(0).permutation(np.arange(1, 301)).tolist()
    latency = latency_of(timed([999, *times_ms], flight(400), samples=300), WARM)
    assert latency.samples_ms == pytest.approx(times_ms)
    assert latency.started_s == pytest.approx(np.cumsum([0, *times_ms[:-1]]) / 1e3)
    figures = latency.mean_ms, latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.max_ms
    assert figures == pytest.approx((150.5, 150.5, 270, 297, 300))
    assert latency.bounds["p99"].at_most_ms == 300
    assert latency.valid_depths_per_s == pytest.approx(1000 / 150.5)


@given(st.integers(1, 700), st.sampled_from([50, 90, 99]))
def test_percentiles_are_trtexecs_and_bounds_are_scipys(count, percent):
    ordered = np.arange(1.0, count + 1)
    trtexec = ordered[count - 1 - (100 - percent) * count // 100] if percent != 50 else (count + 1) / 2
    assert percentile(ordered, percent) == trtexec

    def interval(alternative):
        return stats.quantile_test(ordered, p=percent / 100, alternative=alternative).confidence_interval()

    expected = *interval("two-sided"), interval("greater").low, interval("less").high
    assert list(vars(bounds(ordered, percent)).values()) == [
        None if np.isnan(end) else end for end in expected
    ]


def test_p99_needs_299_samples():
    assert bounds(np.arange(298.0), 99).at_most_ms is None
    assert bounds(np.arange(299.0), 99).at_most_ms == 298
    rank = int(bounds(np.arange(1.0, 101), 90).at_most_ms)
    chances = [comb(100, k) * Fraction(9, 10) ** k * Fraction(1, 10) ** (100 - k) for k in range(101)]
    assert sum(chances[: rank - 1]) < 0.95 <= sum(chances[:rank])


def test_first_and_hovering_frames_are_not_samples():
    frames = [*flight(2), flight(3, step_m=0.01)[2]]
    trace = timed([70, 10, 30], frames, samples=4)
    latency = latency_of(trace, WARM)
    assert latency.samples_ms == [10] * 4
    assert latency.valid_depths_per_s == pytest.approx(4 / 0.130)
    start_s, end_s, steps = working_window(trace)
    assert (end_s - start_s, steps) == (pytest.approx(0.340), 10)


@pytest.mark.parametrize("fps", [None, 30])
def test_a_flight_that_never_moves_ends_with_no_latency(fps):
    assert latency_of(timed([5], flight(20, step_m=0), samples=300, fps=fps), WARM) is None


@pytest.mark.parametrize(
    ("time_ms", "schedule", "samples"),
    [
        (25, {"short": True}, 300),
        (110, {"short": True}, 27),
        (900, {"short": True}, 10),
        (900, {}, 300),
        (7, {"at_least_s": 3}, 428),
        (900, {"short": True, "samples": 40}, 40),
        (7, {"duration_s": 1}, 142),
    ],
)
def test_a_run_is_short_only_where_enough_samples_would_be_slow(time_ms, schedule, samples):
    assert len(latency_of(timed([time_ms], flight(1000), **schedule), WARM).samples_ms) == samples


@pytest.mark.parametrize("name", ["samples", "duration_s", "fps"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), 1e9])
def test_a_senseless_schedule_is_refused(name, value):
    with pytest.raises(InputError, match="above 0"):
        Schedule(**{name: value})


def test_warm_up_ends_when_times_settle_and_gives_up_when_they_do_not():
    settling = scripted([400] * 3 + [200] * 3 + [100] * 99)
    assert warm_up(settling, flight(5), settling.runner.clock) == WarmUp(12, True)
    restless = scripted([400] * 3 + [100] * 3)
    assert warm_up(restless, flight(5), restless.runner.clock) == WarmUp(21, False)


def test_frames_that_arrive_while_the_engine_is_busy_are_dropped_and_their_motion_is_kept():
    pipeline = scripted([50, 250, 50, 130, 50])
    clock = pipeline.runner.clock
    trace = time_frames(pipeline, flight(20), Schedule(samples=4, fps=10), clock, clock.sleep)
    feed = camera_feed_of(trace)
    assert list(trace.delivered()) == [1, 1, 0, 0, 1, 1, 0, 1]
    assert (feed.offered, feed.dropped, feed.deadline_misses) == (8, 3, 2)
    assert feed.age_ms == pytest.approx([50, 250, 50, 130, 50])
    assert [translation[2] for translation in pipeline.runner.translations_m] == [0, 1, 3, 1, 2]
    assert latency_of(trace, WARM).valid_depths_per_s == pytest.approx(4 / 0.7)


def test_age_takes_in_a_late_wake_up_and_latency_does_not():
    pipeline = scripted([10])
    clock = pipeline.runner.clock
    trace = time_frames(
        pipeline, flight(9), Schedule(4, fps=10), clock, lambda wait: clock.sleep(wait + 0.002)
    )
    assert (camera_feed_of(trace).age_p50_ms, latency_of(trace, WARM).p50_ms) == (12, 10)


def test_motion_across_drops_is_that_of_the_matrices_and_a_dropped_start_moves_to_the_next_frame():
    turn = Rotation.from_rotvec([0.02, 0.1, -0.03])
    frames = flight(4, rotation_wxyz=np.roll(turn.as_quat(), 1)) * 2
    _, late, restart, _ = delivered(frames, [1, 0, 0, 1, 0, 0, 1, 1])
    step = np.block([[turn.as_matrix(), np.c_[[0, 0, 1.0]]], [0, 0, 0, 1]])
    expected = np.linalg.matrix_power(step, 3)
    assert late.translation_m == pytest.approx(expected[:3, 3])
    assert Rotation.from_quat(np.roll(late.rotation_wxyz, -1)).as_matrix() == pytest.approx(expected[:3, :3])
    assert (restart.name, restart.index) == ("2.png", 0)


@pytest.mark.parametrize(("last_ms", "drifted"), [(10.3, False), (12, True)])
def test_a_soak_shows_drift(last_ms, drifted):
    trace = timed([10] * 100 + [last_ms] * 200, flight(500), duration_s=2)
    assert vars(latency_of(trace, WARM, soak=True).drift) == pytest.approx(
        {"first_ms": 10, "last_ms": last_ms, "drifted": drifted}
    )


def test_ctrl_c_keeps_the_samples_so_far_and_counts_no_drop():
    trace = timed([5, 6, 7, KeyboardInterrupt()], flight(9), duration_s=60, fps=10)
    assert trace.interrupted and latency_of(trace, WARM).samples_ms == [6, 7]
    assert (camera_feed_of(trace).offered, camera_feed_of(trace).dropped) == (3, 0)


def test_two_engines_in_turn_are_timed_as_one():
    clock = FakeClock()
    pair = InTurn(scripted([7], gives=["depth_m"], clock=clock), scripted([4], gives=["labels"], clock=clock))
    assert latency_of(time_frames(pair, flight(5), Schedule(3), clock), WARM).samples_ms == [11] * 3
    with pytest.raises(InputError, match="both give"):
        InTurn(scripted(), scripted(gives=["labels"]))


def test_held_frames_are_bounded_and_skip_the_wait_on_the_ground(monkeypatch):
    monkeypatch.setattr(timing, "HELD_BYTES", 10 * IMAGE.nbytes)
    held = hold([*flight(20, step_m=0), *flight(100)[20:]], recurrent=True)
    assert [(frame.name, frame.index) for frame in held[:2]] == [("20.png", 0), ("21.png", 21)]
    assert len(held) == 10


def test_with_a_real_clock_the_median_is_within_5_percent_of_an_outside_one():
    pipeline, outside_ms = scripted([10], clock=SimpleNamespace(sleep=time.sleep)), []
    step = pipeline.step

    def watched(*frame):
        start_ns = time.time_ns()
        output = step(*frame)
        outside_ms.append((time.time_ns() - start_ns) / 1e6)
        return output

    pipeline.step = watched
    latency = latency_of(time_frames(pipeline, flight(99), Schedule(30)), WARM)
    assert latency.p50_ms == pytest.approx(np.median(outside_ms[1:]), rel=0.05)


def test_memory_grows_by_the_samples_alone():
    pipeline, frames = scripted(gives=["labels"]), flight(5)
    tracemalloc.start()
    try:
        trace = time_frames(pipeline, frames, Schedule(10_000), pipeline.runner.clock)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(trace.steps) == 10_000 and peak < 10_000 * 80


def test_peak_memory_sees_what_was_freed_since_and_forgets_what_came_before():
    first = PeakMemory()
    before_mb = first.peak_mb()
    if before_mb is None:
        pytest.skip("this system does not let a process set back its high-water mark")
    np.ones(100_000_000, np.uint8)
    assert first.peak_mb() > before_mb + 90
    assert PeakMemory().peak_mb() < before_mb + 30
