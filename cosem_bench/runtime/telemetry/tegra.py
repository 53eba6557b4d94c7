"""A Jetson's sensors, found in sysfs by label: their numbers change from board to board and boot to boot."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from cosem_bench.runtime.jetson import Jetson
from cosem_bench.runtime.sysfs import find, read_int, read_text
from cosem_bench.runtime.telemetry.sampler import Reading

# Each set covers a module once. Other rails lie inside these (VDD_SOC, VDDQ_VDD2_1V8AO) or around them (VIN).
_MODULE_RAILS = (
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # AGX Thor
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
    ("VDD_IN",),  # Orin Nano, Orin NX, Xavier NX
)
_GPU_NAME_ENDINGS = (".gpu", ".ga10b", "gv11b", "gpu-gpc-0")
_THROTTLES_AT_C = {"tegra234": 99}
_POWERED_DOWN_C = -256


class TegraSensors:
    source: Literal["sysfs", "nvml"] = "sysfs"
    averaging_s = 0.1

    def __init__(self, jetson: Jetson) -> None:
        hwmons = _named("sys/class/hwmon/hwmon*", "name")
        channels = {
            read_text(folder / f"in{n}_label"): (folder / f"in{n}_input", folder / f"curr{n}_input")
            for name, folder in hwmons
            if name == "ina3221"
            for n in (1, 2, 3)  # the higher channels are shunts and sums
        }
        self.rails = next((list(rails) for rails in _MODULE_RAILS if set(rails) <= channels.keys()), [])
        self._channels = [channels[rail] for rail in self.rails]
        self._overcurrent = [
            path for name, folder in hwmons if name == "soctherm_oc" for path in folder.glob("oc*_event_cnt")
        ]

        zones = _named("sys/class/thermal/thermal_zone*", "type")
        junction = [folder for name, folder in zones if name.lower().startswith("tj")]
        self._zones = junction or [folder for name, folder in zones if not name.upper().startswith("PMIC")]
        self._throttles_at_c = _THROTTLES_AT_C.get(jetson.soc or "")
        # Fans and alerts are cooling devices too; only these lower a clock.
        self._clock_caps = [
            (f"heat capped the {'CPU' if 'cpufreq' in name else 'GPU'} clock", folder / "cur_state")
            for name, folder in _named("sys/class/thermal/cooling_device*", "type")
            if "cpufreq" in name or (name.startswith("devfreq") and name.endswith(_GPU_NAME_ENDINGS))
        ]

        gpus = [folder for folder in find("sys/class/devfreq/*") if folder.name.endswith(_GPU_NAME_ENDINGS)]
        self._gpu = gpus[0] if gpus else None
        self.gpu_max_clock_mhz = self._gpu_mhz("max_freq")
        self.clocks_locked = self._clocks_locked()

    def read(self) -> Reading:
        temperatures_c = [value / 1000 for value in _readable(zone / "temp" for zone in self._zones)]
        temperature_c = max((value for value in temperatures_c if value > _POWERED_DOWN_C), default=None)
        counts = _readable(self._overcurrent)
        return Reading(
            power_w=self._power_w(),
            temperature_c=temperature_c,
            gpu_clock_mhz=self._gpu_mhz("cur_freq"),
            throttle_causes=self._throttle_causes(temperature_c),
            overcurrent_events=sum(counts) if counts and len(counts) == len(self._overcurrent) else None,
        )

    def _power_w(self) -> float | None:
        """None unless every rail reads: part of a module's power would pass for all of it."""
        total_uw = 0
        for voltage, current in self._channels:
            voltage_mv, current_ma = read_int(voltage), read_int(current)
            if voltage_mv is None or current_ma is None:
                return None
            total_uw += voltage_mv * current_ma
        return total_uw / 1e6 if total_uw > 0 else None

    def _throttle_causes(self, temperature_c: float | None) -> tuple[str, ...] | None:
        signs = [
            (cause, state > 0) for cause, path in self._clock_caps if (state := read_int(path)) is not None
        ]
        if self._throttles_at_c is not None and temperature_c is not None:
            signs.append(
                (f"the chip reached {self._throttles_at_c} C", temperature_c >= self._throttles_at_c)
            )
        return tuple(cause for cause, present in signs if present) if signs else None

    def _gpu_mhz(self, name: str) -> float | None:
        hertz = read_int(self._gpu / name) if self._gpu else None
        return hertz / 1e6 if hertz else None

    def _clocks_locked(self) -> bool | None:
        """`jetson_clocks --show` needs root, but what it does shows: each clock's floor is its ceiling."""
        ranges = [(self._gpu_mhz("min_freq"), self._gpu_mhz("max_freq"))] + [
            (read_int(cpu / "cpufreq/scaling_min_freq"), read_int(cpu / "cpufreq/scaling_max_freq"))
            for cpu in find("sys/devices/system/cpu/cpu[0-9]*")
            if read_int(cpu / "online") != 0
        ]
        locked = [low == high for low, high in ranges if low is not None and high is not None]
        if not all(locked):
            return False
        return True if len(locked) == len(ranges) else None


def _named(pattern: str, name_file: str) -> list[tuple[str, Path]]:
    return [(read_text(folder / name_file), folder) for folder in find(pattern)]


def _readable(paths: Iterable[Path]) -> list[int]:
    return [value for path in paths if (value := read_int(path)) is not None]
