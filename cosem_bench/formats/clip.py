"""The clip: frames with their truth and the reference's outputs, so that a bare target can check an engine.

It is an `.npz` with `index.json`, which lists the frames, and the arrays of frame N as `N/NAME`.
Format versions: 1, the first.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cosem_bench.errors import InputError
from cosem_bench.formats.archive import Archive, put_array, writing_archive
from cosem_bench.formats.manifest import Manifest
from cosem_bench.formats.record import Record, Size, parse_versioned

VERSION = 1
MAX_FRAMES = 20_000

_INDEX = "index.json"


class ClipEntry(Record):
    """All of a frame but its pictures."""

    name: str
    flight: str
    index: Annotated[int, Field(ge=0)]  # within the flight
    rotation_wxyz: tuple[float, float, float, float] | None = None
    translation_m: tuple[float, float, float] | None = None
    intrinsics: tuple[float, float, float, float] | None = None
    depth_valid: bool  # of the reference, as is the next
    non_finite: bool = False
    arrays: list[str] = []  # those stored, so that a lost one is not taken for an output never given


class _Index(Record):
    format_version: Annotated[int, Field(ge=1)]
    size: Size
    scoring_size: Size
    frames: Annotated[list[ClipEntry], Field(min_length=1, max_length=MAX_FRAMES)]


@dataclass(frozen=True)
class ClipArrays:
    image: np.ndarray  # (H, W, 3) uint8 at the engine's size, undistorted
    true_depth_m: np.ndarray | None = None  # float32 at the scoring size
    true_labels: np.ndarray | None = None  # uint8 at the scoring size
    depth_m: np.ndarray | None = None  # the reference's, float32 at the engine's size
    labels: np.ndarray | None = None  # the reference's, integers at the engine's size


def write_clip(
    path: Path, size: Size, scoring_size: Size, frames: Iterable[tuple[ClipEntry, ClipArrays]]
) -> None:
    with writing_archive(path) as archive:
        entries = []
        for number, (entry, arrays) in enumerate(frames):
            stored = {name: array for name, array in vars(arrays).items() if array is not None}
            for name, array in stored.items():
                put_array(archive, f"{number}/{name}", array)
            entries.append(entry.model_copy(update={"arrays": list(stored)}))
        if not 1 <= len(entries) <= MAX_FRAMES:
            raise InputError(
                f"A clip holds 1 to {MAX_FRAMES} frames, not {len(entries)}. Sample fewer or more."
            )
        index = _Index(format_version=VERSION, size=size, scoring_size=scoring_size, frames=entries)
        with archive.open(_INDEX, "w") as member:  # unlike writestr, it adds no date
            member.write(index.model_dump_json(exclude_none=True).encode())


class Clip:
    """An open clip, read a frame at a time. Close it."""

    def __init__(self, path: Path) -> None:
        self._archive = Archive(path, "clip", Manifest.REMEDY)
        try:
            index = parse_versioned(_Index, self._archive.content(_INDEX), VERSION, path, self.refusal)
        except InputError:
            self.close()
            raise
        self.size, self.scoring_size, self.entries = index.size, index.scoring_size, index.frames

    def close(self) -> None:
        self._archive.close()

    def refusal(self, cause: str) -> InputError:
        return self._archive.refusal(cause)

    def arrays(self, number: int) -> ClipArrays:
        wanted = {"image", *self.entries[number].arrays}
        found: dict[str, Any] = {
            field.name: self._array(number, field.name)
            for field in fields(ClipArrays)
            if field.name in wanted
        }
        return ClipArrays(**found)

    def _array(self, number: int, name: str) -> np.ndarray:
        width, height = self.scoring_size if name.startswith("true_") else self.size
        shape = (height, width, 3) if name == "image" else (height, width)
        dtype = np.dtype(np.float32 if name.endswith("depth_m") else np.uint8)
        array = self._archive.array(f"{number}/{name}", "fiu")
        if array is None or (array.dtype, array.shape) != (dtype, shape):
            found = "missing" if array is None else f"{array.dtype} {array.shape}"
            raise self.refusal(f"{number}/{name} is {found}, where {dtype} {shape} is expected")
        return array
