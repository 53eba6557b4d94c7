"""Another team's stateless model as a graph that follows the contract in `runtime/runner.py`.

Its normalisation goes in front of it and its decoding behind, so that both are timed with it.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cosem_bench.errors import InputError
from cosem_bench.export.foreign_onnx import (
    NEWEST_SAFE_OPSET,
    lower_opset,
    one_line,
    opset_of,
    read_float_model,
    samples_nearest_in_tensorrt,
)
from cosem_bench.export.wrap_conventions import Conventions, Head, Image, find_heads, find_image, run_once

FARTHEST_M = 10_000.0  # stands for the infinite depth of an inverse depth of 0; such pixels are masked
_PREFIX = "model/"


@dataclass(frozen=True)
class Wrapped:
    model: onnx.ModelProto
    size: tuple[int, int]  # width, height
    classes: int | None  # how many logits a pixel has; None for ids or no labels
    has_labels: bool
    notes: list[str]  # sentences: how the model was understood


def wrap_model(path: Path, conventions: Conventions) -> Wrapped:
    model = read_float_model(path)
    image = find_image(model, conventions)
    outputs = run_once(model, image)
    depth, labels = find_heads(outputs, image, conventions)
    notes = [image.sentence, *(head.sentence for head in (depth, labels) if head)]
    if unused := outputs.keys() - {head.name for head in (depth, labels) if head}:
        notes.append(f"Outputs left out: {', '.join(sorted(unused))}.")
    if samples_nearest_in_tensorrt(model):
        notes.append(
            f"Lowered from opset {opset_of(model)} to {NEWEST_SAFE_OPSET}: "
            "from 20 on, TensorRT runs a bilinear GridSample as nearest."
        )
        model = _lowered(model, image, outputs)
    elif opset_of(model) > NEWEST_SAFE_OPSET + 1:
        notes.append(f"It has opset {opset_of(model)}, which TensorRT 10.3 may not read.")

    inner = onnx.compose.add_prefix_graph(model.graph, _PREFIX)
    graph = _Graph()
    readers = {node.op_type for node in model.graph.node if image.name in node.input}
    graph.add_input(image, only_cast=readers == {"Cast"})
    graph.nodes += inner.node
    if depth:
        graph.add_depth(depth, conventions.depth_scale)
    if labels:
        graph.add_labels(labels)
    opsets = [helper.make_opsetid("", opset_of(model))]
    wrapped = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "wrapped",
            [helper.make_tensor_value_info("image", TensorProto.UINT8, (1, *image.size[::-1], 3))],
            graph.outputs,
            [*inner.initializer, *graph.constants],
            sparse_initializer=inner.sparse_initializer,
        ),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),  # so that JetPack's ONNX Runtime reads it
    )
    return Wrapped(wrapped, image.size, labels.classes if labels else None, labels is not None, notes)


def _lowered(model: onnx.ModelProto, image: Image, outputs: dict[str, np.ndarray]) -> onnx.ModelProto:
    try:
        lowered = lower_opset(model)
        for name, output in run_once(lowered, image).items():
            if not np.allclose(output, outputs[name], rtol=1e-4, atol=1e-5, equal_nan=True):
                raise RuntimeError(f"{name} changes")
    except (RuntimeError, InputError, onnx.version_converter.ConvertError) as error:
        raise InputError(
            f"The model has a GridSample at opset {opset_of(model)}, which TensorRT runs as nearest without "
            f"a word, and its opset cannot be lowered ({one_line(error)}). Export it at opset 18."
        ) from error
    return lowered


class _Graph:
    """The nodes around the model. Each operator here has the same form in every opset from 11 on."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._stage: Literal["input", "output"] = "input"

    def add_input(self, image: Image, only_cast: bool) -> None:
        """TensorRT has no uint8 inside a graph, so a model that only casts its input is handed floats."""
        pixels = self._apply("Cast", "image", to=TensorProto.FLOAT)
        if image.bgr:
            pixels = self._apply("Gather", pixels, np.array([2, 1, 0], np.int64), axis=3)
        if image.layout == "nchw":
            pixels = self._apply("Transpose", pixels, perm=(0, 3, 1, 2))
        by_channel = (1, 3, 1, 1) if image.layout == "nchw" else (1, 1, 1, 3)
        for operator, values, neutral in (
            ("Mul", [image.scale] * 3, 1),
            ("Sub", image.mean, 0),
            ("Div", image.std, 1),
        ):
            if any(value != neutral for value in values):
                pixels = self._apply(operator, pixels, np.array(values, np.float32).reshape(by_channel))
        element = helper.np_dtype_to_tensor_dtype(np.dtype(np.float32) if only_cast else image.dtype)
        self._apply("Cast", pixels, to=element, name=_PREFIX + image.name)
        self._stage = "output"

    def add_depth(self, head: Head, scale: float) -> None:
        raw = self._as_map(self._apply("Cast", _PREFIX + head.name, to=TensorProto.FLOAT), head)
        # Where, not Clip: a NaN must come through, so that the gate sees it.
        if head.kind == "inverse":
            beyond = self._apply("Less", raw, scale / FARTHEST_M)
            finite = self._apply("Where", beyond, scale / FARTHEST_M, raw)
            depth_m = self._apply("Div", scale, finite, name="depth_m")
        elif head.kind == "log":
            beyond = self._apply("Greater", raw, math.log(FARTHEST_M / scale))
            finite = self._apply("Where", beyond, math.log(FARTHEST_M / scale), raw)
            depth_m = self._apply("Mul", self._apply("Exp", finite), scale, name="depth_m")
        else:
            depth_m = self._apply("Mul", raw, scale, name="depth_m")
            beyond = self._apply("Greater", depth_m, FARTHEST_M)
        self._apply(
            "And", self._apply("Greater", depth_m, 0.0), self._apply("Not", beyond), name="depth_mask"
        )
        self._declare("depth_m", TensorProto.FLOAT, head)
        self._declare("depth_mask", TensorProto.BOOL, head)

    def add_labels(self, head: Head) -> None:
        ids = _PREFIX + head.name
        if head.kind == "logits":
            ids = self._apply("ArgMax", ids, axis=head.channel_axis)
        self._as_map(self._apply("Cast", ids, to=TensorProto.INT32), head, name="labels")
        self._declare("labels", TensorProto.INT32, head)

    def _as_map(self, tensor: str, head: Head, name: str | None = None) -> str:
        return self._apply("Reshape", tensor, np.array(head.map_shape, np.int64), name=name)

    def _declare(self, name: str, element: int, head: Head) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, element, head.map_shape))

    def _apply(
        self, operator: str, *inputs: str | float | np.ndarray, name: str | None = None, **attributes: Any
    ) -> str:
        node = f"{self._stage}/{operator}_{len(self.nodes)}"
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.nodes.append(helper.make_node(operator, names, [name or node], name=node, **attributes))
        return name or node

    def _constant(self, value: float | np.ndarray) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self._stage}/constant_{len(self.constants)}"))
        return self.constants[-1].name
