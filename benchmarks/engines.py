"""Our CPU engines against the plain route and against OpenVINO, through `Pipeline.step`.

    python -m benchmarks.engines [--weights W --data D ...] [--size 384x384] [--out DIR]

Every route takes the same frames, turn by turn, in one run. The frames are synthetic flights that
nothing was trained, calibrated or tuned on. Exports are kept in --out and reused.
"""

import argparse
import time
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from cosem_bench import Pipeline
from cosem_bench.cli.console import showing_progress
from cosem_bench.cli.options import parse_size
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.export.plan import build_plan, find_tensorrt
from cosem_bench.formats.result import RunnerInfo
from cosem_bench.metrics import gate
from cosem_bench.model.weights import load_model
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.runtime.ort_cpu import host_buffers
from cosem_bench.runtime.replay import fly
from cosem_bench.runtime.runner import state_pairs
from cosem_bench.workflows.recipe import Options
from cosem_bench.workflows.sweep import sweep
from tests.plain import export_plain

PLAIN, PEER = "plain route", "plain graph in OpenVINO"
SEEDS = range(770_000, 770_008)
FLIGHT_FRAMES = 7
SETTLE_S = 0.3  # lets the last route's spinning threads go to sleep


class StockRunner:
    """A graph as its runtime's own tutorial runs it: default settings, arrays in and arrays out."""

    def __init__(self, graph: Path, openvino: bool = False) -> None:
        session = onnxruntime.InferenceSession(graph)
        self.feed = host_buffers(session.get_inputs(), str(graph))
        self.outputs = host_buffers(session.get_outputs(), str(graph))
        self.names, self.pairs = list(self.outputs), state_pairs(self.feed)
        self.inputs = {name: buffer for name, buffer in self.feed.items() if name not in self.pairs}
        self.info = RunnerInfo(runtime="onnxruntime", version=onnxruntime.__version__, device="cpu")
        self.infer = lambda: session.run(None, self.feed)
        if openvino:
            import openvino

            compiled = openvino.Core().compile_model(graph, "CPU")
            precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
            self.info = RunnerInfo(
                runtime=f"openvino {precision}", version=openvino.__version__, device="cpu"
            )
            self.infer = lambda: compiled(self.feed).to_tuple()

    def run(self, keep_state: bool = False) -> None:
        self.outputs = dict(zip(self.names, self.infer(), strict=True))
        if not keep_state:
            self.feed |= {name: self.outputs[source] for name, source in self.pairs.items()}

    def reset(self) -> None:
        """The graph's own `restart` input does it."""

    def close(self) -> None:
        """Python frees what this holds."""


def time_in_turn(routes: dict[str, Pipeline], size: tuple[int, int], flights: int) -> None:
    times_ms, outputs = defaultdict(list), defaultdict(list)
    for seed in SEEDS[:flights]:
        frames = list(read_frames(synthetic_dataset([seed], FLIGHT_FRAMES, size, hover=False)))
        for name, pipeline in routes.items():
            time.sleep(SETTLE_S)
            for frame in frames:
                started_s = time.perf_counter()
                output = fly(pipeline, frame)
                if frame.index:
                    times_ms[name].append((time.perf_counter() - started_s) * 1e3)
                outputs[name].append(output)

    median_ms = {name: np.median(samples) for name, samples in times_ms.items()}
    print(f"{'Route':28}{'Median ms':>10}{'x plain':>9}{'x OpenVINO':>12}{'Depth diff':>12}  Runtime")
    for name, pipeline in routes.items():
        peer = f"{median_ms[PEER] / median_ms[name]:.2f}" if PEER in routes else "-"
        difference = gate(outputs[name], outputs[PLAIN], "int8").depth_rel_diff
        print(
            f"{name:28}{median_ms[name]:10.1f}{median_ms[PLAIN] / median_ms[name]:9.2f}{peer:>12}"
            f"{difference:12.2g}  {pipeline.runner.info.runtime} {pipeline.runner.info.version.split('-')[0]}"
        )


def count_layers(graphs: list[Path]) -> None:
    print(f"\n{'Graph':28}{'ONNX nodes':>12}{'TensorRT layers':>17}{'Activations MB':>16}")
    for graph in graphs:
        record = build_plan(graph)
        nodes = len(onnx.load(graph).graph.node)
        print(f"{graph.name:28}{nodes:12}{record.layers:17}{(record.activation_bytes or np.nan) / 1e6:16.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--calibration-split")
    parser.add_argument("--split")
    parser.add_argument("--size", type=parse_size, default=(384, 384))
    parser.add_argument("--flights", type=int, default=len(SEEDS), choices=range(1, len(SEEDS) + 1))
    parser.add_argument("--out", type=Path, default=Path("out/benchmark"))
    given = parser.parse_args()

    options = Options(given.weights, given.data, given.calibration_split, given.split, full_size=given.size)
    with showing_progress() as progress:
        swept = sweep(given.out, options, sizes=[given.size], only="export", progress=progress)
    if swept.errors or swept.failed_gate:
        raise SystemExit(f"Only engines inside the gate are timed: {swept.errors or swept.failed_gate}")
    full, short = swept.bundles
    with Pipeline(full / "fp32.onnx") as first:
        plain = given.out / "plain-{}x{}-{}.onnx".format(*given.size, first.engine.model.weights_sha256[:8])
    if not plain.exists():
        export_plain(load_model(full / "weights.safetensors"), given.size, plain)

    routes = {PLAIN: Pipeline.from_runner(StockRunner(plain))}
    if find_spec("openvino"):
        routes[PEER] = Pipeline.from_runner(StockRunner(plain, openvino=True))
    routes |= {name: Pipeline(full / name) for name in ("fp32.onnx", "fp32-cpu.onnx", "int8-cpu.onnx")}
    routes["int8-cpu.onnx, exit level 2"] = Pipeline(short / "int8-cpu.onnx")

    machine = describe_environment(None)
    print(f"{machine.processor}, {machine.cores} cores, VNNI: {machine.vnni}")
    time_in_turn(routes, given.size, given.flights)
    if find_tensorrt():
        count_layers([plain, *(full / f"{precision}.onnx" for precision in ("fp32", "fp16", "int8"))])


if __name__ == "__main__":
    main()
