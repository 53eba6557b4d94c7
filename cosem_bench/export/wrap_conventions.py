"""What a foreign model's tensors mean: what the user says, what their shapes prove, and no guesses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from cosem_bench.data.frames import NO_LABEL
from cosem_bench.errors import InputError, require
from cosem_bench.export.foreign_onnx import one_line
from cosem_bench.formats.record import MAX_SIDE_PX

Layout = Literal["nchw", "nhwc"]
_CHANNEL_AXIS: dict[Layout, int] = {"nchw": 1, "nhwc": 3}
_DEPTH_FORMULAS = {
    "metres": "{scale:g} * {name}",
    "inverse": "{scale:g} / {name}",
    "log": "{scale:g} * exp({name})",
}


@dataclass(frozen=True)
class Conventions:
    """The model takes (pixel * scale - mean) / std, with pixels of 0 to 255. None is read from the model."""

    size: tuple[int, int] | None = None  # width, height
    layout: Layout | None = None
    bgr: bool = False
    scale: float | None = None  # 1/255 for a float input, 1 for a uint8 one
    mean: Sequence[float] = (0.0,)  # one value, or three in the model's channel order
    std: Sequence[float] = (1.0,)
    depth_output: str | None = None
    depth_kind: Literal["metres", "inverse", "log"] | None = None
    depth_scale: float = 1.0
    labels_output: str | None = None
    labels_kind: Literal["logits", "ids"] | None = None
    output_layout: Layout | None = None

    def __post_init__(self) -> None:
        for option, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
                raise InputError(f"{option} needs one finite number, or three between commas.")
        factors = {"--scale": [] if self.scale is None else [self.scale], "--std": self.std}
        for option, values in {**factors, "--depth-scale": [self.depth_scale]}.items():
            if not all(1e-9 <= value <= 1e9 for value in values):
                raise InputError(f"{option} must be positive, from 1e-9 to 1e9.")


@dataclass(frozen=True)
class Image:
    """The model's input."""

    name: str
    dtype: np.dtype
    size: tuple[int, int]
    layout: Layout
    bgr: bool
    scale: float
    mean: list[float]
    std: list[float]

    @property
    def sentence(self) -> str:
        mean, std = (", ".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return (
            f"Input {self.name}: {self.size[0]}x{self.size[1]} {'BGR' if self.bgr else 'RGB'} in "
            f"{self.layout.upper()}, as (pixel * {self.scale:g} - [{mean}]) / [{std}]."
        )


@dataclass(frozen=True)
class Head:
    """One of the model's outputs, as a map of depth or of labels."""

    name: str
    kind: str
    map_shape: tuple[int, ...]  # 1, 1, height, width
    channel_axis: int | None
    classes: int | None
    sentence: str


def find_image(model: onnx.ModelProto, said: Conventions) -> Image:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise InputError(
            f"The model has {len(inputs)} inputs ({', '.join(value.name for value in inputs)}), and wrap "
            "takes a stateless model of one image. Save its outputs and use `cosem-bench score` instead."
        )
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    shape = [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim]
    found = f"Input {name} has the shape ({', '.join(str(side or '?') for side in shape)})"
    if tensor.elem_type not in (onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8):
        raise InputError(f"Input {name} is neither float32 nor uint8. Export the model in FP32.")
    if len(shape) != 4 or shape[0] not in (1, None):
        raise InputError(f"{found}. Export the model for a batch of one image, in NCHW or NHWC.")

    fitting = [layout for layout, axis in _CHANNEL_AXIS.items() if shape[axis] == 3]
    fitting = fitting or [layout for layout, axis in _CHANNEL_AXIS.items() if shape[axis] is None]
    fitting = [layout for layout in fitting if said.layout in (None, layout)]
    if not fitting:
        raise InputError(f"{found}, which is no {(said.layout or 'rgb').upper()} image. Check --layout.")
    if len(fitting) > 1:
        raise InputError(f"{found}, which could be NCHW or NHWC. Pass --layout.")

    height, width = shape[2:] if fitting[0] == "nchw" else shape[1:3]
    size = said.size or (width or 0, height or 0)
    if said.size is None and None in (width, height):
        raise InputError(f"{found}, which leaves the size open. Pass --size, as in 640x480.")
    if width not in (None, size[0]) or height not in (None, size[1]):
        raise InputError(f"{found}, which does not fit --size {size[0]}x{size[1]}. It is width x height.")
    if not all(1 <= side <= MAX_SIDE_PX for side in size):
        raise InputError(f"The size is {size[0]}x{size[1]}. Each side must be from 1 to {MAX_SIDE_PX}.")

    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    scale = said.scale or (1.0 if dtype == np.uint8 else 1 / 255)
    if dtype == np.uint8 and (scale != 1 or any(said.mean) or set(said.std) != {1}):
        raise InputError(
            f"Input {name} is uint8, so the model normalises it. Drop --scale, --mean and --std."
        )
    mean, std = (np.broadcast_to(values, 3).tolist() for values in (said.mean, said.std))
    return Image(name, dtype, size, fitting[0], said.bgr, scale, mean, std)


def run_once(model: onnx.ModelProto, image: Image) -> dict[str, np.ndarray]:
    """The model's outputs for a picture of noise: a file's declared shapes are often open or stale."""
    ort = require("onnxruntime", "cpu")
    pixels = np.random.default_rng(0).integers(0, 256, (1, *image.size[::-1], 3))
    pixels = ((pixels * image.scale - image.mean) / image.std).astype(image.dtype)
    options = ort.SessionOptions()
    options.log_severity_level = 4  # its errors come as exceptions too
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        outputs = session.run(None, {image.name: np.moveaxis(pixels, 3, _CHANNEL_AXIS[image.layout]).copy()})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(
            f"The model does not run at {image.size[0]}x{image.size[1]} in ONNX Runtime ({one_line(error)}). "
            "Check --size and --layout, or export it again."
        ) from error
    return {
        value.name: output
        for value, output in zip(session.get_outputs(), outputs, strict=True)
        if isinstance(output, np.ndarray)
    }


def find_heads(
    outputs: dict[str, np.ndarray], image: Image, said: Conventions
) -> tuple[Head | None, Head | None]:
    """Depth and labels. Unless the user names them, each output must have a part that no other could."""
    listing = ", ".join(f"{name} {output.dtype} {output.shape}" for name, output in outputs.items())
    depth, labels = said.depth_output, said.labels_output
    if depth is None and labels is None:
        ids_only = said.labels_kind == "ids" and len(outputs) == 1
        depths = [
            name
            for name, output in outputs.items()
            if output.dtype.kind == "f" and _split(name, output, image, said)[1] == 1 and not ids_only
        ]
        others = [name for name in outputs if name not in depths]
        if len(depths) > 1 or len(others) > 1 or not outputs:
            raise InputError(f"The model's outputs are {listing}. Name them with --depth and --labels.")
        depth, labels = next(iter(depths), None), next(iter(others), None)
    for name in (depth, labels):
        if name is not None and name not in outputs:
            raise InputError(f"The model has no output {name!r}. It has {listing}.")
    if depth == labels:
        raise InputError(f"--depth and --labels both name {depth}. The model's outputs are {listing}.")
    for name, kind, option in ((depth, said.depth_kind, "--depth"), (labels, said.labels_kind, "--labels")):
        if kind and name is None:
            raise InputError(f"{option}-kind applies to no output. Name one of {listing} with {option}.")
    return (
        None if depth is None else _depth_head(depth, outputs[depth], image, said),
        None if labels is None else _labels_head(labels, outputs[labels], image, said),
    )


def _depth_head(name: str, output: np.ndarray, image: Image, said: Conventions) -> Head:
    axis, channels, map_shape = _split(name, output, image, said)
    if channels != 1:
        raise InputError(
            f"Output {name} has {channels} channels, and depth has one. Name another with --depth."
        )
    if said.depth_kind is None:
        raise InputError(
            f"Output {name} has one channel, and nothing in the model says what it holds. "
            "Pass --depth-kind metres, inverse or log; or, for class ids, --labels-kind ids."
        )
    formula = _DEPTH_FORMULAS[said.depth_kind].format(scale=said.depth_scale, name=name)
    return Head(name, said.depth_kind, map_shape, axis, None, f"Depth in metres: {formula}.")


def _labels_head(name: str, output: np.ndarray, image: Image, said: Conventions) -> Head:
    axis, channels, map_shape = _split(name, output, image, said)
    if said.labels_kind != "ids" and 2 <= channels <= NO_LABEL and output.dtype.kind == "f":
        sentence = f"Labels: the largest of the {channels} channels of {name}."
        return Head(name, "logits", map_shape, axis, channels, sentence)
    declared = said.labels_kind == "ids" or (said.labels_kind is None and output.dtype.kind != "f")
    if declared and channels == 1 and np.all((output >= 0) & (output < NO_LABEL) & (output % 1 == 0)):
        return Head(name, "ids", map_shape, axis, None, f"Labels: the class ids in {name}.")
    raise InputError(
        f"Output {name} is {output.dtype} {output.shape}. Labels are float logits of 2 to {NO_LABEL} "
        f"classes, or one channel of whole ids under {NO_LABEL}. Check --labels and --labels-kind."
    )


def _split(
    name: str, output: np.ndarray, image: Image, said: Conventions
) -> tuple[int | None, int, tuple[int, ...]]:
    """An output's channel axis, its channels, and the shape (1, 1, height, width) of its map."""
    readings: list[tuple[int | None, int, tuple[int, ...]]] = []
    if output.ndim == 2 or (output.ndim == 3 and len(output) == 1):
        readings = [(None, 1, (1, 1, *output.shape[-2:]))]
    elif output.ndim == 4 and len(output) == 1:
        readings = [
            (axis, output.shape[axis], (1, 1, *output.shape[1:axis], *output.shape[axis + 1 :]))
            for layout, axis in _CHANNEL_AXIS.items()
            if said.output_layout in (None, layout)
        ]
    readings = [reading for reading in readings if min(reading[2][2:]) > 1]
    if len(readings) > 1:
        readings = [reading for reading in readings if _same_aspect(reading[2][2:], image.size)] or readings
    if len(readings) > 1:
        raise InputError(f"Output {name} {output.shape} could be NCHW or NHWC. Pass --output-layout.")
    if not readings:
        raise InputError(
            f"Output {name} {output.shape} is not a map. Name the maps with --depth and --labels."
        )
    return readings[0]


def _same_aspect(map_hw: tuple[int, ...], size: tuple[int, int]) -> bool:
    """To within the pixel that a stride rounds away."""
    (height, width), (image_width, image_height) = map_hw, size
    return abs(height * image_width - width * image_height) < max(size)
