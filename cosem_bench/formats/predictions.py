"""Saved predictions: a folder that mirrors the dataset, with one `.npz` for each image.

A file holds `depth_m`, `labels` or both, as (H, W) arrays of any size. Ours add `class_names` beside labels,
and `depth_valid` (false) in place of a depth that was not valid.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from cosem_bench.errors import InputError
from cosem_bench.formats.archive import Archive, put_array, writing_archive

_REMEDY = "Save it with numpy.savez, holding depth_m (metres), labels (class numbers) or both, as (H, W)."


@dataclass(frozen=True)
class SavedPrediction:
    depth_m: np.ndarray | None
    labels: np.ndarray | None
    depth_valid: bool
    non_finite: bool = False
    class_names: Sequence[str] | None = None


def prediction_path(folder: Path, frame_name: str) -> Path:
    name = PurePosixPath(frame_name)
    if name.is_absolute() or ".." in name.parts or not name.name:
        raise InputError(
            f"The image {frame_name!r} lies outside its dataset's folder, so it has no place in {folder}. "
            "Name a --data folder that holds every image."
        )
    return folder / name.with_suffix(".npz")


def write_prediction(path: Path, prediction: SavedPrediction) -> None:
    with writing_archive(path) as archive:
        if prediction.depth_m is not None and prediction.depth_valid:
            put_array(archive, "depth_m", prediction.depth_m)
        elif prediction.depth_m is not None:
            put_array(archive, "depth_valid", np.array(False))
        if prediction.labels is not None:
            put_array(archive, "labels", prediction.labels)
            # Even when they are unknown, lest they be taken for the data's.
            put_array(archive, "class_names", np.array(prediction.class_names or ["unnamed"]))


def read_prediction(path: Path) -> SavedPrediction:
    with closing(Archive(path, "prediction", _REMEDY)) as archive:
        depth_m, labels = _picture(archive, "depth_m", "f"), _picture(archive, "labels", "iu")
        flag, names = archive.array("depth_valid", "b"), archive.array("class_names", "U")
        valid = flag is None or bool(flag.all())
        if depth_m is None and labels is None and valid:
            raise archive.refusal(f"it holds {', '.join(sorted(archive.names)) or 'nothing'}")
    class_names = None if names is None else names.ravel().tolist()
    return SavedPrediction(depth_m, labels, valid and depth_m is not None, class_names=class_names)


def _picture(archive: Archive, name: str, kinds: str) -> np.ndarray | None:
    array = archive.array(name, kinds)
    if array is None or array.ndim == 2:
        return array
    if array.squeeze().ndim != 2:  # a batch or channel axis of one is harmless
        raise archive.refusal(f"{name} has shape {array.shape}")
    return array.squeeze()
