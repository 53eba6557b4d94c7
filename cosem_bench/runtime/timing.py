"""The timed loop: frames from memory into an engine, back to back or at a camera's rate.

Nothing else happens in it. Decoding, scoring and the reference all have passes of their own.
"""

import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from statistics import median

import numpy as np

from cosem_bench.data.frames import Frame
from cosem_bench.errors import InputError
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.replay import Engine, after_drop, begin, is_scored

Clock = Callable[[], float]

HELD_BYTES = 64 << 20  # of images in memory: 151 frames at 384x384
MIN_HELD_FRAMES = 8
MIN_HELD_TRAVEL_M = 1.0

SETTLED_WITHIN = 0.05  # between the medians of two windows in a row
WINDOW_FRAMES, WINDOW_S = 3, 0.1  # a warm-up window has at least both
MAX_WARM_UP_S = 5.0

ENOUGH_SAMPLES = 300  # the 95% bound on p99 needs 299
SHORT_SAMPLES, SHORT_S = 10, 3.0  # a short run has at least both
TOP_UP_S = 10.0  # a short run goes on to ENOUGH_SAMPLES if that takes no longer than this

MAX_FPS = 1000.0
MAX_DURATION_S = 86_400.0
MAX_STEPS = 3_000_000  # a day at 30 frames a second, and about what a result file holds

STEP = np.dtype(
    [(name, np.float64) for name in ("number", "started_s", "ended_s", "full", "depth_valid", "first")]
)
"""One call of `step`: the frame's place in the feed, its times, and three flags."""


@dataclass(frozen=True)
class Schedule:
    """How frames are fed, and for how long. With both a count and a duration, both are met."""

    samples: int | None = None
    duration_s: float | None = None
    fps: float | None = None
    short: bool = False  # with neither: settle for a few samples where ENOUGH_SAMPLES would be slow
    at_least_s: float = 0.0  # with neither: what the sensors need

    def __post_init__(self) -> None:
        for option, value, limit in (
            ("--frames", self.samples, MAX_STEPS),
            ("--duration", self.duration_s, MAX_DURATION_S),
            ("--fps", self.fps, MAX_FPS),
        ):
            if value is not None and not 0 < value <= limit:
                raise InputError(f"{option} is {value}. Give a number above 0, up to {limit:,.0f}.")

    def is_met(self, samples: int, elapsed_s: float, lapped: bool) -> bool:
        if self.samples or self.duration_s:
            return samples >= (self.samples or 1) and elapsed_s >= (self.duration_s or 0)
        if elapsed_s < self.at_least_s or (self.fps and not lapped):
            return False
        slow = samples >= SHORT_SAMPLES and elapsed_s >= max(SHORT_S, TOP_UP_S * samples / ENOUGH_SAMPLES)
        return samples >= ENOUGH_SAMPLES or (self.short and slow)


@dataclass(frozen=True)
class WarmUp:
    frames: int
    settled: bool


@dataclass
class Trace:
    """All that the loop saw. Times are on its clock."""

    start_s: float  # when frame 0 arrived
    fps: float | None = None
    offered: int = 0
    non_finite: int = 0
    interrupted: bool = False
    parts_ms: dict[str, array] = field(default_factory=lambda: defaultdict(lambda: array("f")))
    rows: array = field(default_factory=lambda: array("d"))

    @property
    def steps(self) -> np.ndarray:
        return np.frombuffer(self.rows, STEP)

    @property
    def end_s(self) -> float:
        """When the next frame could have begun."""
        return self.start_s + self.offered / self.fps if self.fps else float(self.steps["ended_s"][-1])

    def delivered(self) -> bytes:
        """For each frame offered, whether the engine took it."""
        taken = np.zeros(self.offered, np.uint8)
        taken[self.steps["number"].astype(np.intp)] = 1
        return taken.tobytes()


def hold(frames: Iterable[Frame], recurrent: bool) -> list[Frame]:
    """As many frames as fit in memory, less their truth, from the first stretch that has motion."""
    held: list[Frame] = []
    size, travel_m = 0, np.zeros(3)
    for frame in frames:
        if size + frame.image.nbytes > HELD_BYTES and len(held) >= MIN_HELD_FRAMES:
            if not recurrent or np.linalg.norm(travel_m) >= MIN_HELD_TRAVEL_M:
                break
            held, size, travel_m = [], 0, np.zeros(3)  # still on the ground, or hovering
        held.append(replace(frame, index=frame.index if held else 0, depth_m=None, labels=None))
        size += frame.image.nbytes
        if held[-1].index and frame.translation_m is not None:
            travel_m = travel_m + frame.translation_m
    return held


def warm_up(engine: Engine, frames: Sequence[Frame], clock: Clock = time.perf_counter) -> WarmUp:
    """Run until two windows in a row take the same time, or it is plain that they will not."""
    start_s, feed, count, previous_s = clock(), cycle(frames), 0, None
    while True:
        window: list[float] = []
        window_start_s = clock()
        while len(window) < WINDOW_FRAMES or clock() - window_start_s < WINDOW_S:
            arguments = begin(engine, next(feed))
            started_s = clock()
            engine.step(*arguments)
            window.append(clock() - started_s)
        count += len(window)
        if previous_s is not None:
            settled = abs(median(window) - previous_s) <= SETTLED_WITHIN * previous_s
            if settled or clock() - start_s >= MAX_WARM_UP_S:
                return WarmUp(count, settled)
        previous_s = median(window)


def time_frames(
    engine: Engine,
    frames: Sequence[Frame],
    schedule: Schedule,
    clock: Clock = time.perf_counter,
    sleep: Callable[[float], None] = time.sleep,
    progress: Progress = silent,
) -> Trace:
    """Loop over the frames until the schedule is met. Ctrl-C ends the loop and keeps what it has."""
    _tell(progress, schedule, 0, 0.0)
    trace = Trace(clock(), schedule.fps)
    fps, dropped = schedule.fps, None
    steps = samples = 0
    last_sample = (0, 0)  # steps and frames offered by then
    told_s = trace.start_s
    try:
        while steps < MAX_STEPS:
            number = trace.offered
            frame = after_drop(dropped, frames[number % len(frames)])
            arguments = begin(engine, frame)
            if fps:
                sleep(max(0.0, trace.start_s + number / fps - clock()))
            trace.offered += 1

            started_s = clock()
            output = engine.step(*arguments)
            ended_s = clock()

            first = not is_scored(engine, frame)
            full = output.depth_valid or (output.depth_m is None and not first)
            trace.rows.extend((number, started_s, ended_s, full, output.depth_valid, first))
            trace.non_finite += output.non_finite
            steps += 1
            dropped = None
            while fps and trace.start_s + trace.offered / fps < ended_s:  # it came while the engine was busy
                dropped = after_drop(dropped, frames[trace.offered % len(frames)])
                trace.offered += 1
            if full:
                samples, last_sample = samples + 1, (steps, trace.offered)
                for part, time_ms in engine.last_times_ms().items():
                    trace.parts_ms[part].append(time_ms)

            elapsed_s = ended_s - trace.start_s
            barren = steps - last_sample[0] > SHORT_SAMPLES and trace.offered - last_sample[1] > len(frames)
            if barren and elapsed_s >= (schedule.duration_s or 0):
                break
            if schedule.is_met(samples, elapsed_s, trace.offered >= len(frames)):
                break
            if ended_s - told_s >= 1:
                told_s = ended_s
                _tell(progress, schedule, samples, elapsed_s)
    except KeyboardInterrupt:
        trace.interrupted = True
        if fps and steps:  # a frame that was cut short was not dropped
            last = trace.steps[-1]
            arrived = int(np.ceil((last["ended_s"] - trace.start_s) * fps))
            trace.offered = max(int(last["number"]) + 1, arrived)
    return trace


def _tell(progress: Progress, schedule: Schedule, samples: int, elapsed_s: float) -> None:
    if schedule.duration_s:
        progress("Timing (seconds)", int(elapsed_s), round(schedule.duration_s))
    else:
        progress("Timing", samples, schedule.samples or max(ENOUGH_SAMPLES, samples))
