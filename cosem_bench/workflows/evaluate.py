"""One untimed pass of an engine over frames: its accuracy, and its parity where there is a reference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from cosem_bench.data.frames import Dataset, Frame
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.sampling import fingerprint
from cosem_bench.formats.result import WorstFrame
from cosem_bench.formats.scores import Accuracy, DataInfo, Parity
from cosem_bench.metrics import Gate, Scorer
from cosem_bench.metrics.frames import Prediction
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.pipeline import Output, Pipeline
from cosem_bench.runtime.replay import Engine, fly, is_scored, restarted
from cosem_bench.workflows.worst_frames import WorstFrames

Keep = Callable[[Frame, Output], None]
"""Called with each frame that is scored, and the engine's output for it."""


@dataclass(frozen=True)
class Scored:
    accuracy: Accuracy | None
    worst_frames: list[WorstFrame]
    non_finite: int  # frames


@dataclass(frozen=True)
class Evaluation:
    accuracy: Accuracy | None
    worst_frames: list[WorstFrame]  # against the reference
    parity: Parity
    reference_accuracy: Accuracy | None


def data_info(dataset: Dataset) -> DataInfo:
    return DataInfo(
        name=dataset.name,
        fingerprint=fingerprint(dataset),
        flights=len(dataset.flights),
        frames=dataset.frame_count,
        scoring_size=dataset.scoring_size,
        max_depth_m=dataset.max_depth_m,
        class_names=list(dataset.class_names) if dataset.class_names else None,
        thin_first=list(dataset.thin_first),
        rate_hz=dataset.rate_hz,
    )


def frames_of(dataset: Dataset, stage: str, progress: Progress) -> Iterator[Frame]:
    """Every frame, decoded ahead, with progress."""
    total = dataset.frame_count
    with closing(read_frames(dataset)) as frames:
        for done, frame in enumerate(frames):
            progress(stage, done, total)
            yield frame


def score_frames(
    engine: Engine,
    frames: Iterable[Frame],
    info: DataInfo,
    class_names: Sequence[str] | None,
    keep: Keep | None = None,
) -> Scored:
    scorer, worst, non_finite = Scorer(info, class_names), WorstFrames(), 0
    for frame in frames:
        output = fly(engine, frame)
        non_finite += output.non_finite
        if is_scored(engine, frame):
            worst.offer(scorer.add(frame, output), frame, output, None)
            if keep:
                keep(frame, output)
    return Scored(scorer.accuracy(), worst.pictures(), non_finite)


def check_frames(
    engine: Pipeline,
    pairs: Iterable[tuple[Frame, Prediction]],
    gate: Gate,
    info: DataInfo,
    class_names: Sequence[str] | None,
    keep: Keep | None = None,
) -> Evaluation:
    """Gate and score an engine on frames that come with the reference's output."""
    scorer, reference_scorer, worst = Scorer(info, class_names), Scorer(info, class_names), WorstFrames()
    for frame, reference in pairs:
        output = fly(engine, frame)
        worst.offer(gate.add(output, reference), frame, output, reference)
        if is_scored(engine, frame):
            scorer.add(frame, output)
            reference_scorer.add(frame, reference)
            if keep:
                keep(frame, output)
    accuracy, reference_accuracy = scorer.accuracy(), reference_scorer.accuracy()
    parity = gate.verdict(accuracy, reference_accuracy)
    return Evaluation(accuracy, worst.pictures(), parity, reference_accuracy)


def score_pipeline(
    pipeline: Engine,
    dataset: Dataset,
    class_names: Sequence[str] | None,
    restart_every: int | None = None,
    progress: Progress = silent,
    stage: str = "Scoring",
) -> Accuracy | None:
    """The accuracy of an engine on a dataset; None if that has no truth."""
    frames = (restarted(frame, restart_every) for frame in frames_of(dataset, stage, progress))
    return score_frames(pipeline, frames, data_info(dataset), class_names).accuracy


def marked(parity: Parity, on: str, restart_every: int | None) -> Parity:
    """The verdict, saying which frames it is of."""
    checks = [check.model_copy(update={"on": on}) for check in parity.checks]
    return parity.model_copy(update={"checks": checks, "restart_every": restart_every})
