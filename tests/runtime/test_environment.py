import pytest

from cosem_bench.formats.result import RunnerInfo
from cosem_bench.runtime.environment import describe_environment
from tests.boards import AGX_ORIN, ORIN_NANO, THOR, program, put, stand_in

ON_CPU = RunnerInfo(runtime="onnxruntime", version="1", device="cpu")
ON_GPU = RunnerInfo(runtime="tensorrt", version="10.3", device="cuda", gpu="NVIDIA RTX A2000")

PUBLISHED = {
    "nv_tegra_release_r35.3.1.txt": ("35.3.1", "5.1.1"),
    "nv_tegra_release_r36.4.4.txt": ("36.4.4", "6.2.1"),
    "nv_tegra_release_r38.2.0.txt": ("38.2.0", "7.0"),
    "nv_tegra_release_r39.2.0.txt": ("39.2.0", "7.2"),
    "nvpmodel_01_thor.txt": "MAXN",
    "nvpmodel_02_orin_nano_super.txt": "25W",
    "nvpmodel_03_agx_orin.txt": "MODE_30W",
    "nvpmodel_04_nano_with_warning.txt": "MAXN",
}


@pytest.mark.parametrize(
    ("board", "expected"),
    [
        (ORIN_NANO, ("Jetson Orin Nano 8 GB", "6.2.1", "36.4.4")),
        (AGX_ORIN, ("Jetson AGX Orin 64 GB", "6.1", "36.4.0")),
        (THOR, ("Jetson AGX Thor", "7.0", "38.2.0")),
    ],
)
def test_a_jetson_is_named_by_its_module(board, expected, tmp_path, monkeypatch):
    stand_in(board, tmp_path, monkeypatch)
    found = describe_environment(ON_GPU)
    assert (found.board, found.jetpack, found.l4t) == expected


def test_every_published_file_is_read(samples, tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    put({"var/lib/nvpmodel/status": ""})
    read = {}
    for path in (samples / "jetson").iterdir():
        if path.name.startswith("nvpmodel"):
            program(tmp_path / "bin/nvpmodel", f"[ \"$*\" = -q ] && /bin/cat '{path}'")
            read[path.name] = describe_environment(None).power_mode
        else:
            put({"etc/nv_tegra_release": path.read_text()})
            found = describe_environment(None)
            read[path.name] = (found.l4t, found.jetpack)
    assert read == PUBLISHED


def test_the_power_mode_comes_from_its_files_when_nvpmodel_fails(tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    assert describe_environment(None).power_mode == "25W"
    program(tmp_path / "bin/nvpmodel", "echo 'NVPM ERROR: request root authority'; exit 255")
    assert describe_environment(None).power_mode == "25W"
    put({"var/lib/nvpmodel/status": "pmode:0009"})
    assert describe_environment(None).power_mode is None


def test_an_unknown_module_and_release_are_not_guessed(tmp_path, monkeypatch):
    stand_in(ORIN_NANO, tmp_path, monkeypatch)
    put({"proc/device-tree/compatible": "nvidia,p9999-0000\0nvidia,tegra300\0"})
    put({"etc/nv_tegra_release": "# R50 (release), REVISION: 1.0, GCID: 1"})
    found = describe_environment(None)
    assert found.board == "NVIDIA Jetson Engineering Reference Developer Kit"
    assert (found.l4t, found.jetpack) == ("50.1.0", None)


@pytest.mark.parametrize(
    ("flags", "vnni"), [("flags\t: avx2 avx512_vnni", True), ("flags\t: avx2", False), ("Features: fp", None)]
)
def test_a_desktop_is_named_by_what_ran_the_engine(flags, vnni, tmp_path, monkeypatch):
    stand_in(None, tmp_path, monkeypatch)
    put({"proc/cpuinfo": f"model\t: 1\nmodel name\t: Some Processor\n{flags}"})
    on_cpu = describe_environment(ON_CPU)
    assert (on_cpu.board, on_cpu.vnni) == ("Some Processor", vnni)
    assert on_cpu.power_mode is on_cpu.gpu_driver is on_cpu.l4t is None
    assert describe_environment(ON_GPU).board == "NVIDIA RTX A2000"
