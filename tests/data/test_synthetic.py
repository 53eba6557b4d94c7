import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cosem_bench.data.synthetic import (
    CLASS_NAMES,
    RATE_HZ,
    SyntheticFlight,
    demo_datasets,
    flights,
    raycast,
    render,
    synthetic_dataset,
)
from cosem_bench.data.synthetic.scene import BALL, BOX, ROD

seeds = st.integers(0, 10_000)


def matrix(wxyz):
    return Rotation.from_quat(np.roll(wxyz, -1)).as_matrix()


def points_of(frame):
    fx, fy, cx, cy = frame.intrinsics
    rows, columns = np.indices(frame.depth_m.shape) + 0.5
    rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(rows)], axis=-1)
    return rays * frame.depth_m[..., None]


def seen_from_previous(frame):
    """Each pixel's column, row (as OpenCV counts them) and depth in the frame before."""
    fx, fy, cx, cy = frame.intrinsics
    x, y, z = np.moveaxis(points_of(frame) @ matrix(frame.rotation_wxyz).T + frame.translation_m, -1, 0)
    return np.float32(fx * x / z + cx - 0.5), np.float32(fy * y / z + cy - 0.5), z


def test_a_seed_always_gives_the_same_frames_and_another_seed_does_not():
    first, other = (flight.frames[2].load() for flight in synthetic_dataset([3, 4], 3, (48, 32)).flights)
    flights.make_scene.cache_clear()
    again = synthetic_dataset([3], 9, (48, 32)).flights[0].frames[2].load()
    np.testing.assert_equal(dataclasses.asdict(first), dataclasses.asdict(again))
    assert not np.array_equal(first.image, other.image)


@pytest.mark.parametrize("size", [(64, 48), (33, 71), (1, 1)])
def test_frames_come_at_any_size(size):
    dataset = synthetic_dataset([0], 2, size)
    frame = dataset.flights[0].frames[1].load()
    assert dataset.scoring_size == size
    assert (frame.image.shape, frame.image.dtype) == ((*size[::-1], 3), np.uint8)
    assert (frame.depth_m.shape, frame.depth_m.dtype) == (size[::-1], np.float32)
    assert (frame.labels.shape, frame.labels.dtype) == (size[::-1], np.uint8)
    assert np.isfinite(frame.depth_m).all() and frame.depth_m.min() > 0


@settings(max_examples=6)
@given(seeds, st.integers(1, 400))
def test_depth_and_motion_carry_a_frame_onto_the_one_before(seed, index):
    flight = SyntheticFlight(seed)
    previous, frame = (flight.frame(i, (160, 120)) for i in (index - 1, index))
    columns, rows, depth_m = seen_from_previous(frame)
    inside = (columns > 0) & (columns < 159) & (rows > 0) & (rows < 119)

    def warp(image, interpolation=cv2.INTER_LINEAR):
        return cv2.remap(image, columns, rows, interpolation)[inside]

    # Inverse depth is linear across a plane, so only edges and occlusions are left over.
    error = np.abs(warp(1 / previous.depth_m) * depth_m[inside] - 1)
    assert np.median(error) < 5e-4
    # A point may be hidden in the frame before, but it cannot be in front of what that frame saw.
    nearest_m = warp(cv2.erode(previous.depth_m, np.ones((3, 3))), cv2.INTER_NEAREST)
    assert np.mean(depth_m[inside] < 0.99 * nearest_m) < 0.01
    same_class = warp(previous.labels, cv2.INTER_NEAREST) == frame.labels[inside]
    assert np.mean(same_class[error < 1e-3]) > 0.98
    colours = np.float32(frame.image[inside])
    assert np.median(np.abs(warp(previous.image) - colours)) <= 3


@settings(max_examples=6)
@given(seeds)
def test_every_pixel_lies_on_a_surface_of_its_class(seed):
    flight = SyntheticFlight(seed)
    scene, frame = flight.scene, flight.frame(0, (40, 30))
    position_m, wxyz = flight.pose(0)
    points_m = points_of(frame).reshape(-1, 3) @ matrix(wxyz).T + position_m
    labels = frame.labels.ravel()
    on_solid = (np.abs(gauges(scene, points_m) - 1) < 1e-3) & (scene.labels[:, None] == labels)
    names = np.array(CLASS_NAMES)[labels]
    on_ground = np.isin(names, ["terrain", "road"]) & (np.abs(points_m[:, 2]) < 1e-4)
    on_sky = (names == "sky") & np.isclose(np.linalg.norm(points_m, axis=1), 1000)
    assert (on_solid.any(axis=0) | on_ground | on_sky).all()


def gauges(scene, points_m):
    """(solids, points): below 1 inside a solid and 1 on its surface."""
    local = np.abs(np.linalg.inv(scene.axes_m) @ (points_m.T - scene.centres_m[:, :, None]))
    by_shape = {
        BALL: np.linalg.norm(local, axis=1),
        ROD: np.maximum(np.hypot(local[:, 0], local[:, 1]), local[:, 2]),
        BOX: local.max(axis=1),
    }
    return np.select([scene.shapes[:, None] == shape for shape in by_shape], list(by_shape.values()))


def test_testing_solids_only_inside_their_screen_bounds_loses_nothing(monkeypatch):
    flight = SyntheticFlight(5)
    bounded = [flight.frame(index, (64, 48)) for index in (0, 7, 30)]
    monkeypatch.setattr(
        raycast, "_screen_bounds", lambda boxes, u, v: np.tile([0, 64, 0, 48], (len(boxes), 1))
    )
    for frame in bounded:
        np.testing.assert_allclose(frame.depth_m, flight.frame(frame.index, (64, 48)).depth_m, rtol=1e-6)


def test_a_shifted_principal_point_gives_a_crop_of_the_same_view():
    flight = SyntheticFlight(1)
    whole = render(flight.scene, *flight.pose(0.37), (50, 45, 40, 30), (80, 60))
    part = render(flight.scene, *flight.pose(0.37), (50, 45, 30, 10), (32, 24))
    np.testing.assert_allclose(part.depth_m, whole.depth_m[20:44, 10:42], rtol=1e-6)
    np.testing.assert_array_equal(part.labels, whole.labels[20:44, 10:42])


@settings(max_examples=5)
@given(seeds)
def test_a_lap_moves_forward_at_flying_speed_and_meets_nothing(seed):
    flight = SyntheticFlight(seed)
    positions_m, quaternions = map(
        np.array, zip(*(flight.pose(i / RATE_HZ) for i in range(400)), strict=True)
    )
    steps_m = np.diff(positions_m, axis=0)
    lengths_m = np.linalg.norm(steps_m, axis=1)
    assert lengths_m.min() >= 1 and lengths_m.max() <= 2.5
    ahead = Rotation.from_quat(np.roll(quaternions[1:], -1, axis=1)).apply([0, 0, 1])
    assert (np.sum(ahead * steps_m, axis=1) > 0.7 * lengths_m).all()
    assert gauges(flight.scene, positions_m).min() > 1


def test_the_first_flight_hovers_exactly_still_unless_told_otherwise():
    def still(flight):
        return [i for i, ref in enumerate(flight.frames) if i and not ref.load().translation_m.any()]

    assert [still(flight) for flight in synthetic_dataset([7, 8], 9, (8, 8)).flights] == [[4, 5, 6], []]
    assert still(synthetic_dataset([7], 9, (8, 8), hover=False).flights[0]) == []


def test_orb_features_follow_the_true_motion():
    previous, frame = (SyntheticFlight(2).frame(index) for index in (0, 1))
    orb = cv2.ORB_create(500)
    (before, old), (after, new) = (orb.detectAndCompute(f.image, None) for f in (previous, frame))
    columns, rows, _ = seen_from_previous(frame)
    misses_px = []
    for match in cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(new, old):
        x, y = np.round(after[match.queryIdx].pt).astype(int)
        misses_px.append(np.hypot(*np.subtract((columns[y, x], rows[y, x]), before[match.trainIdx].pt)))
    assert np.sum(np.array(misses_px) < 3) > 100


def test_the_demo_checks_every_class_often_on_scenes_of_their_own():
    calibration, check = demo_datasets((256, 256))
    assert (calibration.frame_count, check.frame_count) == (20, 30)
    used = flights.CALIBRATION_SEEDS + flights.CHECK_SEEDS
    assert len(set(used)) == len(used) and max(used) < flights.FIRST_TRAINING_SEED
    frames = [ref.load() for flight in check.flights for ref in flight.frames[1:]]
    pixels = np.array([np.bincount(frame.labels.ravel(), minlength=len(CLASS_NAMES)) for frame in frames])
    assert ((pixels > 200).sum(axis=0) >= 15).all()
    assert all(np.mean(frame.depth_m < 10) > 0.1 for frame in frames)
