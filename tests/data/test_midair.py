import shutil
import zipfile

import cv2
import h5py
import numpy as np
import pytest

from cosem_bench.data import midair
from cosem_bench.data.datasets import open_dataset, splits_of
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.sampling import fingerprint
from cosem_bench.data.split_files import read_split_file
from cosem_bench.errors import InputError
from tests.writers import flights_of, save_image, save_text, write_midair_split

SUNNY = "Kite_training/sunny"


def write_download(root, numbers=(0, 1, 6), depth_stream="stereo_disparity"):
    """Mid-Air as downloaded: 13 frames of a wall 16 m away, flying north at 5 m/s."""
    climate = root / SUNNY
    climate.mkdir(parents=True)
    x = (np.arange(28) + 0.5 - 14) / 14
    stored = np.full((28, 28), 32) if depth_stream != "depth" else 16 * np.sqrt(1 + x**2 + x[:, None] ** 2)
    with h5py.File(climate / "sensor_records.hdf5", "w") as records:
        for number in {*numbers, 29}:
            truth = records.create_group(f"trajectory_{number:04d}/groundtruth")
            truth["position"] = np.arange(50)[:, None] * [0.05, 0, 0]
            truth["attitude"] = np.tile([1.0, 0, 0, 0], (50, 1))
    for tail in (f"trajectory_{number:04d}/{frame:06d}" for number in numbers for frame in range(13)):
        save_image(climate / f"color_left/{tail}.JPEG", np.full((28, 28, 3), (200, 90, 10), np.uint8))
        save_image(climate / f"{depth_stream}/{tail}.PNG", stored.astype(np.float16).view(np.uint16))
        save_image(climate / f"segmentation/{tail}.PNG", np.tile(np.arange(28, dtype=np.uint8) // 2, (28, 1)))
    return root


def zip_up(root):
    for folder in root.glob(f"{SUNNY}/*/trajectory_*"):
        pack(folder / "frames.zip", list(folder.iterdir()))
    pack(root / SUNNY / "sensor_records.zip", [root / SUNNY / "sensor_records.hdf5"])
    return root


def pack(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, file.name)
            file.unlink()


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("data", [".", "MidAir", "MidAir/Kite_training", f"MidAir/{SUNNY}"])
def test_a_download_reads_from_any_of_its_folders(tmp_path, data, zipped):
    root = write_download(tmp_path / "MidAir")
    if zipped:
        zip_up(root)
    (frames,) = flights_of(open_dataset(tmp_path / data))
    assert [frame.name[-27:] for frame in frames] == [f"trajectory_0000/{n:06d}.JPEG" for n in (4, 8, 12)]
    last = frames[-1]
    np.testing.assert_allclose(last.translation_m, [0, 0, 0.8], atol=1e-12)
    np.testing.assert_allclose(last.image[0, 0], [200, 90, 10], atol=2)
    np.testing.assert_allclose(last.depth_m, np.full((384, 384), 16), rtol=1e-6)
    assert last.intrinsics.tolist() == [14] * 4
    assert last.labels[0, 13::28].tolist() == [0, 6, 2, 3, 3, 3, 4, 6, 1, 6, 5, 6, 6, 6]


def test_the_depth_stream_is_converted_from_range(tmp_path):
    frame = next(read_frames(open_dataset(write_download(tmp_path, [0], "depth"))))
    np.testing.assert_allclose(frame.depth_m, 16, rtol=1e-3)


def test_zipped_and_loose_copies_have_one_fingerprint(tmp_path):
    write_download(tmp_path / "a/MidAir", [0])
    zip_up(write_download(tmp_path / "b", [0]))
    assert fingerprint(open_dataset(tmp_path / "a")) == fingerprint(open_dataset(tmp_path / "b"))


def test_the_splits_have_the_papers_sizes(tmp_path):
    counts = {"Kite_training": (30, range(4)), "PLE_training": (24, range(4, 7))}
    folders = [
        tmp_path / group / f"climate{climate}/color_left/trajectory_{climate}{number:03d}"
        for group, (count, climates) in counts.items()
        for climate in climates
        for number in range(count)
    ]
    splits = midair.splits([*folders, tmp_path / "Kite_test/cloudy/color_left/trajectory_3000"])
    assert {name: len(members) for name, members in splits.items()} == {"train": 128, "val": 8, "test": 56}


def test_a_partial_download_offers_what_it_has(tmp_path):
    root = write_download(tmp_path, [1, 6])
    shutil.rmtree(root / SUNNY / "segmentation/trajectory_0006")
    assert splits_of(root) == ["train", "val"]
    dataset = open_dataset(root)
    assert [frames[0].labels is None for frames in flights_of(dataset)] == [False, True]
    assert dataset.notes == ("1 of 2 trajectories have no true labels.",)
    with pytest.raises(InputError, match=r"no test split. Choose from: train, val"):
        open_dataset(root, "test")


@pytest.mark.parametrize("stream", ["color_left", "stereo_disparity", "segmentation"])
def test_a_missing_frame_is_refused_on_opening(tmp_path, stream):
    root = write_download(tmp_path, [0])
    next(root.glob(f"{SUNNY}/{stream}/*/000008.*")).unlink()
    with pytest.raises(InputError, match=rf"{stream}/trajectory_0000/000008\.\w+ is missing"):
        open_dataset(root)


@pytest.mark.parametrize(
    ("position", "cause"),
    [
        (np.full((50, 3), np.nan), "trajectory_0000, row 0: the pose is NaN"),
        (np.zeros((50, 2)), "3 and 4 numbers"),
        (np.zeros(50), "not a table"),
        (h5py.ExternalLink("other.hdf5", "/position"), "has no trajectory_0000/groundtruth/position"),
    ],
)
def test_bad_poses_in_the_records_are_refused(tmp_path, position, cause):
    root = write_download(tmp_path, [0])
    with h5py.File(root / SUNNY / "sensor_records.hdf5", "r+") as records:
        del records["trajectory_0000/groundtruth/position"]
        records["trajectory_0000/groundtruth/position"] = position
    with pytest.raises(InputError, match=cause):
        open_dataset(root)


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize(
    "name", ["sensor_records.hdf5", "sensor_records.zip", "color_left/trajectory_0000/frames.zip"]
)
def test_a_cut_archive_is_refused(tmp_path, name, share, capfd):
    root = write_download(tmp_path, [0])
    path = (zip_up(root) if name.endswith("zip") else root) / SUNNY / name
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}.*Download it again"):
        open_dataset(root)
    assert capfd.readouterr().err == ""


def test_a_damaged_or_huge_member_is_refused_when_read(tmp_path, monkeypatch):
    root = zip_up(write_download(tmp_path, [0]))
    path = root / SUNNY / "color_left/trajectory_0000/frames.zip"
    content = bytearray(path.read_bytes())
    content[content.index(b"000008.JPEG") + 40] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"frames.zip is damaged"):
        flights_of(open_dataset(root))
    monkeypatch.setattr("cosem_bench.data.storage.MAX_FRAME_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        flights_of(open_dataset(root))


def test_the_real_download_gives_the_stated_motion(samples):
    ((_, frame),) = flights_of(open_dataset(samples / "midair-native"))
    np.testing.assert_allclose(frame.rotation_wxyz, [0.999982, -0.004349, 0.000039, 0.004020], atol=1e-6)
    np.testing.assert_allclose(frame.translation_m, [-3.021329, -0.906520, 0.508026], atol=1e-6)
    assert frame.image.shape == (1024, 1024, 3) and frame.depth_m is None


def test_real_frames_equal_the_plain_recipe(samples):
    root = samples / "midair"
    frames = list(read_frames(open_dataset(root, str(root / "split"))))
    assert len(frames) == 12
    for frame in frames[::5]:
        disparity, labels = (
            cv2.imread(str(root / frame.name.replace("color_left", stream).replace("JPEG", "PNG")), -1)
            for stream in ("stereo_disparity", "segmentation")
        )
        depth_m = cv2.resize(512 / disparity.view(np.float16).astype(np.float32), (384, 384))
        labels = np.array([0, 6, 2, 3, 3, 3, 4, 6, 1, 6, 5, 6, 6, 6], np.uint8)[labels]
        np.testing.assert_array_equal(frame.image, cv2.imread(str(root / frame.name))[..., ::-1])
        np.testing.assert_array_equal(frame.depth_m, depth_m)
        np.testing.assert_array_equal(frame.labels, cv2.resize(labels, (384, 384), interpolation=0))


def test_every_half_float_disparity_becomes_its_depth(tmp_path, small_flights):
    root = write_midair_split(small_flights, tmp_path)
    bits = np.resize(np.arange(1, 0x7C00, dtype=np.uint16), (384, 384))
    save_image(root / "stereo_disparity/trajectory_test00/000004.PNG", bits)
    depth_m = next(read_frames(open_dataset(root))).depth_m
    np.testing.assert_array_equal(depth_m, 512 / bits.view(np.float16).astype(np.float32))


@pytest.mark.parametrize(("name", "rows"), [("traj_0011.csv", 121), ("traj_0013.csv", 179)])
def test_the_real_topair_motion_files_read(samples, tmp_path, name, rows):
    path = samples / "topair" / name
    (flight,) = read_split_file(path).flights
    for row in flight:
        save_image(tmp_path / row.image, np.zeros((8, 8, 3), np.uint8))
        save_image(tmp_path / row.depth, np.full((8, 8), 51, np.uint8))
        save_image(tmp_path / row.labels, np.full((8, 8), 8, np.uint8))
    dataset = open_dataset(tmp_path, str(path))
    (frames,) = flights_of(dataset)
    expected = np.loadtxt(path, skiprows=1, usecols=(8, 9, 10))
    expected[(expected == 0.0001).all(axis=1)] = 0
    assert len(frames) == rows and dataset.max_depth_m == 100 and frames[0].depth_m[0, 0] == 20
    np.testing.assert_array_equal([frame.translation_m for frame in frames], expected)


def test_a_split_is_found_by_name_or_by_any_path(tmp_path, small_flights, monkeypatch):
    root = write_midair_split(small_flights, tmp_path / "data")
    write_midair_split(small_flights, root, "calibration")
    monkeypatch.chdir(tmp_path)
    assert splits_of(root) == ["train", "test"]
    ways = [None, "test", "split/test", "data/split/test", str(root / "split/test")]
    prints = {fingerprint(open_dataset("data", split)) for split in ways}
    assert prints == {fingerprint(open_dataset(root / "split/test"))}
    assert fingerprint(open_dataset(root, "calibration")) == fingerprint(open_dataset(root, "train"))
    assert open_dataset(root, "split/test/traj_0001.csv").frame_count == 4
    assert open_dataset(root, "split").frame_count == 16


def test_split_files_find_frames_under_a_leading_midair(tmp_path, small_flights):
    root = write_midair_split(small_flights, tmp_path / "MidAir")
    frame = next(read_frames(open_dataset(tmp_path, str(root / "split"))))
    assert frame.name == "MidAir/color_left/trajectory_test00/000004.JPEG"


def test_id_0_starts_another_flight(tmp_path, small_flights):
    root = write_midair_split(small_flights, tmp_path)
    save_text(root / "both.csv", [path.read_text() for path in sorted(root.glob("split/test/*"))])
    assert [len(flight.frames) for flight in open_dataset(root, "both.csv").flights] == [4, 4]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\n2\t", "\n7\t", "line 4: id 7 follows id 1"),
        ("1.000000", "nan", "line 2: qw is 'nan'"),
        ("1.000000", "3", "line 2: the pose has a quaternion whose length"),
        ("000008.JPEG", "000009.JPEG", r"000009.JPEG is missing \(.*line 3"),
        ("\tcolor_left", "\t../color_left", "not a path inside"),
        ("\tcolor_left", "\t/color_left", "not a path inside"),
        ("\tcolor_left", "\tC:\\color_left", "not a path inside"),
        ("\ttz", "", "no column for tz"),
    ],
)
def test_a_bad_split_file_is_refused_with_its_line(tmp_path, small_flights, old, new, cause):
    path = write_midair_split(small_flights, tmp_path) / "split/test/traj_0000.csv"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path)
