"""Recording a bundle's clip, and gating an engine on it. Export and `run` gate with this same code."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cosem_bench.data.frames import Dataset, Flight, Frame, FrameRef
from cosem_bench.formats.clip import Clip, ClipArrays, ClipEntry, write_clip
from cosem_bench.formats.predictions import SavedPrediction
from cosem_bench.formats.scores import Accuracy, DataInfo
from cosem_bench.metrics import Gate, Scorer
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.runtime.replay import fly, is_scored, restarted
from cosem_bench.workflows.evaluate import Evaluation, check_frames, data_info, frames_of, marked

__all__ = ["check_on_clip", "clip_dataset", "data_info", "record_clip"]


def record_clip(
    path: Path,
    dataset: Dataset,
    reference: Pipeline,
    class_names: Sequence[str] | None,
    restart_every: int | None = None,
    progress: Progress = silent,
    stage: str = "Running the reference",
) -> tuple[DataInfo, Accuracy | None]:
    """Write every frame of a dataset with the reference's output. Returns the reference's accuracy too."""
    info = data_info(dataset)
    scorer = Scorer(info, class_names)

    def recorded() -> Iterator[tuple[ClipEntry, ClipArrays]]:
        for frame in frames_of(dataset, stage, progress):
            flown = restarted(frame, restart_every)
            output = fly(reference, flown)
            if is_scored(reference, flown):
                scorer.add(flown, output)
            image, intrinsics = reference.prepare(frame.image, frame.intrinsics, frame.lens)
            entry = ClipEntry(
                name=frame.name,
                flight=frame.flight,
                index=frame.index,
                rotation_wxyz=_listed(frame.rotation_wxyz),
                translation_m=_listed(frame.translation_m),
                intrinsics=_listed(intrinsics),
                depth_valid=output.depth_valid,
                non_finite=output.non_finite,
            )
            true_m = frame.depth_m
            if true_m is not None:  # clipped as scoring does, which makes the sky small to store
                true_m = np.nan_to_num(true_m).clip(0, info.max_depth_m).astype(np.float32)
            yield entry, ClipArrays(image, true_m, frame.labels, output.depth_m, output.labels)

    write_clip(path, reference.size, info.scoring_size, recorded())
    return info, scorer.accuracy()


def check_on_clip(
    pipeline: Pipeline,
    clip_path: Path,
    info: DataInfo,
    precision: str,
    class_names: Sequence[str] | None,
    restart_every: int | None = None,
    progress: Progress = silent,
    stage: str = "Checking on the clip",
) -> Evaluation:
    """Gate and score an engine on a clip."""

    def pairs(clip: Clip) -> Iterator[tuple[Frame, SavedPrediction]]:
        for number, entry in enumerate(clip.entries):
            progress(stage, number, len(clip.entries))
            arrays = clip.arrays(number)
            frame = restarted(_frame(entry, arrays), restart_every)
            yield frame, SavedPrediction(arrays.depth_m, arrays.labels, entry.depth_valid, entry.non_finite)

    with _opened(clip_path, info) as clip:
        found = check_frames(pipeline, pairs(clip), Gate(precision, class_names), info, class_names)
    return replace(found, parity=marked(found.parity, "clip", restart_every))


@contextmanager
def clip_dataset(clip_path: Path, info: DataInfo) -> Iterator[Dataset]:
    """A clip's frames and truth, to be read like any dataset while the block lasts."""
    with _opened(clip_path, info) as clip:

        def load(number: int) -> Frame:
            return _frame(clip.entries[number], clip.arrays(number))

        flights: list[tuple[str, list[FrameRef]]] = []
        for number, entry in enumerate(clip.entries):
            if entry.index == 0:
                flights.append((entry.flight, []))
            flights[-1][1].append(FrameRef(entry.name, partial(load, number)))
        yield Dataset(
            name=info.name,
            flights=[Flight(*flight) for flight in flights],
            scoring_size=info.scoring_size,
            has_motion=all(entry.translation_m for entry in clip.entries if entry.index),
            rate_hz=info.rate_hz,
        )


@contextmanager
def _opened(path: Path, info: DataInfo) -> Iterator[Clip]:
    with closing(Clip(path)) as clip:
        if (len(clip.entries), clip.scoring_size) != (info.frames, info.scoring_size) or clip.entries[
            0
        ].index:
            raise clip.refusal("its frames are not those that the manifest describes")
        yield clip


def _frame(entry: ClipEntry, arrays: ClipArrays) -> Frame:
    rotation, translation, intrinsics = (
        None if numbers is None else np.array(numbers)
        for numbers in (entry.rotation_wxyz, entry.translation_m, entry.intrinsics)
    )
    return Frame(
        entry.name,
        entry.flight,
        entry.index,
        arrays.image,
        rotation,
        translation,
        intrinsics,
        depth_m=arrays.true_depth_m,
        labels=arrays.true_labels,
    )


def _listed(numbers: np.ndarray | None) -> tuple | None:
    return None if numbers is None else tuple(numbers.tolist())
