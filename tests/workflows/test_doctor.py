import sys
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import onnx
import pynvml
import pytest

from cosem_bench.formats.manifest import ModelInfo
from cosem_bench.formats.result import CameraFeed, EngineInfo, Environment, Result, RunnerInfo
from cosem_bench.formats.scores import Check, DataInfo, Parity
from cosem_bench.workflows.build import build
from cosem_bench.workflows.doctor import doctor, machine, probe
from tests import boards, doubles
from tests.boards import ORIN_NANO, THOR, put, stand_in
from tests.doubles import ort_cuda_provider, tensorrt_api
from tests.doubles.toy import write_toy_bundle
from tests.foreign_models import quantised_model, warping_model
from tests.report.results import latency_of

THIS_PYTHON = f"python3.{sys.version_info.minor}"


@pytest.fixture
def packages(monkeypatch):
    """What pip is taken to have installed."""
    versions = {"numpy": "1.26.4", "cuda-bindings": "12.9.1", "onnxruntime-gpu": "1.23.0"}

    def version(name):
        if name not in versions:
            raise metadata.PackageNotFoundError(name)
        return versions[name]

    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(machine, "metadata", SimpleNamespace(**vars(metadata) | {"version": version}))
    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    return versions


@pytest.fixture
def gpu(packages, tmp_path, monkeypatch):
    """An Orin Nano with nothing wrong."""
    stand_in(ORIN_NANO, tmp_path / "board", monkeypatch)
    boards.lock_clocks(ORIN_NANO)
    put({"usr/local/cuda/version.json": '{"cuda" : {"name" : "CUDA SDK", "version" : "12.6.11"}}'})
    gpu = doubles.install(monkeypatch)
    ort_cuda_provider.install(monkeypatch, gpu)
    return gpu


def uninstall(monkeypatch, *modules):
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)


def break_import(monkeypatch, tmp_path, module, error):
    (tmp_path / f"{module}.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, module)


def complaints(*paths):
    return [finding for finding in doctor(paths) if finding.status in ("warning", "problem")]


def assert_one_complaint(status, subject, *words, paths=()):
    (finding,) = complaints(*paths)
    assert (finding.status, finding.subject) == (status, str(subject))
    assert [word for word in words if word not in f"{finding.found} {finding.fix}"] == []


def test_a_sound_board_is_named_and_runs_the_tiny_engine_every_way(gpu, cli):
    answer = cli("doctor")
    assert answer.code == 0
    for fact in ("Orin Nano 8 GB", "6.2.1 (L4T 36.4.4)", "25W", "tensorrt 10.3.0", "toolkit 12.6.11"):
        assert fact in answer.out
    assert "CUDAExecutionProvider" in answer.out and "10.0 W on VDD_IN" in answer.out
    assert answer.out.count("gives the right answer") == 4
    assert "Fix:" not in answer.out
    gpu.assert_all_released()


def test_a_desktop_without_a_gpu_or_extras_has_no_problem(packages, tmp_path, monkeypatch, cli):
    stand_in(None, tmp_path, monkeypatch)
    del packages["cuda-bindings"], packages["onnxruntime-gpu"]
    uninstall(monkeypatch, "tensorrt", "tensorrt_rtx", "cuda.bindings.driver", "pycuda.driver")
    answer = cli("doctor")
    assert answer.code == 0
    assert "no .plan file can run" in answer.out and ".[cpu]" in answer.out


def test_the_tiny_engine_needs_neither_pytorch_nor_onnx(gpu, monkeypatch):
    uninstall(monkeypatch, "torch", "onnx")
    assert [finding.status for finding in doctor() if finding.subject == "Tiny engine"] == ["ok"] * 4


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_the_shipped_probe_is_what_its_source_says():
    assert onnx.load(probe.PROBE) == onnx.load(probe.PROBE.with_suffix(".onnxtxt"))


@pytest.mark.parametrize(
    ("apt_python", "fix"),
    [
        (None, "apt install nvidia-jetpack"),
        ("python3.8", "/usr/bin/python3.8"),
        (THIS_PYTHON, "--system-site"),
    ],
)
def test_tensorrt_that_cannot_be_imported_gets_the_fix_for_its_cause(apt_python, fix, gpu, monkeypatch, cli):
    uninstall(monkeypatch, "tensorrt", "tensorrt_rtx")
    if apt_python:
        put({f"usr/lib/{apt_python}/dist-packages/tensorrt/__init__.py": ""})
    assert_one_complaint("problem", "TensorRT", fix)
    assert cli("doctor").code == 2


def test_tensorrt_whose_library_is_missing_is_named(gpu, monkeypatch, tmp_path):
    break_import(monkeypatch, tmp_path, "tensorrt", "ImportError('libnvdla_compiler.so: no such file')")
    assert_one_complaint("problem", "TensorRT", "libnvdla_compiler.so", "nvidia-jetpack")


def test_jetpack_6_0_is_too_old(gpu, monkeypatch):
    put({"etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1"})
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.6.2")
    assert {finding.subject: "JetPack 6.1" in finding.fix for finding in complaints()} == {
        "JetPack": True,
        "TensorRT": True,
    }


def test_numpy_2_is_a_trap_on_jetpack_6_alone(gpu, packages):
    packages["numpy"] = "2.2.6"
    assert_one_complaint("warning", "NumPy", "numpy<2")
    put({"etc/nv_tegra_release": f"# {THOR.release}"})
    assert complaints() == []


def test_onnx_runtime_that_numpy_2_has_broken_gets_numpy_1(gpu, packages, monkeypatch, tmp_path):
    packages["numpy"] = "2.2.6"
    break_import(monkeypatch, tmp_path, "onnxruntime", "AttributeError('_ARRAY_API not found')")
    (finding,) = (finding for finding in doctor() if finding.subject == "ONNX Runtime")
    assert (finding.status, finding.fix) == ("problem", "pip install 'numpy<2'")


def test_both_onnx_runtime_packages_at_once_are_a_problem(gpu, packages):
    packages["onnxruntime"] = "1.23.2"
    assert_one_complaint("problem", "ONNX Runtime", "uninstall -y onnxruntime onnxruntime-gpu", "jp6/cu126")


def test_onnx_runtime_without_its_cuda_provider_is_named(gpu, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    assert_one_complaint("warning", "ONNX Runtime", "CPU only", "install onnxruntime-gpu")


def test_a_cuda_provider_that_is_listed_but_falls_back_is_caught(packages, tmp_path, monkeypatch):
    stand_in(None, tmp_path, monkeypatch)
    ort_cuda_provider.install(monkeypatch, doubles.install(monkeypatch), starts=False)
    assert_one_complaint("problem", "Tiny engine", "did not start", "cuDNN")


def test_pytorch_that_does_not_see_the_gpu_is_named(gpu, packages, monkeypatch):
    packages["torch"] = "2.8.0+cpu"
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False))
    )
    assert_one_complaint("warning", "PyTorch", "CPU only", "jp6/cu126")


def test_a_jetson_whose_gpu_is_out_of_reach_is_a_problem(gpu):
    gpu.present = False
    assert_one_complaint("problem", "GPU", "video", "--runtime nvidia")


def test_cuda_bindings_for_a_newer_cuda_are_named(gpu, packages):
    packages["cuda-bindings"] = "13.0.1"
    assert_one_complaint("problem", "cuda-bindings", "cuda-bindings==12.*")


def test_pycuda_alone_is_slower_than_trtexec(gpu, monkeypatch):
    uninstall(monkeypatch, "cuda.bindings.driver")
    assert_one_complaint("warning", "cuda-bindings", "no CUDA graphs")


@pytest.mark.parametrize(("right", "wrong"), [('"bilinear"', '"nearest"'), ("{1, 2, 4}", "{1, 2, 60000}")])
def test_a_builder_that_samples_nearest_or_overflows_is_caught(right, wrong, gpu, monkeypatch):
    text = probe.PROBE.with_suffix(".onnxtxt").read_text().replace(right, wrong)
    miscompiled, parse = onnx.parser.parse_model(text).SerializeToString(), tensorrt_api.OnnxParser.parse
    monkeypatch.setattr(tensorrt_api.OnnxParser, "parse", lambda self, _: parse(self, miscompiled))
    found = complaints()
    assert [finding.status for finding in found] == ["problem"] * 2
    assert all("TensorRT" in finding.found and "is wrong by" in finding.found for finding in found)


@pytest.mark.parametrize(
    ("change", "subject", "word"),
    [
        ({f"sys/class/devfreq/{ORIN_NANO.gpu}/min_freq": 306_000_000}, "Clocks", "sudo jetson_clocks"),
        ({boards.GPU_CAP: 1}, "Throttling", "heat capped the GPU"),
        ({f"{boards.MONITOR}/curr1_input": ""}, "Power", "no watts"),
    ],
)
def test_clocks_heat_and_sensors_are_examined(change, subject, word, gpu):
    put(change)
    assert_one_complaint("warning", subject, word)


def test_a_plan_from_another_tensorrt_gets_both_versions_and_the_command(gpu, tmp_path, monkeypatch):
    build(write_toy_bundle(tmp_path), precisions=["fp16"])
    assert complaints(tmp_path) == []
    ort_cuda_provider.install(monkeypatch, gpu)
    monkeypatch.setitem(
        sys.modules, "tensorrt", doubles.as_module("tensorrt", tensorrt_api.names(gpu, "11.4.0"))
    )
    words = "10.3.0", "11.4.0", "cosem-bench build"
    assert_one_complaint("problem", tmp_path / "fp16.plan", *words, paths=[tmp_path])


def test_a_bundle_with_a_failed_graph_and_a_damaged_clip_has_both_named(gpu, tmp_path):
    write_toy_bundle(tmp_path, failed=["int8.onnx"])
    (tmp_path / "clip.npz").write_text("damaged")
    graph, clip = complaints(tmp_path)
    assert (graph.status, "depth_rel_diff" in graph.found) == ("warning", True)
    assert (clip.status, "clip.npz does not match" in clip.found) == ("problem", True)


def test_a_gridsample_is_a_trap_from_opset_20_unless_it_is_nearest(gpu, tmp_path):
    warping_model(tmp_path / "old.onnx", 19, "bilinear")
    warping_model(tmp_path / "nearest.onnx", 20, "nearest")
    trapped = warping_model(tmp_path / "new.onnx", 20)
    assert_one_complaint("problem", trapped, "samples nearest", "opset 18", paths=[tmp_path])


@pytest.mark.parametrize(
    ("zero_point", "more"),
    [(np.uint8(0), {}), (np.int8(3), {}), (np.int8(0), {"bias": np.ones(3, np.int32)})],
)
def test_onnx_runtimes_own_quantisation_is_named(zero_point, more, gpu, tmp_path):
    quantised_model(tmp_path / "symmetric.onnx", np.int8(0))
    theirs = quantised_model(tmp_path / "theirs.onnx", zero_point, **more)
    assert_one_complaint("problem", theirs, "cannot parse", "symmetric int8", paths=[tmp_path])


def result(path, precision, p50_ms, fps=None, failed="", compute_ms=None, power_mode="25W"):
    latency = latency_of([p50_ms] * 5)
    latency.parts_ms["compute"] = compute_ms or p50_ms
    checks = [Check(limit=failed, status="failed", bound=0)] if failed else []
    feed = {"offered": 5, "dropped": 0, "deadline_misses": 0, "age_ms": [], "age_p50_ms": 1, "age_p99_ms": 1}
    Result(
        engine=EngineInfo(
            name=f"{precision}.plan",
            sha256=precision,
            precision=precision,
            model=ModelInfo(name="Co-SemDepth", weights_sha256="0", size=(64, 48)),
            runner=RunnerInfo(runtime="tensorrt", version="10.3", device="cuda", cuda_graph=True),
        ),
        environment=Environment(
            board="Orin", processor="", cores=6, system="", python="", l4t="36.4.4", power_mode=power_mode
        ),
        data=DataInfo(name="", fingerprint="", flights=1, frames=5, scoring_size=(64, 48), max_depth_m=80),
        latency=latency,
        parity=Parity(passed=not failed, precision=precision, frames=5, checks=checks),
        camera_feed=fps and CameraFeed(fps=fps, **feed),
    ).write(path)


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        ({"precision": "fp16", "p50_ms": 10, "failed": "finite"}, "problem", ["NaN", "FP32 engine"]),
        ({"precision": "int8", "p50_ms": 6, "failed": "thin_too_far"}, "problem", ["wrong answers"]),
        ({"precision": "int8", "p50_ms": 9.9}, "warning", ["INT8 gains nothing", "--profile"]),
        ({"precision": "fp32", "p50_ms": 20, "compute_ms": 12}, "warning", ["trtexec", "12.00"]),
        ({"precision": "fp16", "p50_ms": 15, "fps": 10}, "warning", ["camera rate", "jetson_clocks"]),
    ],
)
def test_each_trap_that_shows_in_results_is_named(second, status, words, gpu, tmp_path):
    result(tmp_path / "a.json", "fp16", 10)
    result(tmp_path / "b.json", **second)
    assert_one_complaint(status, tmp_path / "b.json", *words, paths=[tmp_path])


def test_sound_results_and_those_of_other_power_modes_draw_no_complaint(gpu, tmp_path):
    result(tmp_path / "a.json", "fp16", 10)
    result(tmp_path / "b.json", "int8", 7)
    result(tmp_path / "c.json", "int8", 14, power_mode="7W")
    result(tmp_path / "d.json", "fp16", 10.5, fps=30)
    assert complaints(tmp_path) == []


@pytest.mark.parametrize("name", ["cut.onnx", "cut.plan", "cut.json", "notes.txt", "manifest.json"])
@pytest.mark.parametrize("content", [b"", b"\x08\xff{[red]"])
def test_a_damaged_file_is_named_and_exits_2(name, content, gpu, tmp_path, cli):
    (tmp_path / name).write_bytes(content)
    answer = cli("doctor", tmp_path / name)
    assert answer.code == 2
    assert name in answer.out + answer.err
