"""DDOS and TopAir, both recorded in AirSim: a folder for each flight, and a pose row for each frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cosem_bench.data import images
from cosem_bench.data.camera import Size
from cosem_bench.data.frames import Dataset, Flight, FrameRef
from cosem_bench.data.motion import Motion
from cosem_bench.data.pose_check import check_against_images
from cosem_bench.data.poses import read_pose_log
from cosem_bench.data.settings import SETTINGS_FILE, Settings, read_settings
from cosem_bench.data.storage import Files
from cosem_bench.errors import InputError

MAX_DEPTH_M = 100.0
CHECKED_FLIGHTS = 3
"""One program wrote every flight's poses, so a few flights show their convention."""


@dataclass(frozen=True)
class Recording:
    """How one of these datasets is stored."""

    name: str
    image_folder: str
    labels_folder: str
    poses_file: str
    depth_bits: int
    classes: Mapping[int, str]  # by stored value
    thin_first: tuple[str, ...] = ()
    rate_hz: float | None = None

    def decoder(self, files: Files, size: Size, depth_is: str = "planar") -> images.Decoder:
        def read_depth(files: Files, name: str, size: Size) -> np.ndarray:
            unit_m = MAX_DEPTH_M / (2**self.depth_bits - 1)
            depth_m = images.read_depth(self.depth_bits, unit_m, files, name, size)
            if depth_is == "planar":
                return depth_m
            return np.where(
                depth_m < MAX_DEPTH_M, images.planar_from_range(depth_m, _intrinsics(size)), depth_m
            )

        table = images.class_table({value: index for index, value in enumerate(self.classes)})
        return images.Decoder(files, _intrinsics, read_depth, partial(images.read_labels, table), size)

    def dataset(
        self, name: str, flights: Sequence[Flight], size: Size, has_motion: bool, notes: Sequence[str] = ()
    ) -> Dataset:
        names = tuple(self.classes.values())
        return Dataset(
            name, flights, size, has_motion, MAX_DEPTH_M, names, self.thin_first, self.rate_hz, tuple(notes)
        )

    def read(
        self,
        root: Path,
        folders: Sequence[Path],
        name: str,
        columns: Mapping[str, str] | None,
        need_motion: bool,
    ) -> Dataset:
        """Poses are read only with `need_motion`, so stateless models need no knowledge of their columns."""
        files = Files(root)
        names = [self._frame_names(files, folder) for folder in folders]
        size = images.image_size(files, next(iter(names[0].values()))[0])
        checked = set(np.linspace(0, len(folders) - 1, CHECKED_FLIGHTS).astype(int).tolist())
        flights, notes = [], []
        for place, (folder, frame_names) in enumerate(zip(folders, names, strict=True)):
            settings = read_settings(root, folder)
            flight = files.name_of(folder) if folder != root else root.resolve().name
            ref = self.decoder(files, size, settings.depth_is).ref
            frames = [ref(*entry, None) for entry in frame_names.values()]
            if "depth_is" not in settings.model_fields_set:
                notes.append(
                    f"{self.name}'s depth is taken as planar, which its publishers do not state; "
                    f"'depth_is: range' in {SETTINGS_FILE} converts it."
                )
            if need_motion:
                to_check = frames if settings.check_poses and place in checked else []
                motions, remarks = self._motions(
                    folder, list(frame_names), settings, columns, to_check, flight
                )
                frames = [
                    ref(*entry, step) for entry, step in zip(frame_names.values(), motions, strict=True)
                ]
                notes += remarks
            flights.append(Flight(flight, frames))
        return self.dataset(name, flights, size, need_motion, list(dict.fromkeys(notes)))

    def _frame_names(self, files: Files, folder: Path) -> dict[int, tuple[str, str | None, str | None]]:
        """The image, depth and labels of each frame number."""
        colour = files.by_stem(folder / self.image_folder)
        if not colour or not all(key.isdecimal() and len(key) < 10 for key in colour):
            raise InputError(
                f"{folder / self.image_folder} does not hold numbered frames alone, as {self.name} does. "
                "Download it again; a flight of your own needs a camera file."
            )
        streams = {part: files.by_stem(folder / part) for part in ("depth", self.labels_folder)}
        for part, stream in {self.image_folder: colour, **streams}.items():
            for other in (colour, *streams.values()):
                if stream and (missing := other.keys() - stream.keys()):
                    raise InputError(f"{folder / part / min(missing)}.png is missing. Download it again.")
        depth, labels = streams.values()
        return {int(key): (name, depth.get(key), labels.get(key)) for key, name in colour.items()}

    def _motions(
        self,
        folder: Path,
        numbers: list[int],
        settings: Settings,
        columns: Mapping[str, str] | None,
        to_check: Sequence[FrameRef],
        flight: str,
    ) -> tuple[list[Motion], list[str]]:
        log = read_pose_log(folder / (settings.poses or self.poses_file), settings, columns, timed=False)
        if numbers[-1] >= len(log.times_s):
            raise InputError(
                f"{log.path} has {len(log.times_s)} poses, but the frames go up to number {numbers[-1]} and "
                "each needs its row. Download the file again."
            )
        convention, rows = log.convention(settings, "frd"), np.array(numbers, np.float64)
        notes = [f"Row i of {log.path.name} is taken as the pose of frame i."]
        if settings.axes is None and settings.camera_to_body is None:
            notes.append(
                "The camera is taken to sit at the logged position and look along the logged x axis."
            )
        if to_check:
            notes += check_against_images(log, convention, rows, to_check, flight)
        return log.steps(convention, rows), notes


def _intrinsics(size: Size) -> np.ndarray:
    """Square pixels, and 90 degrees from left to right."""
    return np.array([size[0], size[0], *size]) / 2


DDOS = Recording(
    "DDOS",
    image_folder="image",
    labels_folder="segmentation",
    poses_file="metadata.csv",
    depth_bits=16,
    classes={
        **{0: "background", 80: "other", 100: "animals", 140: "vehicles", 160: "buildings", 180: "trees"},
        **{200: "large mesh", 220: "small mesh", 240: "thin structures", 255: "ultra thin"},
    },
    thin_first=("ultra thin", "thin structures", "small mesh", "large mesh"),
    rate_hz=10.0,
)
TOPAIR = Recording(
    "TopAir",
    image_folder="images",
    labels_folder="seg_id",
    poses_file="airsim_rec.txt",
    depth_bits=8,
    classes=dict(
        enumerate(("sky", "water", "trees", "land", "vehicle", "rocks", "road", "building", "others"))
    ),
)
