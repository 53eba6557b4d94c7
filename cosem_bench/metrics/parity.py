"""The gate: does an engine, running on its own state, still do what its reference does?

A mean hides a lost wire, so near pixels, thin pixels and each class have limits of their own.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, SupportsFloat, SupportsInt, cast

import cv2
import numpy as np

from cosem_bench.errors import InputError
from cosem_bench.formats.record import Precision
from cosem_bench.formats.scores import Accuracy, Check, Parity
from cosem_bench.metrics.frames import TOO_FAR, FrameError, Prediction

_TABLE = {  # FP32, FP16, INT8; shares are fractions of 1
    "depth_rel_diff": (0.001, 0.01, 0.03),
    "near_too_far": (0.001, 0.005, 0.01),
    "thin_too_far": (0.005, 0.01, 0.03),
    "label_agreement": (0.999, 0.995, 0.99),
    "class_agreement": (0.99, 0.98, 0.9),
    "miou_lost": (0.001, 0.003, 0.01),
    "abs_rel_gained": (0.005, 0.02, 0.05),
    "class_abs_rel_gained": (0.01, 0.04, 0.1),
    "finite": (0, 0, 0),  # frames with a NaN or an infinity
    "depth_valid": (0, 0, 0),  # frames on which the two disagree
}
LIMITS: dict[str, dict[str, float]] = {
    precision: {limit: bounds[column] for limit, bounds in _TABLE.items()}
    for column, precision in enumerate(("fp32", "fp16", "int8"))
}
"""By precision, then by limit."""
AT_LEAST = ("label_agreement", "class_agreement")
"""The limits that are floors. The others are ceilings."""

DEPTH_RANGE_M = (0.5, 80.0)
NEAR_M = 10.0
THIN_M = 40.0
CLASS_ABS_REL_SLACK = 0.005  # a class that is nearly exact, such as sky, may gain this much
# With less evidence than this, a handful of pixels on an edge would decide a subset's limit.
MIN_FRAMES = 5
MIN_PIXELS = 2000
MIN_THIN_PIXELS = 200

_CLOSING = np.ones((9, 9), np.uint8)


@dataclass
class _Tally:
    """A sum over the pixels of one subset."""

    total: float = 0.0
    pixels: int = 0
    frames: int = 0

    def add(self, total: SupportsFloat, pixels: SupportsInt) -> None:
        self.total += float(total)
        self.pixels += int(pixels)
        self.frames += bool(pixels)

    @property
    def mean(self) -> float | None:
        return self.total / self.pixels if self.pixels else None


def thin_pixels(depth_m: np.ndarray) -> np.ndarray:
    """Where an (H, W) depth map is under 40 m and a 9x9 grey closing puts it over 25% farther."""
    depth_m = _clipped(depth_m)
    return (depth_m < THIN_M) & (cv2.morphologyEx(depth_m, cv2.MORPH_CLOSE, _CLOSING) > TOO_FAR * depth_m)


class Gate:
    """Compares an engine with its reference a frame at a time, in constant memory.

    A gate with nothing to compare fails, unless it is `supplementary` to one that had.
    """

    def __init__(
        self, precision: str, class_names: Sequence[str] | None = None, *, supplementary: bool = False
    ) -> None:
        if precision not in LIMITS:
            raise InputError(f"There is no gate for {precision!r}. Choose one of {', '.join(LIMITS)}.")
        self._precision = cast(Precision, precision)
        self._class_names = dict(enumerate(class_names or ()))
        self._supplementary = supplementary
        self._frames = self._non_finite = self._validity_differs = 0
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._classes: dict[int, _Tally] = defaultdict(_Tally)
        self._expected: set[str] = set()  # the overall limit of each output that the reference has
        self._incomparable: set[str] = set()  # those whose output was missing or of another shape

    def add(self, engine: Prediction | None, reference: Prediction | None) -> FrameError | None:
        """Compare one frame, and return how far its depth differs, else its labels.

        None stands for a frame that one side never gave, which fails.
        """
        if engine is None or reference is None:
            self._incomparable |= {"depth_rel_diff", "label_agreement"}
            return None
        self._frames += 1
        self._validity_differs += bool(engine.depth_valid) != bool(reference.depth_valid)
        if not (_is_finite(engine) and _is_finite(reference)):
            self._non_finite += 1
            return None
        error = None
        if reference.labels is not None:
            self._expected.add("label_agreement")
            if self._comparable("label_agreement", engine.labels, reference.labels):
                error = self._add_labels(
                    np.ravel(cast(np.ndarray, engine.labels)), np.ravel(reference.labels)
                )
        if reference.depth_m is not None:
            self._expected.add("depth_rel_diff")
            both_valid = reference.depth_valid and engine.depth_valid
            if both_valid and self._comparable("depth_rel_diff", engine.depth_m, reference.depth_m):
                error = self._add_depth(cast(np.ndarray, engine.depth_m), reference.depth_m)
        return error

    def verdict(
        self, engine_accuracy: Accuracy | None = None, reference_accuracy: Accuracy | None = None
    ) -> Parity:
        """Apply every limit. Those that need ground truth apply when both accuracies are given."""
        checks = []
        outputs = self._expected or self._incomparable or {"depth_rel_diff", "label_agreement"}
        if "depth_rel_diff" in outputs:
            checks.append(self._overall("depth_rel_diff"))
            checks.append(self._subset("near_too_far", self._tallies["near_too_far"]))
            checks.append(self._subset("thin_too_far", self._tallies["thin_too_far"], MIN_THIN_PIXELS))
        if "label_agreement" in outputs:
            checks.append(self._overall("label_agreement"))
            for label, tally in sorted(self._classes.items()):
                name = self._class_names.get(label, f"class {label}")
                checks.append(self._subset("class_agreement", tally, class_name=name))
        if engine_accuracy and reference_accuracy:
            checks += self._against_truth(engine_accuracy, reference_accuracy)
        checks.append(self._check("finite", self._non_finite, enough=self._frames > 0))
        checks.append(self._check("depth_valid", self._validity_differs, enough=self._frames > 0))
        return Parity(
            passed=all(check.status != "failed" for check in checks),
            precision=self._precision,
            frames=self._frames,
            depth_rel_diff=self._tallies["depth_rel_diff"].mean,
            label_agreement=self._tallies["label_agreement"].mean,
            checks=checks,
        )

    def _comparable(self, limit: str, engine: np.ndarray | None, reference: np.ndarray) -> bool:
        if engine is None or np.shape(engine) != np.shape(reference) or not np.size(reference):
            self._incomparable.add(limit)
            return False
        return True

    def _add_labels(self, engine: np.ndarray, reference: np.ndarray) -> FrameError:
        classes = reference.astype(np.intp)
        pixels = np.bincount(classes)
        changed = np.bincount(classes[engine != reference], minlength=len(pixels))
        for label in np.flatnonzero(pixels).tolist():
            self._classes[label].add(pixels[label] - changed[label], pixels[label])
        self._tallies["label_agreement"].add(classes.size - changed.sum(), classes.size)
        return FrameError("label_disagreement", float(changed.sum() / classes.size))

    def _add_depth(self, engine_m: np.ndarray, reference_m: np.ndarray) -> FrameError:
        engine_m, reference_m = _clipped(engine_m), _clipped(reference_m)
        difference = float((np.abs(engine_m - reference_m) / reference_m).sum(dtype=np.float64))
        self._tallies["depth_rel_diff"].add(difference, reference_m.size)
        too_far = engine_m > TOO_FAR * reference_m
        for limit, subset in (
            ("near_too_far", reference_m < NEAR_M),
            ("thin_too_far", thin_pixels(reference_m)),
        ):
            self._tallies[limit].add(np.count_nonzero(too_far & subset), np.count_nonzero(subset))
        return FrameError("depth_rel_diff", difference / reference_m.size)

    def _check(
        self,
        limit: str,
        value: float | None,
        *,
        enough: bool = True,
        class_name: str | None = None,
        slack: float = 0.0,
    ) -> Check:
        """A limit with enough evidence and no value fails."""
        bound = max(LIMITS[self._precision][limit], slack)
        holds = value is not None and (value >= bound if limit in AT_LEAST else value <= bound)
        status: Literal["passed", "failed"] = "passed" if holds else "failed"
        return Check(
            limit=limit,
            status=status if enough else "unchecked",
            bound=bound,
            value=value,
            class_name=class_name,
        )

    def _overall(self, limit: str) -> Check:
        if limit in self._incomparable:
            return self._check(limit, None)
        value = self._tallies[limit].mean
        return self._check(limit, value, enough=value is not None or not self._supplementary)

    def _subset(
        self, limit: str, tally: _Tally, min_pixels: int = MIN_PIXELS, class_name: str | None = None
    ) -> Check:
        enough = tally.frames >= MIN_FRAMES and tally.pixels >= min_pixels
        return self._check(limit, tally.mean, enough=enough, class_name=class_name)

    def _against_truth(self, engine: Accuracy, reference: Accuracy) -> list[Check]:
        checks = []
        if reference.iou_by_class:
            # Over the reference's classes for both, or one stray pixel of another would change the divisor.
            kept = engine.iou_by_class or {}
            lost = [iou - kept.get(name, 0.0) for name, iou in reference.iou_by_class.items()]
            checks.append(self._check("miou_lost", sum(lost) / len(lost)))
        if reference.abs_rel is not None:
            gained = _gain(engine.abs_rel, reference.abs_rel, max(reference.abs_rel, 1e-6))
            checks.append(self._check("abs_rel_gained", gained))
        for name, abs_rel in (reference.abs_rel_by_class or {}).items():
            scale = max(abs_rel, 0.001)  # below this the slack decides
            gained = _gain((engine.abs_rel_by_class or {}).get(name), abs_rel, scale)
            enough = (reference.pixels_by_class or {}).get(name, 0) >= MIN_PIXELS
            enough &= (reference.frames_by_class or {}).get(name, reference.frames) >= MIN_FRAMES
            slack = CLASS_ABS_REL_SLACK / scale
            checks.append(
                self._check("class_abs_rel_gained", gained, enough=enough, class_name=name, slack=slack)
            )
        return checks


def gate(
    engine_frames: Iterable[Prediction],
    reference_frames: Iterable[Prediction],
    precision: str,
    class_names: Sequence[str] | None = None,
) -> Parity:
    """The verdict on two streams of objects with `depth_m`, `labels` and `depth_valid`."""
    streaming = Gate(precision, class_names)
    for engine, reference in zip_longest(engine_frames, reference_frames):
        streaming.add(engine, reference)
    return streaming.verdict()


def share_used(check: Check) -> float:
    """How much of a limit was used: 0 for an exact engine, and over 1 for one that fails it."""
    if check.status == "unchecked":
        return 0.0
    if check.value is None or not check.bound:
        return 0.0 if check.status == "passed" else float("inf")
    return (
        (1 - check.value) / (1 - check.bound)
        if check.limit in AT_LEAST
        else max(check.value, 0) / check.bound
    )


def worst_flight_share(engine: Accuracy | None, reference: Accuracy | None, precision: str) -> float:
    """The most of `abs_rel_gained` that any one flight uses; 0 without true depth."""
    ours, theirs = ((each and each.by_flight) or [] for each in (engine, reference))
    before = {flight.name: flight.abs_rel for flight in theirs}
    gains = [_gain(flight.abs_rel, was, was) for flight in ours if (was := before.get(flight.name))]
    return max([0.0, *filter(None, gains)]) / LIMITS[precision]["abs_rel_gained"]


def combined(parities: Sequence[Parity]) -> Parity:
    """One verdict of several: it passes if all do, and its two headline figures are the worst."""
    differences = [parity.depth_rel_diff for parity in parities if parity.depth_rel_diff is not None]
    agreements = [parity.label_agreement for parity in parities if parity.label_agreement is not None]
    return Parity(
        passed=all(parity.passed for parity in parities),
        precision=max((parity.precision for parity in parities), key=list(LIMITS).index),
        frames=sum(parity.frames for parity in parities),
        depth_rel_diff=max(differences, default=None),
        label_agreement=min(agreements, default=None),
        checks=[check for parity in parities for check in parity.checks],
        restart_every=next((parity.restart_every for parity in parities if parity.restart_every), None),
    )


def with_non_finite(parity: Parity, frames: int) -> Parity:
    """The verdict once non-finite frames outside the gate's own are counted against it."""
    if not frames:
        return parity
    check = Check(limit="finite", status="failed", bound=LIMITS[parity.precision]["finite"], value=frames)
    return parity.model_copy(update={"passed": False, "checks": [*parity.checks, check]})


def _clipped(depth_m: np.ndarray) -> np.ndarray:
    depth_m = np.asarray(depth_m, np.float32)
    return depth_m.reshape(-1, depth_m.shape[-1]).clip(*DEPTH_RANGE_M)


def _is_finite(frame: Prediction) -> bool:
    arrays = [array for array in (frame.depth_m, frame.labels) if array is not None]
    return not getattr(frame, "non_finite", False) and all(np.isfinite(array).all() for array in arrays)


def _gain(engine: float | None, reference: float, scale: float) -> float | None:
    return None if engine is None else (engine - reference) / scale
