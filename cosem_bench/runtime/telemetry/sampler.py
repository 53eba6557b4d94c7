"""Reading sensors beside a timed loop, and reducing the readings to a result's telemetry."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Protocol

import numpy as np

from cosem_bench.formats.result import SensorSample, Telemetry

PERIOD_S = 0.1  # about as often as a Jetson's power sensor has something new to say
MIN_POWER_WINDOW_S = 1.0  # ten readings; fewer say little about a load that comes in bursts
MIN_READABLE = 0.9  # of a window's power readings; wider gaps are not bridged
IDLE_READINGS = 5
MAX_STORED_SAMPLES = 2000  # enough to plot; the summary uses every reading


@dataclass(frozen=True, slots=True)
class Reading:
    """None is unreadable."""

    power_w: float | None = None
    temperature_c: float | None = None
    gpu_clock_mhz: float | None = None
    throttle_causes: tuple[str, ...] | None = None  # what holds the clocks down at this moment
    overcurrent_events: int | None = None  # since boot


class Sensors(Protocol):
    source: Literal["sysfs", "nvml"]
    rails: list[str]
    """What `Reading.power_w` is the sum of."""
    averaging_s: float
    """A power reading is the mean of this much of the past."""
    gpu_max_clock_mhz: float | None
    clocks_locked: bool | None

    def read(self) -> Reading: ...


class Sampler:
    """Inside its `with` block, reads the sensors on a thread of its own. Times are on `clock`."""

    def __init__(
        self,
        sensors: Sensors,
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._sensors, self._clock, self._sleep = sensors, clock, sleep
        self._readings: list[tuple[float, Reading]] = []
        self._idle_power_w: float | None = None
        self._stop = threading.Event()

    def measure_idle(self) -> None:
        """Note the power with nothing running. It takes up to 1.5 s."""
        if not self._sensors.rails:
            return
        self._sleep(self._sensors.averaging_s)
        powers_w = []
        for _ in range(IDLE_READINGS):
            self._sleep(PERIOD_S)
            if (power_w := self._sensors.read().power_w) is not None:
                powers_w.append(power_w)
        self._idle_power_w = fmean(powers_w) if powers_w else None

    def sample(self) -> None:
        self._readings.append((self._clock(), self._sensors.read()))

    def __enter__(self) -> "Sampler":
        self.sample()
        self._stop.clear()
        self._thread = threading.Thread(target=self._keep_sampling, name="telemetry", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()
        self.sample()

    def _keep_sampling(self) -> None:
        while not self._stop.wait(PERIOD_S):
            self.sample()

    def summary(self, start_s: float, end_s: float, frames: int) -> Telemetry:
        """The telemetry of a window in which `frames` frames ran."""
        readings = self._readings.copy()
        inside = _between(readings, start_s, end_s)
        around = [reading for _, reading in _around(readings, start_s, end_s)]
        # The first readings still hold power that was drawn before the window.
        power_w = _mean_power_w(readings, start_s + self._sensors.averaging_s, end_s)
        energy_mj = 1000 * power_w * (end_s - start_s) / frames if power_w is not None and frames else None
        temperatures_c = [reading.temperature_c for reading in around if reading.temperature_c is not None]
        causes = _throttle_causes(around)
        return Telemetry(
            source=self._sensors.source,
            rails=self._sensors.rails,
            mean_power_w=power_w,
            idle_power_w=self._idle_power_w,
            energy_per_frame_mj=energy_mj,
            max_temperature_c=max(temperatures_c, default=None),
            gpu_max_clock_mhz=self._sensors.gpu_max_clock_mhz,
            clocks_locked=self._sensors.clocks_locked,
            throttled=None if causes is None else bool(causes),
            throttle_causes=causes or [],
            samples=[
                SensorSample(
                    time_s=time_s - start_s,
                    power_w=reading.power_w,
                    temperature_c=reading.temperature_c,
                    gpu_clock_mhz=reading.gpu_clock_mhz,
                )
                for time_s, reading in inside[:: math.ceil(len(inside) / MAX_STORED_SAMPLES) or 1]
            ],
        )


_Timed = Sequence[tuple[float, Reading]]


def _between(readings: _Timed, start_s: float, end_s: float) -> _Timed:
    return [(time_s, reading) for time_s, reading in readings if start_s <= time_s <= end_s]


def _around(readings: _Timed, start_s: float, end_s: float) -> _Timed:
    """The window's readings with the nearest on each side, so that nothing at its edges is missed."""
    before_s = max((time_s for time_s, _ in readings if time_s <= start_s), default=start_s)
    after_s = min((time_s for time_s, _ in readings if time_s >= end_s), default=end_s)
    return _between(readings, before_s, after_s)


def _mean_power_w(readings: _Timed, start_s: float, end_s: float) -> float | None:
    """By the trapezoid rule. The first and last readings are held to the ends: outside, the load differs."""
    inside = _between(readings, start_s, end_s)
    known = [(time_s, reading.power_w) for time_s, reading in inside if reading.power_w is not None]
    if end_s - start_s < MIN_POWER_WINDOW_S or len(known) < max(2, MIN_READABLE * len(inside)):
        return None
    times_s, powers_w = np.array([(start_s, known[0][1]), *known, (end_s, known[-1][1])]).T
    return float(np.average((powers_w[:-1] + powers_w[1:]) / 2, weights=np.diff(times_s)))


def _throttle_causes(readings: Sequence[Reading]) -> list[str] | None:
    """None where the sensors cannot tell."""
    states = [reading.throttle_causes for reading in readings if reading.throttle_causes is not None]
    causes = sorted({cause for state in states for cause in state})
    counts = [reading.overcurrent_events for reading in readings if reading.overcurrent_events is not None]
    if counts and counts[-1] > counts[0]:
        causes.append(f"over-current events: {counts[-1] - counts[0]}")
    return causes if causes or states else None
