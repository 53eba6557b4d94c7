"""The two cost volumes, worked out a strip of pixels at a time, for the CPU.

At the finest level their intermediate tensors are tens of megabytes. A strip's stay in a core's cache.
"""

from math import prod

import numpy as np
import onnx

from cosem_bench.export.rewrite import Rewrite, attributes_of

_STRIP_VALUES = 300_000  # in a strip's largest tensor


def in_strips(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = Rewrite(model)
    for node in graph:
        stage = node.name.partition("/")[0]
        if stage.endswith(".sweep") and node.op_type == "ReduceMean":
            _sweep(graph, node)
        elif stage.endswith(".neighbourhood") and picks_columns(graph, node):
            _neighbourhood(graph, node)
        else:
            graph.keep(node)
    return graph.finish()


def picks_columns(graph: Rewrite, node: onnx.NodeProto) -> bool:
    return (
        node.op_type == "Gather"
        and len(graph.shape(node.input[0])) == 2
        and attributes_of(node).get("axis") == 1
    )


def _sweep(graph: Rewrite, mean: onnx.NodeProto) -> None:
    product = _source(graph, mean.input[0])
    sample = _source(graph, product.input[0])
    *outer, pixels = graph.shape(product.output[0])
    lengths = _lengths(pixels, prod(outer))
    costs = []
    for grid, features in zip(
        graph.split(sample.input[1], lengths, 2), graph.split(product.input[1], lengths, -1), strict=True
    ):
        samples = graph.add("GridSample", sample.input[0], grid, **attributes_of(sample))
        products = graph.add("Mul", graph.add("Reshape", samples, [*outer, -1]), features)
        costs.append(graph.add("ReduceMean", products, mean.input[1], **attributes_of(mean)))
    graph.add("Concat", *costs, axis=-1, output=mean.output[0])


def _neighbourhood(graph: Rewrite, pick: onnx.NodeProto) -> None:
    product = _source(graph, pick.input[0])
    take, turn = (_source(graph, name) for name in product.input)
    groups, pixels, channels = graph.shape(take.input[0])
    tiles, products_a_tile = graph.shape(pick.input[0])
    lengths = _lengths(tiles, products_a_tile)
    rows = graph.add("Reshape", take.input[0], [-1, channels])
    windows = (graph.constant(take.input[1]) + pixels * np.arange(groups)[:, None]).reshape(tiles, -1)
    costs = []
    for window, tile in zip(
        np.split(windows.astype(np.int32), np.cumsum(lengths[:-1], dtype=int)),
        graph.split(turn.input[0], lengths, 0),
        strict=True,
    ):
        turned = graph.add("Transpose", tile, **attributes_of(turn))
        products = graph.add("MatMul", graph.add("Gather", rows, window, axis=0), turned)
        flat = graph.add("Reshape", products, [-1, products_a_tile])
        costs.append(graph.add("Gather", flat, pick.input[1], axis=1))
    graph.add("Concat", *costs, axis=0, output=pick.output[0])


def _source(graph: Rewrite, name: str) -> onnx.NodeProto:
    """The node that computes a tensor's numbers, whatever reshapes them afterwards."""
    node = graph.producer[name]
    return _source(graph, node.input[0]) if node.op_type == "Reshape" else node


def _lengths(items: int, values_each: int) -> list[int]:
    strips = -(-items * values_each // _STRIP_VALUES)
    return [len(strip) for strip in np.array_split(range(items), strips)]
