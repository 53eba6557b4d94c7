"""A twin of an FP16 graph that a CPU runs with the rounding, and the overflow, really applied.

Left to itself a CPU computes such a graph in FP32, and would pass what a GPU fails.
"""

import onnx
from onnx import TensorProto

from cosem_bench.export.rewrite import Rewrite

# These only move numbers, so they round nothing.
_EXACT = {"Concat", "Gather", "Pad", "Reshape", "Resize", "Slice", "Split", "Transpose", "Unsqueeze"}


def simulation(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each operator works in FP32, as tensor cores accumulate, and each FP16 result is then rounded."""
    graph = Rewrite(model)
    widened: dict[str, str] = {}

    def wide(name: str) -> str:
        if graph.is_constant(name) and graph.is_half(name) and name not in widened:
            widened[name] = graph.add("Cast", name, to=TensorProto.FLOAT)
        return widened.get(name, name)

    for old in graph:
        node = onnx.NodeProto()
        node.CopyFrom(old)
        node.input[:] = [wide(name) for name in old.input]
        if not graph.is_half(old.output[0]) or old.op_type in _EXACT:
            graph.keep(node)
            continue
        exact = node.input[0] if old.op_type == "Cast" else graph.repeat(old, *node.input)
        rounded = graph.add("Cast", exact, to=TensorProto.FLOAT16)
        # ONNX Runtime removes a pair of casts that stand side by side.
        rounded = graph.add("Reshape", rounded, [-1])
        flat = graph.add("Cast", rounded, to=TensorProto.FLOAT)
        graph.add("Reshape", flat, list(graph.shape(old.output[0])), output=old.output[0])
    return graph.finish()
