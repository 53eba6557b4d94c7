"""Small ONNX models such as another team might hand over."""

import numpy as np
import onnx
from onnx import numpy_helper

SIZE = (64, 48)
IMAGENET = ("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225")


def model(path, text, opset=17, **weights):
    """Save a graph written in ONNX's text syntax."""
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> theirs {text}')
    parsed.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(parsed, path)
    return path


def joint_model(path, classes=7):
    """Any size, NCHW. Inverse depth at full size and often exactly 0; logits at half the size."""
    random = np.random.default_rng(0)
    return model(
        path,
        """(float[N, 3, H, W] image) => (float[N, K, h, w] labels, float[N, 1, H, W] disparity) {
            features = Conv<pads = [1, 1, 1, 1]>(image, trunk)
            active = Relu(features)
            raw = Conv(active, to_depth)
            disparity = Relu(raw)
            labels = Conv<strides = [2, 2]>(features, to_labels)
        }""",
        trunk=random.normal(0, 0.3, (8, 3, 3, 3)).astype(np.float32),
        to_depth=random.normal(0.1, 0.3, (1, 8, 1, 1)).astype(np.float32),
        to_labels=random.normal(0, 1, (classes, 8, 1, 1)).astype(np.float32),
    )


def warping_model(path, opset, mode="linear", last="Identity"):
    """Depth by a GridSample that lands between pixels."""
    return model(
        path,
        f"""(float[1, 3, 48, 64] x) => (float[1, 1, 12, 16] y) {{
            grey = Conv(x, weights)
            warped = GridSample<mode = "{mode}", align_corners = 1>(grey, grid)
            y = {last}(warped)
        }}""",
        opset,
        weights=np.full((1, 3, 1, 1), 10, np.float32),
        grid=np.random.default_rng(0).uniform(-1, 1, (1, 12, 16, 2)).astype(np.float32),
    )


def quantised_model(path, zero_point, **more):
    """A Q/DQ pair; `bias` adds the int32 bias that ONNX Runtime's quantiser makes."""
    return model(
        path,
        f"""(float[1, 3, 48, 64] x) => (float[1, 3, 48, 64] y) {{
            q = QuantizeLinear(x, step, zero)
            y = DequantizeLinear(q, step, zero)
            {"b = DequantizeLinear(bias, step)" if more else ""}
        }}""",
        step=np.array(0.1, np.float32),
        zero=np.array(zero_point),
        **more,
    )
