"""Recorded frames through an engine: all of them, or those that a busy engine would have been given."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cosem_bench.data.frames import Frame
from cosem_bench.data.motion import compose
from cosem_bench.errors import InputError
from cosem_bench.runtime.pipeline import Output, Pipeline

_NO_TURN, _NO_MOVE = np.array([1.0, 0, 0, 0]), np.zeros(3)


class InTurn:
    """Two engines run one after the other on each frame, as one: one gives depth, the other labels."""

    def __init__(self, first: Pipeline, second: Pipeline) -> None:
        if (first.has_depth and second.has_depth) or (first.has_labels and second.has_labels):
            raise InputError(
                f"{first.engine.name} and {second.engine.name} both give depth, or both labels. "
                "With --then, name one engine for depth and one for labels."
            )
        self._pipelines = first, second
        self.recurrent = first.recurrent or second.recurrent

    def step(self, *frame: object) -> Output:
        first, second = (pipeline.step(*frame) for pipeline in self._pipelines)  # type: ignore[arg-type]
        depth, labels = (first, second) if second.depth_m is None else (second, first)
        return replace(depth, labels=labels.labels, non_finite=first.non_finite or second.non_finite)

    def reset(self) -> None:
        for pipeline in self._pipelines:
            pipeline.reset()

    def last_times_ms(self) -> dict[str, float]:
        first, second = (pipeline.last_times_ms() for pipeline in self._pipelines)
        return {part: first.get(part, 0.0) + second.get(part, 0.0) for part in first | second}


Engine = Pipeline | InTurn


def begin(engine: Engine, frame: Frame) -> tuple:
    """Reset the engine if the frame starts a flight, and return the arguments of its `step`."""
    if frame.index == 0:
        engine.reset()
        return frame.image, _NO_TURN, _NO_MOVE, frame.intrinsics, frame.lens
    return frame.image, frame.rotation_wxyz, frame.translation_m, frame.intrinsics, frame.lens


def fly(engine: Engine, frame: Frame) -> Output:
    try:
        return engine.step(*begin(engine, frame))
    except InputError as error:
        raise InputError(f"At {frame.name}: {error}") from error


def is_scored(engine: Engine, frame: Frame) -> bool:
    """A recurrent model has nothing to match a flight's first frame with."""
    return frame.index > 0 or not engine.recurrent


def restarted(frame: Frame, every: int | None) -> Frame:
    """The frame as it is when its flight starts anew at each multiple of `every`."""
    return replace(frame, index=frame.index % every) if every else frame


def after_drop(dropped: Frame | None, frame: Frame) -> Frame:
    """A frame as an engine must take it that never saw `dropped`, the one before."""
    if dropped is None:
        return frame
    if 0 in (dropped.index, frame.index):
        return replace(frame, index=0)
    earlier = dropped.rotation_wxyz, dropped.translation_m
    later = frame.rotation_wxyz, frame.translation_m
    if any(part is None for part in (*earlier, *later)):
        return frame
    rotation, translation = compose(*earlier, *later)  # type: ignore[arg-type]
    return replace(frame, rotation_wxyz=rotation, translation_m=translation)


def delivered(frames: Iterable[Frame], pattern: Sequence[int] | None) -> Iterator[Frame]:
    """The frames at which a repeating pattern is true, with the motion of the others composed into them."""
    dropped = None
    for number, frame in enumerate(frames):
        frame = after_drop(dropped, frame)
        dropped = frame if pattern and not pattern[number % len(pattern)] else None
        if not dropped:
            yield frame
