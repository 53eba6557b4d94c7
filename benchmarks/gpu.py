"""Our engines against the plain route, on this machine's GPU.

Run from the repository's root: python -m benchmarks.gpu BUNDLE

- With PyTorch: our model in FP16 as one CUDA graph, against the plain model in eager FP32. Target: 2x.
- With trtexec: each plan of the bundle, against the plain graph. A machine without PyTorch needs that graph
  from one that has it: --plain FILE is written if it is absent, and read if it is there.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from cosem_bench.data.frames import Frame
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.errors import InputError, MissingRequirement, require
from cosem_bench.formats.bundle import Bundle
from cosem_bench.formats.manifest import WEIGHTS
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.runtime.replay import fly

_FLIGHT_SEED, _FLIGHT_FRAMES = 9001, 11
_TRTEXEC_ROUNDS = 3
_JETSON_TRTEXEC = "/usr/src/tensorrt/bin/trtexec"
_SAME_IN_10_AND_11 = ("--noDataTransfers", "--useCudaGraph", "--useSpinWait")


def step_medians_ms(pipelines: dict[str, Pipeline], frames: list[Frame], rounds: int) -> dict[str, float]:
    """Wall time of `Pipeline.step`. They take turns to fly the flight; the first round only warms up."""
    samples_ms: dict[str, list[float]] = {name: [] for name in pipelines}
    for number in range(rounds + 1):
        for name, pipeline in pipelines.items():
            for frame in frames:
                started_s = time.perf_counter()
                fly(pipeline, frame)
                if number and frame.index:
                    samples_ms[name].append((time.perf_counter() - started_s) * 1e3)
    return {name: median(samples) for name, samples in samples_ms.items()}


def load(bundle: Bundle):
    require("torch", "export")
    from cosem_bench.model.weights import load_model

    floor_m = bundle.manifest.model.previous_depth_floor_m
    return load_model(bundle.verified(WEIGHTS), *([] if floor_m is None else [floor_m]))


def compare_pytorch(bundle: Bundle, frames: list[Frame], rounds: int) -> None:
    model, about = load(bundle), bundle.manifest.model
    from cosem_bench.model.step import Step
    from cosem_bench.runtime.torch_cuda import TorchCudaRunner
    from tests.plain import PlainStep

    plain, ours = PlainStep(model, about.size), Step(model, about.size, about.exit_level)
    routes = {
        "Plain model, FP32, eager": (plain, False),
        "Our model, FP32, eager": (ours, False),
        "Our model, FP16, CUDA graph": (ours.to_fp16(), True),
    }
    with ExitStack() as stack:
        pipelines = {
            name: stack.enter_context(Pipeline.from_runner(TorchCudaRunner(step, captured)))
            for name, (step, captured) in routes.items()
        }
        info = next(iter(pipelines.values())).runner.info
        print(f"PyTorch {info.version} on {info.gpu}: median of Pipeline.step (target for the last: 2x)")
        print_ratios(step_medians_ms(pipelines, frames, rounds))


def write_plain(bundle: Bundle, path: Path) -> Path:
    if not path.exists():
        model = load(bundle)
        from tests.plain import export_plain

        export_plain(model, bundle.manifest.model.size, path)
    return path


def compare_plans(bundle: Bundle, frames: list[Frame], rounds: int, plain: Path | None, trtexec: str) -> None:
    plans = sorted(bundle.folder.glob("*.plan"))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if plain is not None:  # first, so that a workstation writes it even with no GPU
            write_plain(bundle, plain)
        if not plans:
            raise MissingRequirement(f"{bundle.folder} has no plan. Run `cosem-bench build` on it.")
        if shutil.which(trtexec) is None:
            raise MissingRequirement(f"There is no {trtexec}. Name it with --trtexec.")
        plain = write_plain(bundle, plain or scratch / "plain.onnx")
        pipelines = {plan.name: stack.enter_context(Pipeline(plan)) for plan in plans}
        steps_ms = step_medians_ms(pipelines, frames, rounds)
        runner = pipelines[plans[0].name].runner
        for name, buffer in runner.inputs.items():  # trtexec's random numbers are no camera
            buffer.tofile(scratch / name)
        inputs = "--loadInputs=" + ",".join(f"{name}:{scratch / name}" for name in runner.inputs)

        builds = {"Plain graph, trtexec's defaults": []}
        if runner.info.runtime == "tensorrt" and runner.info.version.startswith("10."):
            builds["Plain graph, --fp16, unchecked"] = ["--fp16"]  # TensorRT 11 has no such flag
        engines = {name: scratch / f"plain{number}.plan" for number, name in enumerate(builds)}
        for name, flags in builds.items():
            call(trtexec, f"--onnx={plain}", f"--saveEngine={engines[name]}", "--skipInference", *flags)
        engines |= {plan.name: plan for plan in plans}

        times_ms: dict[str, list[float]] = {name: [] for name in engines}
        for _ in range(_TRTEXEC_ROUNDS):
            for name, engine in engines.items():
                times = scratch / "times.json"
                call(trtexec, f"--loadEngine={engine}", inputs, f"--exportTimes={times}", *_SAME_IN_10_AND_11)
                times_ms[name] += [query["computeMs"] for query in json.loads(times.read_text())]
    print(
        f"{runner.info.runtime} {runner.info.version} on {runner.info.gpu}: median of trtexec's GPU compute"
    )
    print_ratios({name: median(samples) for name, samples in times_ms.items()})
    print("The same plans: median of Pipeline.step, with copies, state and all the host's work")
    for name, time_ms in steps_ms.items():
        print(f"  {name:34}{time_ms:9.2f} ms")


def call(*command: str) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise InputError(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}")


def print_ratios(times_ms: dict[str, float]) -> None:
    """The first is the baseline."""
    baseline_ms = next(iter(times_ms.values()))
    for name, time_ms in times_ms.items():
        print(f"  {name:34}{time_ms:9.2f} ms{baseline_ms / time_ms:8.2f}x")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bundle", type=Path, nargs="?", default=Path("out"))
    parser.add_argument("--rounds", type=int, default=30, help="flights of ten timed frames, for each route")
    parser.add_argument("--plain", type=Path, metavar="FILE")
    parser.add_argument("--trtexec", default=shutil.which("trtexec") or _JETSON_TRTEXEC)
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    bundle = Bundle.open(options.bundle)
    flight = synthetic_dataset([_FLIGHT_SEED], _FLIGHT_FRAMES, bundle.manifest.model.size, hover=False)
    frames, measured = list(read_frames(flight)), False
    for compare, extra in ((compare_pytorch, ()), (compare_plans, (options.plain, options.trtexec))):
        try:
            compare(bundle, frames, options.rounds, *extra)
            measured = True
        except MissingRequirement as absent:
            print(f"Not measured ({compare.__name__.removeprefix('compare_')}): {absent}")
    return 0 if measured else 2


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
