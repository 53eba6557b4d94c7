"""The TensorRT runner and the executor beneath it, on the doubles."""

import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.export.plan import build_plan
from cosem_bench.runtime.cuda import CUDA_APIS, CudaError, executor, with_bindings
from cosem_bench.runtime.tensorrt_runner import TensorRTRunner
from cosem_bench.workflows.build import build
from tests import doubles
from tests.doubles.tensorrt_api import ACTIVATION_BYTES
from tests.doubles.toy import TOY, fly_toy, write_toy, write_toy_bundle

each_cuda = pytest.mark.parametrize("cuda", CUDA_APIS)


@pytest.fixture
def gpu(monkeypatch):
    return doubles.install(monkeypatch)


def toy_plan(folder, text=TOY):
    build_plan(write_toy(folder / "toy.onnx", text))
    return folder / "toy.plan"


@pytest.fixture
def plan(gpu, tmp_path):
    return toy_plan(tmp_path)


@each_cuda
@pytest.mark.parametrize("version", doubles.TENSORRT_VERSIONS)
def test_state_is_fed_back_kept_while_hovering_and_reset(version, cuda, monkeypatch, tmp_path):
    gpu = doubles.install(monkeypatch, version)
    with closing(TensorRTRunner(toy_plan(tmp_path), cuda)) as runner:
        fly_toy(runner)
        assert (runner.info.version, runner.info.cuda_api) == (version, cuda)
        assert (runner.info.gpu, runner.info.compute_capability) == ("Orin", "8.7")
        assert runner.info.cuda_graph == (cuda == "cuda-bindings")
        assert ACTIVATION_BYTES / 1e6 < runner.device_memory_mb < ACTIVATION_BYTES / 1e6 + 0.01
    gpu.assert_all_released()


@pytest.mark.parametrize("keep_state", [False, True])
def test_a_frame_is_one_graph_launch(keep_state, gpu, plan):
    with closing(TensorRTRunner(plan)) as runner:
        gpu.calls.clear()
        runner.run(keep_state)
        assert gpu.calls == ["launch", "synchronize"]


def test_a_pycuda_frame_is_one_upload_and_one_download_and_allocates_nothing(gpu, plan):
    with closing(TensorRTRunner(plan, "pycuda")) as runner:
        gpu.calls.clear()
        runner.run()
        work = [call for call in gpu.calls if call != "record"]
        assert work == ["upload", "compute", "copy", "download", "synchronize"]


@each_cuda
def test_device_times_are_those_of_the_last_frame(cuda, plan):
    with closing(TensorRTRunner(plan, cuda)) as runner:
        runner.run()
        assert runner.device_times_ms() == {"upload": 0.25, "compute": 5.0, "download": 0.5}
        runner.run(keep_state=True)  # no copy of the state
        assert runner.device_times_ms() == {"upload": 0.25, "compute": 4.0, "download": 0.5}


@pytest.mark.parametrize(
    ("owner", "method", "line", "mutant"),
    [
        (executor.Executor, "run", "self.device.synchronize()", "pass"),
        (executor.Executor, "start", "self.reset()  # the first call advanced the state", "pass"),
        (executor.Executor, "start", "self.run()", "pass"),
        (executor.Executor, "_enqueue", "and not keep_state", ""),
        (executor.Executor, "_enqueue", "and not keep_state", "and False"),
        (executor.Executor, "allocate", "for new in pairs.values()}", "for new in reversed(pairs.values())}"),
        (
            executor._Block,
            "__init__",
            "math.ceil(tensor.size_bytes / ALIGNMENT_BYTES) * ALIGNMENT_BYTES",
            "144",
        ),
        (with_bindings.BindingsDevice, "record", "if self._capturing", "if False"),
        (with_bindings.BindingsDevice, "close", "self._owned.close()", "pass"),
    ],
)
def test_the_doubles_catch_a_step_left_out(owner, method, line, mutant, gpu, plan, monkeypatch):
    source = inspect.getsource(getattr(owner, method))
    assert source.count(line) == 1
    names = dict(vars(sys.modules[owner.__module__]))
    exec("if True:\n" + source.replace(line, mutant), names)
    monkeypatch.setattr(owner, method, names[method])
    with pytest.raises((AssertionError, CudaError)):
        with closing(TensorRTRunner(plan)) as runner:
            runner.device_times_ms()
            fly_toy(runner)
        gpu.assert_all_released()


def test_a_plan_that_cannot_be_captured_is_enqueued_and_says_so(gpu, plan):
    gpu.capturable = False
    with closing(TensorRTRunner(plan)) as runner:
        assert runner.info.cuda_graph is False
        fly_toy(runner)
    gpu.assert_all_released()


@each_cuda
def test_a_graph_without_state_runs(cuda, gpu, tmp_path):
    text = TOY.partition("toy")[0] + "g (uint8[3] image) => (float[3] y) { y = Cast<to = 1>(image) }"
    with closing(TensorRTRunner(toy_plan(tmp_path, text), cuda)) as runner:
        runner.reset()
        runner.inputs["image"][:] = 1, 2, 3
        runner.run()
        assert runner.outputs["y"].tolist() == [1, 2, 3]


@each_cuda
def test_another_thread_may_step_it(cuda, plan):
    with closing(TensorRTRunner(plan, cuda)) as runner, ThreadPoolExecutor(1) as thread:
        thread.submit(fly_toy, runner).result()


@each_cuda
def test_after_close_running_is_refused_and_a_kept_output_stays_readable(cuda, gpu, plan):
    runner = TensorRTRunner(plan, cuda)
    fly_toy(runner)
    depth_m, expected = runner.outputs["depth_m"], runner.outputs["depth_m"].copy()
    runner.close()
    runner.close()
    with pytest.raises(InputError, match="closed"):
        runner.run()
    np.testing.assert_array_equal(depth_m, expected)
    del depth_m
    gpu.assert_all_released()


@each_cuda
@pytest.mark.parametrize("allocations", range(6))
def test_running_out_of_memory_is_one_message_and_releases_everything(allocations, cuda, gpu, plan):
    gpu.allocations_left = allocations
    with pytest.raises(CudaError, match="OUT_OF_MEMORY"):
        TensorRTRunner(plan, cuda)
    gpu.assert_all_released()


@pytest.mark.parametrize(
    ("here", "words"),
    [
        ({"tensorrt": "11.4.0.106"}, ["tensorrt 10.3.0", "tensorrt 11.4.0.106"]),
        (
            {"name": "Thor", "capability": (11, 0)},
            ["Orin (compute capability 8.7", "Thor (compute capability 11.0"],
        ),
        ({"multiprocessors": 4}, ["8 multiprocessors", "4 multiprocessors"]),
    ],
)
def test_a_plan_for_another_machine_names_both_and_the_build_command(here, words, gpu, monkeypatch, tmp_path):
    (record,) = build(write_toy_bundle(tmp_path), precisions=["fp16"])
    other = doubles.install(monkeypatch, **here)
    with pytest.raises(InputError) as refusal:
        TensorRTRunner(tmp_path / "fp16.plan", record=record)
    assert all(word in str(refusal.value) for word in [*words, f"cosem-bench build {tmp_path}"])
    other.assert_all_released()


def test_a_foreign_plan_with_no_record_gives_tensorrts_reason(plan, monkeypatch):
    doubles.install(monkeypatch, "11.4.0.106")
    with pytest.raises(InputError, match=r"11\.4\.0\.106 on Orin.*not compatible.*cosem-bench build"):
        TensorRTRunner(plan)


@pytest.mark.parametrize("damage", [lambda plan: b"", lambda plan: plan[:-20], lambda plan: b"\xff" * 99])
def test_a_damaged_plan_is_one_message(damage, gpu, plan):
    plan.write_bytes(damage(plan.read_bytes()))
    with pytest.raises(InputError, match=r"toy\.plan is not a usable plan.*cosem-bench build"):
        TensorRTRunner(plan)
    gpu.assert_all_released()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("float[4] rotation", "float[N] rotation", "open shape"),
        ("state_out_count", "count_out", "no state_out_count"),
    ],
)
def test_a_plan_that_breaks_the_contract_is_refused(old, new, cause, gpu, tmp_path):
    with pytest.raises(InputError, match=cause):
        TensorRTRunner(toy_plan(tmp_path, TOY.replace(old, new)))
    gpu.assert_all_released()


@each_cuda
def test_with_no_gpu_the_message_says_what_does_run(cuda, gpu, tmp_path):
    build(write_toy_bundle(tmp_path, failed=["int8.onnx"]), precisions=["fp16"])
    gpu.present = False
    with pytest.raises(MissingRequirement, match="No NVIDIA GPU") as refusal:
        TensorRTRunner(tmp_path / "fp16.plan", cuda)
    assert "(int8-cpu.onnx, fp32.onnx, fp16.onnx) run on the CPU" in str(refusal.value)


def test_a_missing_binding_names_its_extra_and_an_unknown_one_the_choices(plan, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(MissingRequirement, match=r"\[pycuda\]"):
        TensorRTRunner(plan, "pycuda")
    with pytest.raises(InputError, match="cuda-bindings or pycuda"):
        TensorRTRunner(plan, "cupy")
