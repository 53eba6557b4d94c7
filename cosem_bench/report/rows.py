"""Results as the rows of a report: named, grouped by data and board, and set against the full model."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from cosem_bench.formats.result import EngineInfo, Result
from cosem_bench.formats.scores import Accuracy, DataInfo
from cosem_bench.report.table import counted, joined, quantity

GateStatus = Literal["passed", "failed", "reference", "unchecked"]

UNSCORED = Accuracy(frames=0)


@dataclass(frozen=True, eq=False)
class Row:
    number: int
    result: Result
    full: Accuracy  # of the full FP32 model on the same frames
    file: Path | None = None

    @property
    def accuracy(self) -> Accuracy:
        return self.result.accuracy or UNSCORED

    @property
    def engines(self) -> list[EngineInfo]:
        return [engine for engine in (self.result.engine, self.result.then) if engine]

    @property
    def engine(self) -> str:
        return " + ".join(engine.name for engine in self.engines)

    @property
    def model(self) -> str | None:
        return _both(engine.model.name for engine in self.engines if engine.model)

    @property
    def size(self) -> str | None:
        return _both("{}x{}".format(*engine.model.size) for engine in self.engines if engine.model)

    @property
    def exit_level(self) -> str | None:
        return _both(str(engine.model.exit_level) for engine in self.engines if engine.model)

    @property
    def runtime(self) -> str | None:
        runners = [engine.runner for engine in self.engines if engine.runner]
        return _both(
            f"{runner.runtime} cuda"
            if runner.device == "cuda" and not runner.runtime.startswith("tensorrt")
            else runner.runtime
            for runner in runners
        )

    @property
    def name(self) -> str:
        """Enough to find the engine again."""
        level = self.exit_level and f"exit level {self.exit_level}"
        variant = joined(self.model, self.size, level, self.runtime, "simulated" if self.simulated else None)
        return f"{self.engine} ({variant})" if variant else self.engine

    @property
    def tag(self) -> str:
        return f"#{self.number} {self.engine}"

    @property
    def board(self) -> str:
        environment = self.result.environment
        return joined(environment.board, environment.power_mode and f"power mode {environment.power_mode}")

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The list that the row's labels are numbered by."""
        lists = [engine.model.class_names for engine in self.engines if engine.model]
        names = next(filter(None, [*lists, self.result.data.class_names]), None)
        return tuple(name.casefold() for name in names) if names else None

    @property
    def gate(self) -> GateStatus:
        parity = self.result.parity
        if parity is not None:
            return "passed" if parity.passed and not parity.failed else "failed"
        return "reference" if all(engine.is_reference for engine in self.engines) else "unchecked"

    @property
    def simulated(self) -> bool:
        return any(engine.runner and engine.runner.simulated for engine in self.engines)

    @property
    def is_reduced(self) -> bool:
        return any(engine.model and not engine.model.is_full for engine in self.engines)

    @property
    def throttled(self) -> bool:
        return bool(self.result.telemetry and self.result.telemetry.throttled)

    @property
    def doubts(self) -> list[str]:
        """Why the row cannot be recommended, whatever its figures."""
        causes = self.result.telemetry.throttle_causes if self.result.telemetry else []
        doubts = {
            "simulated, so its time means nothing": self.simulated,
            "throttled" + (f" ({joined(*causes)})" if causes else ""): self.throttled,
            "interrupted": self.result.interrupted,
            "not checked against a reference": self.gate == "unchecked",
        }
        return [doubt for doubt, holds in doubts.items() if holds]

    @property
    def memory_mb(self) -> float | None:
        """Host and device peaks together, which is what a Jetson's one memory must hold."""
        memory = self.result.memory
        if memory is None or memory.host_peak_mb is None:
            return None
        on_gpu = any(engine.runner and engine.runner.device == "cuda" for engine in self.engines)
        if on_gpu and memory.device_peak_mb is None:
            return None
        return memory.host_peak_mb + (memory.device_peak_mb or 0)

    @property
    def depth_rel_diff(self) -> float | None:
        return self.result.parity.depth_rel_diff if self.result.parity else None

    @property
    def miou_lost(self) -> float | None:
        if self.accuracy.miou is None or self.full.miou is None:
            return None
        return self.full.miou - self.accuracy.miou

    def abs_rel(self, class_name: str | None = None) -> float | None:
        return _abs_rel(self.accuracy, class_name)

    def abs_rel_gained_pct(self, class_name: str | None = None) -> float | None:
        """How far AbsRel rose over the full model's, as a percentage of that."""
        ours, full = self.abs_rel(class_name), _abs_rel(self.full, class_name)
        if ours is not None and ours == full:
            return 0.0
        return None if ours is None or not full else 100 * (ours - full) / full

    @property
    def losses(self) -> str:
        """In words, or empty where there is no full model to compare with."""
        gained, lost = quantity(self.abs_rel_gained_pct(), "+.2f"), quantity(self.miou_lost, ".4f")
        return joined(gained and f"AbsRel {gained}%", lost and f"mIoU lost {lost}")


def rows_of(results: Sequence[Result], files: Sequence[Path | None] = ()) -> list[Row]:
    """Numbered as they are shown: by data, then by board, and otherwise in the order given."""
    rows: list[Row] = []
    given = (Row(0, result, UNSCORED, file) for result, file in zip_longest(results, files))
    for same_data in by_data(given):
        for same_board in by_board(same_data):
            for row in same_board:
                rows.append(replace(row, number=len(rows) + 1, full=_full_accuracy(row, same_data)))
    return rows


def data_key(data: DataInfo) -> Hashable:
    """The same frames scored at another size or range give other figures."""
    return data.fingerprint, data.scoring_size, data.max_depth_m


def by_data(rows: Iterable[Row]) -> list[list[Row]]:
    return grouped(rows, lambda row: data_key(row.result.data))


def by_board(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows that may be ranked together: one set of data, one board, one power mode."""
    return grouped(rows, lambda row: (data_key(row.result.data), row.board))


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def describe_data(data: DataInfo) -> str:
    extent = f"{counted(data.flights, 'flight')}, {counted(data.frames, 'frame')}"
    return f"{data.name} [{data.fingerprint[:8]}]: {extent}, scored at " + "{}x{}".format(*data.scoring_size)


def _both(texts: Iterable[str]) -> str | None:
    return " + ".join(dict.fromkeys(texts)) or None


def _abs_rel(accuracy: Accuracy, class_name: str | None) -> float | None:
    return accuracy.abs_rel if class_name is None else (accuracy.abs_rel_by_class or {}).get(class_name)


def _full_accuracy(row: Row, same_data: list[Row]) -> Accuracy:
    """What the result carries, else a full FP32 row of the same weights, the PyTorch reference first."""
    peers = sorted(
        (peer for peer in same_data if _is_full_model_of(row, peer)),
        key=lambda peer: (peer.gate != "reference", peer.accuracy.abs_rel or 0, -(peer.accuracy.miou or 0)),
    )
    candidates = [row.result.full_model_accuracy, *(peer.result.accuracy for peer in peers)]
    return next((full for full in candidates if full and full.frames == row.accuracy.frames), UNSCORED)


def _is_full_model_of(row: Row, peer: Row) -> bool:
    if len(row.engines) != len(peer.engines) or peer.gate not in ("passed", "reference"):
        return False
    for ours, theirs in zip(row.engines, peer.engines, strict=True):
        if not (ours.model and theirs.model and theirs.model.is_full):
            return False
        same_model = ours.model.weights_sha256 == theirs.model.weights_sha256
        same_size = theirs.model.size == (ours.model.full_size or ours.model.size)
        if not (same_model and same_size and (theirs.precision == "fp32" or theirs.is_reference)):
            return False
    return row.class_names == peer.class_names and not peer.result.interrupted
