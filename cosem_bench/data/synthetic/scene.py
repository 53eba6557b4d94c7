"""A seeded village around a ring road. World axes are x east, y north, z up, in metres.

Nothing stands in the corridor above the road, so a flight that keeps to it never meets an object.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

CLASS_NAMES = ("sky", "terrain", "road", "tree", "building", "pole", "wire")
SKY, TERRAIN, ROAD, TREE, BUILDING, POLE, WIRE = range(len(CLASS_NAMES))
BALL, ROD, BOX = range(3)

CORRIDOR_HALF_WIDTH_M = 4.6
CORRIDOR_HEIGHT_M = 7.0
ROAD_HALF_WIDTH_M = 2.6
SKY_RADIUS_M = 1000.0

_WALL_COLOURS = [(0.86, 0.78, 0.64), (0.76, 0.44, 0.34), (0.88, 0.86, 0.82), (0.85, 0.66, 0.42)]
_ROOF_COLOUR = (0.62, 0.28, 0.22)


class _Solid(NamedTuple):
    """A unit ball, rod (along its z) or box, stretched by `axes_m` and moved to `centre_m`."""

    shape: int
    label: int
    centre_m: ArrayLike
    axes_m: np.ndarray  # (3, 3); the columns are its half-axes
    colour: ArrayLike
    windows: bool = False


@dataclass(frozen=True, eq=False)
class Scene:
    """Flat ground under a dome of sky, and N solids. Colours are RGB from 0 to 1."""

    ring_radius_m: float
    sun: np.ndarray  # (3,) unit vector towards it
    grass_colour: np.ndarray
    shapes: np.ndarray  # (N,)
    labels: np.ndarray  # (N,)
    centres_m: np.ndarray  # (N, 3)
    axes_m: np.ndarray  # (N, 3, 3)
    colours: np.ndarray  # (N, 3)
    windows: np.ndarray  # (N,) bool


@lru_cache(maxsize=16)
def make_scene(seed: int) -> Scene:
    rng = np.random.default_rng([seed, 0])
    radius_m = rng.uniform(60, 85)
    grass = np.array([0.47, 0.58, 0.27]) + rng.uniform(-0.05, 0.05, 3)
    sun = np.array([*_on_circle(1, rng.uniform(0, 2 * np.pi)), rng.uniform(0.8, 1.6)])
    solids = [
        *_hills(rng, radius_m, grass),
        *_buildings(rng, radius_m),
        *_trees(rng, radius_m),
        *_power_line(rng, radius_m),
    ]
    columns = (np.array(column) for column in zip(*solids, strict=True))
    return Scene(radius_m, sun / np.linalg.norm(sun), grass, *columns)


def _on_circle(radius_m: float, angle: float) -> tuple[float, float]:
    return radius_m * np.cos(angle), radius_m * np.sin(angle)


def _around(rng: np.random.Generator, count: int, jitter: float) -> np.ndarray:
    """Angles that spread `count` things about the ring, each off its place by up to `jitter` gaps."""
    return (np.arange(count) + rng.uniform(-jitter, jitter, count)) * 2 * np.pi / count


def _beside_road(rng: np.random.Generator, radius_m: float, reach_m: float, spread_m: float) -> float:
    """The distance from the ring's centre of a thing that extends `reach_m` about its own."""
    side = 1 if rng.random() < 0.5 else -1
    return radius_m + side * (CORRIDOR_HALF_WIDTH_M + reach_m + spread_m * rng.random() ** 2)


def _turned(angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _rod(label: int, start_m: np.ndarray, end_m: np.ndarray, radius_m: float, colour: ArrayLike) -> _Solid:
    """A rod that is not upright."""
    x, y, z = half = (end_m - start_m) / 2
    across = np.array([-y, x, 0]) / np.hypot(x, y)
    up = np.array([-z * across[1], z * across[0], np.hypot(x, y)]) / np.linalg.norm(half)
    return _Solid(ROD, label, start_m + half, np.array([across * radius_m, up * radius_m, half]).T, colour)


def _hills(rng: np.random.Generator, radius_m: float, grass: np.ndarray) -> Iterator[_Solid]:
    for count, low_m, high_m, spread_m in ((10, 8, 18, 20), (10, 45, 90, 120)):
        for angle in _around(rng, count, 0.5):
            reach_m = rng.uniform(low_m, high_m)
            height_m = reach_m * rng.uniform(0.35, 0.6)
            x, y = _on_circle(radius_m + CORRIDOR_HALF_WIDTH_M + reach_m + spread_m * rng.random(), angle)
            yield _Solid(BALL, TERRAIN, (x, y, -height_m / 2), np.diag([reach_m, reach_m, height_m]), grass)


def _buildings(rng: np.random.Generator, radius_m: float) -> Iterator[_Solid]:
    for angle in _around(rng, 24, 0.3):
        half_m = rng.uniform((2.5, 3.0, 2.0), (4.5, 6.0, 6.5))
        x, y = _on_circle(_beside_road(rng, radius_m, np.hypot(*half_m[:2]), 18), angle)
        turn = _turned(angle + rng.uniform(-0.3, 0.3))
        colour = np.array(_WALL_COLOURS[rng.integers(len(_WALL_COLOURS))]) + rng.uniform(-0.04, 0.04, 3)
        yield _Solid(BOX, BUILDING, (x, y, half_m[2]), turn * half_m, colour, windows=True)
        if half_m[2] < 4.5:  # a pitched roof is a box on its edge, half sunk in the house
            run_m, rise_m = half_m[0] / 2, half_m[0] / 3
            axes_m = np.array([[run_m, 0, run_m], [0, 0.99 * half_m[1], 0], [-rise_m, 0, rise_m]])
            yield _Solid(BOX, BUILDING, (x, y, 2 * half_m[2]), turn @ axes_m, _ROOF_COLOUR)


def _trees(rng: np.random.Generator, radius_m: float) -> Iterator[_Solid]:
    for angle in _around(rng, 70, 0.5):
        crown_m, trunk_m = rng.uniform(1.5, 2.8), rng.uniform(1.5, 3.5)
        tall_m = crown_m * rng.uniform(0.9, 1.7)
        x, y = _on_circle(_beside_road(rng, radius_m, 1.3 * crown_m, 35), angle)
        leaves = np.array([0.17, 0.40, 0.17]) + rng.uniform(-0.05, 0.05, 3)
        yield _Solid(ROD, TREE, (x, y, trunk_m), np.diag([0.3, 0.3, trunk_m]), (0.36, 0.24, 0.14))
        yield _Solid(BALL, TREE, (x, y, trunk_m + tall_m), np.diag([crown_m, crown_m, tall_m]), leaves)
        for bearing in rng.uniform(0, 2 * np.pi) + np.array([0, 2.6]):
            dx, dy = _on_circle(0.6 * crown_m, bearing)
            centre_m = (x + dx, y + dy, trunk_m + tall_m * rng.uniform(0.5, 1.1))
            yield _Solid(BALL, TREE, centre_m, np.eye(3) * 0.7 * crown_m, leaves)


def _power_line(rng: np.random.Generator, radius_m: float) -> Iterator[_Solid]:
    """Poles on either side of the road, so that the wires between them often cross it."""
    pole_colour, wire_colour = (0.80, 0.83, 0.92), (0.10, 0.09, 0.13)
    arms = []
    for angle in _around(rng, round(2 * np.pi * radius_m / 17), 0.15):
        x, y = _on_circle(_beside_road(rng, radius_m, 0.3, 1.5), angle)
        height_m = CORRIDOR_HEIGHT_M + rng.uniform(1.3, 2.3)
        top_m, reach_m = np.array([x, y, height_m - 0.3]), np.array([*_on_circle(1.2, angle), 0])
        yield _Solid(ROD, POLE, (x, y, height_m / 2), np.diag([0.26, 0.26, height_m / 2]), pole_colour)
        yield _rod(POLE, top_m - reach_m, top_m + reach_m, 0.14, pole_colour)
        arms.append((top_m - 0.9 * reach_m, top_m + 0.9 * reach_m))
    along = np.linspace(0, 1, 6)[:, None]
    sag_m = 4 * along * (1 - along) * (0, 0, 0.8)
    for arm, next_arm in pairwise([*arms, arms[0]]):
        for start_m, end_m in zip(arm, next_arm, strict=True):
            for piece_start_m, piece_end_m in pairwise(start_m + along * (end_m - start_m) - sag_m):
                # Far thicker than a real wire: at 256x256 this is a pixel wide at 25 m.
                yield _rod(WIRE, piece_start_m, piece_end_m, 0.1, wire_colour)
