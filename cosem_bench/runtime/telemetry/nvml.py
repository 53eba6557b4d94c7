"""A desktop GPU's sensors, from NVIDIA's management library."""

import os
import weakref
from collections.abc import Callable
from typing import Any, Literal

import pynvml

from cosem_bench.runtime.telemetry.sampler import Reading

# Idleness and clocks that the user set are listed among NVML's reasons too, and are not throttling.
_THROTTLE_CAUSES = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "the GPU reached its power cap",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "hardware slowed the GPU",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "heat capped the GPU clock",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "the GPU overheated",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "the power supply braked the GPU",
}


class NvmlSensors:
    source: Literal["sysfs", "nvml"] = "nvml"
    averaging_s = 1.0  # what nvmlDeviceGetPowerUsage documents from Ampere on
    clocks_locked: bool | None = None  # NVML can set the lock but not report it

    def __init__(self, device: Any) -> None:
        self._device = device
        self.rails = ["GPU card"] if self.read().power_w is not None else []
        self.gpu_max_clock_mhz = _ask(pynvml.nvmlDeviceGetMaxClockInfo, device, pynvml.NVML_CLOCK_SM)

    @classmethod
    def open(cls, gpu: str | None) -> "NvmlSensors | None":
        """The sensors of the GPU of this name that this process uses; None unless exactly one fits."""
        if not _start():
            return None
        # CUDA and NVML number the GPUs differently, so an index would prove nothing.
        count = _ask(pynvml.nvmlDeviceGetCount) or 0
        handles = [_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
        devices = [
            device
            for device in handles
            if device is not None and gpu in (None, _ask(pynvml.nvmlDeviceGetName, device))
        ]
        if len(devices) > 1 or None in handles:
            devices = [device for device in devices if _runs_this_process(device)]
        if len(devices) != 1:
            _ask(pynvml.nvmlShutdown)
            return None
        sensors = cls(devices[0])
        weakref.finalize(sensors, _ask, pynvml.nvmlShutdown)
        return sensors

    def read(self) -> Reading:
        power_mw = _ask(pynvml.nvmlDeviceGetPowerUsage, self._device)
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._device)
        return Reading(
            power_w=power_mw / 1000 if power_mw else None,
            temperature_c=_ask(pynvml.nvmlDeviceGetTemperature, self._device, pynvml.NVML_TEMPERATURE_GPU),
            gpu_clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, self._device, pynvml.NVML_CLOCK_SM),
            throttle_causes=None
            if reasons is None
            else tuple(cause for bit, cause in _THROTTLE_CAUSES.items() if reasons & bit),
        )


def driver_version() -> str | None:
    return _ask_driver(pynvml.nvmlSystemGetDriverVersion)


def driver_cuda_version() -> str | None:
    """The newest CUDA that the driver runs, as in 12.6."""
    number = _ask_driver(pynvml.nvmlSystemGetCudaDriverVersion)
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def _ask_driver(query: Callable[[], Any]) -> Any:
    if not _start():
        return None
    answer = _ask(query)
    _ask(pynvml.nvmlShutdown)
    return answer


def _start() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """None where this GPU or driver does not answer."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _runs_this_process(device: Any) -> bool:
    processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device) or []
    return any(process.pid == os.getpid() for process in processes)
