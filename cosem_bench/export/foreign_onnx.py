"""Reading an ONNX file that others made, and finding what TensorRT would refuse or get wrong in it."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, inliner, version_converter

from cosem_bench.errors import InputError

MAX_MODEL_BYTES = 1800 << 20  # a bundle's graph is one protobuf, which cannot pass 2 GB
OLDEST_OPSET = 11
NEWEST_SAFE_OPSET = 19

_STANDARD_DOMAINS = ("", "ai.onnx")
_INTEGER_OPERATORS = ("QLinear", "ConvInteger", "MatMulInteger", "DynamicQuantize", "QGemm")
_MODE_BEFORE_OPSET_20 = {b"linear": b"bilinear", b"cubic": b"bicubic", b"nearest": b"nearest"}


def read_structure(path: Path) -> onnx.ModelProto:
    """The model with its functions inlined. Tensors that lie in other files are not read."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name an ONNX model.")
    _limit_size(path, path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node or not opset_of(model):
            raise ValueError("it holds no graph")
        return inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} is not a whole ONNX model ({error}). Copy or export it again.") from error


def read_float_model(path: Path) -> onnx.ModelProto:
    """A self-contained FP32 model of standard operators, with no control flow."""
    model = read_structure(path)
    if opset_of(model) < OLDEST_OPSET:
        raise InputError(f"{path} has opset {opset_of(model)}. Export it at {OLDEST_OPSET} or later.")
    for node in model.graph.node:
        if node.op_type.startswith((*_INTEGER_OPERATORS, "QuantizeLinear", "DequantizeLinear")):
            cause = "is quantised. Wrap the FP32 model that it was made from"
        elif node.domain not in _STANDARD_DOMAINS:
            cause = f"needs the plugin {node.domain}.{node.op_type}. Export it with standard operators"
        elif any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute):
            cause = f"has control flow ({node.op_type}). Export it with static shapes"
        else:
            continue
        raise InputError(f"{path} {cause}.")
    if any(tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16) for tensor in _tensors(model)):
        raise InputError(f"{path} has 16-bit weights, and would be listed as FP32. Wrap its FP32 model.")
    try:
        _load_external_data(model, path)
        onnx.checker.check_model(model)
    except InputError:
        raise
    except (ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} is not a valid ONNX model ({one_line(error)}). Export it again.") from error
    return model


def opset_of(model: onnx.ModelProto) -> int:
    return next((opset.version for opset in model.opset_import if opset.domain in _STANDARD_DOMAINS), 0)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")


def samples_nearest_in_tensorrt(model: onnx.ModelProto) -> bool:
    """Opset 20 renamed GridSample's modes. TensorRT knows only the old names, and falls back to nearest."""
    return opset_of(model) > NEWEST_SAFE_OPSET and any(_mode(node) != b"nearest" for node in _samplers(model))


def has_unparsable_quantisation(model: onnx.ModelProto) -> bool:
    """TensorRT takes only Q/DQ pairs in symmetric int8, with biases left in float."""
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type.startswith(_INTEGER_OPERATORS):
            return True
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and any(
            types.get(name) in (TensorProto.UINT8, TensorProto.INT32) for name in node.input
        ):
            return True
    zero_points = {n.input[2] for n in model.graph.node if n.op_type == "QuantizeLinear" and len(n.input) > 2}
    return any(
        onnx.numpy_helper.to_array(tensor).any()
        for tensor in model.graph.initializer
        if tensor.name in zero_points and not external_data_helper.uses_external_data(tensor)
    )


def lower_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy at `NEWEST_SAFE_OPSET`. RuntimeError if an operator has no form that old."""
    hidden = onnx.ModelProto()
    hidden.CopyFrom(model)
    # ONNX's converter cannot lower GridSample, and passes over what is in a domain that it does not know.
    hidden.opset_import.add(domain="hidden", version=1)
    for node in _samplers(hidden):
        mode = _MODE_BEFORE_OPSET_20[_mode(node)]
        others = [attribute for attribute in node.attribute if attribute.name != "mode"]
        node.ClearField("attribute")
        node.attribute.extend([*others, onnx.helper.make_attribute("mode", mode)])
        node.domain = "hidden"
    lowered = version_converter.convert_version(hidden, NEWEST_SAFE_OPSET)
    for node in _samplers(lowered):
        node.domain = ""
    lowered.ClearField("opset_import")
    lowered.opset_import.add(domain="", version=NEWEST_SAFE_OPSET)
    return lowered


def _samplers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.op_type == "GridSample"]


def _mode(sampler: onnx.NodeProto) -> bytes:
    return next((attribute.s for attribute in sampler.attribute if attribute.name == "mode"), b"linear")


def _tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    yield from model.graph.initializer
    yield from (tensor for attribute in attributes for tensor in (attribute.t, *attribute.tensors))
    for sparse in (*model.graph.sparse_initializer, *(attribute.sparse_tensor for attribute in attributes)):
        yield from (sparse.values, sparse.indices)


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    folder, total_bytes = path.parent.resolve(), path.stat().st_size
    external = list(filter(external_data_helper.uses_external_data, _tensors(model)))
    for tensor in external:
        place = external_data_helper.ExternalDataInfo(tensor)
        file = (folder / place.location).resolve()
        if not file.is_relative_to(folder):
            raise InputError(
                f"{path} keeps weights in {place.location!r}, which leads outside its folder. "
                "Put the file itself beside the model, or save the model as one file."
            )
        if not file.is_file() or file.stat().st_size < (place.offset or 0) + (place.length or 0):
            raise InputError(f"{path} keeps weights in {file}, which is missing or cut short. Copy it again.")
        total_bytes += place.length or file.stat().st_size
    _limit_size(path, total_bytes)
    for tensor in external:
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = TensorProto.DEFAULT
        tensor.ClearField("external_data")


def _limit_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MB. "
            "Save its outputs and use `cosem-bench score` instead."
        )
