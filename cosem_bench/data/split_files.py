"""The authors' split files: a row for each frame, with its files and its motion since the row above."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cosem_bench.data import airsim, midair
from cosem_bench.data.frames import Dataset, Flight
from cosem_bench.data.images import Decoder, image_size
from cosem_bench.data.motion import Motion, check_poses
from cosem_bench.data.storage import Files, in_order, inside
from cosem_bench.data.tables import plain, read_table
from cosem_bench.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
MOTION = ("qw", "qx", "qy", "qz", "tx", "ty", "tz")
COLUMNS = {name: plain(name) for name in ("id", "camera_l", "disp", "depth", "semantic", *MOTION)}
STANDING_STILL_M = 0.0001
"""TopAir's files write this on every axis in place of no translation."""


@dataclass(frozen=True)
class Row:
    where: str
    image: str
    depth: str | None
    labels: str | None
    motion: Motion | None


@dataclass(frozen=True)
class SplitFile:
    is_topair: bool
    flights: list[list[Row]]


def read_split_file(path: Path, need_motion: bool = True) -> SplitFile:
    """Parse one file, without looking for the frames that it names."""
    advice = f"A split file's header is: id camera_l disp semantic {' '.join(MOTION)}."
    table = read_table(path, COLUMNS, ("id", "camera_l", *(MOTION if need_motion else ())), advice)
    ids = table.numbers("id")[:, 0]
    motions: Sequence[Motion | None] = [None] * len(ids)
    if all(name in table.cells for name in MOTION):
        wxyz, translation_m = np.hsplit(table.numbers(*MOTION), [4])
        check_poses(translation_m, wxyz, str(path), table.lines)
        translation_m[(translation_m == STANDING_STILL_M).all(axis=1)] = 0
        motions = list(zip(wxyz, translation_m, strict=True))
    columns = ("camera_l", "disp" if "disp" in table.cells else "depth", "semantic")
    flights: list[list[Row]] = []
    for row, motion in enumerate(motions):
        where = table.where(row)
        if row == 0 or ids[row] != ids[row - 1] + 1:
            if row and ids[row] not in (0, -1):
                raise InputError(
                    f"{where}: id {ids[row]:g} follows id {ids[row - 1]:g}, but a row's motion starts at "
                    "the row above. Restore the order and any lost rows, or start a new flight with id 0."
                )
            flights.append([])
        image, depth, labels = (
            inside(table.cells[column][row], where) if column in table.cells else "" for column in columns
        )
        flights[-1].append(Row(where, image, depth or None, labels or None, motion))
    first = flights[0][0]
    is_topair = "disp" not in table.cells and "color_left" not in first.image
    return SplitFile(is_topair and (first.depth is not None or "images/" in first.image), flights)


def files_under(path: Path) -> list[Path]:
    """A split file itself, or those in a folder and its subfolders."""
    if not path.is_dir():
        return [path]
    found = [
        file
        for pattern in ("*", "*/*", "*/*/*")
        for file in path.glob(pattern)
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    ]
    tables = [file for file in found if file.suffix.lower() != ".txt"]  # a text file beside them is a note
    if not found:
        raise InputError(f"{path} holds no split files (*.csv). Check --split.")
    return [Path(name) for name in in_order(map(str, tables or found))]


def read(root: Path, path: Path, need_motion: bool) -> Dataset:
    files = Files(root)
    parsed = {file: read_split_file(file, need_motion) for file in files_under(path)}
    kinds = {split.is_topair for split in parsed.values()}
    if len(kinds) > 1:
        raise InputError(f"{path} mixes Mid-Air's split files with TopAir's. Give one dataset's files.")
    is_topair = kinds.pop()
    first = next(iter(parsed.values())).flights[0][0]
    # Mid-Air's own download keeps a leading MidAir/, and the authors' script strips it.
    prefix = "MidAir/" if files.has("MidAir/" + first.image.removeprefix("MidAir/")) else ""

    def locate(name: str, row: Row) -> str:
        return files.require(prefix + name.removeprefix("MidAir/"), row.where)

    size = image_size(files, locate(first.image, first)) if is_topair else midair.SCORING_SIZE
    decoder: Decoder = airsim.TOPAIR.decoder(files, size) if is_topair else midair.decoder(files)
    flights = []
    for file, split in parsed.items():
        name = (file.relative_to(path) if path.is_dir() else Path(file.name)).with_suffix("").as_posix()
        for part, rows in enumerate(split.flights, 1):
            frames = [
                decoder.ref(
                    locate(row.image, row),
                    row.depth and locate(row.depth, row),
                    row.labels and locate(row.labels, row),
                    row.motion,
                )
                for row in rows
            ]
            flights.append(Flight(name if len(split.flights) == 1 else f"{name} part {part}", frames))
    has_motion = all(split.flights[0][0].motion is not None for split in parsed.values())
    title = root.resolve().name if path.name == "split" else f"{root.resolve().name} {path.stem}"
    if is_topair:
        return airsim.TOPAIR.dataset(title, flights, size, has_motion)
    return midair.dataset(title, flights, has_motion)
