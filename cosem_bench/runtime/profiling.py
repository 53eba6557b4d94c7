"""`--profile`: time by layer and by stage, in a pass of its own, since a profiler slows what it watches."""

import json
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.formats.result import LayerTime, Profile
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.runtime.ort_cuda import OrtCudaRunner
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.runtime.runner import Runner
from cosem_bench.runtime.tensorrt_runner import TensorRTRunner

MAX_FRAMES = 200  # ONNX Runtime's profiler stops at a million events, and each costs about a kilobyte
UNSTAGED = "other"
_WARMUP_FRAMES = 3

# The exporter begins every node's and tensor's name with its stage; optimisers wrap those names in their own.
_STAGE = re.compile(r"(?<![a-zA-Z0-9./])(encoder|geometry|output|(?:depth|semantic)\d+\.[a-z]+)/")
_PRECISIONS = {
    **dict.fromkeys(("float", "fp32"), "fp32"),
    **dict.fromkeys(("half", "fp16", "float16"), "fp16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bf16"),
    **dict.fromkeys(("int8", "uint8"), "int8"),
}


class _Layer(NamedTuple):
    name: str
    origin: str  # the names of the ONNX nodes that it was made from, as far as they are known
    total_ms: float
    precision: str | None


def check_profilable(runner: Runner) -> None:
    """Refuse early what `profile` would refuse after the timing."""
    if not isinstance(runner, TensorRTRunner | OrtCpuRunner | OrtCudaRunner):
        raise InputError(
            "--profile times the layers of a .plan or an .onnx, and weights run in PyTorch. "
            "Export them and profile a graph, or leave out --profile."
        )


def profile(pipeline: Pipeline, step_once: Callable[[], object], frames: int) -> Profile:
    """Profile up to `MAX_FRAMES` calls of `step_once`, which steps `pipeline`. The pipeline ends reset."""
    runner = pipeline.runner
    check_profilable(runner)
    if frames < 1:
        raise InputError(f"A profile needs at least one frame, and was given {frames}.")
    frames = min(frames, MAX_FRAMES)

    def step(count: int) -> None:
        for _ in range(count):
            step_once()

    if isinstance(runner, TensorRTRunner):
        layers = _profile_plan(pipeline, runner, step, frames)
    else:
        layers = _profile_graph(pipeline, runner, step, frames)
    if not layers:
        raise InputError(f"{runner.info.runtime} reported no layer's time. Leave out --profile.")
    times = [
        LayerTime(name=layer.name, stage=stage, time_ms=layer.total_ms / frames, precision=layer.precision)
        for layer, stage in zip(layers, _stages(layers), strict=True)
    ]
    stages_ms: dict[str, float] = defaultdict(float)
    for time in times:
        stages_ms[time.stage] += time.time_ms
    return Profile(
        frames=frames,
        total_ms=sum(layer.total_ms for layer in layers) / frames,
        stages_ms=dict(sorted(stages_ms.items(), key=lambda item: -item[1])),
        layers=times,
    )


@contextmanager
def _standing_in(pipeline: Pipeline, twin: Runner) -> Iterator[None]:
    """Have the pipeline step a profiled twin, so that its own runner is never slowed."""
    original, pipeline.runner = pipeline.runner, twin
    with closing(twin):
        try:
            pipeline.reset()
            yield
        finally:
            pipeline.runner = original
    pipeline.reset()


def _profile_plan(
    pipeline: Pipeline, runner: TensorRTRunner, step: Callable[[int], None], frames: int
) -> list[_Layer]:
    totals_ms: dict[str, float] = defaultdict(float)

    def on_layer(name: str, time_ms: float) -> None:
        totals_ms[name] += time_ms

    with _standing_in(pipeline, TensorRTRunner(runner.plan, runner.cuda, runner.record, on_layer=on_layer)):
        step(_WARMUP_FRAMES)
        totals_ms.clear()
        step(frames)
    details = {entry["Name"]: entry for entry in runner.layers() if isinstance(entry, dict)}

    def types(tensors: Iterable[dict]) -> list[str]:
        # A bare type in some releases; in others a sentence, as in "Row major linear FP16 format".
        return [tensor.get("Datatype") or tensor.get("Format/Datatype", "") for tensor in tensors]

    layers = []
    for name, total_ms in totals_ms.items():
        entry = details.get(name, {})
        precision = _precision(types(entry.get("Inputs", [])), types(entry.get("Outputs", [])))
        origin = entry.get("Metadata", "")
        layers.append(_Layer(name, origin if _STAGE.search(origin) else name, total_ms, precision))
    return layers


def _profile_graph(pipeline: Pipeline, runner: Any, step: Callable[[int], None], frames: int) -> list[_Layer]:
    twin: Any
    info = runner.info
    with tempfile.TemporaryDirectory() as folder:
        prefix = str(Path(folder) / "profile")
        if isinstance(runner, OrtCudaRunner):
            twin = OrtCudaRunner(runner.graph, runner.cuda, profile_prefix=prefix)
        else:
            twin = OrtCpuRunner(
                runner.graph, simulated=info.simulated, threads=info.threads, profile_prefix=prefix
            )
        with _standing_in(pipeline, twin):
            step(_WARMUP_FRAMES + frames)
            events = json.loads(Path(twin.session.end_profiling()).read_bytes(), strict=False)
    return _read_ort_events(events, frames, on_gpu=info.device == "cuda")


def _read_ort_events(events: Sequence[dict], frames: int, on_gpu: bool) -> list[_Layer]:
    """The layers of the last `frames` runs, in the order in which they ran.

    On a GPU a node's own time is only that of launching it. Its kernels' times follow it in the file.
    """
    by_kernels = any(event["cat"] == "Kernel" for event in events)
    if on_gpu and not by_kernels and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1":
        raise MissingRequirement(
            "This build of ONNX Runtime does not time CUDA kernels. Profile a plan, or set "
            "CUDA_LAUNCH_BLOCKING=1 and disregard that run's latency."
        )
    since_us = sorted(event["ts"] for event in events if event["name"] == "model_run")[-frames]
    nodes: dict[tuple[str, str], dict] = {}
    totals_us: Counter[tuple[str, str]] = Counter()
    running = None
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time") and event["ts"] >= since_us:
            running = event["name"].removesuffix("_kernel_time"), event["args"]["node_index"]
            nodes[running] = event["args"]
            totals_us[running] += 0 if by_kernels else event["dur"]
        elif event["cat"] != "Kernel":
            running = None
        elif running and event["args"].get("op_name") == nodes[running]["op_name"]:  # not our own copies
            totals_us[running] += event["dur"]

    def first_type(tensors: Sequence[dict]) -> list[str]:
        """The data's; the other inputs are weights, scales and conditions."""
        return [kind for tensor in tensors for kind in tensor if kind in _PRECISIONS][:1]

    return [
        _Layer(
            key[0],
            key[0],
            totals_us[key] / 1e3,
            _precision(first_type(node["input_type_shape"]), first_type(node["output_type_shape"])),
        )
        for key, node in nodes.items()
    ]


def _precision(inputs: Sequence[str], outputs: Sequence[str]) -> str | None:
    """`fp16`, or `int8 to fp16` for a layer that converts, or `fp16+fp32` for one that reads both."""
    read, written = (
        sorted(
            {_PRECISIONS[word] for word in re.findall(r"\w+", " ".join(types).lower()) if word in _PRECISIONS}
        )
        for types in (inputs, outputs)
    )
    sides = [read, written] if read and not set(written) <= set(read) else [read or written]
    return " to ".join("+".join(side) for side in sides) or None


def _stages(layers: Sequence[_Layer]) -> list[str]:
    """A fused layer goes to the stage with most of its nodes, and an inserted one to the layer it serves."""
    votes = (Counter(_STAGE.findall(layer.origin)).most_common(1) for layer in layers)
    named = [vote[0][0] if vote else None for vote in votes]
    if sum(stage is not None for stage in named) < len(named) / 4:  # another team's model
        return [stage or UNSTAGED for stage in named]
    stages = []
    for index, layer in enumerate(layers):
        before, after = reversed(named[: index + 1]), named[index:]
        # A change of layout serves the next layer, unless it only undoes that of the last.
        nearest = (*before, *after) if layer.name.startswith("ReorderOutput") else (*after, *before)
        stages.append(next(stage for stage in nearest if stage))
    return stages
