"""Calibration files, as OpenCV, ROS and Kalibr write them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np

from cosem_bench.data.camera import Size, check_camera
from cosem_bench.data.frames import Lens
from cosem_bench.data.motion import rigid_transform
from cosem_bench.data.settings import MAX_YAML_BYTES, parse_yaml
from cosem_bench.data.storage import read_text
from cosem_bench.errors import InputError

LENS_MODELS: dict[str, Literal["radtan", "fisheye"]] = {
    **dict.fromkeys(
        ("radtan", "radial-tangential", "plumb_bob", "rational_polynomial", "none", ""), "radtan"
    ),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), "fisheye"),
}
DISTORTION_KEYS = ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "dist", "d")


@dataclass(frozen=True)
class Camera:
    path: Path
    intrinsics: np.ndarray  # fx, fy, cx, cy in this project's pixel coordinates
    lens: Lens | None
    size: Size | None  # of the images that were calibrated
    camera_to_body: np.ndarray | None = None
    time_offset_s: float = 0.0  # added to the camera's times, it gives the body's

    def intrinsics_at(self, size: Size) -> np.ndarray:
        """The intrinsics of images that may have been scaled since the calibration."""
        scale = np.divide(size, self.size or size)
        intrinsics = self.intrinsics * np.tile(scale, 2)
        place = intrinsics[2:] / size
        centred = np.abs(place - 0.5).max() < (0.5 if self.size else 0.2)
        if abs(scale[0] / scale[1] - 1) > 0.01 or not centred or not 0.05 < intrinsics[0] / size[0] < 100:
            stated = f" at {self.size[0]}x{self.size[1]}" if self.size else ""
            raise InputError(
                f"{self.path} has intrinsics {self.intrinsics.round(2).tolist()}{stated}, which do not fit "
                f"images of {size[0]}x{size[1]}. Give this camera's calibration in pixels, with its size."
            )
        return intrinsics


def read_camera(path: Path) -> Camera:
    """Read a camera file. Of a Kalibr chain, cam0 is taken."""
    content = _parse(path)
    if isinstance(content.get("cam0"), dict):
        content = content["cam0"]
    titles = {str(title).lower().replace("_", ""): title for title in content}
    fields = {key: content[title] for key, title in titles.items()}

    def numbers(*keys: str, count: int | None = None) -> np.ndarray | None:
        key = next((key for key in keys if key in fields), None)
        return None if key is None else _numbers(fields[key], count, f"{path}: {titles[key]}")

    model = str(fields.get("distortionmodel") or "").lower()
    if str(fields.get("fisheyemodel")) == "1":
        model = "fisheye"
    projection = str(fields.get("cameramodel", "pinhole")).lower()
    if projection != "pinhole" or model not in LENS_MODELS:
        raise InputError(
            f"{path} describes a camera of the kind {f'{projection} {model}'.strip()[:60]!r}. Calibrate it "
            "as a pinhole with radial-tangential or equidistant distortion."
        )
    matrix = numbers("cameramatrix", "k", "mtx", count=9)
    if matrix is not None and (
        matrix[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1] or abs(matrix[1]) > abs(matrix[0]) / 100
    ):
        raise InputError(f"{path}: the camera matrix is {matrix.tolist()}. Give fx 0 cx, 0 fy cy, 0 0 1.")
    intrinsics = numbers("intrinsics", count=4) if matrix is None else matrix[[0, 4, 2, 5]]
    if intrinsics is None:
        raise InputError(
            f"{path} has no camera_matrix or intrinsics. Give an OpenCV, ROS or Kalibr camera file."
        )
    coefficients = numbers(*DISTORTION_KEYS)
    if coefficients is None and model != "none":
        raise InputError(
            f"{path} has no distortion_coefficients; it may be cut short. If the images are already "
            "undistorted, write 'distortion_model: none'."
        )
    lens = None
    # A fisheye with zero coefficients is still a fisheye.
    if coefficients is not None and (coefficients.any() or LENS_MODELS[model] == "fisheye"):
        lens = Lens(tuple(coefficients.tolist()), LENS_MODELS[model])
    check_camera(tuple(intrinsics.tolist()), lens, str(path))

    size = numbers("resolution", "imagesize", count=2)
    width, height = numbers("imagewidth", "width", count=1), numbers("imageheight", "height", count=1)
    if width is not None and height is not None:
        size = np.r_[width, height]
    if size is not None and size.min() < 1:
        raise InputError(
            f"{path} gives the image size as {size.tolist()}. Give its width and height in pixels."
        )
    mount = None
    if (body_to_camera := numbers("tcamimu", count=16)) is not None:
        mount = np.linalg.inv(rigid_transform(body_to_camera.reshape(4, 4), f"{path}: T_cam_imu"))
    elif (camera_to_body := numbers("tbs", "cameratobody", count=16)) is not None:
        mount = rigid_transform(camera_to_body.reshape(4, 4), f"{path}: the camera-to-body transform")
    shift = numbers("timeshiftcamimu", count=1)
    return Camera(
        path,
        intrinsics + np.array([0, 0, 0.5, 0.5]),  # these files put pixel centres at whole numbers
        lens,
        None if size is None else (int(size[0]), int(size[1])),
        mount,
        0.0 if shift is None else float(shift[0]),
    )


def _parse(path: Path) -> dict[Any, Any]:
    text = read_text(path, MAX_YAML_BYTES)
    try:
        if path.suffix.lower() == ".xml":
            return {node.tag: _from_xml(node) for node in ElementTree.fromstring(text)}
        if path.suffix.lower() == ".json":
            return dict(json.loads(text))
    except (ElementTree.ParseError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} cannot be parsed ({error}). Replace the file.") from error
    return parse_yaml(text.rstrip().removesuffix("---"), path)  # as `rostopic echo` ends a message


def _from_xml(node: ElementTree.Element) -> object:
    words = (node.findtext("data") or node.text or "").split()
    return words[0].strip('"') if len(words) == 1 else words


def _numbers(value: object, count: int | None, source: str) -> np.ndarray:
    try:
        values = np.array(value.get("data") if isinstance(value, dict) else value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        values = np.array([np.nan])
    if not (np.abs(values) < 1e12).all() or count not in (None, values.size):
        raise InputError(
            f"{source} is not {count or 'a list of'} finite numbers. Mend it, or calibrate again."
        )
    return values
