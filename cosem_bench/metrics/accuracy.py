"""Accuracy against ground truth, a frame at a time, in memory that grows only with the flights."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from cosem_bench.errors import InputError
from cosem_bench.formats.scores import Accuracy, Bin, DataInfo, FlightScore
from cosem_bench.metrics import intervals
from cosem_bench.metrics.frames import TOO_FAR, FrameError, Prediction, Truth, resized

MIN_PREDICTION_M = 0.001
RANGE_EDGES_M = (0, 5, 10, 20, 40)
BASELINE_EDGES_M = (0, 0.5, 1, 2, 4)
POSITION_EDGES = (0, 2, 4, 8, 16, 64)

_BLOCK_PX = 65_024  # so that every intermediate array stays in cache, and a count fits 16 bits


@dataclass
class _Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass
class _Flight:
    abs_rel: _Mean = field(default_factory=_Mean)
    overlap_px: np.ndarray | None = None  # (2, classes): intersection, union


class Scorer:
    """Scores every frame that it is given; the caller leaves out a recurrent model's first.

    `class_names` are the model's. Its labels are scored only if they name the data's classes, in any order.
    """

    def __init__(self, data: DataInfo, class_names: Sequence[str] | None = None) -> None:
        self._data = data
        self._classes = data.class_names or []
        self.name_classes(class_names)
        self._counts: Counter[str] = Counter()
        self._means: dict[str, _Mean] = defaultdict(_Mean)
        self._by_baseline: dict[int, _Mean] = defaultdict(_Mean)
        self._by_position: dict[int, _Mean] = defaultdict(_Mean)
        self._flights: dict[str, _Flight] = defaultdict(_Flight)
        self._squared_error_m2 = 0.0
        # Pixels, relative error and pixels put too far, by true class (the last is for none) and range.
        self._cells = np.zeros((3, len(self._classes) + 1, len(RANGE_EDGES_M)))
        self._pixels, self._rel_error, self._too_far = self._cells
        self._frames_by_class = np.zeros(len(self._classes) + 1, np.int64)

    def name_classes(self, class_names: Sequence[str] | None) -> None:
        """Set the model's classes, where they are known only once its first labels have been read."""
        self._model_classes = class_names
        self._to_true_class = _matching(class_names, self._classes)

    def add(self, truth: Truth, prediction: Prediction) -> FrameError | None:
        """Score one frame, and return its AbsRel, else its share of wrong labels."""
        depth_m = prediction.depth_m if prediction.depth_valid else None
        self._counts.update(
            frames=1,
            true_depth=truth.depth_m is not None,
            true_labels=truth.labels is not None,
            depth_output=prediction.depth_m is not None,
            depth=depth_m is not None,
            labels=prediction.labels is not None,
        )
        error = None
        if truth.labels is not None and prediction.labels is not None and self._to_true_class is not None:
            error = self._add_labels(truth.flight, truth.labels, prediction.labels, self._to_true_class)
        if truth.depth_m is not None and depth_m is not None:
            abs_rel = self._add_depth(truth.depth_m, truth.labels, depth_m)
            if abs_rel is not None:
                self._flights[truth.flight].abs_rel.add(abs_rel)
                self._by_position[bisect_right(POSITION_EDGES, truth.index) - 1].add(abs_rel)
                if baseline_m := getattr(prediction, "baseline_m", None):
                    self._by_baseline[bisect_right(BASELINE_EDGES_M, baseline_m) - 1].add(abs_rel)
                error = FrameError("abs_rel", abs_rel)
        return error

    def accuracy(self) -> Accuracy | None:
        """The scores so far; None if no frame had any truth."""
        counts = self._counts
        if not (counts["true_depth"] or counts["true_labels"]):
            return None
        flights = [
            FlightScore(
                name=name,
                depth_frames=flight.abs_rel.count,
                abs_rel=flight.abs_rel.value,
                intersection_px=None if flight.overlap_px is None else flight.overlap_px[0].tolist(),
                union_px=None if flight.overlap_px is None else flight.overlap_px[1].tolist(),
            )
            for name, flight in self._flights.items()
        ]
        return Accuracy(
            frames=counts["frames"],
            frames_without_depth=counts["frames"] - counts["depth"] if counts["depth_output"] else 0,
            by_flight=flights or None,
            abs_rel_interval=intervals.abs_rel_interval(flights),
            miou_interval=intervals.miou_interval(flights),
            left_out=self._left_out(),
            **self._depth_scores(),
            **self._label_scores(),
        )

    def _add_labels(
        self, flight: str, true_labels: np.ndarray, labels: np.ndarray, to_true_class: np.ndarray
    ) -> FrameError | None:
        count = len(self._classes)
        if labels.min() < 0 or labels.max() >= count:
            raise InputError(
                f"Predicted labels run from {labels.min()} to {labels.max()}, but there are {count} "
                "classes, numbered from 0. Name the model's own classes with --classes."
            )
        labels = resized(labels.astype(np.uint8, copy=False), true_labels.shape[::-1])
        confusion = np.zeros((count, count), np.int64)
        rows = (1 << 24) // labels.shape[1]  # OpenCV counts in float32, which is exact up to 2^24
        for top in range(0, len(labels), rows):
            pair = [true_labels[top : top + rows], labels[top : top + rows]]
            counted = cv2.calcHist(pair, [0, 1], None, [count, count], [0, count, 0, count])
            confusion[:, to_true_class] += counted.reshape(count, count).astype(np.int64)
        if not confusion.any():
            return None
        right = confusion.diagonal()
        overlap = np.stack([right, confusion.sum(0) + confusion.sum(1) - right])
        totals = self._flights[flight]
        totals.overlap_px = overlap if totals.overlap_px is None else totals.overlap_px + overlap
        return FrameError("label_disagreement", float(1 - right.sum() / confusion.sum()))

    def _add_depth(
        self, true_m: np.ndarray, true_labels: np.ndarray | None, depth_m: np.ndarray
    ) -> float | None:
        depth_m = resized(depth_m.astype(np.float32, copy=False), true_m.shape[::-1])
        if true_labels is None:
            true_labels = np.full(true_m.shape, len(self._classes), np.uint8)
        flat = true_m.ravel(), depth_m.ravel(), true_labels.ravel()
        blocks = [
            self._block_sums(*(array[start : start + _BLOCK_PX] for array in flat))
            for start in range(0, true_m.size, _BLOCK_PX)
        ]
        cells, sums = (np.sum(part, axis=0) for part in zip(*blocks, strict=True))
        pixels, rel_error, _ = cells
        squared, squared_rel, squared_log, beyond_1m, *within = sums.tolist()
        if np.isnan(squared):
            raise InputError("Predicted depth holds NaN, so it cannot be scored. Mend the model's output.")
        valid = int(pixels.sum())
        if not valid:
            return None
        self._cells += cells
        self._frames_by_class += pixels.any(axis=1)
        self._squared_error_m2 += squared
        abs_rel = float(rel_error.sum()) / valid
        frame = {"abs_rel": abs_rel, "sq_rel": squared_rel / valid, "rmse": (squared / valid) ** 0.5}
        frame |= {f"delta{power}_pct": 100 * count / valid for power, count in enumerate(within, 1)}
        if beyond_1m:
            frame["rmse_log"] = (squared_log / beyond_1m) ** 0.5
        for name, value in frame.items():
            self._means[name].add(value)
        return abs_rel

    def _block_sums(
        self, true_m: np.ndarray, depth_m: np.ndarray, classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What flat arrays add to the cells, and the sums behind the other metrics."""
        known = true_m > 0
        if not known.all():
            true_m, depth_m, classes = true_m[known], depth_m[known], classes[known]
        true_m = true_m.clip(0, self._data.max_depth_m)
        depth_m = depth_m.clip(MIN_PREDICTION_M, self._data.max_depth_m)
        error = np.abs(depth_m - true_m)
        relative = error / true_m
        ratio = depth_m / true_m
        beyond_1m = true_m > 1  # the paper's code tests validity on the logarithm
        log_error = np.log(ratio) * beyond_1m
        either_way = np.maximum(ratio, true_m / depth_m)
        sums = [(error * error).sum(), (error * relative).sum(), (log_error * log_error).sum()]
        sums += [np.count_nonzero(beyond_1m)]
        sums += [np.count_nonzero(either_way < TOO_FAR**power) for power in (1, 2, 3)]

        # Neighbours mostly share a class and a range, so sum each run of them and count the runs.
        ranges = sum((true_m >= edge).view(np.uint8) for edge in RANGE_EDGES_M[1:])
        begins = np.ones(true_m.size, bool)
        begins[1:] = (np.diff(classes) | np.diff(ranges)) != 0
        starts = np.flatnonzero(begins)
        rows = np.minimum(classes[starts].astype(np.intp), len(self._classes))
        cell = rows * len(RANGE_EDGES_M) + np.take(ranges, starts)
        by_run = (
            np.diff(starts, append=true_m.size),
            np.add.reduceat(relative, starts, dtype=np.float64),
            np.add.reduceat((ratio > TOO_FAR).view(np.uint8), starts, dtype=np.uint16),
        )
        cells = [np.bincount(cell, values, self._cells[0].size) for values in by_run]
        return np.reshape(cells, self._cells.shape), np.array(sums, np.float64)

    def _depth_scores(self) -> dict[str, Any]:
        if not self._pixels.any():
            return {}
        by_range = zip(self._rel_error.sum(axis=0), self._pixels.sum(axis=0), strict=True)
        scores: dict[str, Any] = {name: mean.value for name, mean in self._means.items()}
        scores |= {
            "rmse_pooled": (self._squared_error_m2 / int(self._pixels.sum())) ** 0.5,
            "by_range_m": _bins(RANGE_EDGES_M, {at: _Mean(*sums) for at, sums in enumerate(by_range)}),
            "by_baseline_m": _bins(BASELINE_EDGES_M, self._by_baseline),
            "by_position": _bins(POSITION_EDGES, self._by_position),
        }
        pixels = self._pixels.sum(axis=1).astype(np.int64)
        if pixels[:-1].any():
            some = np.maximum(pixels, 1)
            for name, values in {
                "abs_rel_by_class": self._rel_error.sum(axis=1) / some,
                "pixels_by_class": pixels,
                "frames_by_class": self._frames_by_class,
                "too_far_pct_by_class": 100 * self._too_far.sum(axis=1) / some,
            }.items():
                scores[name] = self._by_class(values, pixels > 0)
        return scores

    def _label_scores(self) -> dict[str, Any]:
        overlaps = [flight.overlap_px for flight in self._flights.values() if flight.overlap_px is not None]
        if not overlaps:
            return {}
        intersection, union = np.sum(overlaps, axis=0)
        iou = intersection / np.maximum(union, 1)
        return {
            "miou": float(iou[union > 0].mean()),
            "miou_all_classes": float(iou.mean()),
            "iou_by_class": self._by_class(iou, union > 0),
        }

    def _by_class(self, values: np.ndarray, present: np.ndarray) -> dict[str, Any]:
        named = {name: values[at].item() for at, name in enumerate(self._classes) if present[at]}
        return {name: named[name] for name in [*self._data.thin_first, *named] if name in named}

    def _left_out(self) -> list[str]:
        counts, sentences = self._counts, []
        for kind, output in ("depth", "depth_output"), ("labels", "labels"):
            if counts[output] and not counts[f"true_{kind}"]:
                sentences.append(f"No score for {kind}: the data has no true {kind}.")
            elif counts[f"true_{kind}"] and not counts[output]:
                sentences.append(f"No score for {kind}: the model gives none.")
        if counts["true_depth"] and counts["depth_output"] and not self._pixels.any():
            sentences.append("No score for depth: no frame had both a valid depth and a true one.")
        if counts["true_labels"] and counts["labels"] and self._to_true_class is None:
            own = ", ".join(self._model_classes or ["unnamed"])
            sentences.append(
                f"No score for labels: the model's classes ({own}) are not the data's "
                f"({', '.join(self._classes)}). If they are the same, name them with --classes."
            )
        return sentences


def _matching(model_classes: Sequence[str] | None, true_classes: Sequence[str]) -> np.ndarray | None:
    """The true class of each of the model's, if both lists hold the same names."""
    own = [name.casefold() for name in model_classes or ()]
    true = [name.casefold() for name in true_classes]
    if not own or sorted(own) != sorted(true):
        return None
    return np.argsort(true, kind="stable")[np.argsort(np.argsort(own, kind="stable"))]


def _bins(edges: Sequence[float], means: dict[int, _Mean]) -> list[Bin] | None:
    highs = [*edges[1:], None]
    return [
        Bin(low=edges[at], high=highs[at], abs_rel=mean.total / mean.count, count=int(mean.count))
        for at, mean in sorted(means.items())
        if mean.count
    ] or None
