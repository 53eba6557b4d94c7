from collections import Counter

import numpy as np
import onnx
import pytest
import torch

from cosem_bench import InputError
from cosem_bench.export.cpu_form import cpu_form
from cosem_bench.export.rewrite import Rewrite
from cosem_bench.export.simulate import simulation
from cosem_bench.export.trace import check_for_tensorrt, trace
from cosem_bench.export.winograd import winograd_form
from cosem_bench.metrics import gate
from cosem_bench.model.step import Step
from cosem_bench.model.weights import load_model
from tests.flying import assert_same, flight, flown, in_onnxruntime, in_pytorch
from tests.graph_rules import assert_fit_for_tensorrt, assert_int8_fuses_in_tensorrt
from tests.tiny import SIZE, tiny_model


def operators(graph):
    return Counter(node.op_type for node in graph.graph.node)


def test_every_fp32_form_equals_pytorch_at_an_odd_size():
    size = (141, 107)  # several strips, and tiles that overhang
    step, frames = Step(tiny_model(refiner_widths=(80, 80, 80, 16)), size), flight(size)
    expected, graph = flown(in_pytorch(step), frames), trace(step)
    winograd = winograd_form(cpu_form(graph))
    assert operators(graph)["Conv"] - operators(winograd)["Conv"] == 4
    for form in (graph, cpu_form(graph), winograd):
        onnx.checker.check_model(form, full_check=True)
        assert_same(flown(in_onnxruntime(form), frames), expected)


@pytest.mark.parametrize("values", [3_000, 25_000])
def test_cost_volumes_in_uneven_strips_equal_the_whole(tiny_bundle, monkeypatch, values):
    monkeypatch.setattr("cosem_bench.export.strips._STRIP_VALUES", values)
    graph = onnx.load(tiny_bundle / "fp32.onnx")
    strips = cpu_form(graph)
    assert operators(strips)["GridSample"] > operators(graph)["GridSample"]
    assert operators(strips)["GatherElements"] > 2
    assert_same(flown(in_onnxruntime(strips), flight()), flown(in_onnxruntime(graph), flight()))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_graphs_for_tensorrt_keep_to_what_it_reads_correctly(tiny_bundle, precision):
    assert_fit_for_tensorrt(onnx.load(tiny_bundle / f"{precision}.onnx"))


def test_int8_for_tensorrt_is_in_the_form_that_it_fuses(tiny_bundle):
    assert_int8_fuses_in_tensorrt(onnx.load(tiny_bundle / "int8.onnx"))


def test_a_graph_at_opset_20_is_never_handed_to_tensorrt(tiny_bundle):
    with pytest.raises(InputError, match="nearest neighbour"):
        check_for_tensorrt(onnx.version_converter.convert_version(onnx.load(tiny_bundle / "fp32.onnx"), 20))


def test_no_file_holds_a_path_of_the_exporting_machine(tiny_bundle):
    for path in tiny_bundle.glob("*.onnx"):
        assert b"cosem_bench" not in path.read_bytes()


def test_int8_for_the_cpu_runs_on_integer_kernels_that_cannot_saturate(tiny_bundle, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    onnxruntime.InferenceSession(tiny_bundle / "int8-cpu.onnx", options)
    graph = Rewrite(onnx.load(tiny_bundle / "int8-cpu.onnx"))
    weights = [graph.producer.get(node.input[1]) for node in graph if node.op_type == "Conv"]
    integers = [graph.constant(node.input[0]) for node in weights if node]
    assert operators(onnx.load(tmp_path / "run.onnx"))["QLinearConv"] == len(integers) > 0
    assert 255 * 2 * max(np.abs(each.astype(int)).max() for each in integers) < 2**15


def test_the_simulation_rounds_as_real_fp16_arithmetic_does(tiny_bundle):
    step, frames = Step(load_model(tiny_bundle / "weights.safetensors"), SIZE), flight()
    exact, half = (flown(in_pytorch(each), frames) for each in (step, step.to_fp16()))
    simulated = flown(in_onnxruntime(onnx.load(tiny_bundle / "fp16-simulated.onnx"), True), frames)
    real_error, simulated_error = (gate(each, exact, "fp16").depth_rel_diff for each in (half, simulated))
    assert real_error > 1e-4 and simulated_error == pytest.approx(real_error, rel=0.2)
    assert gate(simulated, half, "fp16").depth_rel_diff < real_error / 2


def test_an_overflow_that_only_fp16_has_fails_the_gate():
    model, frames = tiny_model(classes=0, encoder_widths=(8,)), flight()
    first, second, last = model.depth["1"].refiner.convs
    with torch.no_grad():  # the same function in FP32
        for conv, weight_scale, bias_scale in ((first, 1e3, 1e3), (second, 1e3, 1e6), (last, 1e-6, 1)):
            conv.weight *= weight_scale
            conv.bias *= bias_scale
        second.bias.clamp_(-6e4, 6e4)
    step = Step(model, SIZE)
    engine = in_onnxruntime(simulation(trace(step.to_fp16())), simulated=True)
    assert "finite" in gate(flown(engine, frames), flown(in_pytorch(step), frames), "fp16").failed
