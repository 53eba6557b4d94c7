import shutil
from io import BytesIO

import cv2
import numpy as np
import pytest

from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.errors import InputError
from cosem_bench.formats.predictions import prediction_path
from cosem_bench.formats.result import Result
from cosem_bench.workflows.score import score
from tests.writers import DDOS_VALUES, write_ddos

SIZE = (1280, 720)
WIRE = DDOS_VALUES[-1]


@pytest.fixture(scope="module")
def ddos(tmp_path_factory):
    """Three DDOS frames with no poses and a wire, and predictions that are 5% off but miss the wire."""
    root = tmp_path_factory.mktemp("ddos")
    write_ddos(synthetic_dataset([3], 3, (160, 90), hover=False), root / "data", header=None)
    frames = []
    for image in sorted((root / "data").rglob("image/*.png")):
        paths = [image.parents[1] / kind / image.name for kind in ("image", "depth", "segmentation")]
        arrays = [cv2.resize(cv2.imread(str(path), -1), SIZE, interpolation=0) for path in paths]
        _, depth, values = arrays
        guess_m = depth / 655.35 * np.random.default_rng(0).lognormal(0, 0.06, depth.shape)
        depth[9, :300], values[9, :300], guess_m[9, :300] = 13107, WIRE, 70
        for path, array in zip(paths, arrays, strict=True):
            cv2.imwrite(str(path), array)
        saved = root / "guesses" / image.relative_to(root / "data").with_suffix(".npz")
        saved.parent.mkdir(parents=True, exist_ok=True)
        np.savez(saved, depth_m=guess_m.astype(np.float32))
        frames.append((depth / 655.35, guess_m.clip(0.001, 100), values))
    return root / "data", root / "guesses", [np.array(part) for part in zip(*frames, strict=True)]


@pytest.fixture
def guesses(ddos, tmp_path):
    """A copy to change, and its files."""
    folder = shutil.copytree(ddos[1], tmp_path / "guesses")
    return folder, sorted(folder.rglob("*.npz"))


def test_each_class_has_the_mean_over_all_its_pixels_and_a_lost_wire_stands_out(ddos, cli, tmp_path):
    data, folder, (truth_m, guess_m, values) = ddos
    done = cli("score", "--data", data, "--predictions", folder, "--json", tmp_path / "result.json")
    result = Result.read(tmp_path / "result.json")
    error = np.abs(truth_m - guess_m) / truth_m
    expected = [error[values == value].mean() for value in np.unique(values)]
    assert sorted(result.accuracy.abs_rel_by_class.values()) == pytest.approx(sorted(expected), abs=1e-6)

    thinnest, abs_rel = next(iter(result.accuracy.abs_rel_by_class.items()))
    assert abs_rel == pytest.approx(2.5) and result.accuracy.too_far_pct_by_class[thinnest] == 100
    assert result.accuracy.abs_rel - error[values != WIRE].mean() < 0.001
    assert done.code == 0 and f"Depth error on {thinnest} is" in done.out
    assert "No score for labels" in done.out and result.parity is None and result.latency is None
    assert [frame.compared_with for frame in result.worst_frames] == ["truth"] * 3


def test_labels_are_the_datas_classes_only_when_nothing_says_otherwise(ddos, guesses):
    folder, files = guesses
    for file in files:
        np.savez(file, labels=np.zeros((1, 9, 16), np.int64))
    assumed = score(ddos[0], folder)
    assert assumed.accuracy.miou is not None and "taken to be the data's" in assumed.notes[-1]
    assert score(ddos[0], folder, classes=["road", "car"]).accuracy.miou is None
    for file in files:
        np.savez(file, labels=np.zeros((9, 16), np.int64), class_names=["road", "car"])
    assert score(ddos[0], folder).accuracy.miou is None


def test_skipping_any_but_a_first_frame_makes_it_other_data(ddos, guesses):
    folder, files = guesses
    whole = score(ddos[0], folder)
    files[0].unlink()
    assert score(ddos[0], folder).data == whole.data
    files[2].unlink()
    part = score(ddos[0], folder)
    assert part.data.fingerprint != whole.data.fingerprint and part.accuracy.frames == 1
    assert "no prediction" in part.accuracy.left_out[-1]


def npz(**arrays):
    np.savez(file := BytesIO(), **arrays)
    return file.getvalue()


DEPTH_M = np.ones((9, 16), np.float32)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "cannot be read"),
        (npz(depth_m=DEPTH_M)[:-40], "cannot be read"),
        (npz(depth_m=DEPTH_M).replace(b"\x80\x3f", b"\x80\x40"), "CRC"),
        (npz(), "holds nothing"),
        (npz(depth=DEPTH_M), "holds depth."),
        (npz(depth_m=DEPTH_M * np.nan), "NaN"),
        (npz(depth_m=DEPTH_M * np.inf), "infinity"),
        (npz(depth_m=DEPTH_M.astype(np.uint16)), "floats are expected"),
        (npz(depth_m=np.array([{}])), "holds object"),
        (npz(depth_m=DEPTH_M[:0]), "empty"),
        (npz(depth_m=DEPTH_M.ravel()), "shape (144,)"),
        (npz(depth_m=DEPTH_M.T), "transposed"),
        (npz(labels=np.ones((7, 9, 16), int)), "shape (7, 9, 16)"),
        (npz(labels=DEPTH_M), "integers are expected"),
        (npz(labels=np.full((9, 16), 255)), "255"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_prediction_gives_one_message_that_names_it(ddos, guesses, cli, content, said):
    folder, files = guesses
    files[0].write_bytes(content)
    done = cli("score", "--data", ddos[0], "--predictions", folder)
    assert done.code == 2 and said in done.err and str(files[0]) in done.err and not done.out


def test_a_folder_with_no_predictions_is_refused_with_the_path_expected(ddos, cli, tmp_path):
    done = cli("score", "--data", ddos[0], "--predictions", tmp_path)
    assert done.code == 2 and "image/2.npz" in done.err


@pytest.mark.parametrize("name", ["../a.png", "/etc/a.png", "a/../../b.png", ""])
def test_no_frames_name_leads_out_of_the_folder(tmp_path, name):
    with pytest.raises(InputError, match="outside"):
        prediction_path(tmp_path, name)
