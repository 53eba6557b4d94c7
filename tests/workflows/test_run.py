import shutil
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch

from cosem_bench import Pipeline
from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.synthetic import CLASS_NAMES, synthetic_dataset
from cosem_bench.export.trace import trace
from cosem_bench.files import sha256_of
from cosem_bench.formats.manifest import CLIP, MANIFEST, WEIGHTS, GraphEntry, Manifest
from cosem_bench.formats.result import Result
from cosem_bench.formats.scores import Parity
from cosem_bench.model.config import Architecture
from cosem_bench.model.network import CoSemDepth
from cosem_bench.model.weights import save_model
from cosem_bench.runtime import timing
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.runtime.telemetry import Reading
from cosem_bench.workflows import measure
from cosem_bench.workflows.clip import record_clip
from cosem_bench.workflows.evaluate import score_pipeline
from cosem_bench.workflows.run import run
from cosem_bench.workflows.score import score
from tests.runtime.scripted import FakeClock
from tests.writers import write_own_flight

SIZE = (64, 48)
FLIGHTS = synthetic_dataset([1, 2], 7, SIZE, hover=False)


@pytest.fixture(autouse=True)
def brief_warm_up(monkeypatch):
    monkeypatch.setattr(timing, "WINDOW_S", 0)
    monkeypatch.setattr(timing, "MAX_WARM_UP_S", 0)


def small_bundle(folder, **architecture):
    """A bundle of one FP32 graph of a one-level model."""
    torch.manual_seed(0)
    save_model(CoSemDepth(Architecture((8,), (8,) * 6, **architecture)), folder / WEIGHTS)
    names = list(CLASS_NAMES) if architecture.get("classes", 7) else None
    with Pipeline(folder / WEIGHTS, size=SIZE) as reference:
        onnx.save(trace(reference.runner.step), folder / "fp32.onnx")
        info, accuracy = record_clip(folder / CLIP, FLIGHTS, reference, names)
    Manifest(
        model=reference.engine.model.model_copy(update={"class_names": names}),
        sha256={path.name: sha256_of(path) for path in folder.iterdir()},
        graphs={
            "fp32.onnx": GraphEntry(
                precision="fp32", target="cpu", parity=Parity(passed=True, precision="fp32", frames=14)
            )
        },
        clip=info,
        reference_accuracy=accuracy,
        full_model_accuracy=accuracy,
    ).write(folder / MANIFEST)
    return folder


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return small_bundle(tmp_path_factory.mktemp("out", numbered=False))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Other flights than the clip's, the first with a hover."""
    root = write_own_flight(synthetic_dataset([5, 6], 10, (96, 72)), tmp_path_factory.mktemp("data"))
    for settings in root.rglob("flight.yaml"):  # too few pixels to match features in
        settings.write_text(settings.read_text() + "check_poses: false\n")
    return root


@pytest.fixture
def ran(cli, tmp_path):
    def command(*arguments):
        done = cli("run", "--frames", 5, "--json", tmp_path / "result.json", *arguments)
        done.result = Result.read(tmp_path / "result.json") if done.code != 2 else None
        return done

    return command


def after_each_run(monkeypatch, effect):
    """Call `effect(runner, number)` after each step of ONNX Runtime."""
    original, numbers = OrtCpuRunner.run, iter(range(10**6))
    monkeypatch.setattr(
        OrtCpuRunner, "run", lambda self, keep: (original(self, keep), effect(self, next(numbers)))
    )


def test_a_bare_name_is_found_in_out_then_gated_on_the_clip_and_timed(bundle, ran, monkeypatch):
    monkeypatch.chdir(bundle.parent)
    done, manifest = ran("--engine", "fp32.onnx", "--profile"), Manifest.read(bundle / MANIFEST)
    result = done.result
    assert done.code == 0 and result.parity.passed and result.parity.frames == 14 and "passed" in done.out
    assert len(result.latency.samples_ms) == 5 and result.latency.cold_start_ms > 0
    assert set(result.latency.parts_ms) == {"preprocess", "compute", "postprocess"}
    assert result.data == manifest.clip and result.full_model_accuracy == manifest.full_model_accuracy
    assert result.accuracy.abs_rel == pytest.approx(manifest.reference_accuracy.abs_rel, rel=1e-3)
    assert len(result.worst_frames) == 3 and result.profile.total_ms > 0


def test_on_data_it_is_gated_there_too_and_its_saved_predictions_score_the_same(bundle, data, ran, tmp_path):
    stale = tmp_path / "saved" / open_dataset(data).flights[0].frames[0].name
    stale.parent.mkdir(parents=True)
    stale.with_suffix(".npz").write_text("another model's first frame")
    done = ran("--engine", bundle / "fp32.onnx", "--data", data, "--save-predictions", tmp_path / "saved")
    result, scored = done.result, score(data, tmp_path / "saved")
    assert done.code == 0 and {check.on for check in result.parity.checks} == {"clip", "data"}
    assert result.accuracy.frames == 18 and result.accuracy.frames_without_depth > 0
    assert scored.accuracy == result.accuracy.model_copy(update={"by_baseline_m": None})
    assert scored.data.fingerprint == result.data.fingerprint
    assert result.full_model_accuracy.abs_rel == pytest.approx(result.accuracy.abs_rel, rel=1e-3)


def test_without_pytorch_it_is_gated_on_the_clip_alone_and_says_so(bundle, data, ran, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    done = ran("--engine", bundle / "fp32.onnx", "--data", data)
    assert done.code == 0 and {check.on for check in done.result.parity.checks} == {"clip"}
    assert "clip alone" in done.out and done.result.accuracy.miou and done.result.full_model_accuracy is None


@pytest.mark.parametrize(
    ("steps", "factor", "options", "failed"),
    [
        (range(1, 15), 1.1, [], ("depth_rel_diff", "clip")),
        (range(35, 99), 1.1, [], ("depth_rel_diff", "data")),
        ([22], np.nan, [], ("finite", None)),
        ([40], np.nan, ["--no-reference"], ("finite", None)),
    ],
    ids=["on the clip", "on the data", "while timing", "while scoring"],
)
def test_an_engine_that_goes_wrong_in_any_pass_exits_1(
    bundle, data, ran, monkeypatch, steps, factor, options, failed
):
    def spoil(runner, number):
        runner.outputs["depth_m"] *= factor if number in steps else 1

    after_each_run(monkeypatch, spoil)
    done = ran("--engine", bundle / "fp32.onnx", "--data", data, *options)
    assert done.code == 1 and "FAILED" in done.out
    assert failed in [
        (check.limit, check.on) for check in done.result.parity.checks if check.status == "failed"
    ]


def test_a_graph_copied_alone_is_timed_but_unchecked_and_exits_3(bundle, data, ran, tmp_path):
    lone = shutil.copy(bundle / "fp32.onnx", tmp_path)
    done = ran("--engine", lone)
    assert done.code == 3 and "was not checked" in done.out
    assert done.result.latency and done.result.parity is None and done.result.accuracy is None
    assert ran("--engine", lone, "--data", data).result.accuracy.miou is None
    assert ran("--engine", lone, "--data", data, "--classes", ",".join(CLASS_NAMES)).result.accuracy.miou


def test_a_bundles_weights_run_on_its_clip_and_need_no_gate(bundle, ran):
    done = ran("--engine", bundle / WEIGHTS)
    assert done.code == 0 and done.result.parity is None
    assert done.result.accuracy == Manifest.read(bundle / MANIFEST).reference_accuracy


def test_a_smaller_variant_is_shown_against_the_full_model(bundle, data, tmp_path):
    weights = shutil.copy(bundle / WEIGHTS, tmp_path / "mine.safetensors")
    full, small = (run(weights, data=data, size=size, frames=2) for size in (None, (48, 36)))
    assert full.engine.model.size == (96, 72) and "taken to be the data's" in " ".join(full.notes)
    assert small.full_model_accuracy == full.accuracy != small.accuracy


def test_a_gate_that_restarts_leaves_the_datas_accuracy_to_whole_flights(bundle, data, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "chaotic")
    manifest = Manifest.read(folder / MANIFEST)
    with Pipeline(folder / WEIGHTS, size=SIZE) as reference:
        record_clip(folder / CLIP, FLIGHTS, reference, CLASS_NAMES, restart_every=4)
    manifest.restart_every, manifest.sha256[CLIP] = 4, sha256_of(folder / CLIP)
    manifest.write(folder / MANIFEST)
    result = run(folder / "fp32.onnx", data=data, frames=2)
    assert result.parity.passed and result.parity.restart_every == 4
    assert result.accuracy.frames == result.full_model_accuracy.frames == 18


def test_two_engines_in_turn_are_each_gated_and_scored_as_one(ran, tmp_path_factory, tmp_path):
    depth = small_bundle(tmp_path_factory.mktemp("depth"), classes=0)
    labels = small_bundle(tmp_path_factory.mktemp("labels"), depth=False)
    done = ran("--engine", depth / "fp32.onnx", "--then", labels / "fp32.onnx")
    accuracy = done.result.accuracy
    assert done.code == 0 and done.result.parity.frames == 28 and accuracy.miou and not accuracy.left_out
    assert accuracy.abs_rel == pytest.approx(
        Manifest.read(depth / MANIFEST).reference_accuracy.abs_rel, rel=1e-3
    )
    assert (
        ran("--engine", depth / "fp32.onnx", "--then", shutil.copy(labels / "fp32.onnx", tmp_path)).code == 3
    )


def test_at_camera_rate_the_frames_delivered_are_scored_and_a_foreign_rate_is_named(bundle, monkeypatch):
    clock = FakeClock()
    after_each_run(monkeypatch, lambda *_: clock.sleep(0.030))
    result = run(bundle / "fp32.onnx", fps=50, frames=7, clock=clock, sleep=clock.sleep)
    feed = result.camera_feed
    assert feed.offered == 2 * feed.dropped == 2 * feed.deadline_misses == 20 and feed.age_p99_ms == 30
    assert result.accuracy.frames == 5 and result.parity.frames == 14
    assert "fed at 50" in " ".join(result.notes)


def test_energy_is_that_of_the_timed_window_alone(bundle, monkeypatch):
    class Sensors:
        source, rails, averaging_s, gpu_max_clock_mhz, clocks_locked = "sysfs", ("VDD_IN",), 0.0, None, None

        def read(self):
            return Reading(power_w=12.0)

    clock, samplers = FakeClock(), []
    enter = measure.Sampler.__enter__
    monkeypatch.setattr(measure, "open_sensors", lambda runner: Sensors())
    monkeypatch.setattr(measure.Sampler, "__enter__", lambda self: samplers.append(self) or enter(self))
    after_each_run(monkeypatch, lambda *_: (clock.sleep(0.04), [sampler.sample() for sampler in samplers]))
    options = {"duration_s": 4, "clock": clock, "sleep": clock.sleep}
    assert run(bundle / "fp32.onnx", **options).telemetry.energy_per_frame_mj == pytest.approx(12 * 40)
    assert run(bundle / "fp32.onnx", fps=10, **options).telemetry.energy_per_frame_mj == pytest.approx(
        12 * 100
    )


def test_ctrl_c_in_a_soak_keeps_the_samples_and_the_clips_verdict_and_exits_3(bundle, ran, monkeypatch):
    def interrupt(runner, number):
        if number == 60:
            raise KeyboardInterrupt

    after_each_run(monkeypatch, interrupt)
    done = ran("--engine", bundle / "fp32.onnx", "--duration", 600)
    assert done.code == 3 and done.result.interrupted and "interrupted" in done.out
    assert len(done.result.latency.samples_ms) == 33 and done.result.parity.passed


def test_a_changed_clip_is_refused(bundle, ran, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "copy")
    (folder / CLIP).write_bytes((folder / CLIP).read_bytes()[:-9])
    done = ran("--engine", folder / "fp32.onnx")
    assert done.code == 2 and "clip.npz does not match its hash" in done.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--fps 0", "--fps is 0"),
        ("--split test", "--data"),
        ("--size 48x36", "built in"),
        ("--classes a,b", "2 names"),
        ("--columns x", "pairs"),
        ("--json {data}", "not a plain file"),
        ("--then {bundle}/fp32.onnx", "both give"),
        ("--data {data} --save-predictions {data}/mine", "inside the dataset"),
        ("--engine {bundle}/weights.safetensors --profile", "Export them"),
        ("--engine {bundle}/weights.safetensors --data {data} --size 48x64", "portrait"),
        ("--engine {bundle}/fp16.plan", "cosem-bench build"),
    ],
)
def test_a_bad_option_exits_2_with_its_cause(bundle, data, ran, options, said):
    done = ran(
        "--engine", bundle / "fp32.onnx", *(word.format(bundle=bundle, data=data) for word in options.split())
    )
    assert done.code == 2 and said in done.err and not done.out


AUTHORS = {
    **{"abs_rel": 0.86353, "sq_rel": 21.1957, "rmse": 20.3511, "rmse_log": 0.74150, "miou": 0.16374},
    **{"delta1_pct": 42.710, "delta2_pct": 53.942, "delta3_pct": 65.314},
}


@pytest.mark.slow
def test_the_authors_eight_figures_are_met_within_0_3_percent(samples, ran):
    midair = samples / "midair"
    done = ran("--engine", samples / "conformance/checkpoint", "--data", midair, "--split", midair / "split")
    assert done.code == 0
    assert done.result.accuracy.model_dump(include=set(AUTHORS)) == pytest.approx(AUTHORS, rel=0.003)


@pytest.mark.slow
def test_all_but_0_01_percent_of_that_is_the_rounding_of_the_resized_image_to_bytes(samples):
    dataset = open_dataset(samples / "midair", samples / "midair/split")
    with Pipeline(samples / "conformance/checkpoint") as pipeline:
        image = pipeline.runner._tensors["image"] = torch.zeros(1, 384, 384, 3)
        pipeline.runner.inputs["image"] = image.numpy()
        pipeline.prepare = lambda rgb, camera, _: (
            cv2.resize(np.float32(rgb), (384, 384)),
            camera * 384 / len(rgb),
        )
        accuracy = score_pipeline(pipeline, dataset, dataset.class_names)
    assert accuracy.model_dump(include=set(AUTHORS)) == pytest.approx(AUTHORS, rel=1e-4)
