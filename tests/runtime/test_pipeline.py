import tracemalloc

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.overhead import IdleRunner
from cosem_bench import InputError, Pipeline
from tests.flying import assert_same, flight, flown
from tests.tiny import SIZE

STILL, HERE = (1, 0, 0, 0), (0, 0, 0)


@pytest.fixture(params=["weights.safetensors", "fp32.onnx", "fp16.onnx", "int8.onnx", "int8-cpu.onnx"])
def pipeline(request, tiny_bundle):
    size = SIZE if request.param.startswith("weights") else None
    with Pipeline(tiny_bundle / request.param, size=size) as opened:
        yield opened


@pytest.fixture(scope="module")
def frames():
    return flight()


def step(pipeline, frame, **changes):
    given = {"rgb_uint8": frame.image, "intrinsics": frame.intrinsics}
    given |= {"rotation_wxyz": frame.rotation_wxyz, "translation_m": frame.translation_m}
    output = pipeline.step(**given | changes)
    assert np.isfinite(output.depth_m).all() and not output.non_finite
    assert output.depth_valid or not (output.depth_mask.any() or output.depth_m.any())
    return output


def yaw(degrees):
    return np.roll(Rotation.from_euler("y", degrees, degrees=True).as_quat(), 1)


def test_a_first_frame_has_labels_and_no_valid_depth(pipeline, frames):
    first, second = flown(pipeline, frames[:2])
    assert (first.depth_valid, second.depth_valid) == (False, True)
    assert first.labels.shape == second.depth_m.shape == second.depth_mask.shape == SIZE[::-1]
    assert (first.labels.dtype, second.depth_m.dtype, second.depth_mask.dtype) == (np.uint8, np.float32, bool)


def test_outputs_are_the_callers_to_keep(pipeline, frames):
    kept = flown(pipeline, frames[:2])[1]
    before = kept.depth_m.copy(), kept.labels.copy()
    step(pipeline, frames[2])
    np.testing.assert_array_equal((kept.depth_m, kept.labels), before)


def test_after_three_hovering_frames_depth_is_what_it_would_have_been(pipeline, frames):
    expected = flown(pipeline, frames)
    flown(pipeline, frames[:2])
    for _ in range(3):
        hovering = step(pipeline, frames[3], rotation_wxyz=STILL, translation_m=HERE)
        assert not hovering.depth_valid
        np.testing.assert_array_equal(hovering.labels, expected[3].labels)  # fresh, not the kept frame's
    assert_same(flown(pipeline, frames[2:]), expected[2:], depth_rel_diff=1e-7)


def test_small_steps_add_up_to_a_baseline(pipeline, frames):
    flown(pipeline, frames[:1])
    whole = step(pipeline, frames[1], rotation_wxyz=STILL, translation_m=(0.21, 0, 0))
    flown(pipeline, frames[:1])
    outputs = [step(pipeline, frames[1], rotation_wxyz=STILL, translation_m=(0.03, 0, 0)) for _ in range(8)]
    assert [output.depth_valid for output in outputs] == [False] * 6 + [True, False]
    assert outputs[6].baseline_m == pytest.approx(0.21)
    np.testing.assert_allclose(outputs[6].depth_m, whole.depth_m, rtol=1e-5)


def test_turning_on_the_spot_gives_no_depth_and_starts_afresh_once_the_view_is_new(pipeline, frames):
    expected = flown(pipeline, frames[:2])
    flown(pipeline, frames[:1])
    step(pipeline, frames[2])
    # Half the narrower field of view is 36.9 degrees, so the fourth turn starts afresh.
    for frame in (frames[3], frames[3], frames[3], frames[0]):
        assert not step(pipeline, frame, rotation_wxyz=yaw(10), translation_m=HERE).depth_valid
    np.testing.assert_array_equal(step(pipeline, frames[1]).depth_m, expected[1].depth_m)


def test_a_black_frame_is_never_matched_and_its_motion_is_not_lost(pipeline, frames):
    black = np.zeros_like(frames[0].image)
    expected = flown(pipeline, frames[:3])[2]
    flown(pipeline, frames[:2])
    assert not step(pipeline, frames[2], rgb_uint8=black).depth_valid
    after = step(pipeline, frames[2], rotation_wxyz=STILL, translation_m=HERE)
    np.testing.assert_allclose(after.depth_m, expected.depth_m, rtol=1e-5)

    pipeline.reset()
    outputs = [
        step(pipeline, frames[1], rgb_uint8=black),
        step(pipeline, frames[2]),
        step(pipeline, frames[3]),
    ]
    assert [output.depth_valid for output in outputs] == [False, False, True]


@pytest.mark.parametrize("advance_m", [1.5, -1.5])
def test_flight_straight_at_a_pixel_centre_masks_that_pixel(pipeline, frames, advance_m):
    straight = {"rotation_wxyz": STILL, "translation_m": (0, 0, advance_m), "intrinsics": (32, 32, 33, 25)}
    for output in [step(pipeline, frame, **straight) for frame in frames][1:]:
        assert output.depth_valid and not output.depth_mask[24:26, 32:34].any()
        assert (output.depth_m[output.depth_mask] > 0).all() and output.depth_mask.mean() > 0.9


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rgb_uint8": np.zeros((48, 64, 3), np.float32)}, "float32"),
        ({"rgb_uint8": np.zeros((3, 48, 64), np.uint8)}, r"\(3, 48, 64\)"),
        ({"rgb_uint8": np.zeros((48, 64), np.uint8)}, r"\(48, 64\)"),
        ({"rgb_uint8": np.zeros((0, 64, 3), np.uint8)}, r"\(0, 64, 3\)"),
        ({"rgb_uint8": None}, "NoneType"),
        ({"rotation_wxyz": (np.nan, 0, 0, 0)}, "finite"),
        ({"rotation_wxyz": np.eye(3)}, "4 finite"),
        ({"rotation_wxyz": (0, 0, 0, 0)}, "unit quaternion"),
        ({"translation_m": (0, np.inf, 0)}, "finite"),
        ({"translation_m": None}, "3 finite"),
        ({"translation_m": (500_000, 4_000_000, 80)}, "not a position"),
        ({"intrinsics": (0.5, 0.5, 0.5, 0.5)}, "in pixels"),
        ({"intrinsics": (512, 512, 512, 512)}, "do not fit a 64x48"),
        ({"intrinsics": None}, "needs intrinsics"),
    ],
)
def test_bad_input_is_refused_and_the_state_is_unharmed(tiny_bundle, frames, changes, cause):
    with Pipeline(tiny_bundle / "fp32.onnx") as pipeline:
        expected = flown(pipeline, frames)
        flown(pipeline, frames[:2])
        with pytest.raises(InputError, match=cause):
            step(pipeline, frames[3], **changes)
        assert_same(flown(pipeline, frames[2:]), expected[2:], depth_rel_diff=0)


def test_a_larger_image_is_stretched_and_its_intrinsics_follow():
    image = flight((160, 90))[0].image
    small, intrinsics = Pipeline.from_runner(IdleRunner(SIZE)).prepare(image, (100, 90, 80, 30))
    np.testing.assert_allclose(intrinsics, (40, 48, 32, 16))
    assert np.abs(small - cv2.resize(image.astype(np.float32), SIZE)).mean() < 0.3  # rounding alone


def test_outputs_are_enlarged_by_nearest_neighbour_with_half_pixel_centres(frames):
    runner = IdleRunner((35, 33))
    runner.outputs["labels"][:] = np.arange(17 * 18).reshape(17, 18) % 251
    rows, columns = (
        np.floor((np.arange(new) + 0.5) * old / new).astype(int) for old, new in ((17, 33), (18, 35))
    )
    labels = step(Pipeline.from_runner(runner), frames[1]).labels
    np.testing.assert_array_equal(labels, runner.outputs["labels"][0, 0][np.ix_(rows, columns)])


def test_a_nan_from_the_engine_is_flagged_never_returned_and_the_flight_starts_afresh(frames):
    pipeline = Pipeline.from_runner(IdleRunner(SIZE))
    flown(pipeline, frames[:2])
    pipeline.runner.outputs["depth_m"][0, 0, 3, 3] = np.nan
    [bad] = flown(pipeline, frames[2:3])
    assert bad.non_finite and not bad.depth_valid and np.isfinite(bad.depth_m).all()
    pipeline.runner.outputs["depth_m"][:] = 1
    assert [step(pipeline, frame).depth_valid for frame in frames[2:]] == [False, True]


def test_a_closed_pipeline_says_so(pipeline, frames):
    pipeline.close()
    with pytest.raises(InputError, match="closed"):
        step(pipeline, frames[1])


def test_memory_is_flat_over_ten_thousand_frames():
    pipeline, frames = Pipeline.from_runner(IdleRunner((384, 384))), flight((384, 384), 2)
    flown(pipeline, frames)
    tracemalloc.start()
    try:
        for _ in range(10_000):
            pipeline.step(frames[1].image, STILL, (0, 0, 1), frames[1].intrinsics)
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < 50_000  # under 5 bytes a frame
