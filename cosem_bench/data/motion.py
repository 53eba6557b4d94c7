"""Motion between frames, as the network takes it: P_previous = R P_current + t, in camera axes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cosem_bench.errors import InputError

Motion = tuple[np.ndarray, np.ndarray]
"""A rotation as a quaternion, w first, and a translation in metres."""

CAMERA_TO_FRD = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])
"""`camera_to_body` of a forward camera on a body with x forward, y right, z down (PX4, AirSim)."""

CAMERA_TO_FLU = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""The same for a body with x forward, y left, z up (ROS)."""

UNIT_TOLERANCE = 0.02
"""Two decimals leave a quaternion or a rotation matrix this near to unit length; other data is farther."""


def compose(rot_a: np.ndarray, t_a: np.ndarray, rot_b: np.ndarray, t_b: np.ndarray) -> Motion:
    """Step a and then step b, as one motion that takes the latest camera into the one before a."""
    # Plain floats: this runs on every frame, where SciPy's rotations would cost twenty times as much.
    w, x, y, z = _unit(*np.asarray(rot_a).tolist())
    bw, bx, by, bz = np.asarray(rot_b).tolist()
    vx, vy, vz = np.asarray(t_b).tolist()
    rotation = _unit(
        w * bw - x * bx - y * by - z * bz,
        w * bx + x * bw + y * bz - z * by,
        w * by - x * bz + y * bw + z * bx,
        w * bz + x * by - y * bx + z * bw,
    )
    cx, cy, cz = 2 * (y * vz - z * vy), 2 * (z * vx - x * vz), 2 * (x * vy - y * vx)
    turned = (vx + w * cx + y * cz - z * cy, vy + w * cy + z * cx - x * cz, vz + w * cz + x * cy - y * cx)
    return np.array(rotation), np.array(turned) + t_a


def _unit(w: float, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    length = math.hypot(w, x, y, z)
    return w / length, x / length, y / length, z / length


def motion_between(
    previous_position_m: ArrayLike,
    previous_wxyz: ArrayLike,
    position_m: ArrayLike,
    wxyz: ArrayLike,
    camera_to_body: ArrayLike | None = None,
) -> Motion:
    """The `rotation_wxyz` and `translation_m` for `Pipeline.step`, from two absolute poses.

    A pose is the body's position in the world, (3,), and the quaternion that turns body axes into world
    axes, (4,). Stacks of poses, (N, 3) and (N, 4), give stacks of motions. `camera_to_body` is a 3x3 or
    4x4 matrix that takes camera points (x right, y down, z forward) into the body; without it, the poses
    are the camera's own.
    """
    from scipy.spatial.transform import Rotation

    mount = rigid_transform(np.eye(4) if camera_to_body is None else camera_to_body, "camera_to_body")
    cameras = []
    for place, attitude in ((previous_position_m, previous_wxyz), (position_m, wxyz)):
        place, attitude = np.asarray(place, np.float64), np.asarray(attitude, np.float64)
        check_poses(place, attitude, "motion_between")
        body = Rotation.from_quat(np.roll(attitude, -1, axis=-1))
        cameras.append((body * Rotation.from_matrix(mount[:3, :3]), place + body.apply(mount[:3, 3])))
    (before, before_m), (now, now_m) = cameras
    rotation_xyzw = (before.inv() * now).as_quat(canonical=True)
    return np.roll(rotation_xyzw, 1, axis=-1), before.inv().apply(now_m - before_m)


def check_poses(
    position_m: np.ndarray, wxyz: np.ndarray, source: str, lines: list[int] | None = None
) -> None:
    """Refuse all but finite positions with unit quaternions. `lines` gives each row's line in `source`."""
    if wxyz.ndim not in (1, 2) or wxyz.shape[-1] != 4 or position_m.shape != (*wxyz.shape[:-1], 3):
        raise InputError(
            f"{source} has positions of shape {position_m.shape} and quaternions of shape {wxyz.shape}. "
            "Each pose needs 3 and 4 numbers."
        )
    positions, quaternions = np.atleast_2d(position_m, wxyz)
    lengths = np.hypot.reduce(np.clip(quaternions, -1e9, 1e9), axis=1)
    for wrong, fault in (
        (~np.isfinite(np.hstack([positions, quaternions])).all(axis=1), "is NaN or infinite"),
        ((np.abs(positions) > 1e9).any(axis=1), "is over a million kilometres away"),
        (np.abs(lengths - 1) > UNIT_TOLERANCE, "has a quaternion whose length is not 1"),
    ):
        if wrong.any():
            row = int(wrong.argmax())
            where = f", line {lines[row]}" if lines else f", row {row}" if wxyz.ndim == 2 else ""
            raise InputError(
                f"{source}{where}: the pose {fault} (position {positions[row].tolist()}, quaternion "
                f"{quaternions[row].tolist()}). Mend that pose."
            )


def rigid_transform(values: object, source: str) -> np.ndarray:
    """A 4x4 matrix from a 3x3, 3x4 or 4x4 one, refusing all but a rotation and a translation."""
    matrix = np.eye(4)
    try:
        given = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        given = np.empty(0)
    if given.shape in ((3, 3), (3, 4), (4, 4)) and (np.abs(given) < 1e6).all():
        matrix[: given.shape[0], : given.shape[1]] = given
        turn = matrix[:3, :3]
        orthonormal = np.abs(turn @ turn.T - np.eye(3)).max() < UNIT_TOLERANCE
        if orthonormal and np.linalg.det(turn) > 0 and matrix[3].tolist() == [0, 0, 0, 1]:
            return matrix
    raise InputError(
        f"{source} is not a rigid transform. Give a 3x3 rotation, or 4 rows of 4 numbers with the "
        "translation in the last column and 0, 0, 0, 1 as the last row."
    )
