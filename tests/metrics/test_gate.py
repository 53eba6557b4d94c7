from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import grey_closing

from cosem_bench.errors import InputError
from cosem_bench.formats.scores import Accuracy, FlightScore
from cosem_bench.metrics import LIMITS, Gate, gate
from cosem_bench.metrics.parity import combined, with_non_finite, worst_flight_share

CLASSES = ["ground", "sky", "post"]


def scene(**changes):
    """Far ground under sky, a near block, a short wire, and a class of 0.7% of the pixels."""
    depth_m, labels = np.full((240, 240), 30, np.float32), np.zeros((240, 240), np.uint8)
    depth_m[:100], labels[:100] = 500, 1
    depth_m[200:, :40] = 5
    depth_m[150, 100:160] = 20
    labels[120:140, :20] = 2
    frame = SimpleNamespace(depth_m=depth_m, labels=labels, depth_valid=True)
    for name, change in changes.items():
        setattr(frame, name, change(getattr(frame, name)) if callable(change) else change)
    return frame


def verdict(precision="int8", frames=6, **changes):
    return gate([scene(**changes)] * frames, [scene()] * frames, precision, CLASSES)


def with_one_nan(depth_m):
    depth_m[0, 0] = np.nan
    return depth_m


@pytest.mark.parametrize("precision", LIMITS)
def test_the_reference_passes_against_itself_with_every_limit_checked(precision):
    parity = verdict(precision)
    assert parity.passed and not parity.unchecked
    assert (parity.depth_rel_diff, parity.label_agreement, len(parity.checks)) == (0, 1, 9)


def test_thin_structures_closed_out_fail_though_the_mean_would_pass_even_in_fp32():
    parity = verdict(depth_m=lambda depth_m: grey_closing(depth_m, 3))
    assert not parity.passed and parity.failed == ["thin_too_far"]
    assert parity.depth_rel_diff < LIMITS["fp32"]["depth_rel_diff"]


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({"labels": lambda labels: labels % 2}, ["class_agreement[post]"]),
        ({"depth_m": lambda depth_m: np.where(depth_m == 5, 7, depth_m)}, ["near_too_far"]),
        ({"depth_m": lambda depth_m: depth_m * 0.9}, ["depth_rel_diff"]),
        ({"depth_m": None}, ["depth_rel_diff"]),
        ({"labels": None}, ["label_agreement"]),
        ({"depth_m": lambda depth_m: depth_m[:1]}, ["depth_rel_diff"]),
        ({"labels": lambda labels: labels[:1]}, ["label_agreement"]),
    ],
)
def test_each_fault_fails_the_limit_that_is_there_for_it(changes, failed):
    parity = verdict(**changes)
    assert not parity.passed and parity.failed == failed


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({"depth_m": with_one_nan}, "finite"),
        ({"depth_m": lambda depth_m: np.where(depth_m > 80, np.inf, depth_m)}, "finite"),
        ({"non_finite": True}, "finite"),
        ({"depth_valid": False}, "depth_valid"),
        ({"labels": None}, "label_agreement"),
    ],
)
def test_one_bad_frame_among_good_ones_fails(changes, failed):
    parity = gate([*[scene()] * 6, scene(**changes)], [scene()] * 7, "int8")
    assert not parity.passed and parity.failed == [failed]


@pytest.mark.parametrize(("engine", "reference"), [(5, 6), (6, 5), (0, 6), (6, 0), (0, 0)])
def test_streams_of_unequal_length_or_of_nothing_never_pass(engine, reference):
    parity = gate(iter([scene()] * engine), iter([scene()] * reference), "int8")
    assert not parity.passed and parity.failed


def test_a_depth_model_with_no_valid_depth_fails_unless_another_gate_had_some():
    hovering = scene(depth_valid=False)
    assert gate([hovering] * 6, [hovering] * 6, "fp32").failed == ["depth_rel_diff"]
    second = Gate("fp32", supplementary=True)
    second.add(hovering, hovering)
    assert second.verdict().passed and "depth_rel_diff" in second.verdict().unchecked


@pytest.mark.parametrize("absent", [{"labels": None}, {"depth_m": None, "depth_valid": False}])
def test_a_model_with_one_output_is_gated_on_that_one(absent):
    parity = gate([scene(**absent)] * 5, [scene(**absent)] * 5, "fp32")
    assert parity.passed and not parity.unchecked
    assert [parity.depth_rel_diff, parity.label_agreement].count(None) == 1


def test_a_subset_in_under_five_frames_or_2000_pixels_is_unchecked_and_decides_nothing():
    assert not verdict(frames=5, labels=lambda labels: labels % 2).passed
    few_frames = verdict(frames=4, labels=lambda labels: labels % 2)
    assert few_frames.passed and {"class_agreement[post]", "thin_too_far"} <= set(few_frames.unchecked)
    smaller = scene()
    smaller.labels[120, 0] = 0
    few_pixels = gate([scene(labels=lambda labels: labels % 2)] * 5, [smaller] * 5, "int8", CLASSES)
    assert few_pixels.passed and few_pixels.unchecked == ["class_agreement[post]"]


@given(st.integers(0, 10_000))
def test_the_measured_values_equal_an_independent_calculation(seed):
    random, shape = np.random.default_rng(seed), (5, 31, 47)
    reference_m = np.exp(random.uniform(-2, 5, shape)).astype(np.float32)
    engine_m = (reference_m * random.lognormal(0, 0.3, shape)).astype(np.float32)
    engine_labels, reference_labels = random.integers(0, 3, (2, *shape))
    streams = [
        [SimpleNamespace(depth_m=d, labels=c, depth_valid=True) for d, c in zip(*side, strict=True)]
        for side in ((engine_m, engine_labels), (reference_m, reference_labels))
    ]
    ours, theirs = engine_m.clip(0.5, 80), reference_m.clip(0.5, 80)
    thin = (theirs < 40) & (grey_closing(theirs, (1, 9, 9)) > 1.25 * theirs)
    agree = engine_labels == reference_labels
    assert {check.name: check.value for check in gate(*streams, "fp16", CLASSES).checks} == pytest.approx(
        {
            "depth_rel_diff": np.mean(np.abs(ours - theirs) / theirs, dtype=float),
            "near_too_far": np.mean((ours > 1.25 * theirs)[theirs < 10]),
            "thin_too_far": np.mean((ours > 1.25 * theirs)[thin]),
            "label_agreement": agree.mean(),
            **{
                f"class_agreement[{name}]": agree[reference_labels == c].mean()
                for c, name in enumerate(CLASSES)
            },
            "finite": 0,
            "depth_valid": 0,
        }
    )


def accuracy(abs_rel=0.2, wire=0.3, sky=0.0, iou=0.5, frames=5, **more_iou):
    return Accuracy(
        frames=9,
        abs_rel=abs_rel,
        abs_rel_by_class={"wire": wire, "sky": sky},
        pixels_by_class={"wire": 2000, "sky": 9000},
        frames_by_class={"wire": frames, "sky": 9},
        iou_by_class={"wire": iou, "sky": 0.9, **more_iou},
    )


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({"abs_rel": 0.209, "wire": 0.329, "iou": 0.481, "sky": 0.0049, "stray": 0.0}, []),
        ({"abs_rel": 0.211}, ["abs_rel_gained"]),
        ({"wire": 0.331}, ["class_abs_rel_gained[wire]"]),
        ({"wire": 0.9, "frames": 4}, []),
        ({"sky": 0.0051}, ["class_abs_rel_gained[sky]"]),
        ({"iou": 0.479}, ["miou_lost"]),
    ],
)
def test_the_limits_that_need_truth_fail_just_past_their_bounds(changes, failed):
    streaming = Gate("int8")
    streaming.add(scene(), scene())
    assert streaming.verdict(accuracy(**changes), accuracy(frames=changes.get("frames", 5))).failed == failed


def test_combined_verdicts_pass_only_together_and_show_the_worse_figure():
    good, bad = verdict("fp16"), verdict(depth_m=lambda depth_m: depth_m * 0.9)
    both = combined([good, bad])
    assert (both.passed, both.depth_rel_diff, both.precision) == (False, bad.depth_rel_diff, "int8")
    assert combined([good, verdict(frames=2)]).unchecked == []
    assert with_non_finite(good, 0).passed and not with_non_finite(good, 1).passed


def test_an_unknown_precision_is_refused():
    with pytest.raises(InputError, match="fp32, fp16, int8"):
        gate([], [], "bf16")


def test_the_worst_flight_is_held_to_the_limit_on_abs_rel_alone():
    def scored(*abs_rels):
        flights = [FlightScore(name=str(number), abs_rel=value) for number, value in enumerate(abs_rels)]
        return Accuracy(frames=9, by_flight=flights)

    assert worst_flight_share(scored(0.9, 0.055, None), scored(1.0, 0.05, None), "int8") == pytest.approx(2)
    assert worst_flight_share(scored(0.9), scored(1.0), "int8") == worst_flight_share(None, None, "int8") == 0
