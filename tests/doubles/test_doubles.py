"""The doubles are worth something only if they match the real packages, and catch real mistakes."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.doubles import TENSORRT_VERSIONS, as_module, cuda_bindings, pycuda_driver
from tests.doubles.gpu import FakeGpu, Misuse, cpu_session
from tests.doubles.signatures import differences, tensorrt_differences
from tests.doubles.toy import write_toy


def test_the_cuda_bindings_double_matches_the_package():
    real = pytest.importorskip("cuda.bindings.driver")
    assert list(differences(cuda_bindings.Driver(FakeGpu()), real)) == []


def test_the_pycuda_double_matches_the_package():
    real = pytest.importorskip("pycuda.driver")
    assert list(differences(as_module("double", pycuda_driver.names(FakeGpu())), real)) == []


def test_the_tensorrt_double_matches_tensorrt_for_rtx():
    assert tensorrt_differences(pytest.importorskip("tensorrt_rtx")) == []


def test_the_torch_and_onnx_runtime_doubles_take_only_real_parameters():
    torch, ort = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    from tests.doubles import ort_cuda_provider, torch_cuda_api

    assert list(differences(ort_cuda_provider.IOBinding, ort.IOBinding)) == []
    for name, double in torch_cuda_api.NAMES.items():
        real = inspect.signature(getattr(torch.cuda, name))
        assert set(inspect.signature(double).parameters) <= set(real.parameters), name


def test_a_wrong_name_number_or_parameter_is_noticed():
    real = pytest.importorskip("tensorrt_rtx")

    class IExecutionContext:
        def execute_async_v2(self): ...

        def set_tensor_address(self, memory, name): ...

    flags = cuda_bindings.IntEnum("Flags", {"STRONGLY_TYPED": 1})
    double = as_module(
        "double", {"IExecutionContext": IExecutionContext, "NetworkDefinitionCreationFlag": flags}
    )
    assert len(list(differences(double, real))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("version", TENSORRT_VERSIONS)
def test_the_tensorrt_double_matches_nvidias_bindings(version, tmp_path):
    """The bindings are a 1 MB wheel. Empty libraries stand in for TensorRT's gigabytes."""
    if not (shutil.which("cc") and shutil.which("nm")):
        pytest.skip("there is no C compiler")
    wheel = f"tensorrt-cu12-bindings=={version}"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--only-binary=:all:",
        "--target",
        tmp_path,
    ]
    if subprocess.run([*install, wheel], capture_output=True).returncode:
        pytest.skip(f"{wheel} does not install here")
    needed = subprocess.check_output(["nm", "-Du", tmp_path / "tensorrt_bindings/tensorrt.so"], text=True)
    source = "".join(
        f"void {name}(void) {{}}" for name in re.findall(r" U (?!_?Py)(\w+)$", needed, re.MULTILINE)
    )
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        target = tmp_path / f"lib{library}.so.{version.split('.')[0]}"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", target], input=source, text=True, check=True)
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.doubles.signatures", "tensorrt_bindings"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)},
        text=True,
    )
    assert printed == "[]\n"


@pytest.mark.parametrize("mistake", ["aliased", "misaligned", "not live"])
def test_a_bad_buffer_is_an_error_once_the_work_runs(mistake, tmp_path):
    gpu, session = FakeGpu(), cpu_session(write_toy(tmp_path / "toy.onnx"))
    gpu.push()
    addresses = {tensor.name: gpu.allocate(512) for tensor in (*session.get_inputs(), *session.get_outputs())}
    if mistake == "aliased":
        addresses["state_out_total"] = addresses["state_in_total"]
    addresses["depth_m"] += 16 * (mistake == "misaligned")
    gpu.compute(stream := gpu.create_stream(), session, addresses)
    if mistake == "not live":
        gpu.free(addresses["image"])
    with pytest.raises(Misuse, match=mistake):
        gpu.synchronize(stream)


def test_a_captured_graph_keeps_its_addresses_and_waits_for_a_synchronisation(tmp_path):
    gpu, session = FakeGpu(), cpu_session(write_toy(tmp_path / "toy.onnx"))
    gpu.push()
    addresses = {tensor.name: gpu.allocate(512) for tensor in (*session.get_inputs(), *session.get_outputs())}
    gpu.begin_capture(stream := gpu.create_stream())
    gpu.compute(stream, session, addresses)
    graph, captured = gpu.end_capture(stream), addresses["depth_mask"]
    addresses["depth_mask"] = later = gpu.allocate(512)
    gpu.launch(stream, graph)
    assert gpu.memory[captured][0] == 0xFF
    gpu.synchronize(stream)
    assert (gpu.memory[captured][0], gpu.memory[later][0]) == (1, 0xFF)
