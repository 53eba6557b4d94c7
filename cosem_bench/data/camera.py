"""From a real lens to the pinhole camera that the network assumes."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cosem_bench.data.frames import Lens
from cosem_bench.errors import InputError

Size = tuple[int, int]
"""Width and height."""

COEFFICIENT_COUNTS = {"radtan": (4, 5, 8, 12, 14), "fisheye": (4,)}
ZOOMS = np.geomspace(1, 3, 221)
"""Steps of 0.5%. A lens that needs more than the last does not belong to the image."""


def undistortion(
    intrinsics: ArrayLike, lens: Lens, image_size: Size, out_size: Size
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two maps for `cv2.remap` that undistort and resize in one pass, and the intrinsics of the result.

    The view keeps the lens's focal length and principal point, zoomed in just enough that every pixel
    comes from inside the image. It is the same view at every `out_size`. The maps are float32, so they
    suit any interpolation. The arrays are cached and read-only.
    """
    lens = Lens(tuple(lens.coefficients), lens.model)
    return _undistortion(tuple(np.ravel(intrinsics).tolist()), lens, tuple(image_size), tuple(out_size))


@lru_cache(maxsize=8)
def _undistortion(
    intrinsics: tuple[float, ...], lens: Lens, image_size: Size, out_size: Size
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    check_camera(intrinsics, lens, "The camera")
    for zoom in ZOOMS:
        pinhole = np.multiply(intrinsics, (zoom, zoom, 1, 1))
        if _sees_only_the_image(intrinsics, lens, pinhole, image_size):
            break
    else:
        raise InputError(
            f"Intrinsics {list(intrinsics)} with {lens.model} distortion {list(lens.coefficients)} do not "
            f"fit a {image_size[0]}x{image_size[1]} image. Check that the calibration is this camera's."
        )
    pinhole = pinhole * np.tile(np.divide(out_size, image_size), 2)
    make = cv2.fisheye.initUndistortRectifyMap if lens.model == "fisheye" else cv2.initUndistortRectifyMap
    coefficients = np.array(lens.coefficients, np.float64)
    maps = make(
        opencv_matrix(intrinsics), coefficients, np.eye(3), opencv_matrix(pinhole), out_size, cv2.CV_32FC1
    )
    # The outer half pixel would otherwise be blended with remap's black border.
    map_x, map_y = (np.clip(values, 0, side - 1) for values, side in zip(maps, image_size, strict=True))
    for array in (map_x, map_y, pinhole):
        array.setflags(write=False)
    return map_x, map_y, pinhole


def _sees_only_the_image(intrinsics: ArrayLike, lens: Lens, pinhole: np.ndarray, size: Size) -> bool:
    grid = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 33) for side in size)), axis=-1).reshape(-1, 2)
    rays = np.column_stack([(grid + 0.5 - pinhole[2:]) / pinhole[:2], np.ones(len(grid))])
    project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    coefficients = np.array(lens.coefficients, np.float64)
    pixels = project(rays[:, None], np.zeros(3), np.zeros(3), opencv_matrix(intrinsics), coefficients)[0]
    return bool(((pixels >= -0.5) & (pixels <= np.subtract(size, 0.5))).all())


def opencv_matrix(intrinsics: ArrayLike) -> np.ndarray:
    """OpenCV's camera matrix, whose pixel centres are whole numbers."""
    fx, fy, cx, cy = np.ravel(intrinsics)
    return np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]], np.float64)


def check_camera(intrinsics: tuple[float, ...], lens: Lens | None, source: str) -> None:
    if len(intrinsics) != 4 or not np.isfinite(intrinsics).all() or min(intrinsics[:2]) <= 0:
        raise InputError(
            f"{source} has intrinsics {list(intrinsics)}. Give fx, fy, cx and cy in pixels, all finite, "
            "with fx and fy above 0."
        )
    if lens is None:
        return
    counts = COEFFICIENT_COUNTS.get(lens.model, ())
    if len(lens.coefficients) not in counts or not np.isfinite(lens.coefficients).all():
        raise InputError(
            f"{source} has {lens.model} distortion {list(lens.coefficients)}. Give finite coefficients in "
            "OpenCV's order: 4, 5, 8, 12 or 14 for radtan, or 4 for fisheye."
        )
