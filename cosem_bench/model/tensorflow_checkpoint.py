"""The authors' TensorFlow checkpoints, as a state dict."""

import os
import re
from pathlib import Path

import numpy as np

from cosem_bench.errors import InputError, require

_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_ENCODER = re.compile(r"encoder/(conv_layers_s1|conv_layers_s2|dn_layers)/(\d+)/(kernel|bias|scale)")
_REFINER = re.compile(
    r"([ds])_estimator/levels/(\d+)/\w+_refiner/(prep|est_[ds])_conv_layers/(\d+)/(kernel|bias)"
)
_ENCODER_PARTS = {"conv_layers_s1": "conv", "conv_layers_s2": "down", "dn_layers": "norm"}
_DECODERS = {"d": "depth", "s": "semantic"}
_PREPARING_LAYERS = 3  # the authors keep a refiner's seven convolutions in two lists


def find_index(path: Path) -> Path | None:
    """The `.index` of the checkpoint named by that file, its data file, its prefix or a folder."""
    if not path.is_dir():
        index = Path(re.sub(r"(\.index|\.data-\d+-of-\d+)?$", ".index", str(path), count=1))
        return index if index.is_file() else None
    # The authors' training writes `best` beside `train`, and their evaluation reads `best`.
    for pattern in ("*.index", "best/*.index", "*/*.index"):
        if found := sorted(path.glob(pattern)):
            return _newest(found)
    return None


def _newest(indexes: list[Path]) -> Path:
    if len(indexes) == 1:
        return indexes[0]
    pointer = indexes[0].with_name("checkpoint")
    if len({index.parent for index in indexes}) == 1 and pointer.is_file():
        named = re.search(r'^model_checkpoint_path: "(?:.*[/\\])?(.+)"', pointer.read_text("latin-1"), re.M)
        if named and (index := pointer.with_name(f"{named[1]}.index")) in indexes:
            return index
    raise InputError(f"There are several checkpoints: {indexes[0]}, {indexes[1]}. Name one of them.")


def read_checkpoint(index: Path) -> dict[str, np.ndarray]:
    """The network's variables under our names and in PyTorch's layout, without the optimiser's."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # else it prints a notice on import
    tf = require("tensorflow", "tensorflow")
    try:
        reader = tf.train.load_checkpoint(str(index.with_suffix("")))
        names = {key: _our_name(key.removesuffix(_SUFFIX)) for key in reader.get_variable_to_shape_map()}
        found = {name: reader.get_tensor(key) for key, name in names.items() if name}
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"The checkpoint {index} is damaged or incomplete ({str(error).splitlines()[0]}). "
            "Copy its .index and .data files again."
        ) from error
    return {name: _our_layout(name, array) for name, array in found.items()}


def _our_name(key: str) -> str | None:
    if match := _ENCODER.fullmatch(key):
        part, level, variable = match.groups()
        name = f"encoder.{int(level) + 1}.{_ENCODER_PARTS[part]}.{variable}"
    elif match := _REFINER.fullmatch(key):
        decoder, level, half, layer, variable = match.groups()
        position = int(layer) + (0 if half == "prep" else _PREPARING_LAYERS)
        name = f"{_DECODERS[decoder]}.{int(level) + 1}.refiner.convs.{position}.{variable}"
    else:
        return None
    return name.replace("kernel", "weight")


def _our_layout(name: str, array: np.ndarray) -> np.ndarray:
    if array.ndim != 4:
        return array
    return np.ascontiguousarray(array.transpose((0, 3, 1, 2) if ".norm." in name else (3, 2, 0, 1)))
