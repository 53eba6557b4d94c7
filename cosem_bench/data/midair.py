"""Mid-Air's encodings, and the dataset as it is downloaded."""

import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cosem_bench.data import images
from cosem_bench.data.camera import Size
from cosem_bench.data.frames import Dataset, Flight
from cosem_bench.data.motion import CAMERA_TO_FRD, Motion, check_poses, motion_between
from cosem_bench.data.storage import Files, read_limited, read_member, stem, unzipping
from cosem_bench.data.tables import MAX_ROWS
from cosem_bench.errors import InputError

CLASS_NAMES = ("sky", "water", "trees", "land", "rocks", "road", "others")
NATIVE_CLASSES = images.class_table(dict(enumerate((0, 6, 2, 3, 3, 3, 4, 6, 1, 6, 5, 6, 6, 6))))
MAPPED_CLASSES = images.class_table({index: index for index in range(len(CLASS_NAMES))})
SCORING_SIZE = (384, 384)
VALIDATION = frozenset({6, 1009, 2000, 3012, 4006, 4015, 5018, 6021})
FRAME_STEP = 4  # the paper takes every fourth frame of 25 a second
POSES_PER_FRAME = 4
FOCAL_PX_TIMES_BASELINE_M = 512.0
RECORDS = ("sensor_records.hdf5", "sensor_records.zip")
MAX_RECORDS_BYTES = 1 << 30


def decoder(files: Files) -> images.Decoder:
    return images.Decoder(files, _intrinsics, _read_depth, _read_labels)


def dataset(name: str, flights: Sequence[Flight], has_motion: bool, notes: Sequence[str] = ()) -> Dataset:
    return Dataset(
        name,
        flights,
        SCORING_SIZE,
        has_motion,
        80.0,
        CLASS_NAMES,
        rate_hz=25 / FRAME_STEP,
        notes=tuple(notes),
    )


def _intrinsics(size: Size) -> np.ndarray:
    return np.array([*size, *size]) / 2


def _read_depth(files: Files, name: str, size: Size) -> np.ndarray:
    """Both streams store the bits of half floats: `stereo_disparity` in pixels, `depth` as range."""
    bits = images.read_plane(files, name, 16, "Mid-Air's disparity")
    if images.size_of(bits) != SCORING_SIZE:
        images.check_size(bits, size, files.root / name)
    is_range = name.split("/")[-3:-2] == ["depth"]
    if bits.max() >= 0x7C00 + is_range:  # the sky's range may be infinite
        raise InputError(
            f"{files.root / name} holds negative or non-finite half floats, so it is not in Mid-Air's "
            "encoding. Replace the file."
        )
    # Shifted into a float32, a half's bits are its value times 2^-112: several times faster than astype.
    values = np.left_shift(bits, 13, dtype=np.uint32).view(np.float32)
    if is_range:
        depth_m = images.planar_from_range(values * np.float32(2.0**112), _intrinsics(images.size_of(bits)))
    else:
        with np.errstate(divide="ignore"):
            depth_m = np.divide(np.float32(FOCAL_PX_TIMES_BASELINE_M * 2.0**-112), values, out=values)
    depth_m = cv2.resize(depth_m, SCORING_SIZE, interpolation=cv2.INTER_LINEAR)
    depth_m[~np.isfinite(depth_m)] = 0  # a disparity of 0 says nothing
    return depth_m


def _read_labels(files: Files, name: str, size: Size) -> np.ndarray:
    values = images.read_plane(files, name, 8, "labels")
    if images.size_of(values) == SCORING_SIZE:  # as the authors' mapping script leaves them
        return images.to_classes(values, MAPPED_CLASSES, files.root / name)
    images.check_size(values, size, files.root / name)
    values = cv2.resize(values, SCORING_SIZE, interpolation=cv2.INTER_NEAREST)
    return images.to_classes(values, NATIVE_CLASSES, files.root / name)


def trajectories(climate: Path) -> list[Path]:
    """The colour folders of the trajectories that were downloaded."""
    folders = (climate / "color_left").glob("trajectory_*")
    return sorted(
        folder
        for folder in folders
        if re.fullmatch(r"trajectory_\d{4}", folder.name) and any(folder.glob("[!.]*"))
    )


def splits(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """The paper's splits of the training sets. Without those, the benchmark sets are the test split."""
    found: dict[str, list[Path]] = {}
    benchmarks = []
    for folder in folders:
        number, group = int(folder.name[-4:]), folder.absolute().parent.parent.parent.name
        if group.endswith("_training"):
            split = "train" if number % 1000 % 3 else "val" if number in VALIDATION else "test"
            found.setdefault(split, []).append(folder)
        elif group.endswith("_test"):
            benchmarks.append(folder)
    return found or ({"test": benchmarks} if benchmarks else {})


def read(root: Path, folders: Sequence[Path], name: str, need_motion: bool) -> Dataset:
    files = Files(root)
    climates: dict[Path, list[Path]] = {}
    for folder in folders:
        climates.setdefault(folder.parent.parent, []).append(folder)
    has_motion = need_motion or all(_records_in(climate) for climate in climates)
    flights, partial, without = [], 0, {"depth": 0, "labels": 0}
    for climate, members in climates.items():
        poses = _read_poses(climate, [folder.name for folder in members]) if has_motion else {}
        for folder in members:
            colour = files.by_stem(folder)
            numbers = _frame_numbers(folder, colour)
            motions: Sequence[Motion | None] = [None] * len(numbers)
            if has_motion:
                position_m, wxyz = poses[folder.name]
                motions = _motions(position_m, wxyz, numbers, folder)
                partial += len(numbers) < (len(wxyz) - 1) // (FRAME_STEP * POSES_PER_FRAME) - 1
            depth = files.by_stem(climate / "stereo_disparity" / folder.name)
            depth = depth or files.by_stem(climate / "depth" / folder.name)
            labels = files.by_stem(climate / "segmentation" / folder.name)
            without["depth"] += not depth
            without["labels"] += not labels
            ref = decoder(files).ref
            frames = [
                ref(colour[key], _same_frame(files, depth, key), _same_frame(files, labels, key), motion)
                for key, motion in zip((f"{number:06d}" for number in numbers), motions, strict=True)
            ]
            flights.append(Flight(files.name_of(climate / folder.name), frames))
    notes = [f"{n} of {len(flights)} trajectories have no true {what}." for what, n in without.items() if n]
    if partial:
        notes.append(f"{partial} of {len(flights)} trajectories are only partly downloaded.")
    return dataset(name, flights, has_motion, notes)


def _frame_numbers(folder: Path, colour: dict[str, str]) -> range:
    present = [int(key) for key in colour if re.fullmatch(r"\d{6}", key)]
    used = [number for number in present if number and number % FRAME_STEP == 0]
    if not used:
        raise InputError(f"{folder} holds none of the frames 000004, 000008, ... Download it again.")
    numbers = range(used[0], used[-1] + 1, FRAME_STEP)
    if missing := set(numbers).difference(used):
        raise InputError(f"{folder / f'{min(missing):06d}.JPEG'} is missing. Download the trajectory again.")
    return numbers


def _same_frame(files: Files, stream: dict[str, str], key: str) -> str | None:
    if stream and key not in stream:
        other = next(iter(stream.values()))
        missing = files.root / other.replace(f"/{stem(other)}.", f"/{key}.")
        raise InputError(f"{missing} is missing. Download that folder again.")
    return stream.get(key)


def _motions(position_m: np.ndarray, wxyz: np.ndarray, numbers: range, folder: Path) -> list[Motion]:
    now = np.array(numbers) * POSES_PER_FRAME
    if now[-1] >= len(wxyz):
        raise InputError(
            f"{folder} has frame {numbers[-1]}, but its sensor records end after {len(wxyz)} poses. "
            "Download the records of this climate again."
        )
    before = now - FRAME_STEP * POSES_PER_FRAME
    motions = motion_between(position_m[before], wxyz[before], position_m[now], wxyz[now], CAMERA_TO_FRD)
    return list(zip(*motions, strict=True))


def _records_in(climate: Path) -> Path | None:
    return next((climate / name for name in RECORDS if (climate / name).exists()), None)


def _read_poses(climate: Path, names: Sequence[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    import h5py

    path = _records_in(climate)
    if path is None:
        raise InputError(
            f"{climate} has no sensor_records.zip, which holds the poses. Download it, or name the "
            "authors' split files with --split."
        )
    if path.suffix == ".zip":
        with unzipping(path), zipfile.ZipFile(path) as archive:
            content = read_member(archive, RECORDS[0], MAX_RECORDS_BYTES)
    else:
        content = read_limited(path, MAX_RECORDS_BYTES)
    try:
        with h5py.File(io.BytesIO(content)) as records:
            poses = {
                name: (_array(records, name, "position"), _array(records, name, "attitude")) for name in names
            }
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} does not give the poses ({error}). Download it again.") from error
    for name, (position_m, wxyz) in poses.items():
        check_poses(position_m, wxyz, f"{path}, {name}")
    return poses


def _array(node: Any, trajectory: str, name: str) -> np.ndarray:
    import h5py

    for part in (trajectory, "groundtruth", name):
        if not isinstance(node.get(part, getlink=True), h5py.HardLink):  # other links can leave the file
            raise ValueError(f"it has no {trajectory}/groundtruth/{name}")
        node = node[part]
    if (
        node.external
        or node.is_virtual
        or node.ndim != 2
        or node.size > 4 * MAX_ROWS
        or node.dtype.kind != "f"
    ):
        raise ValueError(f"{node.name} is not a table of at most {MAX_ROWS:,} poses within the file")
    return np.asarray(node, np.float64)
