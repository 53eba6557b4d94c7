import json
import zipfile
from contextlib import closing, suppress
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosem_bench.data.synthetic import CLASS_NAMES, synthetic_dataset
from cosem_bench.errors import InputError
from cosem_bench.formats.clip import Clip
from cosem_bench.workflows.clip import check_on_clip, record_clip
from cosem_bench.workflows.evaluate import score_pipeline
from tests.runtime.scripted import scripted

DATA = synthetic_dataset([1, 2], 6, (64, 48), hover=False)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.npz"
    return path, *record_clip(path, DATA, scripted(), CLASS_NAMES)


def check(path, info, pipeline=None, **options):
    return check_on_clip(pipeline or scripted(), path, info, "fp32", CLASS_NAMES, **options)


def test_the_clip_gives_exactly_what_the_dataset_gave(recorded):
    path, info, accuracy = recorded
    found = check(path, info)
    assert found.parity.passed and (found.parity.frames, found.parity.depth_rel_diff) == (12, 0)
    assert {check.on for check in found.parity.checks} == {"clip"}
    assert found.accuracy == accuracy == score_pipeline(scripted(), DATA, CLASS_NAMES)
    assert accuracy.frames == 10 and next(iter(accuracy.abs_rel_by_class)) in DATA.thin_first


def test_variants_of_two_sizes_share_their_data_and_a_stateless_one_scores_first_frames(recorded, tmp_path):
    info, accuracy = record_clip(
        tmp_path / "clip.npz", DATA, scripted(size=(16, 8), gives=["labels"]), CLASS_NAMES
    )
    assert info == recorded[1] and accuracy.frames == 12
    with closing(Clip(tmp_path / "clip.npz")) as clip:
        assert (clip.arrays(0).image.shape, clip.arrays(0).true_labels.shape) == ((8, 16, 3), (48, 64))


def test_recording_again_gives_the_same_bytes(recorded, tmp_path):
    record_clip(tmp_path / "again.npz", DATA, scripted(), CLASS_NAMES)
    assert (tmp_path / "again.npz").read_bytes() == recorded[0].read_bytes()


@pytest.mark.parametrize(("gain", "limit"), [(1.01, "depth_rel_diff"), (np.nan, "finite")])
def test_a_wrong_engine_fails(recorded, gain, limit):
    engine = scripted()
    engine.runner.gain = gain
    assert limit in check(*recorded[:2], engine).parity.failed


def test_the_worst_frames_come_worst_first_with_pictures(recorded):
    engine = scripted()
    run = engine.runner.run
    gains = iter([1, 1, 1.1, 1, 1.3, 1, 1, 1.2, 1, 1, 1, 1])
    engine.runner.run = lambda keep: (setattr(engine.runner, "gain", next(gains)), run(keep))
    worst = check(*recorded[:2], engine).worst_frames
    names = [ref.name for flight in DATA.flights for ref in flight.frames]
    assert [frame.name for frame in worst] == [names[4], names[7], names[2]]
    assert [frame.value for frame in worst] == pytest.approx([0.3, 0.2, 0.1], abs=1e-6)
    assert all(frame.difference.startswith("/9j/") and frame.engine != frame.reference for frame in worst)


def test_restarts_apply_to_engine_and_reference_together(tmp_path):
    info, accuracy = record_clip(tmp_path / "clip.npz", DATA, scripted(), CLASS_NAMES, restart_every=4)
    together = check(tmp_path / "clip.npz", info, restart_every=4)
    assert together.parity.passed and together.parity.restart_every == 4 and accuracy.frames == 8
    assert "depth_valid" in check(tmp_path / "clip.npz", info).parity.failed


def npy(array):
    np.save(file := BytesIO(), array)
    return file.getvalue()


def index_with(**fields):
    return lambda text: json.dumps(json.loads(text) | fields)


@pytest.mark.parametrize(
    ("member", "change", "said"),
    [
        ("index.json", None, "has no index.json"),
        ("index.json", lambda text: text[:50], "not JSON"),
        ("index.json", lambda text: "[]", "no format_version"),
        ("index.json", index_with(format_version=2), "Upgrade"),
        ("index.json", index_with(frames=[]), "at least 1"),
        ("index.json", index_with(scoring_size=[5, 5]), "manifest describes"),
        ("index.json", lambda text: text.replace(b"[1.0,", b"[NaN,", 1), "finite"),
        ("3/depth_m.npy", None, "3/depth_m is missing"),
        ("3/depth_m.npy", lambda _: npy(np.full((24, 32), np.nan, np.float32)), "NaN"),
        ("3/image.npy", lambda _: npy(np.zeros((24, 32), np.uint8)), r"\(24, 32, 3\) is expected"),
        ("3/labels.npy", lambda _: npy(np.array([{}])), "holds object"),
        ("3/labels.npy", lambda content: content[:200], "cannot be read"),
        (
            "3/labels.npy",
            lambda content: content.replace(b"(24, 32), }" + b" " * 8, b"(999999, 999999), }"),
            "512 MB",
        ),
    ],
)
def test_a_clip_with_a_damaged_member_is_refused(recorded, tmp_path, member, change, said):
    with zipfile.ZipFile(recorded[0]) as whole, zipfile.ZipFile(tmp_path / "clip.npz", "w") as damaged:
        for name in whole.namelist():
            if name != member or change:
                damaged.writestr(name, change(whole.read(name)) if name == member else whole.read(name))
    with pytest.raises(InputError, match=said):
        check(tmp_path / "clip.npz", recorded[1])


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_clip_cut_short_is_refused(recorded, tmp_path, share):
    content = recorded[0].read_bytes()
    (tmp_path / "clip.npz").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="not a usable clip"):
        check(tmp_path / "clip.npz", recorded[1])


@given(st.floats(0, 1, exclude_max=True) | st.floats(0.96, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(recorded, place, bits):
    path, info, accuracy = recorded
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= bits
    path.with_name("changed.npz").write_bytes(content)
    with suppress(InputError):
        found = check(path.with_name("changed.npz"), info)
        assert found.parity.depth_rel_diff == 0 and found.accuracy == accuracy
