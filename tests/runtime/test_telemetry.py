import inspect
import os
import shutil
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import trapezoid

from cosem_bench.formats.result import RunnerInfo
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.runtime.telemetry import Reading, Sampler, open_sensors
from cosem_bench.runtime.telemetry.sampler import MAX_STORED_SAMPLES
from tests import boards
from tests.boards import AGX_ORIN, ORIN_NANO, THOR, put, stand_in

ON_CPU = RunnerInfo(runtime="onnxruntime", version="1", device="cpu")
ON_GPU = RunnerInfo(runtime="tensorrt", version="10.3", device="cuda", gpu="RTX A")


@dataclass
class Scripted:
    """Sensors that give `at(time_s)`, and the clock that they follow."""

    at: object
    averaging_s: float = 0.0
    now_s: float = 0.0
    rails: list = field(default_factory=lambda: ["VDD_IN"])
    source = "sysfs"
    gpu_max_clock_mhz = clocks_locked = None

    def read(self):
        return self.at(self.now_s)

    def sleep(self, seconds):
        self.now_s += seconds

    def sampled(self, times_s):
        sampler = Sampler(self, lambda: self.now_s, self.sleep)
        for self.now_s in times_s:
            sampler.sample()
        return sampler


def run_with(changes):
    """The telemetry of a run on the stand-in board, during which these files change."""
    sampler = Sampler(open_sensors(ON_GPU), clock=iter([0.0, 1.0, 2.0]).__next__)
    sampler.sample()
    put(changes)
    sampler.sample()
    sampler.sample()
    return sampler.summary(0.0, 2.0, frames=100)


def test_energy_is_the_integral_of_power_over_the_window_alone():
    sensors = Scripted(lambda t: Reading(power_w=4 + 2 * (t - 10) if 10 <= t <= 15 else 100))
    found = sensors.sampled([9.0, 9.9, 10.0, 10.1, 10.2, 13.0, 15.0, 15.1]).summary(10, 15, frames=90)
    assert found.mean_power_w == pytest.approx(9)  # a ramp from 4 W to 14 W; the readings' own mean is 7.3
    assert found.energy_per_frame_mj == pytest.approx(45_000 / 90)
    assert [sample.time_s for sample in found.samples] == pytest.approx([0, 0.1, 0.2, 3, 5])


@given(st.lists(st.tuples(st.floats(0.05, 0.5), st.floats(1, 60)), min_size=25, max_size=60))
def test_energy_agrees_with_scipy_on_uneven_readings(steps):
    gaps_s, powers_w = np.array(steps).T
    times_s = np.cumsum(gaps_s)
    sensors = Scripted(lambda t: Reading(power_w=float(np.interp(t, times_s, powers_w))))
    found = sensors.sampled(times_s).summary(times_s[0], times_s[-1], frames=7)
    assert found.energy_per_frame_mj == pytest.approx(1000 * trapezoid(powers_w, times_s) / 7)


def test_a_sensor_that_averages_the_last_second_does_not_lower_the_energy():
    sensors = Scripted(lambda t: Reading(power_w=20 + 80 * min(t, 1)), averaging_s=1.0)
    found = sensors.sampled(np.linspace(0, 3, 31)).summary(0, 3, frames=300)
    assert (found.mean_power_w, found.energy_per_frame_mj) == pytest.approx((100, 1000))


@pytest.mark.parametrize(("end_s", "readable_until_s"), [(0.5, 9), (4, 2), (4, -1)])
def test_power_is_absent_from_a_short_window_or_a_sensor_that_stops(end_s, readable_until_s):
    sensors = Scripted(lambda t: Reading(power_w=5 if t <= readable_until_s else None, temperature_c=40))
    found = sensors.sampled(np.linspace(0, 4, 41)).summary(0, end_s, frames=10)
    assert found.mean_power_w is found.energy_per_frame_mj is found.throttled is None
    assert found.max_temperature_c == 40


def test_idle_power_waits_until_the_sensor_has_forgotten_the_load():
    sampler = Scripted(lambda t: Reading(power_w=50 if t <= 1 else 3), averaging_s=1.0).sampled([])
    sampler.measure_idle()
    assert sampler.summary(5, 6, frames=0).idle_power_w == 3


def test_a_long_soak_stores_few_samples_and_still_sees_one_hot_moment():
    sensors = Scripted(lambda t: Reading(5, 95 if t == 4321 else 50, 900, ("heat",) if t == 4321 else ()))
    sampler = sensors.sampled(range(10_000))
    found = sampler.summary(0, 9999, frames=1)
    assert 1000 < len(found.samples) <= MAX_STORED_SAMPLES
    assert (found.max_temperature_c, found.throttle_causes) == (95, ["heat"])
    assert sampler.summary(5000, 9999, frames=1).throttled is False


def test_sensors_are_read_on_another_thread_which_ends_with_the_block():
    elsewhere = threading.Event()

    def note_thread(_):
        if threading.current_thread() is not threading.main_thread():
            elsewhere.set()
        return Reading()

    with pytest.raises(KeyboardInterrupt), Sampler(Scripted(note_thread)):
        assert elsewhere.wait(10)
        raise KeyboardInterrupt
    assert "telemetry" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("board", "rails", "power_w"),
    [
        (ORIN_NANO, ["VDD_IN"], 10),
        (AGX_ORIN, ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"], 12 + 3 + 6),
        (THOR, ["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"], 30 + 12 + 8),
    ],
)
def test_each_rail_of_a_jetson_is_counted_once(board, rails, power_w, tmp_path, monkeypatch):
    stand_in(board, tmp_path, monkeypatch)
    found = run_with({})
    assert (found.source, found.rails) == ("sysfs", rails)
    assert (found.mean_power_w, found.energy_per_frame_mj) == pytest.approx((power_w, power_w * 20))
    assert (found.max_temperature_c, found.gpu_max_clock_mhz) == (53.5, 918)
    assert found.samples[0].gpu_clock_mhz == 612
    assert (found.throttled, found.clocks_locked) == (False, False)  # despite a fan and old over-currents


@pytest.mark.parametrize("board", [ORIN_NANO, AGX_ORIN, THOR])
@pytest.mark.parametrize("name", ["curr1_input", "in1_input", "in1_label"])
@pytest.mark.parametrize("fault", ["missing", "unreadable", "garbled"])
def test_one_lost_rail_leaves_power_absent_and_the_rest_intact(board, name, fault, tmp_path, monkeypatch):
    stand_in(board, tmp_path, monkeypatch)
    path = tmp_path / boards.MONITOR / name
    path.unlink()
    if fault == "unreadable":
        path.mkdir()  # permissions would not stop root
    elif fault == "garbled":
        path.write_bytes(b"\xff\xfe")
    found = run_with({})
    assert found.mean_power_w is found.energy_per_frame_mj is None
    assert found.max_temperature_c == 53.5


def test_a_jetson_without_sysfs_reports_nothing(tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    shutil.rmtree(tmp_path / "sys")
    stored = run_with({}).model_dump(exclude_none=True, exclude={"samples"})
    assert stored == {"source": "sysfs", "rails": [], "throttle_causes": []}


def test_without_a_junction_sensor_the_hottest_live_zone_counts(tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    put({"sys/class/thermal/thermal_zone3/type": "PMIC-Die", boards.JUNCTION: 100_000})
    assert open_sensors(ON_CPU).read().temperature_c == 52
    put({f"sys/class/thermal/thermal_zone{n}/temp": -256_000 for n in (0, 1)})
    assert open_sensors(ON_CPU).read().temperature_c is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({boards.GPU_CAP: 2}, "heat capped the GPU clock"),
        ({boards.CPU_CAP: 1}, "heat capped the CPU clock"),
        ({boards.JUNCTION: 99_000}, "the chip reached 99 C"),
        ({boards.OVERCURRENT: 10}, "over-current events: 3"),
    ],
)
def test_a_throttled_jetson_is_flagged_with_the_cause(change, cause, tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    found = run_with(change)
    assert (found.throttled, found.throttle_causes) == (True, [cause])


def test_clocks_are_locked_only_if_the_gpu_and_every_online_core_are(tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    boards.lock_clocks(ORIN_NANO)
    assert open_sensors(ON_GPU).clocks_locked is True
    put({"sys/devices/system/cpu/cpu1/cpufreq/scaling_min_freq": ""})
    assert open_sensors(ON_GPU).clocks_locked is None
    put({"sys/devices/system/cpu/cpu2/online": 1})
    assert open_sensors(ON_GPU).clocks_locked is False


def card(name, power_mw, pids=(), reasons=0):
    return SimpleNamespace(name=name, power_mw=power_mw, pids=pids, reasons=reasons)


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """A desktop whose driver lists the cards that a test appends. A field that is None is unsupported."""
    stand_in(None, tmp_path, monkeypatch)
    present = []

    def supported(value):
        if value is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return value

    doubles = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetCount": lambda: len(present),
        "nvmlDeviceGetHandleByIndex": lambda index: supported(present[index]),
        "nvmlDeviceGetName": lambda gpu: gpu.name,
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in gpu.pids],
        "nvmlDeviceGetPowerUsage": lambda gpu: supported(gpu.power_mw),
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: supported(gpu.reasons),
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 61,
        "nvmlDeviceGetClockInfo": lambda gpu, clock: 1800,
        "nvmlDeviceGetMaxClockInfo": lambda gpu, clock: 2100,
    }
    for name, double in doubles.items():
        inspect.signature(getattr(pynvml, name)).bind(*inspect.signature(double).parameters)
        monkeypatch.setattr(pynvml, name, double)
    return present


def test_a_cpu_run_on_a_desktop_gets_no_gpu_watts(cards):
    cards.append(card("RTX A", 90_000))
    assert open_sensors(ON_CPU) is None
    assert describe_environment(ON_CPU).gpu_driver is None
    assert describe_environment(ON_GPU).gpu_driver == "580.1"


def test_the_watts_are_those_of_the_card_that_ran_the_engine(cards):
    cards += [card("RTX B", 300_000), card("RTX A", 90_000)]
    assert open_sensors(ON_GPU).read() == Reading(90, 61, 1800, ())
    cards.append(card("RTX A", 70_000, pids=[os.getpid()]))
    assert open_sensors(ON_GPU).read().power_w == 70


@pytest.mark.parametrize("others", [[], [card("RTX A", 1)] * 2, [card("RTX A", 1), None]])
def test_no_card_is_read_when_it_is_not_known_which_ran(others, cards):
    cards += [card("RTX B", 1), *others]
    assert open_sensors(ON_GPU) is None


@pytest.mark.parametrize(
    ("reasons", "throttled", "causes"),
    [(0x1 | 0x2, False, []), (0x4, True, ["the GPU reached its power cap"]), (None, None, [])],
)
def test_a_card_is_throttled_by_power_or_heat_but_not_by_idleness(reasons, throttled, causes, cards):
    cards.append(card("RTX A", None, reasons=reasons))
    found = run_with({})
    assert (found.throttled, found.throttle_causes) == (throttled, causes)
    assert (found.source, found.rails, found.mean_power_w) == ("nvml", [], None)


def test_a_desktop_without_a_driver_has_no_sensors(cards, monkeypatch):
    def refuse():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    assert open_sensors(ON_GPU) is None
    assert describe_environment(ON_GPU).gpu_driver is None
