"""The PyTorch runner against the same model on the CPU. It needs no package but PyTorch."""

from contextlib import closing

import numpy as np
import pytest


@pytest.fixture
def step(double, monkeypatch):
    torch = pytest.importorskip("torch")
    if double is not None:
        from tests.doubles import torch_cuda_api

        torch_cuda_api.install(monkeypatch)
    elif not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    from cosem_bench.model.config import Architecture
    from cosem_bench.model.network import CoSemDepth
    from cosem_bench.model.step import Step

    torch.manual_seed(0)
    return Step(CoSemDepth(Architecture(encoder_widths=(8, 16), refiner_widths=(8, 8))), (64, 48))


def fly(runner):
    """Log depth and labels over a flight with a hover, then over its start again."""
    images = np.random.default_rng(0).integers(0, 256, (4, 48, 64, 3), np.uint8)
    depths, labels = [], []
    with closing(runner):
        for index in (0, 1, 2, 3, 0, 1):
            if index == 0:
                runner.reset()
            camera = {"rotation": (1, 0, 0, 0), "translation": (0.5, 0.1, 1), "intrinsics": (40, 40, 31, 25)}
            for name, value in {"image": images[index], "restart": index == 0, **camera}.items():
                runner.inputs[name][:] = value
            runner.run(keep_state=index == 2)
            if index:
                depths.append(np.log(runner.outputs["depth_m"].clip(0.01, 80)))
            labels.append(runner.outputs["labels"].copy())
        return np.array(depths), np.array(labels), runner.device_times_ms()


@pytest.mark.parametrize("captured", [False, True])
def test_it_matches_the_cpu_and_leaves_the_model_there(step, captured):
    from cosem_bench.runtime.torch_cpu import TorchCpuRunner
    from cosem_bench.runtime.torch_cuda import TorchCudaRunner

    runner = TorchCudaRunner(step, captured)
    assert (runner.info.device, runner.info.cuda_graph) == ("cuda", captured)
    assert runner.device_memory_mb > 0
    depths, labels, times_ms = fly(runner)
    expected_depths, expected_labels, _ = fly(TorchCpuRunner(step))
    assert expected_depths.std() > 0.05
    assert np.abs(depths - expected_depths).mean() < 1e-3  # the gate's limits for FP32
    assert (labels == expected_labels).mean() >= 0.999
    assert times_ms["compute"] > 0


def test_the_fp16_model_is_the_same_captured_as_eager(step):
    from cosem_bench.runtime.torch_cuda import TorchCudaRunner

    eager, captured = (fly(TorchCudaRunner(step.to_fp16(), captured)) for captured in (False, True))
    assert np.abs(eager[0] - captured[0]).mean() < 1e-3
    assert (eager[1] == captured[1]).mean() >= 0.999
