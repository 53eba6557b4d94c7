"""A tiny engine, run through every runtime that is present. Being installed is no proof of working."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from cosem_bench.errors import InputError
from cosem_bench.export.plan import build_plan
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.runtime.ort_cuda import OrtCudaRunner
from cosem_bench.runtime.runner import Runner
from cosem_bench.runtime.tensorrt_runner import TensorRTRunner
from cosem_bench.workflows.doctor.finding import Finding
from cosem_bench.workflows.doctor.machine import CUDA_PROVIDER, Machine

PROBE = Path(__file__).with_name("probe.onnx")

_WEIGHTS = (1, 2, 4)  # the probe's convolution; every sum is exact in FP16
_TOLERANCE = 0.01  # sampling nearest, or losing the state, is wrong by tens
_CUDNN = "The provider also needs the CUDA and cuDNN versions that its wheel was built for."
_WRONG_ANSWERS = (
    "Trust no engine from this runtime until `run` has passed it. Try the FP32 engine, or another version."
)


def run_probes(machine: Machine) -> Iterator[Finding]:
    if machine.providers:
        yield _run("ONNX Runtime on the CPU", partial(OrtCpuRunner, PROBE))
    if machine.gpu and CUDA_PROVIDER in machine.providers:
        yield _run("ONNX Runtime on CUDA", partial(OrtCudaRunner, PROBE, machine.cuda_apis[0]), _CUDNN)
    if not machine.has_tensorrt:
        return
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(shutil.copy(PROBE, folder))
        try:
            record = build_plan(graph)
        except InputError as error:
            yield Finding("Tiny engine", "problem" if machine.gpu else "absent", str(error))
            return
        if machine.gpu is None:
            yield Finding("Tiny engine", "absent", "TensorRT built it, but there is no GPU to run it on")
        for api in machine.cuda_apis:
            yield _run(
                f"TensorRT through {api}", partial(TensorRTRunner, graph.with_suffix(".plan"), api, record)
            )


def _run(runtime: str, open_runner: Callable[[], Runner], fix: str | None = None) -> Finding:
    images = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3), np.uint8)
    # The grid points at the middle of each 2x2 block, and the output adds the last frame's samples.
    expected = (images @ _WEIGHTS).reshape(2, 2, 2, 2, 2).mean(axis=(2, 4)).sum(axis=0)
    try:
        with closing(open_runner()) as runner:
            for image in images:
                runner.inputs["image"][0] = image
                runner.run()
            error = np.abs(runner.outputs["depth_m"][0, 0] - expected).max()
    except InputError as refusal:
        return Finding("Tiny engine", "problem", f"{runtime} fails: {refusal}", fix)
    if not error <= _TOLERANCE:
        return Finding(
            "Tiny engine", "problem", f"{runtime} runs it, but is wrong by {error:g}", _WRONG_ANSWERS
        )
    graphed = ", as one CUDA graph" if runner.info.cuda_graph else ""
    return Finding("Tiny engine", "ok", f"{runtime} gives the right answer{graphed}")
