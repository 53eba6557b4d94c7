from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.formats.bundle import Bundle
from cosem_bench.formats.result import Result
from tests import doubles
from tests.doubles import tensorrt_api
from tests.foreign_models import IMAGENET, SIZE, joint_model, model
from tests.writers import write_midair_split

SAID = ("--size", "64x48", "--bgr", *IMAGENET, "--depth-kind", "inverse", "--depth-scale", "12")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_midair_split(synthetic_dataset([3], 4, SIZE, hover=False), root)
    return root


@pytest.fixture
def wrap(cli, data, tmp_path):
    def run(*options, theirs=None):
        theirs = theirs or joint_model(tmp_path / "theirs.onnx")
        return cli("wrap", theirs, "--out", tmp_path / "out", "--data", data, *options)

    return run


def save_outputs_by_hand(theirs, data, folder):
    session = ort.InferenceSession(theirs)
    for frame in read_frames(open_dataset(data)):
        bgr = frame.image[..., ::-1]
        image = (bgr / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        logits, disparity = session.run(None, {"image": image.transpose(2, 0, 1)[None].astype(np.float32)})
        path = folder / Path(frame.name).with_suffix(".npz")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, depth_m=12 / np.maximum(disparity[0, 0], 1e-6), labels=logits[0].argmax(0))


def test_a_wrapped_model_scores_as_its_saved_outputs_do(wrap, cli, data, tmp_path):
    wrapped = wrap(*SAID, "--name", "Their [b]net")
    assert wrapped.code == 0
    assert "12 / disparity" in wrapped.out and "classes were taken to be the data's" in wrapped.out
    save_outputs_by_hand(tmp_path / "theirs.onnx", data, tmp_path / "saved")
    ran = cli("run", "--engine", tmp_path / "out/fp32.onnx", "--data", data, "--json", tmp_path / "run.json")
    scored = cli(
        "score", "--data", data, "--predictions", tmp_path / "saved", "--json", tmp_path / "score.json"
    )
    assert (ran.code, scored.code) == (0, 0)
    assert "Their [b]net" in ran.out

    found, expected = (Result.read(tmp_path / name).accuracy for name in ("run.json", "score.json"))
    assert found.frames == expected.frames == 4
    assert expected.abs_rel > 0 and expected.miou > 0
    for name in ("abs_rel", "rmse", "rmse_log", "delta1_pct", "miou", "iou_by_class", "abs_rel_by_class"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-5), name


def test_a_plan_built_from_a_wrapped_model_is_gated(wrap, cli, tmp_path, monkeypatch):
    doubles.install(monkeypatch)
    wrap(*SAID, "--std", "1")
    other_graph = (tmp_path / "out/fp32.onnx").read_bytes()
    wrap(*SAID)
    run = ("run", "--engine", tmp_path / "out/fp32.plan", "--frames", 4)
    assert (cli("build", tmp_path / "out").code, cli(*run).code) == (0, 0)
    parse = tensorrt_api.OnnxParser.parse
    monkeypatch.setattr(tensorrt_api.OnnxParser, "parse", lambda self, _: parse(self, other_graph))
    assert (cli("build", tmp_path / "out").code, cli(*run).code) == (0, 1)


def test_without_data_the_clip_is_synthetic_and_no_class_names_are_assumed(cli, tmp_path, monkeypatch):
    few = synthetic_dataset([1], 2, SIZE)
    monkeypatch.setattr("cosem_bench.workflows.wrap.demo_datasets", lambda: (few, few))
    theirs = joint_model(tmp_path / "theirs.onnx", classes=len(few.class_names))
    answer = cli("wrap", theirs, "--out", tmp_path / "out", *SAID)
    assert answer.code == 0
    assert "synthetic flights" in answer.out and "Pass --classes" in answer.out
    manifest = Bundle.open(tmp_path / "out").manifest
    assert (manifest.model.name, manifest.model.class_names) == ("theirs", None)
    assert manifest.reference_accuracy.miou is None


@pytest.mark.parametrize("body", ["n = Neg(m) y = Log(n)", "r = RandomUniformLike(m) y = Add(r, m)"])
def test_a_model_that_gives_nan_or_does_not_repeat_itself_fails(body, wrap, cli, tmp_path):
    text = f"(float[1, 3, 48, 64] x) => (float[1, 1, 48, 64] y) {{ m = ReduceMean<axes = [1]>(x) {body} }}"
    assert wrap("--depth-kind", "metres", theirs=model(tmp_path / "m.onnx", text)).code == 1
    assert "failed the gate" in cli("run", "--engine", tmp_path / "out/fp32.onnx").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--classes", "a,b"), "2 names, and the model has 7 classes"),
        (("--classes", "a,b,c,d,e,f,a"), "twice"),
        (("--depth", "disparity", "--classes", "a,b"), "no output holds labels"),
        (("--scale", "1/0"), "not a number"),
        (("--mean", "0.4 0.4 0.4"), "not a number"),
        (("--std", ""), "--std needs one"),
        (("--depth-scale", "nan"), "--depth-scale must be positive"),
    ],
)
def test_bad_options_exit_2_and_write_nothing(options, message, wrap, tmp_path):
    answer = wrap(*SAID, *options)
    assert answer.code == 2
    assert message in answer.err
    assert not (tmp_path / "out").exists()


def test_the_model_itself_is_never_overwritten(wrap, tmp_path):
    (tmp_path / "out").mkdir()
    theirs = joint_model(tmp_path / "out/fp32.onnx")
    before = theirs.read_bytes()
    assert wrap(*SAID, theirs=theirs).code == 2
    assert theirs.read_bytes() == before
    theirs.unlink()
    assert wrap(*SAID).code == 0
    assert "would be replaced" in wrap(*SAID, theirs=theirs).err


@pytest.mark.slow
def test_one_table_shows_every_baseline_beside_the_joint_model(cli, tiny_data, tmp_path, monkeypatch):
    from cosem_bench.model.weights import save_model
    from tests.tiny import tiny_model

    monkeypatch.chdir(tmp_path)
    data, small = ("--data", tiny_data), ("--size", "64x48", "--full-size", "64x48", "--precision", "fp32")
    for name, changes in {"joint": {}, "depth": {"classes": 0}, "semantic": {"depth": False}}.items():
        save_model(tiny_model(**changes), weights := tmp_path / f"{name}.safetensors")
        assert cli("export", "--weights", weights, *data, *small, "--no-plans", "--out", name).code == 0
    assert cli("wrap", joint_model(tmp_path / "TheirNet.onnx"), *data, *SAID, "--out", "theirs").code == 0
    engines = [[f"{name}/fp32.onnx"] for name in ("joint", "depth", "semantic", "theirs")]
    for number, engine in enumerate([*engines, ["depth/fp32.onnx", "--then", "semantic/fp32.onnx"]]):
        assert cli("run", "--engine", *engine, *data, "--frames", 5, "--json", f"r/{number}.json").code == 0

    table = cli("report", "r").out.split("\n\n")[0]
    for name in ("Co-SemDepth", "M4Depth", "M4Semantic", "TheirNet", "M4Depth + M4Semantic"):
        assert table.count(f"  {name}  ") == 1, table
