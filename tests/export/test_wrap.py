import numpy as np
import onnx
import onnxruntime as ort
import pytest

from cosem_bench.errors import InputError
from cosem_bench.export import foreign_onnx
from cosem_bench.export.plan import build_plan, find_tensorrt
from cosem_bench.export.wrap import FARTHEST_M, wrap_model
from cosem_bench.export.wrap_conventions import Conventions
from tests.foreign_models import SIZE, joint_model, model, quantised_model, warping_model

RGB = np.random.default_rng(1).integers(0, 256, (1, 48, 64, 3), np.uint8)
METRES = {"depth_kind": "metres"}
PICK = {"first": np.array(0), "second": np.array(1)}


def outputs_of(path, **said):
    session = ort.InferenceSession(wrap_model(path, Conventions(**said)).model.SerializeToString())
    return dict(
        zip([out.name for out in session.get_outputs()], session.run(None, {"image": RGB}), strict=True)
    )


def first_channel(path, shape="1, 3, 48, 64", axis=1, element="float", opset=17):
    """A model whose output is the first channel of its input."""
    body = f"f = Cast<to = 1>(x) y = Gather<axis = {axis}>(f, first)"
    text = f"({element}[{shape}] x) => (float[1, h, w] y) {{ {body} }}"
    return model(path, text, opset, first=np.array(0))


def unchanged(path, shape="1, 3, 48, 64", body="y = Identity(x)", outputs=None, opset=17, **weights):
    text = f"(float[{shape}] x) => ({outputs or 'float[a, b, c, d] y'}) {{ {body} }}"
    return model(path, text, opset, **weights)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(("shape", "axis"), [("1, 3, 48, 64", 1), ("N, 48, 64, 3", 3)])
@pytest.mark.parametrize("bgr", [False, True])
def test_the_model_is_fed_in_its_own_layout_order_and_range(shape, axis, bgr, opset, tmp_path):
    path = first_channel(tmp_path / "m.onnx", shape, axis, opset=opset)
    found = outputs_of(path, bgr=bgr, scale=0.5, mean=(10, 20, 30), std=(2, 4, 8), **METRES)
    expected = (RGB[None, ..., 2 if bgr else 0] * 0.5 - 10) / 2
    np.testing.assert_allclose(found["depth_m"], expected, rtol=1e-6)
    np.testing.assert_array_equal(found["depth_mask"], expected > 0)


def test_a_uint8_model_gets_the_pixels_as_they_are(tmp_path):
    path = first_channel(tmp_path / "m.onnx", element="uint8")
    np.testing.assert_array_equal(outputs_of(path, **METRES)["depth_m"][0], RGB[..., 0])
    with pytest.raises(InputError, match="normalises it"):
        outputs_of(path, mean=(0.5,), **METRES)


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        ("metres", lambda x: 3 * x),
        ("inverse", lambda x: np.where(x > 0, 3 / np.maximum(x, 1e-30), np.inf)),
        ("log", lambda x: 3 * np.exp(x)),
    ],
)
def test_each_kind_of_depth_becomes_finite_metres(kind, formula, tmp_path):
    found = outputs_of(
        first_channel(tmp_path / "m.onnx"), scale=1, mean=(20,), depth_kind=kind, depth_scale=3
    )
    expected = formula(RGB[None, ..., 0] - 20.0)
    np.testing.assert_allclose(found["depth_m"], np.minimum(expected, FARTHEST_M), rtol=1e-5)
    np.testing.assert_array_equal(found["depth_mask"], (expected > 0) & (expected < FARTHEST_M))


@pytest.mark.parametrize("kind", ["metres", "inverse", "log"])
def test_a_nan_is_not_hidden(kind, tmp_path):
    path = unchanged(tmp_path / "m.onnx", body="s = Sqrt(x) y = ReduceSum(s, axes)", axes=np.array([1]))
    assert np.isnan(outputs_of(path, mean=(2,), depth_kind=kind)["depth_m"]).all()


@pytest.mark.parametrize(
    ("body", "output", "said"),
    [
        ("y = Identity(x)", "float[1, 3, 48, 64] y", {}),
        ("y = Transpose<perm = [0, 2, 3, 1]>(x)", "float[1, 48, 64, 3] y", {}),
        ("y = ArgMax<axis = 1, keepdims = 0>(x)", "int64[1, 48, 64] y", {}),
        ("i = ArgMax<axis = 1>(x) y = Cast<to = 1>(i)", "float[1, 1, 48, 64] y", {"labels_kind": "ids"}),
    ],
)
def test_logits_and_ids_give_the_same_labels(body, output, said, tmp_path):
    found = outputs_of(unchanged(tmp_path / "m.onnx", body=body, outputs=output), **said)
    assert list(found) == ["labels"]
    assert found["labels"].dtype == np.int32
    np.testing.assert_array_equal(found["labels"][0], RGB.argmax(3))


def test_two_maps_of_one_channel_must_be_told_apart_by_the_user(tmp_path):
    body = "y = Gather<axis = 1>(x, first) z = Gather<axis = 1>(x, second)"
    path = unchanged(tmp_path / "m.onnx", body=body, outputs="float[1, h, w] y, float[1, h, w] z", **PICK)
    with pytest.raises(InputError, match=r"y float32 \(1, 48, 64\), z float32 .* --depth and --labels"):
        outputs_of(path, **METRES)
    said = {"scale": 1, "depth_output": "z", **METRES}
    np.testing.assert_array_equal(outputs_of(path, **said)["depth_m"][0], RGB[..., 1])
    assert "Outputs left out: y." in wrap_model(path, Conventions(**said)).notes


@pytest.mark.parametrize(
    ("make", "said", "message"),
    [
        (joint_model, METRES, "Pass --size"),
        (joint_model, {"size": SIZE}, "Pass --depth-kind"),
        (joint_model, {"size": (5000, 48), **METRES}, "from 1 to 4096"),
        (joint_model, {"size": SIZE, "layout": "nhwc"}, "no NHWC image"),
        (joint_model, {"size": SIZE, "depth_output": "nope"}, "no output 'nope'. It has labels"),
        (joint_model, {"size": SIZE, "depth_output": "labels", **METRES}, "7 channels"),
        (joint_model, {"size": SIZE, "labels_output": "disparity"}, "whole ids"),
        (
            joint_model,
            {"size": SIZE, "labels_output": "labels", **METRES},
            "--depth-kind applies to no output",
        ),
        (first_channel, {"size": (48, 64), **METRES}, "width x height"),
        (first_channel, {"labels_kind": "ids"}, "whole ids"),
        (lambda path: unchanged(path, "a, b, c, d"), {"size": SIZE}, "Pass --layout"),
        (lambda path: unchanged(path, "8, 3, 48, 64"), {}, "batch of one"),
        (lambda path: unchanged(path, "1, 1, 48, 64"), {}, "no RGB image"),
        (lambda path: unchanged(path, "1, 3, 3, 3"), {"layout": "nchw"}, "Pass --output-layout"),
        (lambda path: unchanged(path, body="y = Flatten(x)", outputs="float[1, n] y"), {}, "not a map"),
        (
            lambda path: model(path, "(float[1] a, float[1] b) => (float[1] y) { y = Add(a, b) }"),
            {},
            "2 inputs",
        ),
        (lambda path: unchanged(path, opset=9), {}, "opset 9"),
        (lambda path: unchanged(path, body="y = Add(x, lost)"), {}, "not a valid ONNX model"),
        (lambda path: unchanged(path, body="y = their.Magic(x)"), {}, "plugin their.Magic"),
        (lambda path: unchanged(path, half=np.ones(1, np.float16)), {}, "16-bit weights"),
        (lambda path: quantised_model(path, np.int8(0)), {}, "is quantised"),
        (lambda path: warping_model(path, 20, last="Gelu"), METRES, "Export it at opset 18"),
    ],
)
def test_what_is_ambiguous_or_unfit_is_refused_with_the_next_step(make, said, message, tmp_path):
    with pytest.raises(InputError, match=message):
        wrap_model(make(tmp_path / "m.onnx"), Conventions(**said))


def test_control_flow_is_refused(tmp_path):
    branch = "b () => (float[a, b, c, d] r) { r = Identity(x) }"
    body = f"y = If<then_branch = {branch}, else_branch = {branch}>(flag)"
    with pytest.raises(InputError, match=r"control flow \(If\)"):
        outputs_of(unchanged(tmp_path / "m.onnx", body=body, flag=np.array(True)))


@pytest.mark.parametrize(
    "said", [{"std": (0,)}, {"mean": (1, 2)}, {"mean": (np.nan,)}, {"scale": np.inf}, {"depth_scale": -1}]
)
def test_impossible_numbers_are_refused(said):
    with pytest.raises(InputError, match="--" + next(iter(said)).replace("_", "-")):
        Conventions(**said)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_model_that_is_cut_short_is_refused(kept, tmp_path):
    path = joint_model(tmp_path / "m.onnx")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="not a whole ONNX model"):
        outputs_of(path)


@pytest.mark.parametrize("opset", [20, 22])
@pytest.mark.parametrize(("mode", "old_name"), [("linear", "bilinear"), ("cubic", "bicubic")])
def test_a_gridsample_is_taken_below_opset_20_with_its_answers_unchanged(opset, mode, old_name, tmp_path):
    path = warping_model(tmp_path / "m.onnx", opset, mode)
    wrapped = wrap_model(path, Conventions(**METRES)).model
    (sampler,) = (node for node in wrapped.graph.node if node.op_type == "GridSample")
    assert [(entry.domain, entry.version) for entry in wrapped.opset_import] == [("", 19)]
    assert onnx.helper.get_node_attr_value(sampler, "mode").decode() == old_name
    (original,) = ort.InferenceSession(path).run(None, {"x": RGB.transpose(0, 3, 1, 2) / np.float32(255)})
    np.testing.assert_allclose(outputs_of(path, **METRES)["depth_m"], original, atol=1e-4)


def with_external_weights(tmp_path, location):
    """A model in `tmp_path/theirs` whose weights are in `weights.bin` there, but are sought at `location`."""
    (tmp_path / "theirs").mkdir()
    path = joint_model(tmp_path / "theirs/m.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    pointed = onnx.load(path, load_external_data=False)
    for tensor in pointed.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(pointed.SerializeToString())
    return path


def test_weights_beside_the_model_are_taken_in(tmp_path, monkeypatch):
    path, said = with_external_weights(tmp_path, "weights.bin"), {"size": SIZE, **METRES}
    expected = outputs_of(joint_model(tmp_path / "whole.onnx"), **said)
    np.testing.assert_equal(outputs_of(path, **said), expected)
    with monkeypatch.context() as limited, pytest.raises(InputError, match="over the limit"):
        limited.setattr(foreign_onnx, "MAX_MODEL_BYTES", path.stat().st_size + 10)
        outputs_of(path, **said)
    path.with_name("weights.bin").write_bytes(b"cut")
    with pytest.raises(InputError, match="missing or cut short"):
        outputs_of(path, **said)


@pytest.mark.parametrize("location", ["../outside.bin", "{tmp_path}/outside.bin", "link.bin"])
def test_weights_outside_the_models_folder_are_not_read(location, tmp_path):
    path = with_external_weights(tmp_path, location.format(tmp_path=tmp_path))
    path.with_name("weights.bin").rename(tmp_path / "outside.bin")
    path.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(InputError, match="outside its folder"):
        outputs_of(path, size=SIZE, **METRES)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (joint_model, {"size": SIZE, "bgr": True, "mean": (0.5,), "depth_kind": "inverse"}),
        (lambda path: warping_model(path, 20), {"depth_kind": "log"}),
        (lambda path: first_channel(path, element="uint8"), METRES),
    ],
)
def test_tensorrt_builds_the_wrapped_graph(make, said, tmp_path):
    if find_tensorrt() is None:
        pytest.skip("TensorRT is not installed")
    wrapped = wrap_model(make(tmp_path / "m.onnx"), Conventions(**said)).model
    onnx.checker.check_model(wrapped, full_check=True)
    onnx.save(wrapped, tmp_path / "fp32.onnx")
    assert build_plan(tmp_path / "fp32.onnx").layers > 0
