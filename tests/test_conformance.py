"""The real network, with a checkpoint that the authors' code wrote, at the sizes that it is flown at."""

from dataclasses import replace
from itertools import cycle, islice
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from cosem_bench import Pipeline
from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.prefetch import read_frames
from cosem_bench.export.rewrite import Rewrite, attributes_of
from cosem_bench.formats.manifest import CLIP
from cosem_bench.metrics import gate
from cosem_bench.model.config import Architecture
from cosem_bench.model.weights import save_model
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.workflows.clip import check_on_clip
from cosem_bench.workflows.export import export
from cosem_bench.workflows.recipe import Options
from tests.flying import assert_same, flown, in_onnxruntime
from tests.graph_rules import assert_fit_for_tensorrt, assert_int8_fuses_in_tensorrt
from tests.tiny import tiny_model

pytestmark = pytest.mark.slow

SIZE = (384, 384)


@pytest.fixture(scope="module")
def options(samples):
    splits = [str(samples / "synthetic/split" / name) for name in ("calibration", "test")]
    return Options(samples / "conformance/checkpoint", samples / "synthetic", *splits)


@pytest.fixture(scope="module")
def exported(options, tmp_path_factory):
    return export(tmp_path_factory.mktemp("conformance"), options, size=SIZE)


@pytest.fixture(scope="module")
def fp32(options, tmp_path_factory):
    one_flight = replace(options, precisions=["fp32"], check_frames=7)
    return export(tmp_path_factory.mktemp("fp32"), one_flight, size=SIZE)


@pytest.fixture(scope="module")
def frames(options):
    dataset = open_dataset(options.data, options.split)
    return list(read_frames(replace(dataset, flights=dataset.flights[:1])))


def verdict_on_clip(pipeline, bundle, precision="int8"):
    """Against the loosest limits, unless told otherwise."""
    manifest = bundle.manifest
    return check_on_clip(
        pipeline, bundle.folder / CLIP, manifest.clip, precision, manifest.model.class_names
    ).parity


def test_pytorch_and_the_fp32_graphs_match_the_authors_outputs(samples, options, tmp_path):
    given, size = dict(np.load(samples / "conformance/flight.npz")), (200, 120)
    expected = [
        SimpleNamespace(depth_m=depth_m, labels=labels, depth_valid=True)
        for depth_m, labels in zip(given["depth"][1:], given["labels"][1:], strict=True)
    ]
    export(tmp_path, replace(options, precisions=["fp32"], full_size=size), size=size, plans=False)
    engines = [
        Pipeline(options.weights, size=size),
        *(Pipeline(tmp_path / n) for n in ("fp32.onnx", "fp32-cpu.onnx")),
    ]
    for pipeline in engines:
        steps = zip(given["image"], given["rotation"], given["translation"], strict=True)
        assert_same([pipeline.step(*step, given["intrinsics"]) for step in steps][1:], expected)


@pytest.mark.full_size
def test_every_graph_passes_the_gate_with_every_limit_checked(exported):
    manifest = exported.bundle.manifest
    assert set(manifest.graphs) == {"fp32.onnx", "fp32-cpu.onnx", "fp16.onnx", "int8.onnx", "int8-cpu.onnx"}
    assert manifest.restart_every is None
    for name, entry in manifest.graphs.items():
        assert (name, entry.parity.failed, entry.parity.unchecked) == (name, [], [])
        assert entry.precision != "int8" or entry.quantisation.arithmetic_pct >= 88


@pytest.mark.full_size
def test_fp32_stays_inside_the_gate_over_36_frames_without_a_restart(exported, frames):
    looped = [replace(frame, index=index) for index, frame in enumerate(islice(cycle(frames), 36))]
    reference = flown(Pipeline(exported.bundle.folder / "weights.safetensors"), looped)
    assert sum(output.depth_valid for output in reference) == 35
    for name in ("fp32.onnx", "fp32-cpu.onnx"):
        assert gate(flown(Pipeline(exported.bundle.folder / name), looped), reference, "fp32").failed == []


def assert_lean(exported, *names):
    pytest.importorskip("tensorrt_rtx")
    assert tuple(plan.graph for plan in exported.plans) == names
    graphs = {plan.graph: onnx.load(exported.bundle.folder / plan.graph) for plan in exported.plans}
    for plan in exported.plans:
        assert_fit_for_tensorrt(graphs[plan.graph])
        assert plan.layers <= 4800 and plan.activation_bytes <= 57e6
    assert len(graphs["fp32.onnx"].graph.node) <= 700


def test_the_fp32_plan_builds_and_is_lean(fp32):
    assert_lean(fp32, "fp32.onnx")


@pytest.mark.full_size
def test_the_three_plans_build_and_are_lean(exported):
    assert_lean(exported, "fp32.onnx", "fp16.onnx", "int8.onnx")
    assert_int8_fuses_in_tensorrt(onnx.load(exported.bundle.folder / "int8.onnx"))


def test_the_gate_catches_nearest_sampling(fp32):
    graph = Rewrite(onnx.load(fp32.bundle.folder / "fp32-cpu.onnx"))
    for node in graph:
        if node.op_type == "GridSample":
            graph.add(
                "GridSample", *node.input, output=node.output[0], **attributes_of(node) | {"mode": "nearest"}
            )
        else:
            graph.keep(node)
    assert "depth_rel_diff" in verdict_on_clip(in_onnxruntime(graph.finish()), fp32.bundle).failed


def test_the_gate_catches_state_that_is_not_fed_back(fp32):
    class Forgetful(OrtCpuRunner):
        def run(self, keep_state=False):
            super().run(keep_state=True)

    pipeline = Pipeline.from_runner(Forgetful(fp32.bundle.folder / "fp32-cpu.onnx"))
    assert "depth_rel_diff" in verdict_on_clip(pipeline, fp32.bundle).failed


def test_the_gate_catches_stock_quantisation_of_every_layer(fp32, frames, tmp_path):
    from onnxruntime.quantization import quantize_static

    from benchmarks.engines import StockRunner

    graph = fp32.bundle.folder / "fp32.onnx"
    runner, feeds = StockRunner(graph), []
    infer = runner.infer
    runner.infer = lambda: feeds.append({name: x.copy() for name, x in runner.feed.items()}) or infer()
    flown(Pipeline.from_runner(runner), frames[:4])
    reader = iter(feeds[1:])
    quantize_static(graph, tmp_path / "stock.onnx", SimpleNamespace(get_next=lambda: next(reader, None)))
    assert "depth_rel_diff" in verdict_on_clip(Pipeline(tmp_path / "stock.onnx"), fp32.bundle).failed


@pytest.mark.full_size
def test_m4semantic_exports_and_runs_at_1280x720_on_a_real_aeroscapes_frame(samples, tmp_path, cli):
    full = Architecture()
    widths = {"encoder_widths": full.encoder_widths, "refiner_widths": full.refiner_widths}
    save_model(tiny_model(depth=False, classes=12, **widths), tmp_path / "w.safetensors")
    data = ["--data", samples / "aeroscapes", "--split", samples / "aeroscapes/ImageSets/sample.txt"]
    done = cli(
        "export",
        "--weights",
        tmp_path / "w.safetensors",
        *data,
        "--precision",
        "fp32",
        "--out",
        tmp_path / "b",
    )
    assert done.code == 0, done.err
    done = cli("run", "--engine", tmp_path / "b/fp32-cpu.onnx", *data, "--frames", 2)
    assert done.code == 0, done.err
    assert all(text in done.out for text in ("M4Semantic", "1280x720", "mIoU", "vegetation"))
