"""The shapes in which every reader hands over its data.

Camera axes are x right, y down, z forward. Pixel (0, 0) covers 0 to 1 on both axes, so a centred
principal point is half the size, and intrinsics scale exactly with the image. OpenCV's principal
point is 0.5 less.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

NO_LABEL = 255
"""In true labels, a pixel that is not scored."""


@dataclass(frozen=True)
class Lens:
    """Distortion, with OpenCV's coefficients: k1, k2, p1, p2[, k3...], or k1 to k4 for a fisheye."""

    coefficients: tuple[float, ...]
    model: Literal["radtan", "fisheye"] = "radtan"


@dataclass(frozen=True)
class Frame:
    name: str  # the image's path within the dataset, with forward slashes
    flight: str
    index: int  # within the flight; 0 starts it
    image: np.ndarray  # (H, W, 3) uint8 RGB, as the camera gave it
    rotation_wxyz: np.ndarray | None = None  # (4,); P_previous = R P_current + t
    translation_m: np.ndarray | None = None  # (3,)
    intrinsics: np.ndarray | None = None  # fx, fy, cx, cy of `image`
    lens: Lens | None = None
    depth_m: np.ndarray | None = None  # true planar depth at the scoring size, float32; 0 is unknown
    labels: np.ndarray | None = None  # true classes at the scoring size, uint8


@dataclass(frozen=True)
class FrameRef:
    """A frame that has not been decoded yet."""

    name: str
    load: Callable[[], Frame]  # safe to call from any thread; the flight sets `flight` and `index`
    stored: Callable[[], bytes] | None = None  # its files undecoded, which are the same on every machine


@dataclass(frozen=True)
class Flight:
    name: str
    frames: Sequence[FrameRef]


@dataclass(frozen=True)
class Dataset:
    name: str  # for people, such as "Mid-Air test"
    flights: Sequence[Flight]
    scoring_size: tuple[int, int]  # width, height
    has_motion: bool
    max_depth_m: float = 80.0
    class_names: tuple[str, ...] | None = None
    thin_first: tuple[str, ...] = ()  # class names to list first, the thinnest leading
    rate_hz: float | None = None
    notes: tuple[str, ...] = ()  # sentences: what the reader assumed

    @property
    def frame_count(self) -> int:
        return sum(len(flight.frames) for flight in self.flights)
