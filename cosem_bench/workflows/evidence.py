"""The untimed passes of a run: the gates, the accuracy, and the full model's accuracy to set it against."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cosem_bench.data.frames import Dataset, Frame
from cosem_bench.formats.bundle import Bundle
from cosem_bench.formats.manifest import CLIP
from cosem_bench.formats.result import WorstFrame
from cosem_bench.formats.scores import Accuracy, DataInfo, Parity
from cosem_bench.metrics.parity import Gate, combined, with_non_finite
from cosem_bench.progress import Progress
from cosem_bench.runtime.replay import Engine, delivered, fly, restarted
from cosem_bench.runtime.timing import Trace
from cosem_bench.workflows.clip import check_on_clip
from cosem_bench.workflows.evaluate import Evaluation, Keep, check_frames, frames_of, marked, score_frames
from cosem_bench.workflows.subject import Subject


@dataclass(frozen=True)
class Source:
    """The frames that a result is about."""

    kind: Literal["data", "clip", "synthetic"]
    dataset: Dataset
    info: DataInfo
    bundle: Bundle | None = None  # whose clip it is


class Evidence:
    """Call `check_on_clips`, then `complete`, then read the attributes."""

    def __init__(
        self,
        engine: Engine,
        subjects: Sequence[Subject],
        source: Source,
        classes: Sequence[str] | None,
        progress: Progress,
    ) -> None:
        self.parity: Parity | None = None
        self.accuracy: Accuracy | None = None
        self.full_model_accuracy: Accuracy | None = None
        self.worst_frames: list[WorstFrame] = []
        self.notes: list[str] = []
        self.keep: Keep | None = None
        named = source.dataset if source.kind == "data" else None
        labelling = next((subject for subject in subjects if subject.pipeline.has_labels), None)
        self.class_names = labelling.class_names(classes, named, self.notes) if labelling else None

        self._engine, self._subjects, self._source, self._progress = engine, subjects, source, progress
        self._on_clips: list[Evaluation] = []
        self._on_data: list[Evaluation] = []
        self._pattern: bytes | None = None  # of frames delivered, if any was dropped
        self._non_finite = 0

    def check_on_clips(self) -> None:
        for subject in self._subjects:
            bundle, precision = subject.pipeline.bundle, subject.info.precision
            if bundle and precision:
                manifest = bundle.manifest
                self._on_clips.append(
                    check_on_clip(
                        subject.pipeline,
                        bundle.verified(CLIP),
                        manifest.clip,
                        precision,
                        manifest.model.class_names,
                        manifest.restart_every,
                        self._progress,
                    )
                )

    def complete(self, trace: Trace, with_pytorch: bool) -> None:
        """Score the frames that the timed pass delivered, and give the verdict."""
        self._non_finite = trace.non_finite
        if trace.fps and 0 < len(trace.steps) < trace.offered:
            self._pattern = trace.delivered()
        if self._source.kind == "synthetic":
            self.notes.append("It was timed on synthetic frames and not scored. Name --data to score it.")
        elif trace.interrupted:
            self.notes.append("The run was interrupted while timing, so what comes after that was left out.")
        elif self._source.kind == "clip":
            self._score_clip()
        else:
            self._score_data(with_pytorch)
        if self._pattern and self.accuracy and trace.offered < self._source.info.frames:
            self.notes.append(
                f"The drops among the {trace.offered} frames offered were repeated to score the rest."
            )
        self._decide()

    def _frames(self, stage: str, restart_every: int | None = None) -> Iterator[Frame]:
        frames = frames_of(self._source.dataset, stage, self._progress)
        return delivered((restarted(frame, restart_every) for frame in frames), self._pattern)

    def _score(self, restart_every: int | None = None) -> None:
        frames = self._frames("Scoring", restart_every)
        scored = score_frames(self._engine, frames, self._source.info, self.class_names, self.keep)
        self.accuracy, self.worst_frames = scored.accuracy, scored.worst_frames
        self._non_finite += scored.non_finite

    def _score_clip(self) -> None:
        assert self._source.bundle is not None
        manifest, alone = self._source.bundle.manifest, len(self._subjects) == 1
        same_classes = self.class_names == manifest.model.class_names
        if alone and same_classes and self._on_clips and not (self._pattern or self.keep):
            self.accuracy = self._on_clips[0].accuracy
        else:
            self._score(manifest.restart_every)
        if alone and same_classes and not self._pattern:  # the manifest knows of no drops
            own = manifest.reference_accuracy if manifest.model.is_full else None
            self.full_model_accuracy = manifest.full_model_accuracy or own

    def _score_data(self, with_pytorch: bool) -> None:
        subject, alone = self._subjects[0], len(self._subjects) == 1
        # The gate's pass gives the accuracy too, unless it restarts flights, which a real flight does not.
        shared = alone and not (subject.bundle and subject.bundle.manifest.restart_every)
        for each in self._subjects:
            self._check_on_data(each, with_pytorch, self.keep if shared else None)
        if shared and self._on_data:
            self.accuracy, in_pytorch = self._on_data[0].accuracy, self._on_data[0].reference_accuracy
        else:
            self._score()
            in_pytorch = self.accuracy if subject.info.is_reference else None
        if not (alone and self.accuracy and subject.info.model):
            return
        if subject.info.model.is_full and in_pytorch:
            self.full_model_accuracy = in_pytorch
        elif with_pytorch and (full := subject.pytorch(full=True)):
            with full:
                frames = self._frames("Scoring the full model")
                scored = score_frames(full, frames, self._source.info, self.class_names)
            self.full_model_accuracy = scored.accuracy

    def _check_on_data(self, subject: Subject, with_pytorch: bool, keep: Keep | None) -> None:
        bundle, precision = subject.pipeline.bundle, subject.info.precision
        if not (bundle and precision):
            return
        reference = subject.pytorch() if with_pytorch else None
        if reference is None:
            self.notes.append(
                f"{subject.info.name} was gated on its clip alone. "
                "The gate on --data needs PyTorch and the bundle's weights, and no --no-reference."
            )
            return
        every, gate = bundle.manifest.restart_every, Gate(precision, self.class_names, supplementary=True)
        with reference:
            pairs = ((frame, fly(reference, frame)) for frame in self._frames("Checking on the data", every))
            found = check_frames(subject.pipeline, pairs, gate, self._source.info, self.class_names, keep)
        self._on_data.append(replace(found, parity=marked(found.parity, "data", every)))

    def _decide(self) -> None:
        gated = self._on_clips + self._on_data
        if gated:
            self.parity = with_non_finite(combined([found.parity for found in gated]), self._non_finite)
            # Show the frames behind a failure first, then those of the data that the result is about.
            failed = [found for found in gated if not found.parity.passed]
            compared = failed or self._on_data or (self._on_clips if self._source.kind == "clip" else [])
            self.worst_frames = compared[0].worst_frames if compared else self.worst_frames
        elif self._non_finite:
            self.notes.append(f"The engine gave NaN or infinity on {self._non_finite} frames. Do not fly it.")
            ungated = Parity(passed=True, precision=self._subjects[0].info.precision or "fp32", frames=0)
            self.parity = with_non_finite(ungated, self._non_finite)
        for subject in self._subjects:
            if subject.is_unchecked:
                self.notes.append(
                    f"{subject.info.name} was not checked, because it is in no bundle. "
                    "Run it from the folder that `cosem-bench export` wrote."
                )
                if self.parity and self.parity.passed:
                    self.parity = None  # one engine's pass says nothing of the other
