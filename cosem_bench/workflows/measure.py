"""The timed pass of a run, with all that is measured beside it: cold start, memory, power and the profile."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from itertools import cycle

from cosem_bench.data.frames import Dataset
from cosem_bench.data.prefetch import read_frames
from cosem_bench.formats.result import CameraFeed, Latency, Memory, Profile, Telemetry
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.latency import camera_feed_of, latency_of, working_window
from cosem_bench.runtime.memory import PeakMemory
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.runtime.replay import Engine, fly
from cosem_bench.runtime.telemetry import Sampler, open_sensors
from cosem_bench.runtime.timing import MAX_STEPS, Clock, Schedule, Trace, hold, time_frames, warm_up

SENSED_S = 3.0  # a power reading can lag by a second, and a mean needs a second more
PROFILED_FRAMES = 20


@dataclass(frozen=True)
class Measured:
    trace: Trace
    latency: Latency | None
    camera_feed: CameraFeed | None
    memory: Memory
    telemetry: Telemetry | None
    notes: list[str]


class Bench:
    """Made before the engine is opened, so that cold start and peak memory take in the opening."""

    def __init__(
        self,
        clock: Clock = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
        progress: Progress = silent,
    ) -> None:
        self._clock, self._sleep, self._progress = clock, sleep, progress
        self._had_pytorch = "torch" in sys.modules
        self._memory = PeakMemory()
        self._start_s = clock()

    def opened(self, engine: Engine, pipelines: Sequence[Pipeline]) -> None:
        self._opening_s = self._clock() - self._start_s
        self._opening_mb = self._memory.peak_mb()
        self._engine, self._pipelines = engine, pipelines

    def load(self, dataset: Dataset) -> None:
        """Decode the frames to be timed, note the idle power, and take the cold first step."""
        self._progress("Loading frames", 0, 0)
        with closing(read_frames(dataset)) as frames:
            self._frames = hold(frames, self._engine.recurrent)
        self._frames_in_data = dataset.frame_count
        sensors = open_sensors(self._pipelines[0].runner.info)
        self._sampler = Sampler(sensors, self._clock, self._sleep) if sensors else None
        if self._sampler:
            self._sampler.measure_idle()
        start_s = self._clock()
        fly(self._engine, self._frames[0])
        self._cold_start_ms = (self._opening_s + self._clock() - start_s) * 1e3

    def measure(self, schedule: Schedule) -> Measured:
        on_cpu = self._pipelines[0].runner.info.device == "cpu"
        schedule = replace(schedule, short=on_cpu, at_least_s=SENSED_S if self._sampler else 0.0)
        memory = PeakMemory()
        self._progress("Warming up", 0, 0)
        with self._sampler or nullcontext():
            warm = warm_up(self._engine, self._frames, self._clock)
            trace = time_frames(
                self._engine, self._frames, schedule, self._clock, self._sleep, self._progress
            )
        running_mb = memory.peak_mb(less_bytes=sum(frame.image.nbytes for frame in self._frames))
        latency = latency_of(trace, warm, self._cold_start_ms, soak=schedule.duration_s is not None)
        device_mb = [getattr(pipeline.runner, "device_memory_mb", None) for pipeline in self._pipelines]
        return Measured(
            trace=trace,
            latency=latency,
            camera_feed=camera_feed_of(trace),
            memory=Memory(
                host_peak_mb=max(self._opening_mb, running_mb) if self._opening_mb and running_mb else None,
                device_peak_mb=None if None in device_mb else sum(filter(None, device_mb)),
            ),
            telemetry=self._sampler.summary(*working_window(trace)) if self._sampler and latency else None,
            notes=self._notes(trace, latency),
        )

    def profile(self) -> Profile:
        from cosem_bench.runtime.profiling import profile

        self._progress("Profiling", 0, 0)
        [pipeline], feed = self._pipelines, cycle(self._frames)
        return profile(pipeline, lambda: fly(pipeline, next(feed)), PROFILED_FRAMES)

    def _notes(self, trace: Trace, latency: Latency | None) -> list[str]:
        notes = []
        if latency is None and not trace.interrupted:
            notes.append(
                "There is no latency, because no frame did the full work: each began a flight, or the "
                "camera had not moved. Use longer flights that move"
                + (", or a lower --fps." if trace.fps else ".")
            )
        if len(trace.steps) >= MAX_STEPS:
            notes.append(f"Timing stopped at the limit of {MAX_STEPS:,} frames.")
        if len(self._frames) < self._frames_in_data:
            notes.append(f"Timing looped over {len(self._frames)} of the {self._frames_in_data} frames.")
        if self._had_pytorch and not any(pipeline.engine.is_reference for pipeline in self._pipelines):
            notes.append("Host memory includes PyTorch, which this process had already loaded.")
        return notes
