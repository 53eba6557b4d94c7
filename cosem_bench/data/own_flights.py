"""A user's own flights: images or a video, a pose log, a camera file, and truth if there is any."""

import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from cosem_bench.data import images
from cosem_bench.data.camera import Size, undistortion
from cosem_bench.data.camera_files import Camera, read_camera
from cosem_bench.data.frame_times import frame_times_s, frames_with_poses, times_in_names
from cosem_bench.data.frames import NO_LABEL, Dataset, Flight, Frame, FrameRef, Lens
from cosem_bench.data.motion import Motion
from cosem_bench.data.pose_check import check_against_images
from cosem_bench.data.poses import PoseLog, read_pose_log
from cosem_bench.data.settings import SETTINGS_FILE, Settings, read_settings
from cosem_bench.data.storage import IMAGE_SUFFIXES, Files
from cosem_bench.data.video import VIDEO_SUFFIXES, Video
from cosem_bench.errors import InputError

IMAGE_FOLDERS = ("images", "rgb", "frames", "image")
TRUTH_FOLDERS = ("depth", "labels")
POSE_FILES = r".*(pose|groundtruth|traj|odom|airsim_rec).*\.(txt|csv|tsv)|.*\.tum"
TIME_FILES = r"(times|timestamps|frame_times|frames|images|rgb)\.(txt|csv|tsv)"
CAMERA_FILES = r".*(cam|calib|intrinsic|sensor|^ost).*\.(ya?ml|xml|json)"
MAX_SPEED_M_S = 150.0
"""Faster than this, the positions or the times are in other units."""


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name[0] != "." and re.fullmatch(pattern, name.lower()))


def camera_files(names: Iterable[str]) -> list[str]:
    return _matching(CAMERA_FILES, names)


def has_footage(files: set[str]) -> bool:
    return any(name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) for name in files)


def is_flight(root: Path, folder: Path, subfolders: set[str], files: set[str]) -> bool:
    """Whether this is surely a flight, and not just a folder with a picture in it."""
    stated = read_settings(root, folder).images
    if subfolders.intersection(IMAGE_FOLDERS) or (stated and (folder / stated).exists()):
        return True
    if _matching(POSE_FILES, files):
        return has_footage(files) or bool(camera_files(files))
    return has_footage(files) and not subfolders.isdisjoint(TRUTH_FOLDERS)


def read(
    root: Path, folders: Sequence[Path], name: str, columns: Mapping[str, str] | None, need_motion: bool
) -> Dataset:
    """Poses are read only with `need_motion`."""
    files = Files(root)
    parts = [_read_flight(files, folder, columns, need_motion) for folder in folders]
    first = parts[0]
    for folder, part in zip(folders, parts, strict=True):
        for what in ("scoring_size", "class_names", "max_depth_m"):
            if getattr(part, what) != getattr(first, what):
                raise InputError(
                    f"{folder} and {folders[0]} differ in {what.replace('_', ' ')}: {getattr(part, what)} "
                    f"against {getattr(first, what)}. Give --data flights that are alike, or one at a time."
                )
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return replace(first, name=name, flights=[part.flights[0] for part in parts], notes=notes)


@dataclass(frozen=True)
class _Footage:
    """A flight's frames, from images or from a video."""

    files: Files
    names: dict[str, str]  # by key: an image's name without suffix, or a video frame's six-digit number
    size: Size
    video: Video | None = None

    def image(self, key: str) -> np.ndarray:
        return self.video.frame(int(key)) if self.video else images.read_rgb(self.files, self.names[key])

    def stored(self, key: str) -> bytes:
        return self.video.digest if self.video else self.files.read(self.names[key])


def _find_footage(files: Files, folder: Path, settings: Settings) -> _Footage:
    videos = [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in VIDEO_SUFFIXES]
    places = [folder / name for name in IMAGE_FOLDERS if (folder / name).is_dir()][:1] or videos or [folder]
    if settings.images:
        places = [folder / settings.images]
    if len(places) > 1:
        raise InputError(f"{folder} holds {len(places)} videos. Give each flight a folder of its own.")
    if places[0].is_file():
        video, name = Video(places[0]), files.name_of(places[0].with_suffix(""))
        names = {f"{index:06d}": f"{name}/{index:06d}.png" for index in range(len(video.times_s))}
        return _Footage(files, names, video.size, video)
    names = files.by_stem(places[0])
    if not names:
        raise InputError(
            f"{places[0]} holds no images or video. Put the flight's frames in {folder / 'images'}."
        )
    if (times := times_in_names(list(names))) is not None:  # 0.25 comes before 0.5
        names = dict(entry for _, entry in sorted(zip(times.tolist(), names.items(), strict=True)))
    return _Footage(files, names, images.image_size(files, next(iter(names.values()))))


def _find_file(folder: Path, stated: str | None, pattern: str, key: str) -> Path | None:
    if stated:
        return folder / stated
    found = _matching(pattern, (path.name for path in folder.iterdir()))
    if len(found) > 1:
        raise InputError(
            f"{folder} has several files that could give the {key}: {', '.join(found)}. Choose one in "
            f"{SETTINGS_FILE}, as in '{key}: {found[0]}'."
        )
    return folder / found[0] if found else None


def _read_flight(files: Files, folder: Path, columns: Mapping[str, str] | None, need_motion: bool) -> Dataset:
    settings = read_settings(files.root, folder)
    name = files.name_of(folder) if folder != files.root else folder.resolve().name
    footage = _find_footage(files, folder, settings)
    notes: list[str] = []
    # Flights from one camera may share a file in the folder that holds them.
    camera_file = _find_file(folder, settings.camera, CAMERA_FILES, "camera")
    camera_file = camera_file or _find_file(files.root, None, CAMERA_FILES, "camera")
    camera = read_camera(camera_file) if camera_file else None
    ref = _frame_maker(folder, settings, footage, camera, notes)

    motions: Mapping[str, Motion | None] = dict.fromkeys(footage.names)
    rate_hz = settings.rate_hz or (_rate_hz(footage.video.times_s) if footage.video else None)
    if need_motion:
        poses_file = _find_file(folder, settings.poses, POSE_FILES, "poses")
        if poses_file is None or camera is None:
            missing = "poses (poses.txt or poses.csv)" if poses_file is None else "camera file (camera.yaml)"
            raise InputError(
                f"{folder} has no {missing}, and depth from motion needs that. See docs/data.md."
            )
        log = read_pose_log(poses_file, settings, columns, timed=True)
        keys, times_s = _posed_frames(folder, settings, footage, camera, log, notes)
        convention = log.convention(settings, "camera", camera.camera_to_body)
        steps, rate_hz = log.steps(convention, times_s), _rate_hz(times_s)
        motions = dict(zip(keys, steps, strict=True))
        if settings.check_poses:
            notes += check_against_images(log, convention, times_s, [ref(key, None) for key in keys], name)
            _check_speed(steps, rate_hz, poses_file)
        else:
            notes.append(f"The poses of {name} were not checked against its images.")
    return Dataset(
        name,
        [Flight(name, [ref(key, motion) for key, motion in motions.items()])],
        footage.size,
        need_motion,
        settings.max_depth_m,
        tuple(settings.classes) if settings.classes else None,
        tuple(settings.thin_classes),
        rate_hz,
        tuple(notes),
    )


def _frame_maker(
    folder: Path, settings: Settings, footage: _Footage, camera: Camera | None, notes: list[str]
) -> Callable[[str, Motion | None], FrameRef]:
    """Check that the camera and the truth go with the footage, and give the function that joins them."""
    if camera:
        camera.intrinsics_at(footage.size)
        if camera.size not in (None, footage.size):
            notes.append(f"{camera.path.name} is for another image size; its intrinsics are scaled to fit.")
    depth = _find_truth(folder / "depth", (".png", ".npy"), footage, notes)
    labels = _find_truth(folder / "labels", (".png",), footage, notes)
    if labels and not settings.classes:
        raise InputError(
            f"{folder} has labels but no names for them. List them by value in {folder / SETTINGS_FILE}, "
            "as in 'classes: [sky, trees, wires]'."
        )
    if settings.depth_unit_m is None and any(file.lower().endswith(".png") for file in depth.values()):
        notes.append("Depth PNGs are taken as millimetres; depth_unit_m sets another unit.")
    if depth and settings.depth_is == "range" and camera is None:
        raise InputError(f"{folder} has depth as range, which needs the intrinsics. Add camera.yaml.")
    table = images.class_table({value: value for value in (*range(len(settings.classes or ())), NO_LABEL)})
    decoder = images.Decoder(
        footage.files,
        camera.intrinsics_at if camera else None,
        partial(_read_depth, settings.depth_unit_m),
        partial(images.read_labels, table),
        footage.size,
    )

    def load(key: str, motion: Motion | None) -> Frame:
        frame = decoder.frame(footage.names[key], footage.image(key), depth.get(key), labels.get(key), motion)
        return _behind_lens(frame, camera.lens if camera else None, settings.depth_is == "range")

    def stored(key: str) -> bytes:
        return footage.stored(key) + decoder.stored(depth.get(key), labels.get(key))

    return lambda key, motion: FrameRef(footage.names[key], partial(load, key, motion), partial(stored, key))


def _posed_frames(
    folder: Path, settings: Settings, footage: _Footage, camera: Camera, log: PoseLog, notes: list[str]
) -> tuple[list[str], np.ndarray]:
    """The keys and the times of the frames that have a pose."""
    keys, times_file = list(footage.names), _find_file(folder, settings.times, TIME_FILES, "times")
    video_times_s = footage.video.times_s if footage.video else None
    times_s, assumed = frame_times_s(keys, video_times_s, times_file, log, settings, camera.time_offset_s)
    kept, left_out = frames_with_poses(times_s, log, settings)
    notes += assumed + left_out
    return [keys[index] for index in kept], times_s[kept]


def _rate_hz(times_s: np.ndarray) -> float | None:
    step_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 0.0
    return round(1 / step_s, 3) if step_s > 0 else None


def _check_speed(steps: Sequence[Motion], rate_hz: float | None, path: Path) -> None:
    """Images cannot show scale, so this is all that catches centimetres."""
    if rate_hz is None:
        return
    speed_m_s = float(np.median([np.linalg.norm(translation_m) for _, translation_m in steps[1:]])) * rate_hz
    if speed_m_s > MAX_SPEED_M_S:
        raise InputError(f"{path} has the camera flying at {speed_m_s:.0f} m/s. Give positions in metres.")


def _find_truth(
    folder: Path, suffixes: tuple[str, ...], footage: _Footage, notes: list[str]
) -> dict[str, str]:
    found = footage.files.by_stem(folder, suffixes)
    matched = {key: found[key] for key in footage.names if key in found}
    if folder.is_dir() and not matched:
        example = next(iter(footage.names)) + suffixes[0]
        raise InputError(f"{folder} holds no file named after a frame, such as {example}. Rename its files.")
    if matched and len(matched) < len(footage.names):
        notes.append(f"{folder} has files for {len(matched)} of {len(footage.names)} frames.")
    return matched


def _read_depth(unit_m: float | None, files: Files, name: str, size: Size) -> np.ndarray:
    if not name.lower().endswith(".npy"):
        return images.read_depth(16, unit_m or 0.001, files, name, size)
    path, content = files.root / name, io.BytesIO(files.read(name))
    try:
        np.lib.format.read_magic(content)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(content)
        if dtype.kind != "f" or shape != size[::-1]:
            raise ValueError(f"it holds {dtype} of shape {shape}")
        values = np.frombuffer(content.read(), dtype).reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways
        raise InputError(
            f"{path} cannot be read as depth ({error}). Save metres as floats of shape {size[::-1]}."
        ) from error
    known = np.isfinite(values)  # depth cameras mark what they cannot measure as NaN or infinite
    if not known.any() or (values[known] < 0).any():
        raise InputError(f"{path} holds negative depths, or no finite ones. Give metres, with 0 for unknown.")
    return np.where(known, values, 0).clip(0, 6e4).astype(np.float32)


def _behind_lens(frame: Frame, lens: Lens | None, is_range: bool) -> Frame:
    """The frame with its lens, and its truth in the undistorted view that `Pipeline` outputs."""
    depth_m, labels, intrinsics = frame.depth_m, frame.labels, frame.intrinsics
    if lens and intrinsics is not None:
        size = images.size_of(frame.image)
        map_x, map_y, intrinsics = undistortion(intrinsics, lens, size, size)
        depth_m, labels = (
            None if truth is None else cv2.remap(truth, map_x, map_y, cv2.INTER_NEAREST)
            for truth in (depth_m, labels)
        )
    if is_range and depth_m is not None and intrinsics is not None:
        depth_m = images.planar_from_range(depth_m, intrinsics)
    return replace(frame, lens=lens, depth_m=depth_m, labels=labels)
