import errno
import resource
import shutil
import subprocess
import sys
from dataclasses import replace

import onnx
import pytest
import torch

from cosem_bench import Pipeline
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.files import sha256_of
from cosem_bench.formats.bundle import Bundle
from cosem_bench.metrics import LIMITS
from cosem_bench.model.weights import save_model
from cosem_bench.workflows import bundling
from cosem_bench.workflows.export import export
from cosem_bench.workflows.recipe import Options
from tests.tiny import SIZE, tiny_model
from tests.writers import write_midair_split


@pytest.fixture
def arguments(tiny_weights, tiny_data):
    return [
        "export",
        "--weights",
        tiny_weights,
        "--data",
        tiny_data,
        "--size",
        "64x48",
        "--full-size",
        "64x48",
    ]


@pytest.fixture
def earlier(tiny_bundle, tmp_path):
    """A folder with a bundle that must be just as it was when the test ends."""
    folder = shutil.copytree(tiny_bundle, tmp_path / "earlier")

    def contents():
        return {path.name: sha256_of(path) for path in folder.iterdir() if path.name != ".export.lock"}

    before = contents()
    yield folder
    assert contents() == before


def test_export_ends_with_the_table_and_a_command_that_works(cli, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli(*arguments, "--precision", "FP32", "--exit-level", 2, "--min-baseline-m", 0.5, "--no-plans")
    assert done.code == 0, done.err
    assert "Gating fp32.onnx" in done.err and "mIoU lost" in done.out and "taken to be the data's" in done.out
    manifest = Bundle.open(tmp_path / "out").manifest
    assert manifest.full_model_accuracy.abs_rel != manifest.reference_accuracy.abs_rel
    assert Pipeline("out/fp32.onnx").min_baseline_m == 0.5
    assert cli(*done.out.splitlines()[-1].removeprefix("Next: cosem-bench ").split(), "--frames", 3).code == 0
    assert cli("run", "--engine", "fp32.onnx", "--frames", 3).code == 0


def test_calibration_frames_are_not_the_checked_ones(tiny_bundle):
    manifest = Bundle.open(tiny_bundle).manifest
    assert (manifest.calibration.frames, manifest.clip.frames) == (10, 14)
    assert manifest.calibration.fingerprint != manifest.clip.fingerprint


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--size", "64"], "width x height"),
        (["--size", "8x8"], "out of range"),
        (["--size", "100000x100000"], "out of range"),
        (["--exit-level", 3], "no level 3"),
        (["--exit-level", 0], "no level 0"),
        (["--precision", "fp8"], "Choose from fp32"),
        (["--classes", "a,b"], "has 7 classes"),
        (["--classes", "a,b,c,d,e,f,A"], "twice"),
        (["--check-frames", 10**9], "2 to 10000"),
        (["--min-baseline-m", "nan"], "above 0"),
        (["--min-baseline-m", 100], "never moves 100 m"),
        (["--previous-depth-floor-m", -1], "0 or more"),
        (["--calibration-split", "test", "--split", "test"], "calibrat"),
        (["--weights", "nowhere"], "no weights at nowhere"),
    ],
)
def test_a_bad_option_gives_one_message_and_harms_nothing(cli, arguments, earlier, extra, cause):
    done = cli(*arguments, "--out", earlier, *extra)
    assert done.code == 2 and cause in done.err.splitlines()[-1]


def test_a_users_weights_need_their_data(cli, tiny_weights, tmp_path):
    done = cli("export", "--weights", tiny_weights, "--out", tmp_path)
    assert done.code == 2 and "Add --data" in done.err


@pytest.mark.parametrize("fault", ["missing frame", "cut frame", "NaN pose"])
def test_bad_data_gives_one_message_and_harms_nothing(cli, arguments, tiny_data, tmp_path, earlier, fault):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    named = sorted((data / "split/test").iterdir())[-1]
    row = named.read_text().splitlines()[-1].split("\t")
    if fault == "NaN pose":
        named.write_text(named.read_text().replace(row[-1], "nan"))
    else:
        named = data / row[1]
        named.unlink() if fault == "missing frame" else named.write_bytes(named.read_bytes()[:900])
    done = cli(*arguments, "--data", data, "--out", earlier)
    assert done.code == 2 and named.name in done.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("stop", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 2)]
)
def test_an_interrupt_or_a_full_disk_leaves_the_earlier_bundle(
    cli, arguments, earlier, monkeypatch, stop, code
):
    def fail(_):
        raise stop

    monkeypatch.setattr(bundling, "trace", fail)
    assert cli(*arguments, "--out", earlier).code == code


def test_a_write_that_the_system_really_refuses_leaves_the_earlier_bundle(arguments, earlier):
    done = subprocess.run(
        [sys.executable, "-m", "cosem_bench", *map(str, arguments), "--out", earlier],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr


def test_a_graph_that_fails_is_recorded_unbuilt_and_exits_1(cli, arguments, tmp_path, monkeypatch):
    other = onnx.ModelProto()

    def wrong(graph):
        other.CopyFrom(graph)
        for node in other.graph.node:
            if node.op_type == "LeakyRelu":
                node.attribute[0].f = 0.2
        return other

    monkeypatch.setattr(bundling, "simulation", wrong)
    done = cli(*arguments, "--precision", "fp16", "--out", tmp_path / "out")
    assert done.code == 1 and "failed depth_rel_diff" in done.out and "Next:" not in done.out
    assert not list((tmp_path / "out").glob("*.plan"))
    assert cli("run", "--engine", tmp_path / "out/fp16.onnx").code == 2


def test_int8_that_cannot_pass_says_so(cli, arguments, tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS["int8"], "depth_rel_diff", 1e-9)
    done = cli(*arguments, "--precision", "int8", "--out", tmp_path / "out")
    assert done.code == 1 and "No INT8 graph worth having passes" in done.out


def test_a_chaotic_reference_is_found_and_gated_with_restarts(tmp_path):
    model = tiny_model(classes=0, encoder_widths=(8,))
    with torch.no_grad():  # a loop gain well above 1, through the previous parallax
        model.depth["1"].refiner.convs[0].weight[:, -1] *= 60
    save_model(model, tmp_path / "w.safetensors")
    write_midair_split(synthetic_dataset([3], 24, (64, 64), hover=False), tmp_path / "data")
    options = Options(tmp_path / "w.safetensors", tmp_path / "data", precisions=["fp32"], full_size=SIZE)
    exported = export(tmp_path / "out", replace(options, previous_depth_floor_m=0), size=SIZE, plans=False)
    manifest = exported.bundle.manifest
    assert manifest.restart_every == manifest.graphs["fp32.onnx"].parity.restart_every == 4
    assert exported.passed and "does not repeat itself" in manifest.notes[-1]
