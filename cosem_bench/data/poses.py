"""Logs of absolute poses: reading them, what their numbers mean, and the pose at a frame's time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cosem_bench.data.motion import (
    CAMERA_TO_FLU,
    CAMERA_TO_FRD,
    Motion,
    check_poses,
    motion_between,
    rigid_transform,
)
from cosem_bench.data.settings import SETTINGS_FILE, Axes, Direction, Order, Settings
from cosem_bench.data.tables import Table, plain, read_table
from cosem_bench.errors import InputError

TIME_TITLES = r"(t|ts|time|stamp|timestamp)(s|sec|secs|seconds|ms|us|usec|ns|nsec)?"
COLUMNS = {
    "time": TIME_TITLES,
    **{axis: rf"(t|p|pos|prsr|.*position)?{axis}(m|val)?" for axis in "xyz"},
    **{
        f"q{axis}": rf"(q|quat|quaternion|qrs|.*orientation){axis}(val)?|q{number}"
        for number, axis in enumerate("wxyz")
    },
}
"""Our name for each column, and its `plain` titles in TUM, AirSim, EuRoC, PX4 and ROS logs."""

TUM = ("time", "x", "y", "z", "qx", "qy", "qz", "qw")
UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
LOOKING_DOWN = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]).T
"""From a camera that looks down, with the nose at the top of its image, into one that looks ahead."""

MOUNTS: dict[Axes, np.ndarray] = {
    "camera": np.eye(3),
    "frd": CAMERA_TO_FRD,
    "flu": CAMERA_TO_FLU,
    "opengl": np.diag([1.0, -1, -1]),
    "frd_down": CAMERA_TO_FRD @ LOOKING_DOWN,
    "flu_down": CAMERA_TO_FLU @ LOOKING_DOWN,
}
MAX_SPACING_S = 2.0
MAX_GAP_S = 0.5
"""Poses farther apart than this, and than three times their usual spacing, are a dropout."""


@dataclass(frozen=True)
class Convention:
    """What a log's numbers mean."""

    quaternion: Order
    direction: Direction
    axes: Axes | None  # None when `camera_to_body` was given as a matrix
    camera_to_body: np.ndarray  # (4, 4)


@dataclass(frozen=True)
class PoseLog:
    """A log's rows as they stand, before any convention is applied."""

    path: Path
    times_s: np.ndarray  # (N,), increasing; row numbers when times were not asked for
    positions: np.ndarray  # (N, 3)
    quaternions: np.ndarray  # (N, 4), in the file's order
    order: Order  # as the header or the format has it
    time_unit_s: float = 1.0

    def convention(self, settings: Settings, default: Axes, mount: np.ndarray | None = None) -> Convention:
        """The settings, over a camera file's `mount`, over the `default` axes."""
        if settings.camera_to_body is not None:
            mount = np.array(settings.camera_to_body)
        axes = settings.axes or (default if mount is None else None)
        matrix = rigid_transform(MOUNTS[axes] if axes else mount, "camera_to_body")
        return Convention(settings.quaternion or self.order, settings.direction, axes, matrix)

    def covers(self, times_s: np.ndarray) -> np.ndarray:
        """Which times have a pose: inside the log, and not in a dropout."""
        before, after = self._neighbours(times_s)
        spacing_s = float(np.median(np.diff(self.times_s))) if len(self.times_s) > 1 else 0.0
        nearest_s = np.minimum(np.abs(times_s - self.times_s[before]), np.abs(self.times_s[after] - times_s))
        gap_s = self.times_s[after] - self.times_s[before]
        between = (self.times_s[0] <= times_s) & (times_s <= self.times_s[-1])
        return (between & (gap_s <= max(MAX_GAP_S, 3 * spacing_s))) | (nearest_s <= 1e-3)

    def motions(self, convention: Convention, earlier_s: np.ndarray, later_s: np.ndarray) -> Motion:
        """The camera's motion over each pair of times, as stacks."""
        earlier, later = self._body_at(convention, earlier_s), self._body_at(convention, later_s)
        return motion_between(*earlier, *later, convention.camera_to_body)

    def steps(self, convention: Convention, times_s: np.ndarray) -> list[Motion]:
        """Each frame's motion since the frame before; none for the first."""
        earlier_s = np.concatenate([times_s[:1], times_s[:-1]])
        return list(zip(*self.motions(convention, earlier_s, times_s), strict=True))

    def _neighbours(self, times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        after = np.searchsorted(self.times_s, times_s).clip(0, len(self.times_s) - 1)
        return np.maximum(after - 1, 0), after

    def _body_at(self, convention: Convention, times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Position and attitude (w first), along a straight line and the shortest arc between two rows."""
        from scipy.spatial.transform import Rotation

        ends = []
        before, after = self._neighbours(times_s)
        for rows in (before, after):
            xyzw = np.roll(self.quaternions[rows], -1 if convention.quaternion == "wxyz" else 0, axis=1)
            turn, place = Rotation.from_quat(xyzw), self.positions[rows]
            if convention.direction == "world_to_body":
                turn, place = turn.inv(), -turn.inv().apply(place)
            ends.append((turn, place))
        (turn_a, place_a), (turn_b, place_b) = ends
        span_s = np.maximum(self.times_s[after] - self.times_s[before], 1e-12)
        share = ((times_s - self.times_s[before]) / span_s).clip(0, 1)[:, None]
        turn = turn_a * Rotation.from_rotvec((turn_a.inv() * turn_b).as_rotvec() * share)
        return place_a + (place_b - place_a) * share, np.roll(turn.as_quat(), 1, axis=1)


def read_pose_log(path: Path, settings: Settings, columns: Mapping[str, str] | None, timed: bool) -> PoseLog:
    """Read TUM text or a table with a header. With `timed`, rows need times; otherwise they are numbered."""
    patterns = {name: pattern for name, pattern in COLUMNS.items() if timed or name != "time"}
    for ours, theirs in {**settings.columns, **(columns or {})}.items():
        name = next((name for name, pattern in COLUMNS.items() if re.fullmatch(pattern, plain(ours))), None)
        if name is None:
            raise InputError(f"{ours!r} is not a pose column. Name these: {', '.join(COLUMNS)}.")
        if name in patterns:
            patterns[name] = re.escape(plain(theirs))
    advice = (
        f"Name the file's columns with --columns, or in {SETTINGS_FILE} as in 'columns: {{x: north}}'"
        + (f"; a file with no header needs TUM's eight: {' '.join(TUM)}." if timed else ".")
    )
    table = read_table(path, patterns, list(patterns), advice, [TUM] if timed else [])
    for axis in "xyz":
        if unit := re.search(r"[\[( _](mm|cm|km|ft|feet|deg)\b", table.titles.get(axis, "").lower()):
            raise InputError(f"{path} gives positions in {unit[1]}. Convert them to metres.")
    names = list(table.cells)
    order: Order = "wxyz" if names.index("qw") < names.index("qx") else "xyzw"
    positions, quaternions = np.hsplit(table.numbers("x", "y", "z", *(f"q{axis}" for axis in order)), [3])
    check_poses(positions, quaternions, str(path), table.lines)
    if not timed:
        return PoseLog(path, np.arange(len(positions), dtype=np.float64), positions, quaternions, order)
    times = table.numbers("time")[:, 0]
    unit_s = time_unit_s(times, table.titles.get("time", ""), UNITS_S[settings.time_unit or "s"])
    # Loggers repeat a row when no new pose has come.
    fresh = np.r_[True, np.diff(np.column_stack([times, positions, quaternions]), axis=0).any(axis=1)]
    check_increasing(table, times, fresh)
    spacing_s = np.median(np.diff(times[fresh])) * unit_s if fresh.sum() > 1 else 0
    if spacing_s > MAX_SPACING_S and settings.time_unit is None:
        raise InputError(
            f"{path} has a pose every {spacing_s:g} s, so its times may not be seconds. Write time_unit "
            f"(s, ms, us or ns) in {SETTINGS_FILE}."
        )
    return PoseLog(path, times[fresh] * unit_s, positions[fresh], quaternions[fresh], order, unit_s)


def time_unit_s(times: np.ndarray, title: str, default_s: float) -> float:
    """The unit that a title names, else the one that makes these Unix times of this century."""
    if named := re.search(r"(?:[\[( _]|time|stamp)([mun]s)(?:ec)?\b", title.lower().replace("µ", "u")):
        return UNITS_S[named[1]]
    fitting = [unit_s for unit_s in UNITS_S.values() if 9.4e8 < times[0] * unit_s < 4.1e9]
    return fitting[0] if fitting and default_s == 1 else default_s


def check_increasing(table: Table, times: np.ndarray, counted: np.ndarray | bool = True) -> None:
    wrong = (np.r_[False, times[1:] <= times[:-1]] & counted) | (np.abs(times) > 1e20)
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.where(row)}: the time {table.cells['time'][row][:40]} is out of order or out of range. "
            "Sort the rows by time, with one row for each, and keep all the digits of the times."
        )
