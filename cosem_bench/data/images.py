"""Decoding a frame's files.

Pillow decodes, because it raises on a damaged file where OpenCV prints a warning and returns half an
image. It also leaves EXIF rotation alone: intrinsics describe the pixels as they are stored.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from PIL import Image

from cosem_bench.data.camera import Size
from cosem_bench.data.frames import Frame, FrameRef
from cosem_bench.data.motion import Motion
from cosem_bench.data.storage import Files
from cosem_bench.errors import InputError

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
MAX_PIXELS = 64_000_000
"""Twice an 8K frame."""

# Pillow warns of what is refused or ignored here. `catch_warnings` would not be safe across threads.
warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def _opened(content: bytes, source: object) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{source} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception as error:  # the decoders raise a dozen kinds on damaged bytes
        cause = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{source} cannot be decoded: {cause if content else 'it is empty'}. Replace the file."
        ) from error


@contextmanager
def _verified(files: Files, name: str) -> Iterator[Image.Image]:
    content = files.read(name)
    with _opened(content, files.root / name) as image:
        image.verify()  # PNG's checksums, which decoding alone skips
    with _opened(content, files.root / name) as image:
        yield image


def image_size(files: Files, name: str) -> Size:
    with _opened(files.read(name), files.root / name) as image:
        return image.size


def read_rgb(files: Files, name: str) -> np.ndarray:
    with _verified(files, name) as image:
        if image.mode.startswith(("I", "F")):
            raise InputError(
                f"{files.root / name} has more than 8 bits a pixel, as a depth map does. "
                "Give 8-bit colour or grey images."
            )
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_plane(files: Files, name: str, bits: int, what: str) -> np.ndarray:
    """The (H, W) whole numbers that an image stores. A palette gives its indices, not its colours."""
    with _verified(files, name) as image:
        values = np.asarray(image)
        if image.mode == "I" and values.min() >= 0 and values.max() < 1 << 16:  # 16 bits, before Pillow 10.3
            values = values.astype(np.uint16)
        if values.ndim == 3 and values.shape[2] >= 3 and (values[..., 0] != values[..., 1]).any():
            found = "a colour image"
        elif image.format == "JPEG":
            found = "a JPEG, which alters values"
        elif values.dtype.kind != "u" or values.dtype.itemsize * 8 != bits:
            found = f"an image of {values.dtype.name} values"
        else:
            return np.ascontiguousarray(values[..., 0] if values.ndim == 3 else values, f"u{bits // 8}")
    raise InputError(f"{files.root / name} is {found}. Give {what} as a one-channel {bits}-bit PNG.")


def class_table(classes_by_value: dict[int, int]) -> np.ndarray:
    """The class of each stored value, for `read_labels`; -1 where no class has that value."""
    return np.array([classes_by_value.get(value, -1) for value in range(256)], np.int16)


def to_classes(values: np.ndarray, table: np.ndarray, source: object) -> np.ndarray:
    classes = cv2.LUT(values, table)
    if classes.min() < 0:
        raise InputError(
            f"{source} holds the value {values[classes < 0][0]}, which is not one of this data's classes "
            f"{np.flatnonzero(table >= 0).tolist()}. Replace the file."
        )
    return classes.astype(np.uint8)


def read_labels(table: np.ndarray, files: Files, name: str, size: Size) -> np.ndarray:
    values = check_size(read_plane(files, name, 8, "labels"), size, files.root / name)
    return to_classes(values, table, files.root / name)


def read_depth(bits: int, unit_m: float, files: Files, name: str, size: Size) -> np.ndarray:
    values = check_size(read_plane(files, name, bits, "depth"), size, files.root / name)
    return (values * unit_m).astype(np.float32)


def check_size(array: np.ndarray, size: Size, source: object) -> np.ndarray:
    if size_of(array) != size:
        raise InputError(
            f"{source} is {array.shape[1]}x{array.shape[0]}, but the frames it goes with are "
            f"{size[0]}x{size[1]}. Replace the file."
        )
    return array


def size_of(array: np.ndarray) -> Size:
    return array.shape[1], array.shape[0]


def planar_from_range(range_m: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Depth along the optical axis, from the distance to the centre of a pinhole camera."""
    fx, fy, cx, cy = intrinsics
    x = (np.arange(range_m.shape[1]) + 0.5 - cx) / fx
    y = (np.arange(range_m.shape[0]) + 0.5 - cy) / fy
    return range_m / np.sqrt(1 + x**2 + y[:, None] ** 2, dtype=np.float32)


ReadTruth = Callable[[Files, str, Size], np.ndarray]
"""Takes a file's name and the size of the frame's image, and gives an array at the scoring size."""


@dataclass(frozen=True)
class Decoder:
    """How one dataset's files become frames."""

    files: Files
    intrinsics: Callable[[Size], np.ndarray] | None
    depth: ReadTruth | None
    labels: ReadTruth | None
    size: Size | None = None  # of every image, where they must all be alike

    def ref(self, image: str, depth: str | None, labels: str | None, motion: Motion | None) -> FrameRef:
        load = partial(self._load, image, depth, labels, motion)
        return FrameRef(image, load, partial(self.stored, image, depth, labels))

    def stored(self, *names: str | None) -> bytes:
        return b"".join(self.files.read(name) for name in names if name)

    def _load(self, name: str, depth: str | None, labels: str | None, motion: Motion | None) -> Frame:
        return self.frame(name, read_rgb(self.files, name), depth, labels, motion)

    def frame(
        self, name: str, image: np.ndarray, depth: str | None, labels: str | None, motion: Motion | None
    ) -> Frame:
        size = size_of(check_size(image, self.size or size_of(image), self.files.root / name))
        frame = Frame(
            name,
            flight="",
            index=0,
            image=image,
            intrinsics=self.intrinsics(size) if self.intrinsics else None,
            depth_m=self.depth(self.files, depth, size) if depth and self.depth else None,
            labels=self.labels(self.files, labels, size) if labels and self.labels else None,
        )
        if motion is None:
            return frame
        return replace(frame, rotation_wxyz=motion[0].copy(), translation_m=motion[1].copy())
