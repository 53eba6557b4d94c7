"""Where the ray through each pixel's centre first meets a scene, in closed form.

A ray is (u, v, 1) in camera axes, so the distance along it is planar depth.
"""

from itertools import combinations, product

import numpy as np

from cosem_bench.data.synthetic.scene import BALL, BOX, ROD, SKY_RADIUS_M, Scene

HIT_GROUND, HIT_SKY = -2, -1

_NEAR_M = 0.05
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3))).T
_EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if a ^ b in (1, 2, 4)]).T


def cast(
    scene: Scene, position_m: np.ndarray, rotation: np.ndarray, u: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Depth (H, W), and what was hit (H, W): a solid's index, HIT_GROUND or HIT_SKY.

    `rotation` (3, 3) takes camera axes to the world's; `u` (W,) and `v` (H,) ascend.
    """
    offsets_m = position_m - scene.centres_m
    to_unit = np.linalg.inv(scene.axes_m)
    origins = np.einsum("nij,nj->ni", to_unit, offsets_m)
    bases = to_unit @ rotation
    bounds = _screen_bounds(rotation.T @ (scene.axes_m @ _CORNERS - offsets_m[:, :, None]), u, v)
    left, right, top, bottom = bounds.T

    with np.errstate(divide="ignore", invalid="ignore"):  # a miss is NaN, which no comparison accepts
        world_rays = rays(rotation, u, v)
        sky_m = _through_round(position_m / SKY_RADIUS_M, world_rays / SKY_RADIUS_M)[1]
        ground_m = -position_m[2] / world_rays[2]
        on_ground = (ground_m > 0) & (ground_m < sky_m)
        depth_m, hit = np.where(on_ground, ground_m, sky_m), np.where(on_ground, HIT_GROUND, HIT_SKY)
        for solid in np.flatnonzero((left < right) & (top < bottom)):
            rows, columns = slice(top[solid], bottom[solid]), slice(left[solid], right[solid])
            entry_m = _entry(scene.shapes[solid], origins[solid], rays(bases[solid], u[columns], v[rows]))
            nearer = (entry_m > _NEAR_M) & (entry_m < depth_m[rows, columns])
            np.copyto(depth_m[rows, columns], entry_m, where=nearer)
            np.copyto(hit[rows, columns], solid, where=nearer)
    return depth_m, hit


def rays(basis: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """`basis` @ (u, v, 1) for every pixel: (3, H, W)."""
    return basis[:, 0, None, None] * u + (basis[:, 1:2] * v + basis[:, 2:])[:, :, None]


def normals(scene: Scene, solids: np.ndarray, points_m: np.ndarray) -> np.ndarray:
    """Unit normals (M, 3) at `points_m` (M, 3) on `solids` (M,). A rod's ends are shaded as its side."""
    to_unit = np.linalg.inv(scene.axes_m).astype(np.float32)[solids]
    local = np.einsum("mij,mj->mi", to_unit, points_m - scene.centres_m.astype(np.float32)[solids])
    shapes = scene.shapes[solids]
    local[shapes == ROD, 2] = 0
    on_box = shapes == BOX
    local[on_box] *= np.eye(3, dtype=np.float32)[np.abs(local[on_box]).argmax(axis=1)]
    outward = np.einsum("mij,mi->mj", to_unit, local)
    return outward / np.sqrt(np.einsum("mi,mi->m", outward, outward) + 1e-20)[:, None]


def _screen_bounds(corners_m: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Left, right, top, bottom (N, 4) in pixels, of boxes with corners (N, 3, 8) in camera axes."""
    start, end = corners_m[:, :, _EDGES[0]], corners_m[:, :, _EDGES[1]]
    crosses = (start[:, 2] > _NEAR_M) != (end[:, 2] > _NEAR_M)
    share = (_NEAR_M - start[:, 2]) / np.where(crosses, end[:, 2] - start[:, 2], 1)
    points = np.concatenate([corners_m, start + share[:, None] * (end - start)], axis=2)
    ahead = np.concatenate([corners_m[:, 2] > _NEAR_M, crosses], axis=1)[:, None]
    projected = points[:, :2] / np.where(ahead, points[:, 2:], 1)
    low, high = np.where(ahead, projected, np.inf).min(2), np.where(ahead, projected, -np.inf).max(2)
    return np.stack(
        [
            np.searchsorted(ticks, limit[:, axis])
            for axis, ticks in enumerate((u, v))
            for limit in (low, high)
        ],
        axis=1,
    )


def _entry(shape: int, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The distance at which each ray enters a unit shape, or NaN."""
    if shape == BALL:
        return _through_round(origin, directions)[0]
    flat = slice(2 if shape == ROD else 0, 3)
    middle, half = -origin[flat, None, None] / directions[flat], 1 / np.abs(directions[flat])
    enter, leave = (middle - half).max(axis=0), (middle + half).min(axis=0)
    if shape == ROD:
        enter_side, leave_side = _through_round(origin[:2], directions[:2])
        enter, leave = np.maximum(enter, enter_side), np.minimum(leave, leave_side)
    return np.where(enter <= leave, enter, np.nan)


def _through_round(origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays enter and leave the unit circle or sphere."""
    square = np.einsum("ihw,ihw->hw", directions, directions)
    middle = np.einsum("i,ihw->hw", -origin, directions) / square
    half = np.sqrt(middle * middle - (origin @ origin - 1) / square)
    return middle - half, middle + half
