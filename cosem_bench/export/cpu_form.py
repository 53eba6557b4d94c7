"""The same arithmetic through the kernels that are fast in ONNX Runtime on a CPU.

TensorRT fuses the usual forms of these operators, so they are changed in the CPU's files alone.
"""

from math import prod

import numpy as np
import onnx

from cosem_bench.export.rewrite import Rewrite
from cosem_bench.export.strips import in_strips, picks_columns


def cpu_form(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = Rewrite(in_strips(model))
    everywhere: dict[tuple[str, int], str] = {}
    for node in graph:
        if node.op_type in ("ReduceSum", "ReduceMean") and _reduces_one_inner_axis(graph, node):
            _reduce_by_product(graph, node)
        elif picks_columns(graph, node):
            _gather_elements(graph, node, everywhere)
        else:
            graph.keep(node)
    return graph.finish()


def _reduces_one_inner_axis(graph: Rewrite, node: onnx.NodeProto) -> bool:
    axes, shape = graph.constant(node.input[1]), graph.shape(node.input[0])
    return len(axes) == 1 and prod(shape[axes[0] % len(shape) + 1 :]) > 1


def _reduce_by_product(graph: Rewrite, node: onnx.NodeProto) -> None:
    """A row of ones times the tensor is five times faster than the reduction."""
    shape = graph.shape(node.input[0])
    axis = graph.constant(node.input[1])[0] % len(shape)
    ones = np.full((1, shape[axis]), 1 if node.op_type == "ReduceSum" else 1 / shape[axis], np.float32)
    stacked = graph.add("Reshape", node.input[0], [prod(shape[:axis]), shape[axis], -1])
    graph.add(
        "Reshape",
        graph.add("MatMul", ones, stacked),
        list(graph.shape(node.output[0])),
        output=node.output[0],
    )


def _gather_elements(graph: Rewrite, node: onnx.NodeProto, everywhere: dict[tuple[str, int], str]) -> None:
    """Gather calls memcpy for each single number; GatherElements does not. Strips share their indices."""
    shape = graph.shape(node.output[0])
    if (key := (node.input[1], shape[0])) not in everywhere:
        everywhere[key] = graph.add("Expand", graph.constant(node.input[1]).astype(np.int32), list(shape))
    graph.add("GatherElements", node.input[0], everywhere[key], axis=1, output=node.output[0])
