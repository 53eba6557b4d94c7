"""The few frames on which an engine did worst, as small pictures."""

import base64
from typing import Literal, NamedTuple

import cv2
import numpy as np

from cosem_bench.data.frames import NO_LABEL, Frame
from cosem_bench.formats.result import WorstFrame
from cosem_bench.metrics.frames import FrameError, Prediction, resized
from cosem_bench.metrics.parity import DEPTH_RANGE_M

KEPT = 3
SIDE_PX = 256
FULL_SCALE = 0.25  # the relative depth difference that is drawn brightest


class _Candidate(NamedTuple):
    error: FrameError
    frame: Frame
    engine: Prediction
    reference: Prediction | None  # None: compared with the frame's truth


class WorstFrames:
    """Keeps the arrays of the worst so far, and draws them only at the end."""

    def __init__(self) -> None:
        self._kept: list[_Candidate] = []

    def offer(
        self, error: FrameError | None, frame: Frame, engine: Prediction, reference: Prediction | None
    ) -> None:
        if error is not None:
            self._kept.append(_Candidate(error, frame, engine, reference))
            # Depth outranks labels, whose figure is on another scale.
            self._kept.sort(key=lambda kept: (kept.error.measure == "label_disagreement", -kept.error.value))
            del self._kept[KEPT:]

    def pictures(self) -> list[WorstFrame]:
        return [_drawn(*candidate) for candidate in self._kept]


def _drawn(error: FrameError, frame: Frame, engine: Prediction, reference: Prediction | None) -> WorstFrame:
    height, width, _ = frame.image.shape
    scale = min(1.0, SIDE_PX / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    of_labels = error.measure == "label_disagreement"
    right, given = (side.labels if of_labels else side.depth_m for side in (reference or frame, engine))
    assert right is not None and given is not None, "an error was measured between them"
    given = resized(given, right.shape[::-1])
    if of_labels:
        difference = (given != right) & (right != NO_LABEL)
        shades = [labels.astype(np.uint8) * np.uint8(47) for labels in (right, given)]  # far apart, mod 256
    else:
        right_m, given_m = (depth_m.astype(np.float32).clip(*DEPTH_RANGE_M) for depth_m in (right, given))
        difference = (np.abs(given_m - right_m) / right_m / FULL_SCALE).clip(0, 1) * (right > 0)
        near_m, far_m = DEPTH_RANGE_M
        shades = [255 * np.log(far_m / depth_m) / np.log(far_m / near_m) for depth_m in (right_m, given_m)]
    # The largest difference under each small pixel, so that a lost wire stays in the picture.
    reach = np.ones((-(-right.shape[0] // size[1]), -(-right.shape[1] // size[0])), np.uint8)
    difference = cv2.dilate((255.0 * difference).astype(np.uint8), reach)
    compared_with: Literal["reference", "truth"] = "reference" if reference else "truth"
    return WorstFrame(
        name=frame.name,
        measure=error.measure,
        value=error.value,
        compared_with=compared_with,
        image=_jpeg(cv2.cvtColor(frame.image, cv2.COLOR_RGB2BGR), size),
        reference=_jpeg(cv2.applyColorMap(shades[0].astype(np.uint8), cv2.COLORMAP_TURBO), size),
        engine=_jpeg(cv2.applyColorMap(shades[1].astype(np.uint8), cv2.COLORMAP_TURBO), size),
        difference=_jpeg(cv2.applyColorMap(difference, cv2.COLORMAP_INFERNO), size),
    )


def _jpeg(bgr: np.ndarray, size: tuple[int, int]) -> str:
    small = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    return base64.b64encode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()).decode()
