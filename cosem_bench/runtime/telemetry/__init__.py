"""Power, temperature, clocks and throttling during a run. Nothing here writes to a device."""

from cosem_bench.formats.result import RunnerInfo
from cosem_bench.runtime.jetson import find_jetson
from cosem_bench.runtime.telemetry.nvml import NvmlSensors
from cosem_bench.runtime.telemetry.sampler import Reading, Sampler, Sensors
from cosem_bench.runtime.telemetry.tegra import TegraSensors

__all__ = ["Reading", "Sampler", "Sensors", "open_sensors"]


def open_sensors(runner: RunnerInfo) -> Sensors | None:
    """A Jetson's sensors, which cover its CPU too, or those of the desktop GPU that `runner` is open on."""
    if jetson := find_jetson():
        return TegraSensors(jetson)
    return NvmlSensors.open(runner.gpu) if runner.device == "cuda" else None
