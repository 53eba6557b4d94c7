"""Which Jetson this is: its module, software release and power mode."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from cosem_bench.runtime import sysfs

# By part number, because the device tree's `model` names the carrier and leaves out the memory size.
_MODULES = {
    "p3767-0000": "Jetson Orin NX 16 GB",
    "p3767-0001": "Jetson Orin NX 8 GB",
    "p3767-0003": "Jetson Orin Nano 8 GB",
    "p3767-0004": "Jetson Orin Nano 4 GB",
    "p3767-0005": "Jetson Orin Nano 8 GB",
    "p3701-0000": "Jetson AGX Orin Developer Kit",
    "p3701-0004": "Jetson AGX Orin 32 GB",
    "p3701-0005": "Jetson AGX Orin 64 GB",
    "p3834-0008": "Jetson AGX Thor",
    "p3668-": "Jetson Xavier NX",
}
_JETPACK_OF_L4T = {
    "35.2.1": "5.1",
    "35.3.1": "5.1.1",
    "35.4.1": "5.1.2",
    "35.5.0": "5.1.3",
    "35.6.0": "5.1.4",
    "36.3.0": "6.0",
    "36.4.0": "6.1",
    "36.4.2": "6.1",
    "36.4.3": "6.2",
    "36.4.4": "6.2.1",
    "36.4.7": "6.2.1",
    "36.5.0": "6.2.2",
    "36.5.2": "6.2.3",
    "38.2.0": "7.0",
    "38.2.1": "7.0",
    "38.2.2": "7.0",
    "38.4.0": "7.1",
    "39.2.0": "7.2",
    "39.2.1": "7.2.1",
    "39.2.2": "7.2.2",
}
_NVPMODEL_TIMEOUT_S = 5


@dataclass(frozen=True)
class Jetson:
    module: str
    soc: str | None  # tegra194 is Xavier, tegra234 Orin, tegra264 Thor
    l4t: str | None

    @property
    def jetpack(self) -> str | None:
        return _JETPACK_OF_L4T.get(self.l4t or "")


def find_jetson() -> Jetson | None:
    compatible = sysfs.read_text("proc/device-tree/compatible")
    soc = re.search(r"nvidia,(tegra\d+)", compatible)
    l4t = parse_l4t(sysfs.read_text("etc/nv_tegra_release"))
    if soc is None and l4t is None:
        return None
    module = next((name for part, name in _MODULES.items() if part in compatible), None)
    return Jetson(module or sysfs.read_text("proc/device-tree/model") or "Jetson", soc and soc[1], l4t)


def parse_l4t(release: str) -> str | None:
    """`# R36 (release), REVISION: 4.4, ...` is 36.4.4."""
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+\.\d+)", release)
    return f"{match[1]}.{match[2]}" if match else None


def parse_power_mode(nvpmodel_output: str) -> str | None:
    match = re.search(r"^NV Power Mode: *(\S+)", nvpmodel_output, re.MULTILINE)
    return match[1] if match else None


def power_mode() -> str | None:
    """The mode's name: its number means different things on different modules."""
    with suppress(OSError, subprocess.TimeoutExpired):
        query = subprocess.run(
            ["nvpmodel", "-q"], capture_output=True, errors="replace", timeout=_NVPMODEL_TIMEOUT_S
        )
        if name := parse_power_mode(query.stdout):
            return name
    status = re.search(r"pmode:(\d+)", sysfs.read_text("var/lib/nvpmodel/status"))
    modes = re.findall(
        r"^< *POWER_MODEL +ID=(\d+) +NAME=([^\s>]+)", sysfs.read_text("etc/nvpmodel.conf"), re.M
    )
    return {int(number): name for number, name in modes}.get(int(status[1])) if status else None
