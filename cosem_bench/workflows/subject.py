"""The engine that a run is about: finding it, opening it, and what it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from cosem_bench.data.frames import Dataset
from cosem_bench.formats.bundle import Bundle
from cosem_bench.formats.manifest import WEIGHTS, ModelInfo
from cosem_bench.formats.result import EngineInfo
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.workflows.fit import check_orientation, name_classes

SEARCHED = (Path(), Path("out"))
"""Where an engine named without a folder is sought."""


@dataclass(frozen=True)
class Subject:
    path: Path
    pipeline: Pipeline
    bundle: Bundle | None  # also of a bundle's own weights, while they run at its size

    @property
    def info(self) -> EngineInfo:
        return self.pipeline.engine

    @property
    def is_unchecked(self) -> bool:
        return self.pipeline.bundle is None and not self.info.is_reference

    def pytorch(self, full: bool = False) -> Pipeline | None:
        """This variant in PyTorch, or the full model; None without the weights or PyTorch."""
        model, bundle = self.info.model, self.pipeline.bundle
        if model is None or (bundle and WEIGHTS not in bundle.manifest.sha256) or not find_spec("torch"):
            return None
        return Pipeline(
            bundle.verified(WEIGHTS) if bundle else self.path,
            size=(model.full_size or model.size) if full else model.size,
            exit_level=1 if full else model.exit_level,
            previous_depth_floor_m=model.previous_depth_floor_m,
            min_baseline_m=self.pipeline.min_baseline_m,
        )

    def class_names(
        self, given: Sequence[str] | None, dataset: Dataset | None, notes: list[str]
    ) -> list[str] | None:
        """The names of the engine's labels: as given, as stored, or the data's if the counts match."""
        model = self.info.model
        stored = model.class_names if model else None
        if not self.pipeline.has_labels or (stored and not given):
            return stored
        count = len(stored) if stored else self._class_count()
        names = name_classes(count, given, dataset, notes)
        if model and names:
            self.info.model = model.model_copy(update={"class_names": names})
        return names

    def _class_count(self) -> int | None:
        if not self.info.is_reference:
            return None  # a graph gives labels, not a score for each class
        from cosem_bench.model.weights import load_model

        return load_model(self.path).architecture.classes


def find_engine(name: str | Path) -> Path:
    path = Path(name)
    if len(path.parts) != 1 or path.is_absolute():
        return path
    found = next((folder / path for folder in SEARCHED if (folder / path).exists()), None)
    # A missing graph or plan is best explained by the bundle that lacks it.
    return found or (SEARCHED[-1] / path if is_graph(path) and SEARCHED[-1].is_dir() else path)


def is_graph(path: Path) -> bool:
    """Whether a path names an `.onnx` or a plan, as against weights."""
    return path.suffix.lower() in (".onnx", ".plan", ".engine")


def open_subject(
    path: Path,
    *,
    size: tuple[int, int] | None,
    exit_level: int | None,
    scoring_size: tuple[int, int] | None,
    device: Literal["cpu", "cuda"] | None,
    cuda: Literal["cuda-bindings", "pycuda"],
    allow_failed: bool,
) -> Subject:
    """Weights default to their bundle's variant, else to the data's scoring size."""
    bundle = Bundle.holding(path) if path.name == WEIGHTS else None
    stored: ModelInfo | None = bundle.manifest.model if bundle else None
    if not is_graph(path):
        if size and scoring_size:
            check_orientation(size, scoring_size)
        size = size or (stored.size if stored else scoring_size)
        exit_level = stored.exit_level if stored and exit_level is None else exit_level
    pipeline = Pipeline(
        path,
        size=size,
        exit_level=exit_level,
        device=device,
        cuda=cuda,
        allow_failed=allow_failed,
        min_baseline_m=bundle.manifest.min_baseline_m if bundle else None,
    )
    model = pipeline.engine.model
    if pipeline.engine.is_reference and model and not model.full_size:
        model.full_size = stored.size if stored else scoring_size
    return Subject(path, pipeline, bundle if stored and stored.size == size else pipeline.bundle)
