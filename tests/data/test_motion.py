import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cosem_bench.data.camera import undistortion
from cosem_bench.data.frames import Lens
from cosem_bench.data.motion import CAMERA_TO_FLU, CAMERA_TO_FRD, compose, motion_between
from cosem_bench.data.poses import MOUNTS
from cosem_bench.errors import InputError
from tests.writers import transform

vectors = st.tuples(*[st.floats(-3, 3)] * 3)
transforms = st.builds(lambda turn, place: transform(Rotation.from_rotvec(turn), place), vectors, vectors)
LEVEL = (1, 0, 0, 0)


def split(matrix):
    return np.roll(Rotation.from_matrix(matrix[:3, :3]).as_quat(), 1), matrix[:3, 3]


def joined(wxyz, translation):
    return transform(Rotation.from_quat(np.roll(wxyz, -1)), translation)


@given(transforms, transforms)
def test_composing_two_steps_is_the_product_of_their_matrices(a, b):
    np.testing.assert_allclose(joined(*compose(*split(a), *split(b))), a @ b, atol=1e-9)


@given(transforms, transforms, transforms)
def test_motion_takes_the_current_camera_into_the_previous_one(before, now, mount):
    motion = motion_between(*split(before)[::-1], *split(now)[::-1], mount)
    np.testing.assert_allclose(joined(*motion), np.linalg.inv(before @ mount) @ now @ mount, atol=1e-9)


@pytest.mark.parametrize(
    ("mount", "expected"),
    [
        (CAMERA_TO_FRD, [2, 3, 1]),
        (CAMERA_TO_FLU, [-2, -3, 1]),
        (MOUNTS["frd_down"], [2, -1, 3]),
        (MOUNTS["flu_down"], [-2, -1, -3]),
        (MOUNTS["opengl"], [1, -2, -3]),
    ],
)
def test_named_axes_point_the_camera_where_they_say(mount, expected):
    np.testing.assert_allclose(motion_between((0, 0, 0), LEVEL, (1, 2, 3), LEVEL, mount)[1], expected)


@pytest.mark.parametrize(
    ("position", "wxyz", "mount", "cause"),
    [
        ((0, np.nan, 0), LEVEL, None, "NaN"),
        ((0, 0, 0), (0, 0, 0, 0), None, "length"),
        (LEVEL, (0, 0, 0), None, "3 and 4"),
        ((0, 0, 0), LEVEL, np.diag([1, 1, -1]), "rigid"),
        ((0, 0, 0), LEVEL, transform(Rotation.identity(), [1, 0, 0]).T, "last column"),
    ],
)
def test_a_pose_that_is_none_is_refused(position, wxyz, mount, cause):
    with pytest.raises(InputError, match=cause):
        motion_between((0, 0, 0), LEVEL, position, wxyz, mount)


@pytest.mark.parametrize("out_size", [(160, 120), (64, 64)])
@pytest.mark.parametrize(
    "lens", [Lens((-0.25, 0.06, 0.002, -0.001)), Lens((0.2, 0, 0, 0, 0.01)), Lens((0.05, 0, 0, 0), "fisheye")]
)
def test_each_undistorted_pixel_comes_from_where_the_lens_puts_its_ray(lens, out_size):
    map_x, map_y, (fx, fy, cx, cy) = undistortion((110, 105, 83, 58), lens, (160, 120), out_size)
    u, v = np.meshgrid(*(np.arange(side) + 0.5 for side in out_size))
    x, y = (u - cx) / fx, (v - cy) / fy
    r2 = x**2 + y**2
    if lens.model == "fisheye":
        angle = np.arctan(np.sqrt(r2))
        x, y = np.array([x, y]) * angle * (1 + lens.coefficients[0] * angle**2) / np.sqrt(r2)
    else:
        k1, k2, p1, p2, k3 = (*lens.coefficients, 0)[:5]
        radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x**2),
            y * radial + p1 * (r2 + 2 * y**2) + 2 * p2 * x * y,
        )
    np.testing.assert_allclose(map_x, (110 * x + 82.5).clip(0, 159), atol=1e-3)
    np.testing.assert_allclose(map_y, (105 * y + 57.5).clip(0, 119), atol=1e-3)
    assert np.abs(110 * x + 83 - 80).max() <= 80 and np.abs(105 * y + 58 - 60).max() <= 60
    assert cv2.remap(np.full((120, 160), 255, np.uint8), map_x, map_y, cv2.INTER_LINEAR).min() == 255


@pytest.mark.parametrize("coefficients", [(0.1,), (np.nan, 0, 0, 0), (500, 0, 0, 0)])
def test_a_lens_that_cannot_be_is_refused(coefficients):
    with pytest.raises(InputError, match="distortion"):
        undistortion((110, 105, 83, 58), Lens(coefficients), (160, 120), (160, 120))


def test_the_readers_load_scipy_and_h5py_only_on_use():
    code = "import sys, cosem_bench.data.sampling; sys.exit(bool({'scipy', 'h5py'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
