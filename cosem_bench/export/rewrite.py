"""Copying an ONNX graph node by node, with changes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Rewrite:
    """Iterate over the old nodes, `keep` each or `add` others in its place, then `finish`.

    The old graph is never changed. New nodes are named after the node that they replace.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._old = model
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {
            info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)
        }
        self._nodes: list[onnx.NodeProto] = []
        self._added = Counter[str]()
        self._current = ""
        self.producer = {name: node for node in graph.node for name in node.output}
        self.consumers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.consumers[name].append(node)

    def __iter__(self) -> Iterator[onnx.NodeProto]:
        for node in self._old.graph.node:
            self._current = node.name
            yield node

    def constant(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._constants[name])

    def weight_and_bias(self, conv: onnx.NodeProto) -> tuple[np.ndarray, np.ndarray]:
        weight = self.constant(conv.input[1])
        # The exporter drops a bias of zeros.
        return weight, self.constant(conv.input[2]) if conv.input[2:] else np.zeros(len(weight), weight.dtype)

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(side.dim_value for side in self._types[name].shape.dim)

    def keep(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)

    def add(
        self, op: str, *inputs: str | np.ndarray | np.generic | list[int], output: str = "", **attributes: Any
    ) -> str:
        """Append a node and return its output's name. Inputs that are not names become constants."""
        self._added[self._current] += 1
        name = f"{self._current}.{op}{self._added[self._current]}"
        names = []
        for index, given in enumerate(inputs):
            if not isinstance(given, str):
                tensor = numpy_helper.from_array(np.asarray(given), f"{name}:in{index}")
                self._constants[tensor.name], given = tensor, tensor.name
            names.append(given)
        self._nodes.append(helper.make_node(op, names, [output or f"{name}:0"], name, **attributes))
        return self._nodes[-1].output[0]

    def split(self, name: str, lengths: list[int], axis: int) -> list[str]:
        if len(lengths) == 1:
            return [name]
        self.add("Split", name, lengths, axis=axis)
        node = self._nodes[-1]
        node.output[:] = [f"{node.name}:{index}" for index in range(len(lengths))]
        return list(node.output)

    def repeat(self, node: onnx.NodeProto, *inputs: str | np.ndarray, output: str = "") -> str:
        """Append the old node, under its own name, on other inputs."""
        output = self.add(node.op_type, *inputs, output=output, **attributes_of(node))
        self._nodes[-1].name = node.name
        return output

    def finish(self, opset: int | None = None) -> onnx.ModelProto:
        """The new graph, without whatever nothing reads any more."""
        old = self._old.graph
        needed, nodes = {info.name for info in old.output}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [tensor for name, tensor in self._constants.items() if name in needed]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], old.name, old.input, old.output, constants),
            ir_version=self._old.ir_version,
            opset_imports=[helper.make_opsetid("", opset)] if opset else self._old.opset_import,
            producer_name=self._old.producer_name,
        )
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def is_half(self, name: str) -> bool:
        if name in self._constants:
            return self._constants[name].data_type == onnx.TensorProto.FLOAT16
        return name in self._types and self._types[name].elem_type == onnx.TensorProto.FLOAT16


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
