"""What the metrics need of a frame, and what they say of one."""

from typing import Literal, NamedTuple, Protocol

import numpy as np

TOO_FAR = 1.25
"""A depth over this many times the right one is the error that flies a drone into things."""


class Prediction(Protocol):
    """A model's output for one frame. Arrays are (H, W)."""

    @property
    def depth_m(self) -> np.ndarray | None: ...
    @property
    def labels(self) -> np.ndarray | None: ...
    @property
    def depth_valid(self) -> bool: ...


class Truth(Protocol):
    """Ground truth at the scoring size: float32 depth, where 0 is unknown, and uint8 classes."""

    @property
    def flight(self) -> str: ...
    @property
    def index(self) -> int: ...
    @property
    def depth_m(self) -> np.ndarray | None: ...
    @property
    def labels(self) -> np.ndarray | None: ...


class FrameError(NamedTuple):
    """One figure by which frames are ranked, the worst having the highest."""

    measure: Literal["depth_rel_diff", "abs_rel", "label_disagreement"]
    value: float


def resized(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Nearest neighbour with half-pixel centres, to a width and height."""
    if array.shape[1::-1] == tuple(size):
        return array
    # In integers: OpenCV's fixed point takes the other pixel where a centre falls on an edge.
    for axis, new in (1, size[0]), (0, size[1]):
        array = array.take(np.arange(1, 2 * new, 2) * array.shape[axis] // (2 * new), axis)
    return array
