"""A scene as a pinhole camera sees it. Textures are fixed to the world, so that parallax can be matched."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from cosem_bench.data.synthetic.raycast import HIT_GROUND, HIT_SKY, cast, normals, rays
from cosem_bench.data.synthetic.scene import ROAD, ROAD_HALF_WIDTH_M, SKY, TERRAIN, Scene

_CELLS, _TEXELS_A_CELL = 64, 8
_GRAIN_M = (0.11, 0.3, 0.8, 2.2, 6.0)  # the cell size of each octave of texture
_CONTRAST = np.array([0, 0.16, 0.12, 0.27, 0.09, 0.06, 0.1], np.float32)  # by class
_HAZE_M = 260.0  # the distance at which haze has replaced 63% of a colour
_HAZE_COLOUR = (0.74, 0.83, 0.92)
_ZENITH_COLOUR = (0.27, 0.50, 0.88)
_ROAD_COLOUR = (0.40, 0.39, 0.40)
_PAINT_COLOUR = (0.85, 0.76, 0.35)
_WINDOW_COLOUR = (0.30, 0.38, 0.48)


class View(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 RGB
    depth_m: np.ndarray  # (H, W) float32, planar, at each pixel's centre
    labels: np.ndarray  # (H, W) uint8


def render(
    scene: Scene,
    position_m: ArrayLike,
    rotation_wxyz: ArrayLike,
    intrinsics: ArrayLike,
    size: tuple[int, int],
) -> View:
    """The view from a camera with P_world = R P_camera + position_m, and fx, fy, cx, cy at width x height."""
    position = np.asarray(position_m, np.float64)
    rotation = Rotation.from_quat(np.roll(rotation_wxyz, -1)).as_matrix()
    fx, fy, cx, cy = np.asarray(intrinsics, np.float64)
    u, v = (np.arange(size[0]) + 0.5 - cx) / fx, (np.arange(size[1]) + 0.5 - cy) / fy
    depth_m, hit = cast(scene, position, rotation, u, v)

    sight_m = (rays(rotation, u, v) * depth_m).astype(np.float32)
    points_m = sight_m + position.astype(np.float32)[:, None, None]
    range_m = np.sqrt(np.einsum("ihw,ihw->hw", sight_m, sight_m))
    normal = np.zeros_like(points_m)
    normal[2] = 1
    on_solid = hit >= 0
    normal[:, on_solid] = normals(scene, hit[on_solid], points_m[:, on_solid].T).T

    # The two world coordinates that run along the surface, and how much of it a pixel covers.
    x, y, z = points_m
    across_m = np.where(np.abs(normal[0]) > np.abs(normal[1]), y, x)
    up_m = np.where(np.abs(normal[2]) > 0.7, np.where(across_m == x, y, x), z)
    facing = np.abs(np.einsum("ihw,ihw->hw", normal, sight_m)) / range_m
    pixel_m = depth_m.astype(np.float32) / float(min(fx, fy)) / np.sqrt(np.maximum(facing, 0.02))

    labels, colour = _materials(scene, hit, points_m, across_m)
    light = 0.74 + 0.36 * np.einsum("i,ihw->hw", scene.sun.astype(np.float32), normal)
    colour *= light * (1 + _CONTRAST[labels] * _grain(across_m, up_m, pixel_m))
    colour = _mix(colour, _HAZE_COLOUR, 1 - np.exp(-range_m / _HAZE_M))
    colour = np.where(hit == HIT_SKY, _sky(points_m), colour)
    image = cv2.GaussianBlur(cv2.merge(list(colour)), (3, 3), 0.45)
    return View(cv2.convertScaleAbs(image, alpha=255), depth_m.astype(np.float32), labels)


def _materials(
    scene: Scene, hit: np.ndarray, points_m: np.ndarray, across_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Labels (H, W) and unlit colours (3, H, W)."""
    x, y, z = points_m
    # HIT_GROUND and HIT_SKY index these from the end.
    labels = np.append(scene.labels, (TERRAIN, SKY)).astype(np.uint8)[hit]
    colour = np.vstack([scene.colours, scene.grass_colour, _HAZE_COLOUR]).T.astype(np.float32).take(hit, 1)
    walls = np.append(scene.windows, (False, False))[hit]

    off_centre_m = np.abs(np.sqrt(x * x + y * y) - scene.ring_radius_m)
    road = (hit == HIT_GROUND) & (off_centre_m < ROAD_HALF_WIDTH_M)
    paint = road & (off_centre_m < 0.13)
    paint[paint] = np.sin(90 * np.arctan2(y[paint], x[paint])) > 0
    windows = walls & (_fraction(across_m / 2.1) < 0.45) & (np.abs(_fraction(z / 2.8) - 0.55) < 0.2)
    labels[road] = ROAD
    for where, tint in ((road, _ROAD_COLOUR), (paint, _PAINT_COLOUR), (windows, _WINDOW_COLOUR)):
        np.copyto(colour, _planes(tint), where=where)
    return labels, colour


def _grain(across_m: np.ndarray, up_m: np.ndarray, pixel_m: np.ndarray) -> np.ndarray:
    """Octaves of noise. Each fades out as its cells shrink to a pixel, where it would only flicker."""
    grain = np.zeros_like(across_m)
    for octave, cell_m in enumerate(_GRAIN_M):
        cos, sin = float(np.cos(octave + 0.4) / cell_m), float(np.sin(octave + 0.4) / cell_m)
        noise = _noise(cos * across_m - sin * up_m, sin * across_m + cos * up_m, softness=1.0)
        grain += noise * np.clip(0.7 * cell_m / pixel_m - 0.5, 0, 1)
    return grain


def _sky(points_m: np.ndarray) -> np.ndarray:
    x, y, z = points_m
    height = np.clip(z / 700, 0, 1)
    scale = 4 / (np.abs(z) + 250)  # as if the clouds were a flat layer
    clouds = sum(_noise(x * scale * k, y * scale * k, softness=4.0) / k for k in (1.0, 2.3, 5.1))
    cover = np.clip(1.3 * clouds - 0.1, 0, 0.8) * np.minimum(4 * height, 1)
    return _mix(_mix(_planes(_HAZE_COLOUR), _ZENITH_COLOUR, np.sqrt(height)), (0.97, 0.97, 0.98), cover)


def _noise(x: np.ndarray, y: np.ndarray, softness: float) -> np.ndarray:
    """From -1 to 1, in square cells of side 1, whose corners give feature trackers something to find."""
    columns, rows = (_fraction(coordinate / _CELLS) * (_CELLS * _TEXELS_A_CELL) for coordinate in (x, y))
    return cv2.remap(_tile(softness), columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


@cache
def _tile(softness: float) -> np.ndarray:
    cells = np.random.default_rng(0).uniform(-1, 1, (_CELLS, _CELLS))
    texels = np.kron(np.pad(cells, 2, mode="wrap"), np.ones((_TEXELS_A_CELL,) * 2)).astype(np.float32)
    inside = slice(2 * _TEXELS_A_CELL, -2 * _TEXELS_A_CELL)
    return cv2.GaussianBlur(texels, (0, 0), softness)[inside, inside].copy()


def _fraction(value: np.ndarray) -> np.ndarray:
    return value - np.floor(value)


def _planes(colour: ArrayLike) -> np.ndarray:
    return np.asarray(colour, np.float32)[:, None, None]


def _mix(colour: np.ndarray, other: ArrayLike, share: np.ndarray) -> np.ndarray:
    return colour + (_planes(other) - colour) * share
