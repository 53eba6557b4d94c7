"""`manifest.json`, which ties a bundle's files together, and the record kept beside each plan.

Format versions: 1, the first.
"""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from cosem_bench.formats.record import Document, Precision, Record, Size
from cosem_bench.formats.scores import Accuracy, DataInfo, Parity

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
CLIP = "clip.npz"

# Mid-Air's test steps have a median of 1.8 m, and 42 of 30,837 are shorter than this.
DEFAULT_MIN_BASELINE_M = 0.2

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
"""A bare name, so that nothing in a manifest reaches outside its folder."""


class ModelInfo(Record):
    """Which variant of which weights."""

    name: str  # Co-SemDepth, M4Depth, M4Semantic, or what a wrapped model was called
    weights_sha256: str
    size: Size
    exit_level: Annotated[int, Field(ge=1)] = 1
    full_size: Size | None = None  # the full model is the same weights at this size and exit level 1
    class_names: list[str] | None = None
    previous_depth_floor_m: Annotated[float, Field(ge=0)] | None = None

    @property
    def is_full(self) -> bool:
        return self.exit_level == 1 and self.full_size in (None, self.size)


class KeptLayer(Record):
    """A convolution that stays in float, and why."""

    name: str
    arithmetic_pct: float
    reason: str


class Quantisation(Record):
    arithmetic_pct: float  # of the convolutions' multiplications, those in INT8
    kept: list[KeptLayer]


class GraphEntry(Record):
    precision: Precision
    target: Literal["tensorrt", "cpu"]
    simulation: FileName | None = None  # the twin that a CPU runs, with the rounding applied
    parity: Parity
    accuracy: Accuracy | None = None  # on the clip
    quantisation: Quantisation | None = None

    @model_validator(mode="after")
    def _low_precision_has_a_twin(self) -> "GraphEntry":
        if self.target == "tensorrt" and self.precision != "fp32" and self.simulation is None:
            raise ValueError("it has no simulation, so a CPU would compute it in FP32")
        return self


class Manifest(Document):
    KIND = "manifest"
    REMEDY = "Copy the bundle again, or export it again."

    model: ModelInfo
    min_baseline_m: Annotated[float, Field(gt=0)] = DEFAULT_MIN_BASELINE_M
    restart_every: Annotated[int, Field(ge=2)] | None = None  # frames, for a chaotic reference
    sha256: dict[FileName, str]
    graphs: dict[FileName, GraphEntry]
    clip: DataInfo
    calibration: DataInfo | None = None
    reference_accuracy: Accuracy | None = None  # of this variant in PyTorch, on the clip
    full_model_accuracy: Accuracy | None = None  # of the full model in PyTorch, on the clip
    notes: list[str] = []

    @model_validator(mode="after")
    def _every_file_has_a_hash(self) -> "Manifest":
        twins = [entry.simulation for entry in self.graphs.values() if entry.simulation]
        for name in [CLIP, *self.graphs, *twins]:
            if name not in self.sha256:
                raise ValueError(f"{name} has no hash")
        return self


class PlanRecord(Document):
    """What `NAME.plan` was built from and for; stored as `NAME.plan.json`."""

    KIND = "plan record"
    REMEDY = "Run `cosem-bench build` on its folder again."

    graph: FileName
    graph_sha256: str
    plan_sha256: str
    builder: Literal["tensorrt", "tensorrt_rtx"]
    builder_version: str
    gpu: str | None = None
    compute_capability: str | None = None
    multiprocessors: int | None = None
    layers: int
    activation_bytes: int | None = None
    build_s: float
