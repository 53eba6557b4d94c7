"""The result of one run: raw samples, where they were taken, and all that was derived from them.

Format versions: 1, the first.
"""

from typing import Annotated, Literal

from pydantic import Field

from cosem_bench.formats.manifest import ModelInfo
from cosem_bench.formats.record import Document, Precision, Record
from cosem_bench.formats.scores import Accuracy, DataInfo, Parity

Milliseconds = Annotated[float, Field(ge=0)]
Picture = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]+={0,2}$")]
"""A JPEG in base64."""


class RunnerInfo(Record):
    """What really executed an engine."""

    runtime: str  # tensorrt, tensorrt_rtx, onnxruntime or pytorch
    version: str
    device: Literal["cpu", "cuda"]
    gpu: str | None = None
    compute_capability: str | None = None
    multiprocessors: int | None = None
    cuda_api: Literal["cuda-bindings", "pycuda"] | None = None
    cuda_graph: bool | None = None
    threads: int | None = None
    simulated: bool = False  # another device's rounding was imitated, so the time means nothing


class EngineInfo(Record):
    name: str  # the file's name, or the folder of saved predictions
    sha256: str | None = None
    precision: Precision | None = None
    model: ModelInfo | None = None
    runner: RunnerInfo | None = None
    is_reference: bool = False  # weights run in PyTorch, which need no gate
    quantised_pct: float | None = None


class Environment(Record):
    board: str  # the Jetson module, else the GPU that ran the engine, else the processor
    processor: str
    cores: int
    vnni: bool | None = None
    system: str
    python: str
    power_mode: str | None = None
    jetpack: str | None = None
    l4t: str | None = None
    gpu_driver: str | None = None


class Percentile(Record):
    """What the samples prove of one percentile. An end that too few samples leave open is absent."""

    low_ms: float | None = None  # two-sided 95% interval
    high_ms: float | None = None
    at_least_ms: float | None = None  # one-sided 95% bounds; a budget is decided by these
    at_most_ms: float | None = None


class Drift(Record):
    """The median of the last tenth of a soak against that of the first."""

    first_ms: float
    last_ms: float
    drifted: bool


class Latency(Record):
    """Wall time around `Pipeline.step`."""

    mean_ms: Milliseconds
    p50_ms: Milliseconds
    p90_ms: Milliseconds
    p99_ms: Milliseconds
    max_ms: Milliseconds
    bounds: dict[Literal["p50", "p90", "p99"], Percentile]
    samples_ms: Annotated[list[Milliseconds], Field(min_length=1)]
    started_s: list[float]  # of each sample, since the first
    parts_ms: dict[str, float] = {}  # medians of preprocess, upload, compute, download, postprocess
    warmup_frames: int
    settled: bool
    cold_start_ms: float | None = None
    valid_depths_per_s: float | None = None
    drift: Drift | None = None


class Memory(Record):
    host_peak_mb: float | None = None
    device_peak_mb: float | None = None


class CameraFeed(Record):
    """A run at camera rate."""

    fps: float
    offered: int
    dropped: int
    deadline_misses: int  # results that were ready only after the next frame had arrived
    age_ms: list[Milliseconds]  # from a frame's arrival to its result
    age_p50_ms: float
    age_p99_ms: float


class SensorSample(Record):
    time_s: float  # on the same axis as `Latency.started_s`
    power_w: float | None = None
    temperature_c: float | None = None
    gpu_clock_mhz: float | None = None


class Telemetry(Record):
    source: Literal["sysfs", "nvml"]
    rails: list[str] = []
    mean_power_w: float | None = None
    idle_power_w: float | None = None
    energy_per_frame_mj: float | None = None
    max_temperature_c: float | None = None
    gpu_max_clock_mhz: float | None = None
    clocks_locked: bool | None = None
    throttled: bool | None = None
    throttle_causes: list[str] = []
    samples: list[SensorSample] = []


class LayerTime(Record):
    name: str
    stage: str
    time_ms: float  # mean for a frame
    precision: str | None = None


class Profile(Record):
    frames: int
    total_ms: float
    stages_ms: dict[str, float]
    layers: list[LayerTime]


class WorstFrame(Record):
    name: str
    measure: str  # what ranked it: depth_rel_diff, abs_rel or label_disagreement
    value: float
    compared_with: Literal["reference", "truth"]
    image: Picture
    reference: Picture
    engine: Picture
    difference: Picture


class Result(Document):
    KIND = "result"
    REMEDY = "Pass a file written by `cosem-bench run --json` or `score --json`."

    engine: EngineInfo
    then: EngineInfo | None = None  # a second engine, run after the first on every frame
    environment: Environment
    data: DataInfo
    latency: Latency | None = None
    parity: Parity | None = None
    accuracy: Accuracy | None = None
    full_model_accuracy: Accuracy | None = None  # the full FP32 model on the same frames
    memory: Memory | None = None
    camera_feed: CameraFeed | None = None
    telemetry: Telemetry | None = None
    profile: Profile | None = None
    worst_frames: list[WorstFrame] = []
    interrupted: bool = False
    notes: list[str] = []
