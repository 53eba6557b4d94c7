"""From a bundle to a verdict, through the commands."""

import json

import pytest

from cosem_bench.runtime.cuda import find_gpu
from cosem_bench.runtime.cuda.with_bindings import BindingsDevice
from cosem_bench.runtime.tensorrt_library import find_tensorrt
from tests import doubles


def run_and_read(cli, engine, *options):
    result = engine.with_name("result.json")
    done = cli("run", "--engine", engine, "--json", result, *options)
    assert done.code == 0, done.out + done.err
    return json.loads(result.read_text())


@pytest.fixture
def tensorrt():
    if find_tensorrt() is None:
        pytest.skip("TensorRT is not installed")


@pytest.fixture
def ort(double, monkeypatch):
    ort = pytest.importorskip("onnxruntime")
    from tests.doubles import ort_cuda_provider

    if double is not None:
        ort_cuda_provider.install(monkeypatch, double)
    if ort_cuda_provider.CUDA not in ort.get_available_providers() or find_gpu() is None:
        pytest.skip("ONNX Runtime has no CUDA provider, or there is no GPU")
    return ort


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_plan_is_built_passes_the_gate_and_is_profiled(precision, cuda, tensorrt, bundle, cli):
    if not (bundle / f"{precision}.onnx").exists():
        pytest.skip(f"the bundle has no {precision}.onnx")
    check_plan(cli, bundle, precision, cuda)


@pytest.mark.parametrize("double", ["double"], indirect=True)
def test_so_is_one_of_tensorrt_11(cuda, double, bundle, cli, monkeypatch):
    gpu = doubles.install(monkeypatch, "11.4.0.106")
    assert check_plan(cli, bundle, "fp16", cuda)["version"] == "11.4.0.106"
    gpu.assert_all_released()


@pytest.mark.parametrize("double", ["double"], indirect=True)
def test_a_plan_whose_state_is_not_fed_back_fails_the_gate(double, bundle, cli, monkeypatch):
    monkeypatch.setattr(BindingsDevice, "copy", lambda *arguments: None)
    assert cli("build", bundle, "--precision", "fp16").code == 0
    done = cli("run", "--engine", bundle / "fp16.plan")
    assert done.code == 1 and "depth_rel_diff" in done.out


def check_plan(cli, bundle, precision, cuda):
    done = cli("build", bundle, "--precision", precision)
    assert done.code == 0, done.err

    result = run_and_read(cli, bundle / f"{precision}.plan", "--cuda", cuda, "--profile")
    assert result["parity"]["passed"] and result["parity"]["precision"] == precision
    runner = result["engine"]["runner"]
    assert (runner["cuda_api"], runner["cuda_graph"]) == (cuda, cuda == "cuda-bindings")
    assert result["latency"]["parts_ms"]["compute"] > 0 and result["memory"]["device_peak_mb"] > 0
    assert "encoder" in result["profile"]["stages_ms"]
    return runner


def test_onnx_runtimes_cuda_provider_passes_the_gate(ort, bundle, cli):
    result = run_and_read(cli, bundle / "fp32.onnx", "--device", "cuda")
    assert result["parity"]["passed"]
    assert (result["engine"]["runner"]["device"], result["engine"]["runner"]["version"]) == (
        "cuda",
        ort.__version__,
    )
