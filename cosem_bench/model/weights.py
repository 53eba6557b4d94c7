"""Loading and saving weights. The architecture is read from the tensors' shapes."""

import hashlib
import warnings
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from cosem_bench.errors import InputError
from cosem_bench.files import write_whole
from cosem_bench.model.config import CARRIED, PREVIOUS_DEPTH_FLOOR_M, Architecture, groups_at
from cosem_bench.model.network import FIRST_DEPTH_M, CoSemDepth
from cosem_bench.model.tensorflow_checkpoint import find_index, read_checkpoint

MAX_CLASSES = 255  # labels are bytes, and 255 marks a pixel without one
MAX_FILE_BYTES = 2 << 30
_KINDS = "the authors' TensorFlow checkpoint, a .safetensors file or a PyTorch state dict"


def load_model(path: Path | str, previous_depth_floor_m: float | None = None) -> CoSemDepth:
    """The model in FP32, ready for inference."""
    path = Path(path)
    floor_m = PREVIOUS_DEPTH_FLOOR_M if previous_depth_floor_m is None else previous_depth_floor_m
    if not 0 <= floor_m < FIRST_DEPTH_M:
        raise InputError(f"The previous depth's floor is {floor_m} m. Give 0 or more, such as 0.5.")
    tensors = {name: tensor.float() for name, tensor in _read(path).items()}
    try:
        architecture = _architecture_of(tensors)
    except (KeyError, IndexError) as error:
        raise InputError(
            f"{path} does not hold Co-SemDepth, M4Depth or M4Semantic: a layer is missing or misshapen "
            f"({error}). Pass {_KINDS} of one of those."
        ) from error
    with torch.device("meta"):
        model = CoSemDepth(architecture, floor_m)
    if fault := _first_fault(tensors, model):
        raise InputError(f"{path} cannot be loaded as {architecture.name}: {fault}. Use another checkpoint.")
    model.load_state_dict(tensors, assign=True)
    return model.eval().requires_grad_(False)


def save_model(model: CoSemDepth, path: Path, half: bool = False) -> None:
    write_whole(path, _serialised(model, torch.float16 if half else torch.float32))


def weights_sha256(model: CoSemDepth) -> str:
    """The same for the same numbers, whatever kind of file they came in."""
    return hashlib.sha256(_serialised(model, torch.float32)).hexdigest()


def _serialised(model: CoSemDepth, dtype: torch.dtype) -> bytes:
    return safetensors.torch.save({name: x.to(dtype).contiguous() for name, x in model.state_dict().items()})


def _read(path: Path) -> Mapping[str, Tensor]:
    if index := find_index(path):
        return {name: torch.as_tensor(array) for name, array in read_checkpoint(index).items()}
    if not path.is_file():
        raise InputError(f"There are no weights at {path}. Pass {_KINDS}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GB. Pass {_KINDS}.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(path, map_location="cpu", weights_only=True)
        for wrapper in ("state_dict", "model_state_dict", "model"):  # as training loops save it
            loaded = loaded.get(wrapper, loaded)
        return {name.removeprefix("module."): x for name, x in loaded.items() if isinstance(x, Tensor)}
    except Exception as error:  # the unpickler raises whatever the damage leads it to
        raise InputError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}). Pass {_KINDS}."
        ) from error


def _architecture_of(tensors: Mapping[str, Tensor]) -> Architecture:
    def widths(pattern: str, first: int) -> tuple[int, ...]:
        names = takewhile(tensors.__contains__, map(pattern.format, count(first + 1)))
        return tuple(tensors[name].shape[0] for name in (pattern.format(first), *names))

    encoder = widths("encoder.{}.conv.weight", 1)
    depth, semantic = (any(name.startswith(part) for name in tensors) for part in ("depth.", "semantic."))
    *refiner, last = widths(f"{'semantic' if semantic else 'depth'}.1.refiner.convs.{{}}.weight", 0)
    if not semantic:
        return Architecture(encoder, tuple(refiner), classes=0)
    seen = tensors["semantic.1.refiner.convs.0.weight"].shape[1] - last
    return Architecture(encoder, tuple(refiner), max(last - CARRIED, 1), depth, seen != encoder[0])


def _first_fault(tensors: Mapping[str, Tensor], model: CoSemDepth) -> str | None:
    expected, architecture = model.state_dict(), model.architecture
    for name, wanted in expected.items():
        if name not in tensors:
            return f"{name} is missing"
        if tensors[name].shape != wanted.shape:
            return f"{name} has shape {tuple(tensors[name].shape)}, not {tuple(wanted.shape)}"
        if not tensors[name].isfinite().all():
            return f"{name} holds NaN or infinity, as after training that diverged"
    if extra := sorted(tensors.keys() - expected.keys()):
        return f"{extra[0]} belongs to no layer"
    if any(width % groups_at(level) for level, width in enumerate(architecture.encoder_widths, 1)):
        return f"the encoder's widths {architecture.encoder_widths} do not divide into groups"
    if architecture.classes > MAX_CLASSES:
        return f"it has {architecture.classes} classes, and the limit is {MAX_CLASSES}"
    return None
