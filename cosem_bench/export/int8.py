"""Writing chosen convolutions in INT8, in the Q/DQ form that TensorRT fuses or the one ONNX Runtime does."""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil, prod
from typing import Literal

import numpy as np
import onnx

from cosem_bench.export.calibrate import Observed
from cosem_bench.export.rewrite import Rewrite
from cosem_bench.export.rounding import Grid, channel_range, equalising_scales, round_weights
from cosem_bench.model.config import SLOPE

Target = Literal["tensorrt", "cpu"]

# Without VNNI, x86 adds pairs of products in 16 bits; weights of 7 bits keep that from saturating.
_LARGEST_WEIGHT = {"tensorrt": 127, "cpu": 64}
# What tensor cores, and ONNX Runtime's direct convolution, take without a slower path.
CHANNEL_MULTIPLE = {"tensorrt": 32, "cpu": 8}


@dataclass(frozen=True)
class Layer:
    name: str  # in the PyTorch model
    multiplications: int
    activated: bool  # followed at once by its leaky ReLU
    outputs: int
    feeds: str | None  # the convolution that alone reads that activation


def layers_of(model: onnx.ModelProto) -> dict[str, Layer]:
    graph, layers = Rewrite(model), {}
    for node in graph:
        if node.op_type == "Conv":
            after = graph.consumers[node.output[0]]
            activated = [other.op_type for other in after] == ["LeakyRelu"]
            readers = graph.consumers[after[0].output[0]] if activated else []
            feeds = _layer_name(readers[0]) if [other.op_type for other in readers] == ["Conv"] else None
            shape = graph.constant(node.input[1]).shape
            work = prod(shape) * prod(graph.shape(node.output[0])[2:])
            layers[_layer_name(node)] = Layer(_layer_name(node), work, activated, shape[0], feeds)
    return layers


def _layer_name(conv: onnx.NodeProto) -> str:
    return conv.name.partition("/")[2]


class Quantiser:
    """Makes INT8 graphs from one float graph: FP16 for TensorRT, FP32 for the CPU."""

    def __init__(self, model: onnx.ModelProto, observed: dict[str, Observed], target: Target) -> None:
        self.model, self.observed, self.target = model, observed, target
        self.layers = layers_of(model)
        self._feeder = {layer.feeds: name for name, layer in self.layers.items()}
        self._float = np.float16 if target == "tensorrt" else np.float32
        self._rounded: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def can_write(self, name: str) -> bool:
        """Padded outputs need a next convolution that ignores them."""
        layer = self.layers[name]
        return layer.feeds is not None or not self._padding(layer.outputs)

    def graph(self, chosen: Collection[str]) -> onnx.ModelProto:
        graph = Rewrite(self.model)
        for node in graph:
            if node.op_type == "Conv":
                self._write_conv(graph, node, chosen)
            else:
                graph.keep(node)
        # FP16 scales need opset 19.
        return graph.finish(19 if self.target == "tensorrt" else None)

    def _write_conv(self, graph: Rewrite, node: onnx.NodeProto, chosen: Collection[str]) -> None:
        layer = self.layers[_layer_name(node)]
        name, x = layer.name, node.input[0]
        weight, bias = (array.astype(np.float64) for array in graph.weight_and_bias(node))
        # A leaky ReLU commutes with a positive scale, so the next layer's scales fold into this one.
        fed = layer.feeds
        out_scales = self._scales(fed) if fed and fed in chosen else np.ones(len(weight))
        extra_out = self._padding(len(weight)) if fed and (name in chosen or fed in chosen) else 0
        extra_in = self._padding(weight.shape[1]) if name in chosen or self._feeder.get(name) in chosen else 0

        def padded(array: np.ndarray, fill: float = 0) -> np.ndarray:
            margins = [(0, extra_out), (0, extra_in), (0, 0), (0, 0)][: array.ndim]
            return np.pad(array, margins, constant_values=fill)

        if name not in chosen:
            weight, bias = weight / out_scales[:, None, None, None], bias / out_scales
            graph.repeat(
                node, x, *(padded(a).astype(self._float) for a in (weight, bias)), output=node.output[0]
            )
            return

        if name not in self._rounded:
            largest = _LARGEST_WEIGHT[self.target]
            self._rounded[name] = round_weights(
                weight, bias, self.observed[name], self._scales(name), largest
            )
        integers, steps, bias = self._rounded[name]
        grid = self._input_grid(name, chosen)
        bias = bias - steps * (integers.sum((2, 3)) @ self._input_bias(name, chosen))
        integers, steps, bias = padded(integers), padded(steps / out_scales, 1), padded(bias / out_scales)
        if name not in self._feeder:
            x = self._equalised(graph, x, self._scales(name), extra_in)
        x = self._through_int8(graph, x, grid)
        zeros = np.zeros(len(steps), np.int8)

        if self.target == "tensorrt":
            steps = steps.clip(min=np.finfo(np.float16).tiny).astype(np.float16)
            # Float weights behind Q and DQ, and a float bias, are what every TensorRT parses.
            w = graph.add("QuantizeLinear", integers * steps[:, None, None, None], steps, zeros, axis=0)
            w = graph.add("DequantizeLinear", w, steps, zeros, axis=0)
            graph.repeat(node, x, w, bias.astype(np.float16), output=node.output[0])
            return
        w = graph.add("DequantizeLinear", integers, steps.astype(np.float32), zeros, axis=0)
        bias_steps = steps.astype(np.float32) * np.float32(grid.step)
        b = np.rint(bias / bias_steps).clip(-(2**30), 2**30).astype(np.int32)
        b_name = graph.add("DequantizeLinear", b, bias_steps, zeros.astype(np.int32), axis=0)
        # ONNX Runtime has an integer kernel only where the output is quantised at once.
        y = graph.repeat(node, x, w, b_name)
        self._through_int8(graph, y, self._output_grid(name, out_scales), node.output[0])

    def _equalised(self, graph: Rewrite, x: str, scales: np.ndarray, extra: int) -> str:
        """Pad and scale an input that has no convolution before it to do that for nothing."""
        if extra:
            source = graph.producer[x]
            parts = source.input if source.op_type == "Concat" else [x]
            zeros = graph.add("Expand", self._float(0), [1, extra, *graph.shape(x)[2:]])
            x = graph.add("Concat", *parts, zeros, axis=1)
        return graph.add("Mul", x, np.pad(1 / scales, (0, extra)).astype(self._float).reshape(-1, 1, 1))

    def _through_int8(self, graph: Rewrite, x: str, grid: Grid, output: str = "") -> str:
        step = self._float(grid.step)
        zero = np.int8(0) if self.target == "tensorrt" else np.uint8(grid.zero)
        return graph.add(
            "DequantizeLinear", graph.add("QuantizeLinear", x, step, zero), step, zero, output=output
        )

    def _scales(self, name: str) -> np.ndarray:
        return equalising_scales(self.observed[name])

    def _padding(self, channels: int) -> int:
        return -channels % CHANNEL_MULTIPLE[self.target]

    def _input_grid(self, name: str, chosen: Collection[str]) -> Grid:
        low, high = channel_range(self.observed[name].input_extremes) / self._scales(name)
        if self.target == "tensorrt":
            return Grid.symmetric(low.min(), high.max())
        grid = Grid.unsigned(low.min(), high.max())
        if not self._rounded_by_feeder(name, chosen):
            return grid
        # A whole fraction of the step before the activation rounds positive values only once.
        before = self._output_grid(self._feeder[name], self._scales(name)).step
        step = before / max(before // grid.step, 1)
        return Grid(step, min(ceil(max(-low.min(), 0) / step), 255))

    def _input_bias(self, name: str, chosen: Collection[str]) -> np.ndarray:
        """Each channel's mean rounding error. It is not 0: a leaky ReLU's small negatives all round up."""
        exact = x = np.concatenate(self.observed[name].pixels) / self._scales(name).astype(np.float32)
        if self._rounded_by_feeder(name, chosen):
            x = self._output_grid(self._feeder[name], self._scales(name)).rounded(np.minimum(x, x / SLOPE))
            x = np.maximum(x, x * SLOPE)
        return (self._input_grid(name, chosen).rounded(x) - exact).mean(0, np.float64)

    def _rounded_by_feeder(self, name: str, chosen: Collection[str]) -> bool:
        return self.target == "cpu" and self._feeder.get(name) in chosen

    def _output_grid(self, name: str, scales: np.ndarray) -> Grid:
        low, high = channel_range(self.observed[name].output_extremes) / scales
        return Grid.unsigned(low.min(), high.max())
