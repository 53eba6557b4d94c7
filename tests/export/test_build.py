"""`build`, with TensorRT for RTX, which builds without a GPU, and with the doubles of TensorRT itself."""

import os
import signal
import subprocess
import sys

import pytest

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.export.plan import TIMING_CACHE, build_plan, find_tensorrt
from cosem_bench.files import sha256_of
from cosem_bench.formats.manifest import PlanRecord
from cosem_bench.runtime.cuda import find_gpu
from cosem_bench.workflows.build import build
from tests import doubles
from tests.doubles.tensorrt_api import ACTIVATION_BYTES
from tests.doubles.toy import write_toy_bundle


@pytest.fixture
def bundle(tmp_path):
    return write_toy_bundle(tmp_path)


@pytest.fixture
def gpu(monkeypatch):
    return doubles.install(monkeypatch)


@pytest.fixture
def rtx(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    return pytest.importorskip("tensorrt_rtx")


def plans(folder):
    return sorted(path.name for path in folder.glob("*.plan"))


def test_tensorrt_for_rtx_builds_a_raw_plan_and_a_record_for_each_graph(rtx, bundle, cli):
    done = cli("build", bundle)
    assert (done.code, plans(bundle)) == (0, ["fp16.plan", "fp32.plan", "int8.plan"])
    assert f"run --engine {bundle / 'fp16.plan'}" in done.err
    record = PlanRecord.read(bundle / "fp16.plan.json")
    assert (record.builder, record.builder_version) == ("tensorrt_rtx", rtx.__version__)
    assert record.plan_sha256 == sha256_of(bundle / "fp16.plan")
    assert record.graph_sha256 == sha256_of(bundle / "fp16.onnx")
    assert record.compute_capability and record.layers >= 9 and record.activation_bytes is not None
    assert (bundle / "fp16.plan").read_bytes()[1:4] == b"trt"


def test_building_needs_neither_pytorch_nor_onnx(rtx, bundle):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'onnxruntime', 'tensorrt']));"
        "from cosem_bench.cli.app import main; main()"
    )
    subprocess.run([sys.executable, "-c", program, "build", bundle, "--precision", "FP16"], check=True)
    assert plans(bundle) == ["fp16.plan"]


def test_a_graph_that_does_not_parse_gives_the_parsers_reason(rtx, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x09\x3a\xff")
    with pytest.raises(InputError, match=r"cannot read .*cut\.onnx: .*Failed to parse"):
        build_plan(tmp_path / "cut.onnx")


@pytest.fixture
def ctrl_c():
    """A background job inherits SIGINT as ignored, and Python then raises nothing for it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_ctrl_c_stops_a_build_and_leaves_no_plan(rtx, bundle, ctrl_c):
    sent = []

    def interrupt(stage, done, total):
        if done and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    with pytest.raises(KeyboardInterrupt):
        build(bundle, progress=interrupt)
    assert plans(bundle) == []


def test_tensorrt_for_rtx_refuses_a_gpu_that_it_has_no_target_for(gpu, rtx, bundle):
    with pytest.raises(MissingRequirement, match=r"compute capability 8\.7"):
        build(bundle)


def test_with_this_machines_own_driver_a_plan_and_no_gpu_exit_2_and_say_what_runs(rtx, bundle, cli):
    if find_gpu():
        pytest.skip("this machine has a GPU")
    build(bundle, precisions=["fp16"])
    done = cli("run", "--engine", bundle / "fp16.plan")
    assert done.code == 2
    assert f"run on the CPU. Try: cosem-bench run --engine {bundle / 'int8-cpu.onnx'}" in done.err


@pytest.mark.parametrize("version", doubles.TENSORRT_VERSIONS)
def test_the_record_says_what_a_plan_is_for(version, bundle, monkeypatch):
    gpu, seen = doubles.install(monkeypatch, version), []
    (record,) = build(bundle, graphs=["int8.onnx"], progress=lambda *step: seen.append(step))
    assert record == PlanRecord.read(bundle / "int8.plan.json")
    assert (record.builder, record.builder_version) == ("tensorrt", version)
    assert (record.gpu, record.compute_capability, record.multiprocessors) == ("Orin", "8.7", 8)
    assert record.activation_bytes == ACTIVATION_BYTES
    assert seen[-1] == ("Building int8.plan", 2, 2)
    gpu.assert_all_released()


def test_the_timing_cache_is_reused_unless_damaged_or_another_gpus(gpu, bundle):
    build(bundle)
    (bundle / TIMING_CACHE).write_bytes(b"damaged")
    build(bundle, precisions=["fp16", "int8"])
    gpu.name = "Thor"
    build(bundle, precisions=["fp16"])
    assert [made["cached_builds"] for made in gpu.builds] == [0, 1, 2, 0, 1, 0]


def test_a_graph_that_failed_the_gate_is_refused_and_the_others_are_built(gpu, tmp_path, cli):
    done = cli("build", write_toy_bundle(tmp_path, failed=["fp16.onnx"]))
    assert (done.code, plans(tmp_path)) == (2, ["fp32.plan", "int8.plan"])
    assert all(
        words in done.err for words in ("depth_rel_diff", "--allow-failed", "Built: fp32.plan, int8.plan")
    )
    assert cli("build", tmp_path, "--precision", "fp32").code == 0
    assert cli("build", tmp_path, "--allow-failed").code == 0
    assert "fp16.plan" in plans(tmp_path)


def test_a_graph_that_does_not_match_its_manifest_is_refused_whatever_the_flags(gpu, bundle, cli):
    (bundle / "int8.onnx").write_bytes((bundle / "int8.onnx").read_bytes() + b"\n")
    done = cli("build", bundle, "--allow-failed")
    assert (done.code, plans(bundle)) == (2, ["fp16.plan", "fp32.plan"])
    assert "int8.onnx does not match its hash" in done.err


def test_a_failed_build_gives_the_cause_and_keeps_the_earlier_plan(gpu, bundle):
    (record,) = build(bundle, precisions=["fp16"])
    gpu.allocations_left = 0
    with pytest.raises(InputError, match=r"could not build .*fp16\.onnx: .*OutOfMemory"):
        build(bundle, precisions=["fp16"])
    assert sha256_of(bundle / "fp16.plan") == record.plan_sha256


@pytest.mark.parametrize("choice", [{"precisions": ["bf16"]}, {"graphs": ["int8-cpu.onnx"]}])
def test_an_unknown_choice_lists_what_there_is(choice, gpu, bundle):
    with pytest.raises(InputError, match="Choose from fp32"):
        build(bundle, **choice)


def test_tensorrt_with_no_gpu_says_where_to_build(gpu, bundle):
    gpu.present = False
    with pytest.raises(MissingRequirement, match=r"CUDA initialization failure.*Build on the machine"):
        build(bundle)


def test_tensorrt_that_is_absent_too_old_or_broken_is_named(bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert find_tensorrt() is None
    with pytest.raises(MissingRequirement, match="system-site-packages"):
        build(bundle)

    monkeypatch.setitem(sys.modules, "tensorrt", doubles.as_module("tensorrt", {"__version__": "8.6.2"}))
    with pytest.raises(MissingRequirement, match=r"8\.6\.2.*JetPack 6\.1"):
        build(bundle)

    monkeypatch.delitem(sys.modules, "tensorrt")
    (bundle / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so is missing')")
    monkeypatch.syspath_prepend(bundle)
    with pytest.raises(MissingRequirement, match="libnvdla_compiler"):
        build(bundle)
