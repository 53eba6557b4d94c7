"""`Pipeline`: camera frames in, depth and labels out. `run` times and scores this very code."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from cosem_bench.data.camera import undistortion
from cosem_bench.data.frames import Lens
from cosem_bench.data.motion import compose
from cosem_bench.errors import InputError
from cosem_bench.formats.manifest import DEFAULT_MIN_BASELINE_M
from cosem_bench.formats.result import EngineInfo
from cosem_bench.runtime.engines import Opened, open_engine
from cosem_bench.runtime.runner import Runner

Numbers = Sequence[float] | np.ndarray

MAX_STEP_M = 1000.0  # beyond this, a translation is a position on a map
_BLANK_STD = 2.0  # grey levels; a frame with less contrast has nothing to match
_QUATERNION_TOLERANCE = 0.01
_NO_TURN, _NO_MOVE, _SIDEWAYS = np.array([1.0, 0, 0, 0]), np.zeros(3), np.array([1.0, 0, 0])


@dataclass(frozen=True)
class Output:
    """Arrays are (height, width) at the engine's size, and the caller's to keep. A model may lack some."""

    depth_m: np.ndarray | None  # float32, planar, always finite; all 0 unless `depth_valid`
    labels: np.ndarray | None  # uint8
    depth_mask: np.ndarray | None  # false where depth is not positive, or at the focus of expansion
    depth_valid: bool
    non_finite: bool = False  # the engine gave NaN or infinity; the next frame starts afresh
    baseline_m: float | None = None  # how far the camera moved since the frame that depth was matched with


class Pipeline:
    """Runs one engine over a flight, frame by frame. One thread at a time may use it.

    `engine` is a `.plan`, an `.onnx`, or weights, which run in PyTorch. `size` (width, height),
    `exit_level` and `previous_depth_floor_m` apply to weights; a graph has them built in.
    """

    def __init__(
        self,
        engine: str | Path | Opened,
        *,
        size: tuple[int, int] | None = None,
        exit_level: int | None = None,
        device: Literal["cpu", "cuda"] | None = None,
        cuda: Literal["cuda-bindings", "pycuda"] = "cuda-bindings",
        allow_failed: bool = False,
        min_baseline_m: float | None = None,
        previous_depth_floor_m: float | None = None,
    ) -> None:
        if min_baseline_m is not None:
            check_min_baseline(min_baseline_m)
        if not isinstance(engine, Opened):
            engine = open_engine(
                Path(engine), size, exit_level, previous_depth_floor_m, device, cuda, allow_failed
            )
        self.runner, self.engine, self.bundle = engine.runner, engine.info, engine.bundle
        stored_m = self.bundle.manifest.min_baseline_m if self.bundle else DEFAULT_MIN_BASELINE_M
        self.min_baseline_m = min_baseline_m or stored_m

        _, height, width, _ = self.runner.inputs["image"].shape
        self.size = (width, height)
        self.recurrent = "restart" in self.runner.inputs
        self.has_depth = "depth_m" in self.runner.outputs
        self.has_labels = "labels" in self.runner.outputs
        # The motion since the frame in the state, or None while the state holds no frame.
        self._since_kept: tuple[np.ndarray, np.ndarray] | None = None
        self._marks_s = (0.0, 0.0, 0.0, 0.0)
        self._closed = False

    @classmethod
    def from_runner(cls, runner: Runner, min_baseline_m: float | None = None) -> "Pipeline":
        info = EngineInfo(name=runner.info.runtime, runner=runner.info)
        return cls(Opened(runner, info, None), min_baseline_m=min_baseline_m)

    def step(
        self,
        rgb_uint8: np.ndarray,
        rotation_wxyz: Numbers | None = None,
        translation_m: Numbers | None = None,
        intrinsics: Numbers | None = None,
        lens: Lens | None = None,
    ) -> Output:
        """Take one (H, W, 3) frame of any size, with its fx, fy, cx, cy and the motion since the last call.

        Camera axes are x right, y down, z forward, and P_previous = R P_current + t. A model without
        state needs the image alone. Input that is refused leaves the state as it was.
        """
        started_s = time.perf_counter()
        if self._closed:
            raise InputError("This Pipeline is closed. Open a new one.")
        image, camera = self.prepare(rgb_uint8, intrinsics, lens)
        valid, keep_state, baseline_m, since_kept = self.has_depth, False, None, None
        if self.recurrent:
            if camera is None:
                raise InputError("This model needs intrinsics. Pass fx, fy, cx, cy of the image.")
            motion = _checked_motion(rotation_wxyz, translation_m)
            baseline_m, keep_state, since_kept = self._feed_motion(image, motion, camera)
            valid = baseline_m is not None
        np.copyto(self.runner.inputs["image"][0], image)

        fed_s = time.perf_counter()
        self._since_kept = None  # if the run is cut short, nobody knows which frame the state holds
        self.runner.run(keep_state)
        ran_s = time.perf_counter()

        output = self._collect(valid, baseline_m)
        if output.non_finite:
            self.runner.reset()
        else:
            self._since_kept = since_kept
        self._marks_s = (started_s, fed_s, ran_s, time.perf_counter())
        return output

    def prepare(
        self, rgb_uint8: np.ndarray, intrinsics: Numbers | None, lens: Lens | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The frame undistorted and stretched to the engine's size, and the intrinsics that go with that."""
        dtype = rgb_uint8.dtype if isinstance(rgb_uint8, np.ndarray) else type(rgb_uint8).__name__
        shape = rgb_uint8.shape if isinstance(rgb_uint8, np.ndarray) else (0,)
        if dtype != np.uint8 or shape[2:] != (3,) or 0 in shape:
            raise InputError(f"The image is {dtype} of shape {shape}. Pass uint8 RGB of shape (H, W, 3).")
        size = (rgb_uint8.shape[1], rgb_uint8.shape[0])
        camera = None if intrinsics is None else _checked_intrinsics(intrinsics, size)
        if lens is not None:
            if camera is None:
                raise InputError("A lens needs intrinsics. Pass fx, fy, cx, cy of the image.")
            whole, fraction, camera = undistortion(camera, lens, size, self.size)
            return cv2.remap(rgb_uint8, whole, fraction, cv2.INTER_LINEAR), camera
        if size == self.size:
            return rgb_uint8, camera
        x, y = size[0] / self.size[0], size[1] / self.size[1]
        # The same bilinear stretch as cv2.resize and as fast, but that truncates, and darkens the image.
        source = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        image = cv2.warpAffine(rgb_uint8, source, self.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return image, None if camera is None else camera / (x, y, x, y)

    def reset(self) -> None:
        """Forget the flight. The next frame is a first frame."""
        self._since_kept = None
        self.runner.reset()

    def last_times_ms(self) -> dict[str, float]:
        """The last step's parts. Upload, compute and download are by the GPU's clock where there is one."""
        started_s, fed_s, ran_s, ended_s = self._marks_s
        return {
            "preprocess": (fed_s - started_s) * 1e3,
            **(self.runner.device_times_ms() or {"compute": (ran_s - fed_s) * 1e3}),
            "postprocess": (ended_s - ran_s) * 1e3,
        }

    def close(self) -> None:
        self._closed = True
        self.runner.close()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _feed_motion(
        self, image: np.ndarray, motion: tuple[np.ndarray, np.ndarray], camera: np.ndarray
    ) -> tuple[float | None, bool, tuple[np.ndarray, np.ndarray] | None]:
        """Returns the baseline if depth will be valid, whether the state stays, and `_since_kept`."""
        rotation, translation = motion if self._since_kept is None else compose(*self._since_kept, *motion)
        afresh = self._since_kept is None or _turned_away(rotation, camera, self.size)
        if afresh:  # its depth is thrown away, and this motion has no singular point in any graph
            rotation, translation = _NO_TURN, _SIDEWAYS
        inputs = self.runner.inputs
        inputs["rotation"][:], inputs["translation"][:] = rotation, translation
        inputs["intrinsics"][:], inputs["restart"][:] = camera, afresh

        blank = cv2.meanStdDev(np.ascontiguousarray(image[::4]))[1].max() < _BLANK_STD
        if afresh:
            return None, False, None if blank else (_NO_TURN, _NO_MOVE)
        baseline_m = math.hypot(*translation)
        if blank or baseline_m < self.min_baseline_m:
            return None, True, (rotation, translation)
        return baseline_m, False, (_NO_TURN, _NO_MOVE)

    def _collect(self, valid: bool, baseline_m: float | None) -> Output:
        outputs = self.runner.outputs
        labels = self._enlarged(outputs["labels"].astype(np.uint8)) if self.has_labels else None
        if not self.has_depth:
            return Output(None, labels, None, False)
        finite = bool(np.isfinite(outputs["depth_m"]).all())
        if valid and finite:
            depth_m, mask = self._enlarged(outputs["depth_m"]), self._enlarged(outputs["depth_mask"])
            return Output(depth_m, labels, mask, True, baseline_m=baseline_m)
        shape = self.size[::-1]
        return Output(np.zeros(shape, np.float32), labels, np.zeros(shape, bool), False, not finite)

    def _enlarged(self, output: np.ndarray) -> np.ndarray:
        """A copy at the engine's size, by nearest neighbour with half-pixel centres."""
        _, _, height, width = output.shape
        wide = output[0, 0].take(_nearest(width, self.size[0]), 1)
        return wide.take(_nearest(height, self.size[1]), 0)


def check_min_baseline(min_baseline_m: float) -> None:
    if not 0 < min_baseline_m < MAX_STEP_M:
        raise InputError(f"The least baseline is {min_baseline_m} m. Give a distance above 0, such as 0.2.")


@lru_cache(maxsize=64)
def _nearest(old: int, new: int) -> np.ndarray:
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _turned_away(rotation_wxyz: np.ndarray, camera: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether the optical axis has turned by more than half the narrower field of view."""
    _, x, y, _ = rotation_wxyz
    half_view = math.atan(min(size[0] / camera[0], size[1] / camera[1]) / 2)
    return bool(1 - 2 * (x * x + y * y) < math.cos(half_view))


def _vector(values: Numbers | None, name: str, length: int) -> np.ndarray:
    try:
        vector = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        vector = np.empty(0)
    if vector.shape != (length,) or not np.isfinite(vector).all():
        raise InputError(f"{name} is {values!r:.80}. Pass {length} finite numbers.")
    return vector


def _checked_motion(
    rotation_wxyz: Numbers | None, translation_m: Numbers | None
) -> tuple[np.ndarray, np.ndarray]:
    rotation, translation = (
        _vector(rotation_wxyz, "rotation_wxyz", 4),
        _vector(translation_m, "translation_m", 3),
    )
    length = math.hypot(*rotation)
    if abs(length - 1) > _QUATERNION_TOLERANCE:
        raise InputError(
            f"rotation_wxyz {rotation} has length {length:.4g}. Pass a unit quaternion, w first."
        )
    if math.hypot(*translation) > MAX_STEP_M:
        raise InputError(
            f"translation_m {translation} is over {MAX_STEP_M:g} m. Pass the motion since the last frame, "
            "not a position; cosem_bench.motion_between converts."
        )
    return rotation / length, translation


def _checked_intrinsics(intrinsics: Numbers, size: tuple[int, int]) -> np.ndarray:
    fx, fy, cx, cy = camera = _vector(intrinsics, "intrinsics", 4)
    width, height = size
    # Loose enough for a crop or a long lens; it catches normalised values and another image's.
    if not (0.02 < fx / width < 1e3 and 0.02 < fy / height < 1e3 and 0 <= cx <= width and 0 <= cy <= height):
        raise InputError(
            f"intrinsics {camera} do not fit a {width}x{height} image. Pass its fx, fy, cx, cy in pixels."
        )
    return camera
