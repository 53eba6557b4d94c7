"""Made-up Jetsons: the files that each module's kernel shows, under a folder that stands for `/`."""

from dataclasses import dataclass

from cosem_bench.runtime import sysfs


@dataclass(frozen=True)
class Board:
    compatible: str
    release: str
    monitors: tuple[tuple[tuple[str, int, int], ...], ...]  # each INA3221's label, mV and mA by channel
    gpu: str


ORIN_NANO = Board(
    "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0",
    "R36 (release), REVISION: 4.4",
    ((("VDD_IN", 5000, 2000), ("VDD_CPU_GPU_CV", 5000, 800), ("VDD_SOC", 5000, 400)),),
    "17000000.gpu",
)
AGX_ORIN = Board(
    "nvidia,p3737-0000+p3701-0005\0nvidia,p3701-0005\0nvidia,tegra234\0",
    "R36 (release), REVISION: 4.0",
    (
        (("VDD_GPU_SOC", 20000, 600), ("VDD_CPU_CV", 20000, 150), ("VIN_SYS_5V0", 5000, 1200)),
        (("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 300), ("NC", 0, 0)),
    ),
    "17000000.gpu",
)
THOR = Board(
    "nvidia,p4071-0000+p3834-0008\0nvidia,p3834-0008\0nvidia,tegra264\0",
    "R38 (release), REVISION: 2.0",
    ((("VDD_GPU", 12000, 2500), ("VDD_CPU_SOC_MSS", 12000, 1000), ("VIN_SYS_5V0", 5000, 1600)),),
    "gpu-gpc-0",
)

JUNCTION = "sys/class/thermal/thermal_zone3/temp"
CPU_CAP = "sys/class/thermal/cooling_device0/cur_state"
GPU_CAP = "sys/class/thermal/cooling_device1/cur_state"
OVERCURRENT = "sys/class/hwmon/hwmon1/oc3_event_cnt"
MONITOR = "sys/class/hwmon/hwmon3"


def put(files):
    """Write files on the board."""
    for name, content in files.items():
        assert sysfs.ROOT.parent != sysfs.ROOT, "stand_in comes first"
        (sysfs.ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (sysfs.ROOT / name).write_text(f"{content}\n")


def stand_in(board, root, monkeypatch):
    """Make this process see `board`, or a desktop for None, and only the programs in `root/bin`."""
    monkeypatch.setattr(sysfs, "ROOT", root)
    monkeypatch.setenv("PATH", str(root / "bin"))
    if board is not None:
        put(files_of(board))


def lock_clocks(board):
    """What `jetson_clocks` does."""
    put({f"sys/class/devfreq/{board.gpu}/min_freq": 918_000_000})
    put({f"sys/devices/system/cpu/cpu{n}/cpufreq/scaling_min_freq": 1_728_000 for n in (0, 1)})


def files_of(board):
    files = {
        "proc/device-tree/compatible": board.compatible,
        "proc/device-tree/model": "NVIDIA Jetson Engineering Reference Developer Kit\0",
        "etc/nv_tegra_release": f"# {board.release}, GCID: 1, BOARD: generic, EABI: aarch64",
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=1 NAME=example >\n< POWER_MODEL ID=0 NAME=15W >\n"
        "< POWER_MODEL ID=1 NAME=25W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >",
        "var/lib/nvpmodel/status": "pmode:0001",
        "sys/class/hwmon/hwmon0/name": "pwmfan",
        "sys/class/hwmon/hwmon1/name": "soctherm_oc",
        "sys/class/hwmon/hwmon1/oc1_event_cnt": 0,
        OVERCURRENT: 7,
        f"sys/class/devfreq/{board.gpu}/min_freq": 306_000_000,
        f"sys/class/devfreq/{board.gpu}/cur_freq": 612_000_000,
        f"sys/class/devfreq/{board.gpu}/max_freq": 918_000_000,
        "sys/class/devfreq/15340000.vic/cur_freq": 115_200_000,
        "sys/class/devfreq/gpu-nvd-0/cur_freq": 315_000_000,
    }
    for number, channels in enumerate(board.monitors, start=3):
        folder = f"sys/class/hwmon/hwmon{number}"
        files |= {f"{folder}/name": "ina3221", f"{folder}/curr4_input": 9999}
        files |= {f"{folder}/in7_label": "sum of shunt voltages", f"{folder}/in7_input": 9999}
        for n, (label, voltage_mv, current_ma) in enumerate(channels, start=1):
            files[f"{folder}/in{n}_label"] = label
            files[f"{folder}/in{n}_input"] = voltage_mv
            files[f"{folder}/curr{n}_input"] = current_ma
    if board is THOR:
        carrier = {"name": "ina238", "label": "VIN", "in1_label": "VIN", "power1_input": 70_000_000}
        files |= {f"sys/class/hwmon/hwmon9/{name}": value for name, value in carrier.items()}
    zones = {"cpu-thermal": 50_000, "gpu-thermal": 52_000, "cv0-thermal": -256_000, "tj-thermal": 53_500}
    for n, (name, millidegrees) in enumerate(zones.items()):
        files[f"sys/class/thermal/thermal_zone{n}/type"] = name
        files[f"sys/class/thermal/thermal_zone{n}/temp"] = millidegrees
    coolers = {"cpufreq-cpu0": 0, f"devfreq-{board.gpu}": 0, "pwm-fan": 2, "hot-surface-alert": 1}
    for n, (name, state) in enumerate(coolers.items()):
        files[f"sys/class/thermal/cooling_device{n}/type"] = name
        files[f"sys/class/thermal/cooling_device{n}/cur_state"] = state
    for n in (0, 1, 2):
        files[f"sys/devices/system/cpu/cpu{n}/online"] = int(n < 2)
        files[f"sys/devices/system/cpu/cpu{n}/cpufreq/scaling_min_freq"] = 115_200
        files[f"sys/devices/system/cpu/cpu{n}/cpufreq/scaling_max_freq"] = 1_728_000
    return files


def program(path, script):
    """Write a shell script that stands for one of the board's programs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
