"""When each frame of a user's flight was taken, on the clock of its poses."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cosem_bench.data.poses import TIME_TITLES, PoseLog, check_increasing, time_unit_s
from cosem_bench.data.settings import SETTINGS_FILE, Settings
from cosem_bench.data.storage import stem
from cosem_bench.data.tables import read_table
from cosem_bench.errors import InputError

COLUMNS = {"time": TIME_TITLES, "image": r"(image|file|frame)(file|name|path)?|name|path"}
MAX_SHARE_WITHOUT_POSE = 0.1
"""Cameras start a little before logs do. More than this is a wrong clock or a log cut short."""


def times_in_names(keys: Sequence[str]) -> np.ndarray | None:
    """The times in names such as 1305031102.175304 or 1403636579763555584. Frame numbers give None."""
    found = [re.fullmatch(r"\D*(\d+\.\d+|[1-9]\d{8,19}|0{9,})", key) for key in keys]
    if not all(found):
        return None
    return np.array([float(match[1]) for match in found if match])


def frame_times_s(
    keys: Sequence[str],
    video_times_s: np.ndarray | None,
    times_file: Path | None,
    log: PoseLog,
    settings: Settings,
    shift_s: float,
) -> tuple[np.ndarray, list[str]]:
    """The time of each frame in `keys`, and what was assumed. `shift_s` is the camera file's own offset."""
    offset_s = shift_s if settings.time_offset_s is None else settings.time_offset_s
    if times_file:
        return _read_times(times_file, keys, log.time_unit_s) + offset_s, []
    named = times_in_names(keys)
    if named is not None and settings.rate_hz is None:
        return named * time_unit_s(named, "", log.time_unit_s) + offset_s, []
    elapsed_s = np.arange(len(keys)) / settings.rate_hz if settings.rate_hz else video_times_s
    stated = settings.rate_hz is not None or settings.time_offset_s is not None
    if len(keys) == len(log.times_s) and not (stated and elapsed_s is not None):
        return log.times_s + (settings.time_offset_s or 0), [
            "There is one pose for each frame; they are paired in order."
        ]
    if elapsed_s is None:
        raise InputError(
            f"{log.path.parent} has {len(keys)} frames and {len(log.times_s)} poses, and nothing gives the "
            "frames' times. Name the images by their times, add times.txt with a time for each, or write "
            f"rate_hz in {SETTINGS_FILE}."
        )
    if settings.time_offset_s is not None:
        return elapsed_s + offset_s, []
    start_s = 0.0 if -1 < log.times_s[0] <= 0 else log.times_s[0]
    note = f"The first frame is taken to be at {start_s:.3f} s on the poses' clock; time_offset_s sets that."
    return elapsed_s + start_s + offset_s, [note]


def _read_times(path: Path, keys: Sequence[str], default_unit_s: float) -> np.ndarray:
    advice = "Give each frame a line with its time, and if you like its file name after that."
    table = read_table(path, COLUMNS, ["time"], advice, [("time",), ("time", "image")])
    times = table.numbers("time")[:, 0]
    unit_s = time_unit_s(times, table.titles.get("time", ""), default_unit_s)
    rows = {stem(name.replace("\\", "/")): row for row, name in enumerate(table.cells.get("image", []))}
    if rows.keys() & set(keys):
        if absent := rows.keys() - set(keys):
            raise InputError(
                f"{table.where(rows[min(absent)])}: that image is missing. Restore it, or remove the line."
            )
        if unlisted := set(keys) - rows.keys():
            raise InputError(f"{path} has no time for the frame {min(unlisted)}. {advice}")
        return times[[rows[key] for key in keys]] * unit_s
    if len(times) != len(keys):
        raise InputError(f"{path} has {len(times)} times for {len(keys)} frames. {advice}")
    check_increasing(table, times)
    return times * unit_s


def frames_with_poses(times_s: np.ndarray, log: PoseLog, settings: Settings) -> tuple[list[int], list[str]]:
    """The frames that have a pose, in order of time, and a note on those that do not."""
    order = np.argsort(times_s, kind="stable")
    kept = order[log.covers(times_s[order])]
    lost = len(times_s) - len(kept)
    allowed = (
        len(times_s) if settings.skip_frames_without_pose else max(1, MAX_SHARE_WITHOUT_POSE * len(times_s))
    )
    if lost > allowed or not len(kept):
        raise InputError(
            f"{lost} of {len(times_s)} frames have no pose in {log.path}: the frames run from "
            f"{times_s.min():.3f} to {times_s.max():.3f} s, and the poses from {log.times_s[0]:.3f} to "
            f"{log.times_s[-1]:.3f} s, less any gaps. In {SETTINGS_FILE}, set time_offset_s or time_unit, or "
            "write 'skip_frames_without_pose: true'."
        )
    notes = [f"{lost} of {len(times_s)} frames have no pose in {log.path} and are left out."] if lost else []
    return kept.tolist(), notes
