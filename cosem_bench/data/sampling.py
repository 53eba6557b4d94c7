"""Choosing frames to calibrate and to check on, and telling one set of frames from another."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2

from cosem_bench.data.datasets import open_dataset, splits_of
from cosem_bench.data.frames import Dataset, Flight, FrameRef
from cosem_bench.errors import InputError


def sample(dataset: Dataset, frames: int, stretch: int) -> Dataset:
    """At most `frames` frames: all if they fit, else evenly spread runs of at most `stretch` in a row.

    Each run is a flight of its own. A flight no longer than `stretch` is one run.
    """
    if frames < 1 or stretch < 1:
        raise InputError(f"A sample of {frames} frames in runs of {stretch} is empty. Ask for at least 1.")
    if dataset.frame_count <= frames:
        return dataset
    stretch = min(stretch, frames)
    runs = [
        (flight, start, min(stretch, len(flight.frames) - start))
        for flight in dataset.flights
        for start in range(0, len(flight.frames), stretch)
    ]
    full = [run for run in runs if run[1] == 0 or run[2] == stretch]
    if sum(length for _, _, length in full) >= frames:
        runs = full
    for count in range(-(-frames // stretch), len(runs) + 1):
        chosen = [runs[(2 * place + 1) * len(runs) // (2 * count)] for place in range(count)]
        if sum(length for _, _, length in chosen) >= frames:
            break
    flights: list[Flight] = []
    for flight, start, length in chosen:
        length = min(length, frames)
        # A recurrent model's first frame is not scored, so a run of one would be wasted.
        if length > (dataset.has_motion and stretch > 1 and bool(flights)):
            flights.append(_part(flight, start, start + length))
            frames -= length
    return replace(dataset, flights=flights)


def _part(flight: Flight, start: int, stop: int) -> Flight:
    if stop - start == len(flight.frames):
        return flight
    return Flight(f"{flight.name} [{start}-{stop - 1}]", flight.frames[start:stop])


def calibration_and_check(
    root: str | Path,
    calibration_split: str | None,
    split: str | None,
    *,
    columns: Mapping[str, str] | None = None,
    need_motion: bool = True,
    calibrate: bool = True,
) -> tuple[Dataset, Dataset]:
    """The data to calibrate on and the data to check on, whole, and with no frame in both.

    By default these are train, and val or else test. Data without such splits is divided by flight, and
    a single flight into its first and last parts. Without `calibrate` nothing is set aside, and the first
    dataset is empty.
    """
    load = partial(open_dataset, root, columns=columns, need_motion=need_motion)
    available = splits_of(root)
    if calibration_split is not None and calibrate:
        calibration = load(calibration_split)
        if split is not None:
            check = load(split)
            if shared := _names(calibration.flights) & _names(check.flights):
                raise InputError(
                    f"--calibration-split {calibration_split} and --split {split} share {len(shared)} "
                    f"frames, such as {min(shared)}. An engine is never checked on the frames that "
                    "calibrated it: give splits that do not overlap, or leave out --calibration-split."
                )
            return calibration, check
        others: list[str | None] = [name for name in ("val", "test", "train") if name in available]
        for name in others or [None]:
            if (check := _without(load(name), calibration)).flights:
                return calibration, check
        raise InputError(
            f"--calibration-split {calibration_split} leaves no frames of {root} to check on. Name others "
            "with --split, or leave out --calibration-split to have the data divided."
        )

    check = load(split or next((name for name in ("val", "test") if name in available), None))
    if not calibrate:
        return replace(check, flights=[]), check
    for name in ("train", "val", "test"):
        if name in available and (calibration := _without(load(name), check)).flights:
            return calibration, check
    if split is not None and not available:
        with suppress(InputError):  # the split's files may be all that makes this folder a dataset
            if (calibration := _without(load(None), check)).flights:
                return calibration, check
    return _divide(check, least=2 if need_motion else 1)


def _names(flights: Sequence[Flight]) -> set[str]:
    return {ref.name for flight in flights for ref in flight.frames}


def _without(dataset: Dataset, other: Dataset) -> Dataset:
    """The flights of `dataset` that share no frame with `other`."""
    taken = _names(other.flights)
    flights = [flight for flight in dataset.flights if taken.isdisjoint(_names([flight]))]
    if len(flights) == len(dataset.flights):
        return dataset
    return replace(dataset, name=f"{dataset.name} (part)", flights=flights)


def _divide(dataset: Dataset, least: int) -> tuple[Dataset, Dataset]:
    flights = [flight for flight in dataset.flights if len(flight.frames) >= least]
    if len(flights) == 1:
        count = len(flights[0].frames)
        flights = [_part(flights[0], 0, count // 2), _part(flights[0], count // 2, count)]
        note = "The flight's first half calibrates, and its second half is checked."
    else:
        note = "Every other flight calibrates, and the rest are checked."
    calibration = replace(dataset, name=f"{dataset.name} (calibration part)", flights=flights[:-1:2])
    check = _without(replace(dataset, flights=flights), calibration)
    if not check.flights or min(len(flight.frames) for flight in flights) < least:
        raise InputError(
            f"{dataset.name} has too few different frames ({dataset.frame_count}) to calibrate on some and "
            f"check on others. Give at least {2 * least}, or leave int8 out of --precision."
        )
    return calibration, replace(check, name=f"{dataset.name} (check part)", notes=(*dataset.notes, note))


def fingerprint(dataset: Dataset) -> str:
    """Equal for the same frames in the same flights, wherever they lie.

    It covers every frame's name, and the content of the first, the middle and the last frame.
    """
    digest = hashlib.sha256(repr((tuple(dataset.scoring_size), float(dataset.max_depth_m))).encode())
    for flight in dataset.flights:
        digest.update(ascii([ref.name.removeprefix("MidAir/") for ref in flight.frames]).encode())
    refs = [ref for flight in dataset.flights for ref in flight.frames]
    for place in sorted({0, len(refs) // 2, len(refs) - 1}) if refs else ():
        digest.update(_content(refs[place]))
    return digest.hexdigest()[:16]


def _content(ref: FrameRef) -> bytes:
    if ref.stored:
        return ref.stored()
    # Rendered pixels differ by rounding from one processor to another; their means hardly do.
    return cv2.resize(ref.load().image, (2, 2), interpolation=cv2.INTER_AREA).tobytes()
