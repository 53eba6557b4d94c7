import json
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper, parser

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.export.plan import build_plan
from cosem_bench.runtime import profiling
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.runtime.profiling import profile
from tests import doubles
from tests.doubles import ort_cuda_provider
from tests.doubles.toy import write_toy

STAGED = """
<ir_version: 9, opset_import: ["" : 18]>
g (uint8[1,48,64,3] image) => (int32[1,1,48,64] labels) {
    a = Cast<to = 1>(image)
    b = Transpose<perm = [0, 3, 1, 2]>(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, first)
    d = Sin(c)
    e = Conv<pads = [1, 1, 1, 1]>(d, second)
    f = ArgMax<axis = 1>(e)
    labels = Cast<to = 6>(f)
}
"""
STAGES = ["encoder"] * 3 + ["semantic1.rest", "semantic1.refiner", "output", "output"]


def write_staged(path, stages=STAGES):
    """Nodes and tensors are named as the exporter names them."""
    model = parser.parse_model(STAGED)
    for name, shape in (("first", (32, 3, 3, 3)), ("second", (32, 32, 3, 3))):
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
    names = {}
    for node, stage in zip(model.graph.node, stages, strict=True):
        node.name = f"{stage}/{node.op_type}_{node.output[0]}"
        node.input[:] = [names.get(name, name) for name in node.input]
        if node.output[0] != "labels":
            names[node.output[0]] = f"{stage}/{node.output[0]}"
            node.output[0] = names[node.output[0]]
    path.write_bytes(model.SerializeToString())
    return path


def stepper(pipeline):
    width, height = pipeline.size
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return lambda: pipeline.step(image, (1, 0, 0, 0), (0, 0, 1), (width, width, width / 2, height / 2))


def test_stages_add_up_to_what_onnx_runtime_itself_recorded(tmp_path, monkeypatch):
    recorded, walls_ms = [], []
    monkeypatch.setattr(
        Path, "read_bytes", lambda path, read=Path.read_bytes: recorded.append(read(path)) or recorded[-1]
    )
    with Pipeline(write_staged(tmp_path / "staged.onnx")) as pipeline:
        runner, step = pipeline.runner, stepper(pipeline)

        def timed_step():
            started_s = time.perf_counter()
            step()
            walls_ms.append((time.perf_counter() - started_s) * 1e3)

        result = profile(pipeline, timed_step, 5)
        assert pipeline.runner is runner and step().labels is not None

    durations_us = [
        event["dur"] for event in json.loads(recorded[-1]) if event["name"].endswith("_kernel_time")
    ]
    assert result.total_ms == pytest.approx(sum(durations_us[-5 * len(result.layers) :]) / 5e3)
    assert sum(result.stages_ms.values()) == pytest.approx(result.total_ms)
    assert 0 < result.total_ms < np.mean(walls_ms[-5:])
    assert set(result.stages_ms) == set(STAGES)
    assert {layer.precision for layer in result.layers if layer.stage == "semantic1.refiner"} == {"fp32"}
    reorders = [layer.stage for layer in result.layers if layer.name.startswith("Reorder")]
    assert reorders in ([], ["encoder", "semantic1.refiner", "semantic1.refiner"])  # none without AVX


def test_another_teams_model_has_one_stage(tmp_path):
    with Pipeline(write_staged(tmp_path / "theirs.onnx", ["/net/encoder"] * 7)) as pipeline:
        assert list(profile(pipeline, stepper(pipeline), 1).stages_ms) == ["other"]


@pytest.mark.parametrize("version", doubles.TENSORRT_VERSIONS)
def test_a_plans_fused_and_inserted_layers_get_a_stage_and_a_precision(version, tmp_path, monkeypatch):
    gpu = doubles.install(monkeypatch, version)
    build_plan(write_toy(tmp_path / "toy.onnx"))
    with Pipeline(tmp_path / "toy.plan") as pipeline:
        result = profile(pipeline, stepper(pipeline), 10_000)
        assert pipeline.runner.info.cuda_graph
    assert (result.frames, result.total_ms) == (profiling.MAX_FRAMES, 4.0)
    assert result.stages_ms == {"depth1.refiner": 1.75, "encoder": 1.5, "depth1.sweep": 0.75}
    assert [layer.precision for layer in result.layers] == ["fp16", "fp16 to fp32", "fp16+fp32", "int8"]
    gpu.assert_all_released()


@pytest.mark.parametrize(
    ("described", "precision"),
    [("Row major linear FP32", "fp32"), ("Channel major FP16 format where channel % 8 == 0", "fp16"),
     ("Thirty-two wide channel vectorized row major Int8 format", "int8"), ("Int64", None)],
)  # fmt: skip
def test_the_inspectors_sentences_are_read(described, precision):
    assert profiling._precision([described], [described]) == precision


def test_on_cuda_launch_times_are_not_passed_off_as_layer_times(tmp_path, monkeypatch):
    ort_cuda_provider.install(monkeypatch, doubles.install(monkeypatch))
    monkeypatch.delenv("CUDA_LAUNCH_BLOCKING", raising=False)
    with Pipeline(write_staged(tmp_path / "staged.onnx"), device="cuda") as pipeline:
        with pytest.raises(MissingRequirement, match="CUDA_LAUNCH_BLOCKING=1"):
            profile(pipeline, stepper(pipeline), 2)
        monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
        assert set(profile(pipeline, stepper(pipeline), 2).stages_ms) == set(STAGES)


def test_on_cuda_a_layers_time_is_that_of_its_kernels():
    def run(start_us, kernel_us):
        types = {"input_type_shape": [{"float16": [1]}], "output_type_shape": [{"float16": [1]}]}
        node = {"op_name": "Conv", "node_index": "0", **types}
        return [
            {"cat": "Node", "name": "encoder/conv_kernel_time", "ts": start_us + 1, "dur": 5, "args": node},
            {"cat": "Kernel", "name": "im2col", "ts": start_us + 9, "dur": 100, "args": {"op_name": "Conv"}},
            {
                "cat": "Kernel",
                "name": "gemm",
                "ts": start_us + 109,
                "dur": kernel_us,
                "args": {"op_name": "Conv"},
            },
            {"cat": "Kernel", "name": "memcpy", "ts": start_us + 900, "dur": 50, "args": {"op_name": ""}},
            {"cat": "Session", "name": "model_run", "ts": start_us, "dur": 999, "args": {}},
        ]

    (layer,) = profiling._read_ort_events(run(0, 700) + run(1000, 200) + run(2000, 400), 2, on_gpu=True)
    assert (layer.name, layer.total_ms, layer.precision) == ("encoder/conv", 0.8, "fp16")


def test_weights_are_refused_with_the_next_step(tiny_weights):
    with (
        Pipeline(tiny_weights, size=(64, 48)) as pipeline,
        pytest.raises(InputError, match="profile a graph"),
    ):
        profile(pipeline, stepper(pipeline), 1)
