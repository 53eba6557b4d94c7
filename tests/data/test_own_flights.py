import re
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.frames import Lens
from cosem_bench.data.motion import CAMERA_TO_FLU
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.video import Video
from cosem_bench.errors import InputError
from tests.writers import flights_of, save_image, save_text, save_video, transform, write_own_flight

DEMO_WEIGHTS = files("cosem_bench.model") / "demo.safetensors"
BARREL = Lens((-0.08, 0.01, 0.001, -0.001))
TILTED = transform(Rotation.from_euler("y", 20, True) * Rotation.from_matrix(CAMERA_TO_FLU), [0.2, 0, -0.1])


def assert_same_motion(dataset, original, atol=1e-5):
    for read, written in zip(read_frames(dataset), read_frames(original), strict=True):
        np.testing.assert_allclose(read.translation_m, written.translation_m, atol=atol)
        np.testing.assert_allclose(read.rotation_wxyz, written.rotation_wxyz, atol=atol)


def add_settings(folder, *lines):
    save_text(folder / "flight.yaml", [(folder / "flight.yaml").read_text(), *lines])


def remove_lines(path, start, stop=None):
    lines = path.read_text().splitlines()
    del lines[start:stop]
    save_text(path, lines)


@pytest.mark.parametrize("lens", [BARREL, Lens((0.3, 0.05, 0, 0), "fisheye")])
def test_a_distorted_tilted_camera_gives_back_the_original_flight(tmp_path, textured_flight, lens):
    write_own_flight(textured_flight, tmp_path, lens=lens, camera_to_body=TILTED, pose_rate_hz=47)
    dataset = open_dataset(tmp_path)
    assert (dataset.notes, dataset.rate_hz, dataset.scoring_size) == ((), 10, (160, 120))
    assert (dataset.class_names, dataset.thin_first) == (textured_flight.class_names, ("wire", "pole"))
    assert_same_motion(dataset, textured_flight, atol=2e-3)
    read, written = next(read_frames(dataset)), next(read_frames(textured_flight))
    assert read.lens == lens and (read.labels == written.labels).mean() > 0.97
    assert (np.abs(read.depth_m / written.depth_m - 1) < 0.03).mean() > 0.95


def test_it_scores_within_5_percent_of_the_originals_abs_rel(tmp_path, camera_sized_flight):
    # The camera has more pixels than the engine. At 256x256, warping the truth there and back by nearest
    # neighbour moves the wires' edges, and that alone adds 9% even to the original images' AbsRel.
    from cosem_bench import Pipeline
    from cosem_bench.workflows.evaluate import score_pipeline

    write_own_flight(camera_sized_flight, tmp_path, lens=BARREL, camera_to_body=TILTED, pose_rate_hz=47)
    with Pipeline(DEMO_WEIGHTS, size=(256, 256), device="cpu") as pipeline:
        original, own = (
            score_pipeline(pipeline, dataset, dataset.class_names)
            for dataset in (camera_sized_flight, open_dataset(tmp_path))
        )
    assert own.abs_rel == pytest.approx(original.abs_rel, rel=0.05)


def test_the_manuals_example_gives_the_depth_that_the_reader_does(tmp_path, textured_flight):
    from cosem_bench import Pipeline

    manual = (Path(__file__).parents[2] / "docs/data.md").read_text()
    example = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], example)
    write_own_flight(textured_flight, tmp_path, lens=BARREL, camera_to_body=TILTED)
    frames = flights_of(open_dataset(tmp_path))[0][:2]
    rows = np.loadtxt(tmp_path / "poses.txt")[:2]
    flown = [(frame.image, row[1:4], np.roll(row[4:], 1)) for frame, row in zip(frames, rows, strict=True)]
    example["Pipeline"] = lambda engine: Pipeline(engine, size=(64, 48), device="cpu")
    *_, output = example["fly"](DEMO_WEIGHTS, tmp_path / "camera.yaml", flown)
    with example["Pipeline"](DEMO_WEIGHTS) as pipeline:
        *_, expected = (
            pipeline.step(frame.image, frame.rotation_wxyz, frame.translation_m, frame.intrinsics, frame.lens)
            for frame in frames
        )
    assert output.depth_valid
    np.testing.assert_allclose(output.depth_m, expected.depth_m, rtol=1e-4)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"order": "wxyz"}, "if the quaternion's order is wxyz, not xyzw\\."),
        ({"inverted": True}, "if the poses are inverted"),
        ({"order": "wxyz", "inverted": True}, "order is wxyz, not xyzw and the poses are inverted"),
    ],
)
def test_a_wrong_convention_is_refused_and_the_advice_mends_it(tmp_path, textured_flight, mistake, cause):
    write_own_flight(
        textured_flight, tmp_path, lens=BARREL, camera_to_body=TILTED, pose_rate_hz=47, **mistake
    )
    with pytest.raises(InputError, match=cause) as caught:
        open_dataset(tmp_path)
    add_settings(tmp_path, *re.findall(r"'(\w+: \w+)'", str(caught.value)))
    assert_same_motion(open_dataset(tmp_path), textured_flight, atol=2e-3)


def test_body_axes_that_nothing_states_are_named(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path / "plain")
    write_own_flight(
        textured_flight,
        tmp_path / "ros",
        camera_to_body=np.pad(CAMERA_TO_FLU, (0, 1)) + np.diag([0, 0, 0, 1]),
    )
    shutil.copy(tmp_path / "plain/camera.yaml", tmp_path / "ros")
    with pytest.raises(InputError, match="'axes: flu'"):
        open_dataset(tmp_path / "ros")


def test_a_transform_given_the_wrong_way_round_is_named(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path, camera_to_body=TILTED)
    add_settings(tmp_path, f"camera_to_body: {np.linalg.inv(TILTED).round(9).tolist()}")
    with pytest.raises(InputError, match="transform is inverted"):
        open_dataset(tmp_path)


def rewrite_poses(folder, change):
    rows = np.loadtxt(folder / "poses.txt")
    change(rows)
    np.savetxt(folder / "poses.txt", rows, "%.7f")


def test_poses_that_no_convention_explains_are_refused_unless_told(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path)
    rewrite_poses(tmp_path, lambda rows: np.copyto(rows[:, 1:], rows[0, 1:].copy()))
    with pytest.raises(InputError, match="No other quaternion order"):
        open_dataset(tmp_path)
    add_settings(tmp_path, "check_poses: false")
    assert "were not checked" in open_dataset(tmp_path).notes[0]


def test_a_flight_controllers_noise_is_no_disagreement(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path)
    noise = np.random.default_rng(0).normal(size=(6, 8)) * [0, 0.03, 0.03, 0.03, *[0.001] * 4]
    rewrite_poses(tmp_path, lambda rows: np.add(rows, noise, out=rows))
    assert open_dataset(tmp_path).notes == ()


def test_centimetres_are_refused(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path)
    rewrite_poses(tmp_path, lambda rows: np.multiply(rows[:, 1:4], 100, out=rows[:, 1:4]))
    with pytest.raises(InputError, match=r"m/s. Give positions in metres"):
        open_dataset(tmp_path)


def test_images_that_cannot_tell_say_so(tmp_path, textured_flight):
    for path in write_own_flight(textured_flight, tmp_path, inverted=True).glob("images/*"):
        save_image(path, np.full((120, 160, 3), 128, np.uint8))
    assert "could not be checked" in open_dataset(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("times.txt", [f"{5 + n / 10}" for n in range(6)]),
        ("rgb.txt", ["# timestamp filename", *(f"{5 + n / 10} rgb/frame{n + 8}.png" for n in range(6))]),
        (
            "frames.csv",
            ["file,time [ms]", *(f"frame{n + 8}.png,{5500 - (5 - n) * 100}" for n in range(5, -1, -1))],
        ),
        ("flight.yaml", ["rate_hz: 10", "time_offset_s: 5"]),
    ],
)
def test_numbered_images_take_their_times_from_a_file(tmp_path, textured_flight, name, lines):
    write_own_flight(textured_flight, tmp_path, start_s=5, pose_rate_hz=47, truth=False)
    for number, path in enumerate(sorted(tmp_path.glob("images/*")), 8):
        path.rename(path.with_stem(f"frame{number}"))
    with pytest.raises(InputError, match="nothing gives the frames' times"):
        open_dataset(tmp_path)
    save_text(tmp_path / name, lines)
    assert_same_motion(open_dataset(tmp_path), textured_flight, atol=2e-3)


def test_frames_without_a_pose_are_left_out_only_when_few(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path)
    remove_lines(tmp_path / "poses.txt", 0, 1)
    dataset = open_dataset(tmp_path)
    assert dataset.frame_count == 5 and "1 of 6 frames have no pose" in dataset.notes[0]
    remove_lines(tmp_path / "poses.txt", 3)
    with pytest.raises(InputError, match="3 of 6 frames have no pose"):
        open_dataset(tmp_path)
    add_settings(tmp_path, "skip_frames_without_pose: true")
    assert open_dataset(tmp_path).frame_count == 3


def test_poses_are_not_interpolated_across_a_dropout(tmp_path, textured_flight):
    write_own_flight(textured_flight, tmp_path, rate_hz=1, pose_rate_hz=10)
    remove_lines(tmp_path / "poses.txt", 16, 26)
    assert [ref.name[16] for ref in open_dataset(tmp_path).flights[0].frames] == list("01345")


def test_several_flights_may_share_a_camera_file_and_settings(tmp_path, small_flights):
    write_own_flight(small_flights, tmp_path)
    for path in list(tmp_path.glob("*/*.yaml")):
        path.replace(tmp_path / path.name)
    dataset = open_dataset(tmp_path)
    assert [flight.name for flight in dataset.flights] == ["flight0", "flight1"]
    assert_same_motion(dataset, small_flights)


def test_images_alone_suit_a_model_without_motion(tmp_path):
    for name in ("b10.png", "b9.jpg"):
        save_image(tmp_path / name, np.zeros((6, 8, 3), np.uint8))
    dataset = open_dataset(tmp_path, need_motion=False)
    assert [frame.name for frame in read_frames(dataset)] == ["b9.jpg", "b10.png"] and not dataset.has_motion
    with pytest.raises(InputError, match="has no poses"):
        open_dataset(tmp_path)


def test_depth_pngs_have_a_unit_and_some_frames_may_lack_truth(tmp_path):
    for name in ("images/a.png", "images/b.png"):
        save_image(tmp_path / name, np.zeros((6, 8, 3), np.uint8))
    save_image(tmp_path / "depth/b.png", np.full((6, 8), 5000, np.uint16))
    dataset = open_dataset(tmp_path, need_motion=False)
    ((first, second),) = flights_of(dataset)
    assert first.depth_m is None and second.depth_m[0, 0] == 5 and len(dataset.notes) == 2
    save_text(tmp_path / "flight.yaml", ["depth_unit_m: 0.0002"])
    assert flights_of(open_dataset(tmp_path, need_motion=False))[0][1].depth_m[0, 0] == 1


@pytest.mark.parametrize("name", ["flight.avi", "flight.mp4"])
def test_a_video_takes_the_place_of_images(tmp_path, textured_flight, name):
    write_own_flight(textured_flight, tmp_path, video=name, start_s=0, pose_rate_hz=47)
    dataset = open_dataset(tmp_path)
    assert_same_motion(dataset, textured_flight, atol=2e-3)
    for read, written in zip(read_frames(dataset), read_frames(textured_flight), strict=True):
        assert np.abs(read.image - written.image.astype(int)).mean() < 8
        np.testing.assert_array_equal(read.labels, written.labels)


def number_shown(image):
    return (image[8, 4::8, 0] > 127) @ (1 << np.arange(9))


def counting_video(path, count):
    """Each frame shows its number in binary."""
    bits = (np.arange(count)[:, None] >> np.arange(9) & 1).astype(np.uint8) * 255
    save_video(path, [np.tile(row.repeat(8)[None, :, None], (16, 1, 3)) for row in bits], 30)
    return path


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv"])
def test_a_video_gives_the_frame_that_was_asked_for_in_any_order(tmp_path, name):
    video = Video(counting_video(tmp_path / name, 400))
    np.testing.assert_allclose(video.times_s, np.arange(400) / 30, atol=1e-3)
    for index in (2, 0, 1, 250, 248, 251, 30, 399, 398, 137):
        assert number_shown(video.frame(index)) == index


def test_several_videos_can_be_read_in_turns(tmp_path):
    videos = [Video(counting_video(tmp_path / f"{number}.mp4", 30)) for number in range(3)]
    for index in (3, 20, 21):
        assert [number_shown(video.frame(index)) for video in videos] == [index] * 3


@pytest.mark.parametrize("share", [0, 0.7])
@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv"])
def test_a_cut_video_is_refused_without_noise(tmp_path, name, share, capfd):
    content = counting_video(tmp_path / name, 100).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    capfd.readouterr()
    with pytest.raises(InputError, match=r"cut short|is not an MP4"):
        open_dataset(tmp_path, need_motion=False)
    assert capfd.readouterr() == ("", "")
