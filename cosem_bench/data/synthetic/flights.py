"""Flights along a scene's ring road, and datasets of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from cosem_bench.data.frames import Dataset, Flight, Frame, FrameRef
from cosem_bench.data.synthetic.render import render
from cosem_bench.data.synthetic.scene import CLASS_NAMES, Scene, make_scene

RATE_HZ = 6.25
HOVER_FRAMES = range(4, 7)
"""In a flight that hovers, these frames are taken from the very place of the one before."""

CALIBRATION_SEEDS = (100, 101, 102, 103)
CHECK_SEEDS = (200, 201, 202)
FIRST_TRAINING_SEED = 1_000_000
"""The demo's weights have seen no scene below this seed."""

_LOOKING_EAST = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def default_intrinsics(size: tuple[int, int]) -> np.ndarray:
    """fx, fy, cx, cy with square pixels and 90 degrees across the longer side."""
    return np.array([max(size), max(size), *size], np.float64) / 2


class SyntheticFlight:
    """A camera that weaves along the ring road of the seed's scene, lap after lap, at 1 to 2.5 m a frame."""

    def __init__(self, seed: int, hover: bool = False) -> None:
        self.seed, self.hover = seed, hover
        self.name = f"flight-{seed}"
        rng = np.random.default_rng([seed, 1])
        self._start = rng.uniform(0, 2 * np.pi)
        self._direction = 1 if rng.random() < 0.5 else -1
        self._step_m = rng.uniform(1.35, 2.0)
        self._phases = rng.uniform(0, 2 * np.pi, 6)
        self._wavelengths_m = rng.uniform(0.8, 1.25, 6) * (70, 65, 50, 75, 45, 35)

    @property
    def scene(self) -> Scene:
        return make_scene(self.seed)

    def pose(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Position (3,) and quaternion w, x, y, z, with P_world = R P_camera + position.

        Frame i is taken at i / RATE_HZ. The world's z is up.
        """
        steps = round(time_s * RATE_HZ, 9)  # so that a hover is exactly still
        if self.hover:
            steps -= min(max(steps - (HOVER_FRAMES.start - 1), 0), len(HOVER_FRAMES))
        along_m = steps * self._step_m
        surge, sway, heave, yaw, pitch, roll = np.sin(
            2 * np.pi * along_m / self._wavelengths_m + self._phases
        )
        angle = self._start + self._direction * (along_m + 1.4 * surge) / self.scene.ring_radius_m
        radius_m = self.scene.ring_radius_m + 2.6 * sway
        position_m = np.array([radius_m * np.cos(angle), radius_m * np.sin(angle), 4.6 + 1.1 * heave])
        heading = angle + self._direction * np.pi / 2 + 0.25 * yaw
        attitude = Rotation.from_euler("ZYX", [heading, 0.14 + 0.07 * pitch, 0.07 * roll])
        return position_m, np.roll((attitude * _LOOKING_EAST).as_quat(canonical=True), 1)

    def frame_name(self, index: int) -> str:
        return f"{self.name}/{index:06d}.png"

    def frame(self, index: int, size: tuple[int, int] = (256, 256)) -> Frame:
        """Render a frame at width x height. The first has no motion: a unit quaternion and zero metres."""
        position_m, wxyz = self.pose(index / RATE_HZ)
        previous_m, previous_wxyz = self.pose(max(index - 1, 0) / RATE_HZ)
        previous, current = Rotation.from_quat(np.roll([previous_wxyz, wxyz], -1, axis=1))
        intrinsics = default_intrinsics(size)
        view = render(self.scene, position_m, wxyz, intrinsics, size)
        return Frame(
            name=self.frame_name(index),
            flight=self.name,
            index=index,
            image=view.image,
            rotation_wxyz=np.roll((previous.inv() * current).as_quat(canonical=True), 1),
            translation_m=previous.inv().apply(position_m - previous_m),
            intrinsics=intrinsics,
            depth_m=view.depth_m,
            labels=view.labels,
        )


def synthetic_dataset(
    seeds: Sequence[int],
    frames: int,
    size: tuple[int, int] = (256, 256),
    hover: bool = True,
    name: str = "Synthetic flights",
) -> Dataset:
    """A flight of `frames` frames for each seed. With `hover`, the first flight and every third hover."""
    flights = []
    for place, seed in enumerate(seeds):
        flight = SyntheticFlight(seed, hover=hover and place % 3 == 0)
        refs = [FrameRef(flight.frame_name(i), partial(flight.frame, i, size)) for i in range(frames)]
        flights.append(Flight(flight.name, refs))
    return Dataset(
        name=name,
        flights=flights,
        scoring_size=size,
        has_motion=True,
        class_names=CLASS_NAMES,
        thin_first=("wire", "pole"),
        rate_hz=RATE_HZ,
    )


def demo_datasets(size: tuple[int, int] = (256, 256)) -> tuple[Dataset, Dataset]:
    """20 frames to calibrate on and 30 to check on, all from scenes that training never saw."""
    return (
        synthetic_dataset(CALIBRATION_SEEDS, 5, size, hover=False, name="Synthetic calibration flights"),
        synthetic_dataset(CHECK_SEEDS, 10, size, name="Synthetic check flights"),
    )
