"""The runner for ONNX Runtime's CUDA provider, on its double."""

from contextlib import closing

import onnxruntime
import pytest

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.runtime.cuda import CUDA_APIS
from cosem_bench.runtime.ort_cuda import OrtCudaRunner
from tests import doubles
from tests.doubles import ort_cuda_provider
from tests.doubles.toy import fly_toy, write_toy


@pytest.fixture
def gpu(monkeypatch):
    return doubles.install(monkeypatch)


@pytest.fixture
def graph(tmp_path):
    return write_toy(tmp_path / "toy.onnx")


@pytest.mark.parametrize("cuda", CUDA_APIS)
def test_state_stays_on_the_device(cuda, gpu, graph, monkeypatch):
    ort_cuda_provider.install(monkeypatch, gpu)
    with closing(OrtCudaRunner(graph, cuda)) as runner:
        fly_toy(runner)
        assert (runner.info.runtime, runner.info.device, runner.info.cuda_graph) == (
            "onnxruntime",
            "cuda",
            False,
        )
        assert runner.device_times_ms() == {"upload": 0.25, "compute": 5.0, "download": 0.5}
    gpu.assert_all_released()


def test_a_build_without_the_provider_is_refused(graph, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(MissingRequirement, match=r"no CUDA provider.*onnxruntime-gpu"):
        OrtCudaRunner(graph)


def test_a_provider_that_falls_back_to_the_cpu_is_refused(gpu, graph, monkeypatch):
    ort_cuda_provider.install(monkeypatch, gpu, starts=False)
    with pytest.raises(MissingRequirement, match="did not start"):
        OrtCudaRunner(graph)
    gpu.assert_all_released()


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_real_library_will_not_put_nodes_on_the_cpu(gpu, graph, monkeypatch):
    if ort_cuda_provider.CUDA in onnxruntime.get_available_providers():
        pytest.skip("this needs the build of ONNX Runtime that has no CUDA")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [ort_cuda_provider.CUDA])
    with pytest.raises(InputError, match="does not load wholly"):
        OrtCudaRunner(graph)
    gpu.assert_all_released()
