"""Opening a dataset: recognising its layout, and finding the split that was asked for."""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from cosem_bench.data import aeroscapes, airsim, midair, own_flights, split_files
from cosem_bench.data.frames import Dataset
from cosem_bench.data.storage import in_order
from cosem_bench.errors import InputError

SPLIT_NAMES = {
    "train": ("train", "training", "train_data", "calibration"),
    "val": ("val", "validation", "val_data"),
    "test": ("test", "test_data"),
}
"""Each split, and the names of the folders that hold it."""

MID_AIR, AEROSCAPES, OWN, IMAGES = "Mid-Air", "Aeroscapes", "flights", "images"
RECORDINGS = {recording.name: recording for recording in (airsim.DDOS, airsim.TOPAIR)}
MAX_FOLDER_DEPTH = 5
MAX_FOLDERS = 20_000


def open_dataset(
    root: str | Path,
    split: str | Path | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    need_motion: bool = True,
) -> Dataset:
    """The frames under `root`, listed and checked but not decoded.

    `split` is train, val or test, a split file, a folder of them, or a folder of flights within `root`;
    None is test, else everything. `columns` maps our names for pose columns (time, x, y, z, qw, qx, qy,
    qz) to the file's. Without `need_motion`, data that has no poses opens too.
    """
    root = _folder(root)
    if split is None and "split" in (root.name, root.parent.name) and not _find(root)[1]:
        split = root.absolute()  # the split files were given as the data
        root = root.parent if root.name == "split" else root.parent.parent
    listed = _listed_splits(root)
    if split is None and ("test" in listed or (root / "split").is_dir()):
        return split_files.read(root, listed.get("test", root / "split"), need_motion)
    if split in listed:
        return split_files.read(root, listed[str(split)], need_motion)
    path = None if split is None or split in SPLIT_NAMES else _split_path(root, Path(split))
    if path and path.suffix.lower() in (".csv", ".tsv"):
        return split_files.read(root, path, need_motion)

    layout, folders = _find(root)
    if path and layout != AEROSCAPES:
        folders = [folder for folder in folders if folder.resolve().is_relative_to(path.resolve())]
        if not folders:
            return split_files.read(root, path, need_motion)
    if not folders:
        raise InputError(
            f"{root} holds no data in a known layout: Mid-Air, Aeroscapes, DDOS, TopAir, or a flight of your "
            "own (see docs/data.md). Check --data; the authors' split files are named with --split."
        )
    named = {} if path else _named_splits(root, layout, folders)
    if split is not None and not path and split not in named:
        choice = f"Choose from: {', '.join([*listed, *named])}" if listed or named else "Leave out --split"
        raise InputError(f"{root} has no {split} split. {choice}, or give the path of a split file.")
    chosen = path.stem if path else str(split or "test")
    title = root.resolve().name if layout == OWN else layout
    if path or chosen in named:
        title = f"{title} {chosen}"
    if layout == AEROSCAPES:
        if need_motion:
            raise InputError(
                f"{root} is Aeroscapes, which has no poses, so it suits only models that take one frame at "
                "a time. Give this model data with motion."
            )
        return aeroscapes.read(root, folders[0], path or named.get(chosen, [None])[0], title)
    folders = named.get(chosen, folders)
    if layout == MID_AIR:
        return midair.read(root, folders, title, need_motion)
    read = own_flights.read if layout == OWN else RECORDINGS[layout].read
    return read(root, folders, title, columns, need_motion)


def splits_of(root: str | Path) -> list[str]:
    """Which of train, val and test the data has."""
    root = _folder(root)
    found = {*_listed_splits(root), *_named_splits(root, *_find(root))}
    return [split for split in SPLIT_NAMES if split in found]


def _folder(root: str | Path) -> Path:
    root = Path(root)
    if not root.is_dir():
        fault = "is a file" if root.exists() else "does not exist"
        raise InputError(f"{root} {fault}. Give --data the folder of a dataset or a flight.")
    return root


def _listed_splits(root: Path) -> dict[str, Path]:
    """The splits that `root/split` has files for."""
    return {
        split: path
        for split, names in SPLIT_NAMES.items()
        for name in reversed(names)
        for path in (root / "split" / f"{name}.csv", root / "split" / name)
        if path.exists()
    }


def _split_path(root: Path, split: Path) -> Path:
    lists = (folder / "ImageSets" / f"{split}.txt" for folder in (root, root / "aeroscapes"))
    for path in (split, root / split, root / "split" / split, *lists):
        if path.exists():
            return path
    raise InputError(
        f"--split {split} is not in the current folder or in {root}. Give train, val, test, or the path of "
        "a split file or a folder of them."
    )


def _named_splits(root: Path, layout: str, folders: list[Path]) -> Mapping[str, list[Path]]:
    if layout == MID_AIR:
        # Split files beside the frames replace the paper's splits.
        return {} if (root / "split").is_dir() else midair.splits(folders)
    if layout == AEROSCAPES:
        return {split: [path] for split, path in aeroscapes.splits(folders[0]).items()}
    found: dict[str, list[Path]] = {}
    for folder in folders:
        parts = {root.resolve().name, *folder.relative_to(root).parts}
        for split, names in SPLIT_NAMES.items():
            if parts.intersection(names[:3]):
                found.setdefault(split, []).append(folder)
    return found


def _find(root: Path) -> tuple[str, list[Path]]:
    """The layout under `root`, and the folders of its flights."""
    found: dict[str, list[Path]] = {}
    queue, visited = deque([(root, 0)]), 0
    while queue:
        folder, depth = queue.popleft()
        visited += 1
        if visited > MAX_FOLDERS:
            raise InputError(f"{root} holds over {MAX_FOLDERS:,} folders. Give --data one dataset's folder.")
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir() for entry in entries if not entry.name.startswith(".")}
        subfolders = {name for name in is_folder if is_folder[name]}
        layout = _layout_of(root, folder, subfolders, is_folder.keys() - subfolders)
        if layout:
            found.setdefault(layout, []).extend(
                midair.trajectories(folder) if layout == MID_AIR else [folder]
            )
        if layout in (None, IMAGES) and depth < MAX_FOLDER_DEPTH:
            inner = subfolders - {*own_flights.TRUTH_FOLDERS, "lost+found", "__MACOSX"}
            queue.extend((folder / name, depth + 1) for name in in_order(inner))
    bare = found.pop(IMAGES, [])  # beside real flights, loose pictures are a README's
    if len(found) > 1:
        examples = "; ".join(f"{layout} in {folders[0]}" for layout, folders in found.items() if folders)
        raise InputError(f"{root} holds several kinds of data ({examples}). Give --data one of them.")
    return next(iter(found.items()), (OWN, bare))


def _layout_of(root: Path, folder: Path, subfolders: set[str], files: set[str]) -> str | None:
    if "color_left" in subfolders:
        return MID_AIR
    if "JPEGImages" in subfolders:
        return AEROSCAPES
    if not own_flights.camera_files(files):
        for name, recording in RECORDINGS.items():
            marked = recording.labels_folder in subfolders or recording.poses_file in files
            if recording.image_folder in subfolders and marked:
                return name
        if {"image", "depth"} <= subfolders:
            return airsim.DDOS.name
    if own_flights.is_flight(root, folder, subfolders, files):
        return OWN
    return IMAGES if own_flights.has_footage(files) else None
