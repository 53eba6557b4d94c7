"""`score`: the accuracy of any model's saved predictions; and saving an engine's in that form."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.frames import Dataset, Frame
from cosem_bench.errors import InputError
from cosem_bench.formats.predictions import (
    SavedPrediction,
    prediction_path,
    read_prediction,
    write_prediction,
)
from cosem_bench.formats.result import EngineInfo, Result
from cosem_bench.metrics import Scorer
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.runtime.pipeline import Output
from cosem_bench.workflows.evaluate import Keep, data_info, frames_of
from cosem_bench.workflows.worst_frames import WorstFrames


def score(
    data: Path,
    predictions: Path,
    *,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    classes: Sequence[str] | None = None,
    progress: Progress = silent,
) -> Result:
    """Score every frame that has a prediction. Labels name `classes`, else those saved, else the data's."""
    dataset = open_dataset(data, split, columns=columns, need_motion=False)
    info, notes = data_info(dataset), list(dataset.notes)
    missing = _missing(dataset, predictions)
    scorer, worst, saved_names, unlabelled = Scorer(info), WorstFrames(), None, True

    for frame in frames_of(dataset, "Scoring", progress):
        if frame.name in missing:
            continue
        path = prediction_path(predictions, frame.name)
        saved = read_prediction(path)
        if saved.labels is not None and unlabelled:
            saved_names, unlabelled = saved.class_names, False
            scorer.name_classes(classes or saved_names or dataset.class_names)
            if dataset.class_names and not (classes or saved_names):
                notes.append(f"Labels were taken to be the data's classes: {', '.join(dataset.class_names)}.")
        if saved.labels is not None and saved.class_names != saved_names:
            raise InputError(
                f"{path} has other class_names than the files before it. Score one model's files."
            )
        try:
            _refuse_transposed(saved, dataset.scoring_size)
            worst.offer(scorer.add(frame, saved), frame, saved, None)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    accuracy = scorer.accuracy()
    if accuracy is None:
        raise InputError(
            f"{dataset.name} has no true depth or labels to score against. Choose data that has."
        )
    # A recurrent model saves no first frames. Leaving out any other makes this another set of data.
    skipped = [ref.name for flight in dataset.flights for ref in _later(flight.frames) if ref.name in missing]
    if skipped:
        accuracy.left_out.append(f"{len(skipped)} frames have no prediction, such as {skipped[0]}.")
        info.fingerprint = hashlib.sha256("\n".join([info.fingerprint, *skipped]).encode()).hexdigest()
        info.name, info.frames = f"{info.name}, in part", info.frames - len(skipped)
    return Result(
        engine=EngineInfo(name=predictions.resolve().name),
        environment=describe_environment(None),
        data=info,
        accuracy=accuracy,
        worst_frames=worst.pictures(),
        notes=notes,
    )


def saving_to(folder: Path, dataset: Dataset, root: Path | None, class_names: Sequence[str] | None) -> Keep:
    """What saves each scored frame. Earlier predictions for this data go, lest two models' be mixed."""
    if root and folder.resolve().is_relative_to(root.resolve()):
        raise InputError(f"{folder} is inside the dataset, which is never written to. Choose another folder.")
    paths = [prediction_path(folder, ref.name) for flight in dataset.flights for ref in flight.frames]
    folder.mkdir(parents=True, exist_ok=True)
    cleared = False

    def keep(frame: Frame, output: Output) -> None:
        nonlocal cleared
        if not cleared:  # only now, so that a run that fails early leaves them alone
            for path in paths:
                path.unlink(missing_ok=True)
            cleared = True
        saved = SavedPrediction(output.depth_m, output.labels, output.depth_valid, class_names=class_names)
        write_prediction(prediction_path(folder, frame.name), saved)

    return keep


def _refuse_transposed(saved: SavedPrediction, scoring_size: tuple[int, int]) -> None:
    """Any shape is stretched to fit, so swapped axes would score as a bad model."""
    width, height = scoring_size
    for array in (saved.depth_m, saved.labels):
        if array is not None and width > height and array.shape[0] > array.shape[1]:
            raise InputError(
                f"Shape {array.shape} looks transposed for {width}x{height} data. Save it as (H, W)."
            )


def _missing(dataset: Dataset, folder: Path) -> set[str]:
    """The names of the frames that have no prediction."""
    names = [ref.name for flight in dataset.flights for ref in flight.frames]
    missing = {name for name in names if not prediction_path(folder, name).is_file()}
    if missing == set(names):
        raise InputError(
            f"{folder} holds no prediction for {dataset.name}. It must mirror the dataset, with a file "
            f"such as {prediction_path(folder, names[-1])}."
        )
    return missing


def _later(frames: Sequence) -> list:
    """All of a flight but its first frame; a lone image, which no recurrent model could use, is kept."""
    return list(frames)[len(frames) > 1 :]
