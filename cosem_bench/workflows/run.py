"""`run`: time an engine, check it and score it, each in a pass of its own.

The order matters. The clip comes first, so that an interrupted soak is still checked, and PyTorch last, so
that it is in no figure of time, power or memory.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.frames import Dataset
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.errors import InputError
from cosem_bench.formats.manifest import CLIP
from cosem_bench.formats.result import Result
from cosem_bench.formats.scores import DataInfo
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.runtime.replay import Engine, InTurn
from cosem_bench.runtime.timing import Clock, Schedule
from cosem_bench.workflows.clip import clip_dataset
from cosem_bench.workflows.evaluate import data_info
from cosem_bench.workflows.evidence import Evidence, Source
from cosem_bench.workflows.measure import Bench
from cosem_bench.workflows.score import saving_to
from cosem_bench.workflows.subject import Subject, find_engine, is_graph, open_subject

SYNTHETIC_FRAMES = 16
SAME_RATE = 0.02  # 29.97 frames a second is 30


def run(
    engine: str | Path,
    *,
    then: str | Path | None = None,
    data: Path | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    size: tuple[int, int] | None = None,
    exit_level: int | None = None,
    classes: Sequence[str] | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    cuda: Literal["cuda-bindings", "pycuda"] = "cuda-bindings",
    allow_failed: bool = False,
    frames: int | None = None,
    duration_s: float | None = None,
    fps: float | None = None,
    profile: bool = False,
    reference: bool = True,
    save_predictions: Path | None = None,
    progress: Progress = silent,
    clock: Clock = time.perf_counter,
    sleep: Callable[[float], None] = time.sleep,
) -> Result:
    """The options are those of `cosem-bench run`. `clock` and `sleep` are what the timed pass uses."""
    schedule = Schedule(frames, duration_s, fps)
    if data is None and (split or columns):
        raise InputError("--split and --columns describe a dataset. Name it with --data.")
    if then and profile:
        raise InputError("--profile takes one engine. Profile each without --then.")
    paths = [find_engine(name) for name in (engine, then) if name is not None]
    scoring_size = None
    if data and not all(map(is_graph, paths)):
        scoring_size = open_dataset(data, split, columns=columns, need_motion=False).scoring_size

    with ExitStack() as stack:
        progress("Opening the engine", 0, 0)
        bench, subjects = Bench(clock, sleep, progress), []
        for path in paths:
            subject = open_subject(
                path,
                size=size,
                exit_level=exit_level,
                scoring_size=scoring_size,
                device=device,
                cuda=cuda,
                allow_failed=allow_failed,
            )
            stack.enter_context(subject.pipeline)
            subjects.append(subject)
        pipelines = [subject.pipeline for subject in subjects]
        flown: Engine = InTurn(*pipelines) if then else pipelines[0]
        bench.opened(flown, pipelines)
        if profile:
            from cosem_bench.runtime.profiling import check_profilable

            check_profilable(pipelines[0].runner)

        given = open_dataset(data, split, columns=columns, need_motion=flown.recurrent) if data else None
        source = _source(subjects, given, stack)
        evidence = Evidence(flown, subjects, source, classes, progress)
        if save_predictions:
            if source.kind == "synthetic":
                raise InputError("--save-predictions needs frames to predict. Name them with --data.")
            evidence.keep = saving_to(save_predictions, source.dataset, data, evidence.class_names)

        bench.load(source.dataset)
        evidence.check_on_clips()
        measured = bench.measure(schedule)
        trace = measured.trace
        layers = bench.profile() if profile and not trace.interrupted else None
        evidence.complete(trace, with_pytorch=reference)

    return Result(
        engine=subjects[0].info,
        then=subjects[1].info if then else None,
        environment=describe_environment(subjects[0].info.runner),
        data=source.info,
        latency=measured.latency,
        parity=evidence.parity,
        accuracy=evidence.accuracy,
        full_model_accuracy=evidence.full_model_accuracy,
        memory=measured.memory,
        camera_feed=measured.camera_feed,
        telemetry=measured.telemetry,
        profile=layers,
        worst_frames=evidence.worst_frames,
        interrupted=trace.interrupted,
        notes=[*source.dataset.notes, *evidence.notes, *measured.notes, *_rate_notes(fps, source.info)],
    )


def _source(subjects: Sequence[Subject], given: Dataset | None, stack: ExitStack) -> Source:
    """The data that was named, else a bundle's clip, else synthetic frames that are only timed."""
    if given:
        return Source("data", given, data_info(given))
    # A stateless engine's clip may lack the motion that the other engine needs.
    for subject in sorted(subjects, key=lambda subject: not subject.pipeline.recurrent):
        if bundle := subject.bundle:
            info = bundle.manifest.clip
            return Source(
                "clip", stack.enter_context(clip_dataset(bundle.verified(CLIP), info)), info, bundle
            )
    dataset = synthetic_dataset([0], SYNTHETIC_FRAMES, subjects[0].pipeline.size, hover=False)
    return Source("synthetic", dataset, data_info(dataset))


def _rate_notes(fps: float | None, data: DataInfo) -> list[str]:
    if fps is None or (data.rate_hz and abs(fps / data.rate_hz - 1) <= SAME_RATE):
        return []
    if not data.rate_hz:
        return [
            f"The data's frame rate is unknown, so at {fps:g} fps the drone may not fly at its real speed."
        ]
    return [
        f"The data was recorded at {data.rate_hz:g} frames a second and fed at {fps:g}, "
        f"as if the drone flew {fps / data.rate_hz:.3g} times as fast."
    ]
