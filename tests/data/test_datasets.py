import shutil

import numpy as np
import pytest
from PIL import Image

from cosem_bench.data.datasets import open_dataset, splits_of
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.errors import InputError
from tests import writers
from tests.writers import save_image, save_text


@pytest.mark.parametrize(
    ("write", "step_m"), [(writers.write_ddos, 100 / 65535), (writers.write_topair, 0.4)]
)
def test_an_airsim_recording_gives_back_what_was_written(tmp_path, textured_flight, write, step_m):
    dataset = open_dataset(write(textured_flight, tmp_path))
    assert dataset.max_depth_m == 100 and "taken as planar" in dataset.notes[0]
    for read, written in zip(read_frames(dataset), read_frames(textured_flight), strict=True):
        np.testing.assert_array_equal(read.image, written.image)
        np.testing.assert_array_equal(read.labels, written.labels)
        np.testing.assert_array_equal(read.intrinsics, written.intrinsics)
        np.testing.assert_allclose(read.depth_m, written.depth_m.clip(0, 100), atol=step_m)
        np.testing.assert_allclose(read.translation_m, written.translation_m, atol=1e-5)
        np.testing.assert_allclose(read.rotation_wxyz, written.rotation_wxyz, atol=1e-5)


def test_ddos_counts_its_frames_and_keeps_255_as_wires(tmp_path):
    root = writers.write_ddos(synthetic_dataset([1], 12, (16, 9)), tmp_path, values=[255] * 10, header=None)
    dataset = open_dataset(root, need_motion=False)
    frames = list(read_frames(dataset))
    assert [frame.name for frame in frames] == [f"data/test/park/0/image/{n}.png" for n in range(12)]
    assert dataset.class_names[frames[0].labels[0, 0]] == dataset.thin_first[0] == "ultra thin"
    with pytest.raises(InputError, match=r"metadata.csv is missing"):
        open_dataset(root)


def test_ddos_has_three_splits_and_opens_from_any_level(tmp_path, small_flights):
    for split in ("train", "validation", "test"):
        writers.write_ddos(small_flights, tmp_path, split)
    assert splits_of(tmp_path) == ["train", "val", "test"]

    def flights(folder, split=None):
        return [flight.name for flight in open_dataset(tmp_path / folder, split, need_motion=False).flights]

    assert flights(".") == ["data/test/park/0", "data/test/park/1"]
    assert flights("data", "val") == ["validation/park/0", "validation/park/1"]
    assert flights(".", "data/train/park/1") == ["data/train/park/1"]
    assert flights("data/train/park/1") == ["1"]


def test_the_user_names_pose_columns_that_are_not_airsims(tmp_path, small_flights):
    root = writers.write_ddos(small_flights, tmp_path, header="North,East,Down,qw,qx,qy,qz")
    with pytest.raises(InputError, match=r"no column for x, y, z.*North, East, Down.*--columns"):
        open_dataset(root)
    with pytest.raises(InputError, match="'height' is not a pose column"):
        open_dataset(root, columns={"height": "Down"})
    frame = open_dataset(root, columns={"x": "north", "y": "East", "z": "Down"}).flights[0].frames[1].load()
    expected = small_flights.flights[0].frames[1].load().translation_m
    np.testing.assert_allclose(frame.translation_m, expected, atol=1e-5)


def test_ddos_poses_are_checked_and_can_be_restated(tmp_path, textured_flight):
    root = writers.write_ddos(textured_flight, tmp_path, header="x,y,z,qx,qy,qz,qw")
    with pytest.raises(InputError, match="'quaternion: wxyz'"):
        open_dataset(root)
    save_text(root / "flight.yaml", ["quaternion: wxyz", "depth_is: range"])
    read, written = (dataset.flights[0].frames[2].load() for dataset in (open_dataset(root), textured_flight))
    np.testing.assert_allclose(read.translation_m, written.translation_m, atol=1e-5)
    corner = np.linalg.norm([79.5 / 80, 59.5 / 80, 1])
    assert read.depth_m[-1, 0] == pytest.approx(written.depth_m[-1, 0] / corner, abs=0.002)


@pytest.mark.parametrize("name", ["image/2.png", "image/3.png", "depth/0.png", "segmentation/3.png"])
def test_a_missing_ddos_file_is_refused_on_opening(tmp_path, small_flights, name):
    (writers.write_ddos(small_flights, tmp_path) / "data/test/park/1" / name).unlink()
    with pytest.raises(InputError, match=f"park/1/{name} is missing"):
        open_dataset(tmp_path, need_motion=False)


def test_a_pose_log_shorter_than_its_flight_is_refused(tmp_path, small_flights):
    path = writers.write_topair(small_flights, tmp_path) / "Forest_1/airsim_rec.txt"
    save_text(path, path.read_text().splitlines()[:-1])
    with pytest.raises(InputError, match="has 3 poses"):
        open_dataset(tmp_path)


def test_aeroscapes_has_sequences_two_splits_and_no_motion(tmp_path, small_flights):
    for split in ("trn", "val"):
        writers.write_aeroscapes(small_flights, tmp_path / "aeroscapes", split)
    assert splits_of(tmp_path) == ["train", "val"]
    dataset = open_dataset(tmp_path, "val", need_motion=False)
    assert [flight.name for flight in dataset.flights] == ["000100", "000101"] and not dataset.has_motion
    np.testing.assert_array_equal(next(read_frames(dataset)).labels, next(read_frames(small_flights)).labels)
    assert "training images" in open_dataset(tmp_path, need_motion=False).notes[0]
    with pytest.raises(InputError, match="no poses"):
        open_dataset(tmp_path)
    (tmp_path / "aeroscapes/JPEGImages/000100_002.jpg").unlink()
    with pytest.raises(InputError, match=r"val.txt, line 3"):
        open_dataset(tmp_path, "val", need_motion=False)


@pytest.mark.parametrize("split", [None, "sample", "ImageSets/sample.txt"])
def test_the_real_aeroscapes_pair_reads(samples, split):
    dataset = open_dataset(samples / "aeroscapes", split, need_motion=False)
    (frame,) = read_frames(dataset)
    assert dataset.scoring_size == (1280, 720) and len(dataset.class_names) == 12
    np.testing.assert_array_equal(
        frame.labels, Image.open(samples / "aeroscapes/SegmentationClass/test1.png")
    )


def test_folders_that_are_no_dataset_are_named_as_such(tmp_path, small_flights, monkeypatch):
    save_text(tmp_path / "notes.txt", ["nothing"])
    for path, cause in [("gone", "does not exist"), ("notes.txt", "is a file"), (".", "no data in a known")]:
        with pytest.raises(InputError, match=cause):
            open_dataset(tmp_path / path)
    writers.write_ddos(small_flights, tmp_path / "a")
    writers.write_aeroscapes(small_flights, tmp_path / "b")
    with pytest.raises(InputError, match="several kinds"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="--split tets is not in"):
        open_dataset(tmp_path / "a", "tets")
    monkeypatch.setattr("cosem_bench.data.datasets.MAX_FOLDERS", 3)
    with pytest.raises(InputError, match="over 3 folders"):
        open_dataset(tmp_path)


def test_a_readme_picture_and_hidden_files_are_not_frames(tmp_path, small_flights):
    root = writers.write_topair(small_flights, tmp_path)
    save_image(root / "cover.png", np.zeros((4, 4), np.uint8))
    shutil.copy(root / "cover.png", root / "Forest_1/images/._000000.png")
    assert open_dataset(root, need_motion=False).frame_count == 8
