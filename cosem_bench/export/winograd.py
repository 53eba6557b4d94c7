"""Wide FP32 convolutions as matrix products with a quarter of the multiplications, for the CPU.

This is Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv 1509.09308). ONNX Runtime's own convolution
already runs at the processor's peak, so less arithmetic is the only way left to be faster.
"""

from dataclasses import dataclass

import numpy as np
import onnx

from cosem_bench.export.rewrite import Rewrite, attributes_of

_TILE, _WINDOW = 4, 6
_POINTS = (0, 1, -1, 0.5, -2)  # and infinity; these round less than the usual 0, 1, -1, 2, -2
_STRIP_TILES = 192  # few enough that a strip's intermediate tensors stay in cache
_LANES = 2  # a strip's outermost axis, so that a thread stays on the tiles in its own cache
# Below these, transforming and repacking cost more than the multiplications saved.
_MIN_WIDTH = 36  # inputs x outputs / (inputs + outputs)
_MIN_PIXELS = 1024


def _evaluation(coefficients: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the six points."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_FROM_INPUT = np.linalg.inv(_evaluation(_WINDOW)).T.astype(np.float32)
_FROM_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
_TO_OUTPUT = _evaluation(_TILE).T.astype(np.float32)


@dataclass(frozen=True)
class _Rows:
    """An image as (pixels + 1, channels), in any order of pixels. The last row is zeros."""

    name: str
    row_of: np.ndarray  # (height, width)


def winograd_form(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = Rewrite(model)
    as_rows: dict[str, _Rows] = {}
    for node in graph:
        conv = graph.producer.get(node.input[0]) if node.op_type == "LeakyRelu" else None
        if conv is None or not _is_worth_it(graph, conv):
            graph.keep(node)
            continue
        source = as_rows.get(conv.input[0]) or _to_rows(graph, conv.input[0])
        rows = as_rows[node.output[0]] = _convolve(graph, source, conv, attributes_of(node))
        # Dropped again if only another such convolution reads it.
        pixels = graph.add("Gather", rows.name, rows.row_of.ravel(), axis=0)
        planes = graph.add("Transpose", pixels, perm=[1, 0])
        graph.add("Reshape", planes, list(graph.shape(node.output[0])), output=node.output[0])
    return graph.finish()


def _is_worth_it(graph: Rewrite, conv: onnx.NodeProto) -> bool:
    if conv.op_type != "Conv" or attributes_of(conv)["strides"] != [1, 1]:
        return False
    _, inputs, height, width = graph.shape(conv.input[0])
    outputs = graph.shape(conv.output[0])[1]
    return inputs * outputs >= _MIN_WIDTH * (inputs + outputs) and height * width >= _MIN_PIXELS


def _to_rows(graph: Rewrite, planes: str) -> _Rows:
    _, channels, height, width = graph.shape(planes)
    pixels = graph.add("Transpose", graph.add("Reshape", planes, [channels, -1]), perm=[1, 0])
    name = graph.add("Concat", pixels, np.zeros((1, channels), np.float32), axis=0)
    return _Rows(name, np.arange(height * width, dtype=np.int32).reshape(height, width))


def _convolve(graph: Rewrite, source: _Rows, conv: onnx.NodeProto, activation: dict) -> _Rows:
    weight, bias = graph.weight_and_bias(conv)
    outputs, inputs = weight.shape[:2]
    # Folded when the session opens, which keeps the file a quarter of the size.
    kernels = graph.add("MatMul", _FROM_KERNEL, weight.transpose(2, 3, 1, 0).reshape(9, -1))
    kernels = graph.add("Reshape", kernels, [_WINDOW**2, inputs, outputs])

    height, width = source.row_of.shape
    padded = np.pad(source.row_of, ((1, 1 + -height % _TILE), (1, 1 + -width % _TILE)), constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (_WINDOW, _WINDOW))[::_TILE, ::_TILE]
    down, across = windows.shape[:2]
    tiles = windows.reshape(-1, _WINDOW**2)
    count = -(-len(tiles) // _STRIP_TILES)
    tiles = np.pad(tiles, ((0, -len(tiles) % (count * _LANES)), (0, 0)), constant_values=-1)
    strips = []
    for strip in tiles.reshape(count, _LANES, -1, _WINDOW**2):
        x = _transform(graph, _FROM_INPUT, graph.add("Gather", source.name, strip.swapaxes(1, 2), axis=0))
        x = graph.add("MatMul", graph.add("Reshape", x, [_LANES, _WINDOW**2, -1, inputs]), kernels)
        x = graph.add("Reshape", _transform(graph, _TO_OUTPUT, x), [-1, outputs])
        strips.append(graph.add("LeakyRelu", graph.add("Add", x, bias), **activation))

    name = graph.add("Concat", *strips, np.zeros((1, outputs), np.float32), axis=0)
    written = np.arange(len(tiles) * _TILE**2, dtype=np.int32).reshape(count * _LANES, _TILE**2, -1)
    by_tile = written.swapaxes(1, 2).reshape(-1, _TILE, _TILE)[: down * across]
    row_of = by_tile.reshape(down, across, _TILE, _TILE).swapaxes(1, 2).reshape(down * _TILE, -1)
    return _Rows(name, row_of[:height, :width])


def _transform(graph: Rewrite, matrix: np.ndarray, windows: str) -> str:
    """Apply a matrix down and then across (lanes, 6, 6, ...) windows."""
    down = graph.add("MatMul", matrix, graph.add("Reshape", windows, [_LANES, _WINDOW, -1]))
    return graph.add("MatMul", matrix, graph.add("Reshape", down, [_LANES * len(matrix), _WINDOW, -1]))
