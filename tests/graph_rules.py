"""What the graphs that plans are built from must keep to, whatever their weights."""

import numpy as np
import onnx

from cosem_bench.export.rewrite import Rewrite, attributes_of

ALWAYS_FP32 = ("GridSample", "Log", "Exp", "Sqrt", "ReduceSum", "ReduceMean", "Softmax")


def assert_fit_for_tensorrt(model):
    onnx.checker.check_model(model, full_check=True)
    graph = Rewrite(model)
    assert [(entry.domain, entry.version <= 19) for entry in model.opset_import] == [("", True)]
    assert {attributes_of(node)["mode"] for node in graph if node.op_type == "GridSample"} == {b"bilinear"}
    assert [node.op_type for node in graph.consumers["image"]] == ["Cast"]
    for node in graph:
        assert node.op_type not in ("If", "Loop", "Scan")
        assert all(side > 0 for name in node.output for side in graph.shape(name))
        if node.op_type in ALWAYS_FP32 or node.name.startswith("geometry") or ".sweep/" in node.name:
            assert not graph.is_half(node.output[0]), node.name


def assert_int8_fuses_in_tensorrt(model):
    graph = Rewrite(model)
    quantised = [node for node in graph if node.op_type == "Conv" and not graph.is_constant(node.input[1])]
    assert quantised
    for conv in quantised:
        assert [node.op_type for node in graph.consumers[conv.output[0]]] == ["LeakyRelu"]
        assert [graph.producer[name].op_type for name in conv.input[:2]] == ["DequantizeLinear"] * 2
        assert graph.constant(conv.input[2]).dtype == np.float16
        assert [channels % 32 for channels in graph.shape(conv.input[1])[:2]] == [0, 0]
    for node in graph:
        if node.op_type.endswith("uantizeLinear"):
            scale, zero = map(graph.constant, node.input[1:])
            assert zero.dtype == np.int8 and not zero.any()
            assert np.isfinite(scale).all() and (scale >= np.finfo(np.float16).tiny).all()
