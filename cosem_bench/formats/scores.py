"""Accuracy against ground truth, parity with the reference, and the data that they were measured on."""

from typing import Literal

from pydantic import model_validator

from cosem_bench.formats.record import Precision, Record, Size

Interval = tuple[float, float]
"""The two ends of a 95% confidence interval."""


class DataInfo(Record):
    name: str
    fingerprint: str  # equal only for the same frames; rows are compared within one fingerprint
    flights: int
    frames: int
    scoring_size: Size
    max_depth_m: float
    class_names: list[str] | None = None
    thin_first: list[str] = []  # class names to list first, the thinnest leading
    rate_hz: float | None = None


class Bin(Record):
    """AbsRel over one stretch of range, baseline or position. The last bin has no upper end."""

    low: float
    high: float | None = None
    abs_rel: float
    count: int  # pixels for range, otherwise frames


class FlightScore(Record):
    """One flight's part of the totals, from which intervals are resampled."""

    name: str
    depth_frames: int = 0
    abs_rel: float | None = None
    intersection_px: list[int] | None = None  # by class
    union_px: list[int] | None = None


class Accuracy(Record):
    frames: int
    frames_without_depth: int = 0
    miou: float | None = None
    miou_all_classes: float | None = None
    abs_rel: float | None = None
    sq_rel: float | None = None
    rmse: float | None = None
    rmse_pooled: float | None = None
    rmse_log: float | None = None
    delta1_pct: float | None = None
    delta2_pct: float | None = None
    delta3_pct: float | None = None
    iou_by_class: dict[str, float] | None = None
    abs_rel_by_class: dict[str, float] | None = None  # the thinnest classes first
    pixels_by_class: dict[str, int] | None = None
    frames_by_class: dict[str, int] | None = None  # frames in which the class has true depth
    too_far_pct_by_class: dict[str, float] | None = None  # put more than 25% too far
    by_range_m: list[Bin] | None = None
    by_baseline_m: list[Bin] | None = None
    by_position: list[Bin] | None = None  # frames since the flight began
    by_flight: list[FlightScore] | None = None
    abs_rel_interval: Interval | None = None
    miou_interval: Interval | None = None
    left_out: list[str] = []  # sentences: what could not be scored, and why


class Check(Record):
    """One limit of the gate, applied once."""

    limit: str
    status: Literal["passed", "failed", "unchecked"]
    bound: float
    value: float | None = None
    class_name: str | None = None
    on: Literal["clip", "data", "calibration"] | None = None

    @property
    def name(self) -> str:
        return self.limit if self.class_name is None else f"{self.limit}[{self.class_name}]"


class Parity(Record):
    """The gate's verdict."""

    passed: bool
    precision: Precision
    frames: int
    depth_rel_diff: float | None = None
    label_agreement: float | None = None
    checks: list[Check] = []
    restart_every: int | None = None  # frames, when the reference does not repeat itself

    @model_validator(mode="after")
    def _a_pass_has_no_failure(self) -> "Parity":
        if self.passed and self.failed:
            raise ValueError(f"it says that it passed, though {self.failed[0]} failed")
        return self

    @property
    def failed(self) -> list[str]:
        return self._names("failed")

    @property
    def unchecked(self) -> list[str]:
        """Limits for which no set of frames held enough evidence."""
        decided = {*self._names("passed"), *self.failed}
        return [name for name in self._names("unchecked") if name not in decided]

    def _names(self, status: str) -> list[str]:
        return list(dict.fromkeys(check.name for check in self.checks if check.status == status))
