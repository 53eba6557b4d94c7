"""Where a result was taken."""

import os
import platform
import re

from cosem_bench.formats.result import Environment, RunnerInfo
from cosem_bench.runtime import sysfs
from cosem_bench.runtime.jetson import find_jetson, power_mode
from cosem_bench.runtime.telemetry.nvml import driver_version


def describe_environment(runner: RunnerInfo | None) -> Environment:
    """A desktop's GPU is named only if `runner` ran on it."""
    cpuinfo = sysfs.read_text("proc/cpuinfo")
    processor = _field(cpuinfo, "model name") or platform.processor() or platform.machine()
    x86_flags = _field(cpuinfo, "flags").split()
    environment = Environment(
        board=processor,
        processor=processor,
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        vnni=bool({"avx512_vnni", "avx_vnni"} & set(x86_flags)) if x86_flags else None,
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        python=platform.python_version(),
    )
    if jetson := find_jetson():
        environment.board = jetson.module
        environment.jetpack = jetson.jetpack
        environment.l4t = jetson.l4t
        environment.power_mode = power_mode()
    elif runner is not None and runner.device == "cuda":
        environment.board = runner.gpu or "NVIDIA GPU"
        environment.gpu_driver = driver_version()
    return environment


def _field(cpuinfo: str, name: str) -> str:
    match = re.search(rf"^{name}\s*:(.*)", cpuinfo, re.MULTILINE)
    return match[1].strip() if match else ""
