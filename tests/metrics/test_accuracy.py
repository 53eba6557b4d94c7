import gc
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import jaccard_score

from cosem_bench.errors import InputError
from cosem_bench.formats.scores import DataInfo
from cosem_bench.metrics import Scorer
from cosem_bench.metrics.frames import resized
from tests.metrics import obvious

CLASSES = ["sky", "tree", "wire", "never seen"]


def scorer(model_classes=CLASSES, **fields):
    fields = {"max_depth_m": 80, "class_names": CLASSES, "thin_first": ["wire", "tree"], **fields}
    info = DataInfo(name="d", fingerprint="f", flights=1, frames=1, scoring_size=(8, 8), **fields)
    return Scorer(info, model_classes)


def truth(depth_m=None, labels=None, flight="a", index=1):
    return SimpleNamespace(flight=flight, index=index, depth_m=depth_m, labels=labels)


def output(depth_m=None, labels=None, valid=True, baseline_m=None):
    return SimpleNamespace(depth_m=depth_m, labels=labels, depth_valid=valid, baseline_m=baseline_m)


def flat(value, dtype=np.float32):
    return np.full((4, 6), value, dtype)


def random_frames(seed, shape, count=3):
    random = np.random.default_rng(seed)
    for _ in range(count):
        true_m = np.exp(random.uniform(-1, 5, shape)).astype(np.float32) * (random.random(shape) > 0.2)
        depth_m = (true_m * random.lognormal(0, 0.4, shape) - 0.3).astype(np.float32)
        true_labels = random.choice(np.uint8([0, 1, 2, 255]), shape)
        yield truth(true_m, true_labels), output(depth_m, random.integers(0, 3, shape))


@given(st.integers(0, 10_000), st.sampled_from([(9, 13), (150, 301)]), st.sampled_from([80.0, 100.0]))
def test_every_figure_equals_the_obvious_recipe_in_float64(seed, shape, max_depth_m):
    frames, scoring = list(random_frames(seed, shape)), scorer(max_depth_m=max_depth_m)
    for pair in frames:
        scoring.add(*pair)
    accuracy = scoring.accuracy()
    true_m, depth_m = (np.array([pair[side].depth_m for pair in frames], float) for side in (0, 1))
    true_labels, labels = (np.array([pair[side].labels for pair in frames]) for side in (0, 1))

    each = [obvious.depth_scores(*pair, max_depth_m) for pair in zip(true_m, depth_m, strict=True)]
    for name in each[0]:
        one_pixel = 100 / true_m.size if name.startswith("delta") and true_m.size > 1e4 else 0
        expected = np.mean([scores[name] for scores in each])
        assert getattr(accuracy, name) == pytest.approx(expected, rel=1e-6, abs=2 * one_pixel)
    assert accuracy.rmse_pooled == pytest.approx(obvious.depth_scores(true_m, depth_m, max_depth_m)["rmse"])
    for label, name in enumerate(CLASSES[:3]):
        abs_rel, pixels, too_far = obvious.subset_scores(true_m, depth_m, true_labels == label, max_depth_m)
        assert accuracy.abs_rel_by_class[name] == pytest.approx(abs_rel, abs=1e-6)
        assert accuracy.pixels_by_class[name] == pixels
        assert accuracy.too_far_pct_by_class[name] == pytest.approx(too_far, abs=0.01)
    for bin in accuracy.by_range_m:
        inside = (true_m >= bin.low) & (true_m < (bin.high or np.inf))
        assert (bin.abs_rel, bin.count) == pytest.approx(
            obvious.subset_scores(true_m, depth_m, inside, max_depth_m)[:2]
        )
    known = true_labels != 255
    iou = jaccard_score(true_labels[known], labels[known], average=None)
    assert accuracy.iou_by_class == pytest.approx(dict(zip(CLASSES[:3], iou, strict=True)))
    assert (accuracy.miou, accuracy.miou_all_classes) == pytest.approx((iou.mean(), iou.sum() / 4))


@given(*[st.integers(1, 400)] * 2)
def test_predictions_are_enlarged_from_the_pixel_under_each_centre(old, new):
    row = np.arange(old)[None]
    assert resized(row, (new, 1))[0].tolist() == [(2 * at + 1) * old // (2 * new) for at in range(new)]


def test_enlargement_equals_pytorchs_nearest_exact():
    small = torch.rand(1, 1, 45, 80, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(small, (90, 240), mode="nearest-exact")[0, 0].numpy()
    assert np.array_equal(resized(small[0, 0].numpy(), (240, 90)), expected)


def test_the_thinnest_classes_come_first_and_an_absent_one_is_absent():
    scoring = scorer()
    scoring.add(*next(random_frames(0, (9, 9))))
    assert list(scoring.accuracy().abs_rel_by_class) == ["wire", "tree", "sky"]


def test_a_frame_without_valid_depth_has_its_labels_scored_and_is_counted():
    scoring = scorer()
    scoring.add(truth(flat(10), flat(0, np.uint8)), output(flat(11), flat(0, np.uint8)))
    scoring.add(truth(flat(10), flat(0, np.uint8)), output(flat(0), flat(1, np.uint8), valid=False))
    accuracy = scoring.accuracy()
    assert (accuracy.frames, accuracy.frames_without_depth) == (2, 1)
    assert accuracy.abs_rel == pytest.approx(0.1)
    assert accuracy.iou_by_class == {"tree": 0, "sky": 0.5}


def test_frames_are_binned_by_baseline_and_by_position():
    scoring = scorer()
    for index, baseline_m, depth_m in (1, 0.3, 15), (2, 1.0, 12), (3, 1.9, 11), (500, 9.0, 10):
        scoring.add(truth(flat(10), index=index), output(flat(depth_m), baseline_m=baseline_m))
    accuracy = scoring.accuracy()
    for bins, edges in (accuracy.by_baseline_m, [0, 0.5, 1, 2, 4]), (accuracy.by_position, [0, 2, 2, 4, 64]):
        assert [edge for bin in bins for edge in (bin.low, bin.high)] == [*edges, None]
        assert [bin.count for bin in bins] == [1, 2, 1]
        assert [bin.abs_rel for bin in bins] == pytest.approx([0.5, 0.15, 0])


def test_another_class_list_leaves_labels_out_but_depth_is_still_scored_by_true_class():
    scoring = scorer(["road", "car", "person", "bike"])
    scoring.add(truth(flat(10), flat(2, np.uint8)), output(flat(20), flat(2, np.uint8)))
    accuracy = scoring.accuracy()
    assert accuracy.miou is None and accuracy.abs_rel_by_class == {"wire": 1.0}
    assert "road, car, person, bike" in accuracy.left_out[0]


def test_the_same_classes_in_another_order_and_case_are_matched_by_name():
    scoring = scorer(["Wire", "never seen", "Tree", "Sky"])
    scoring.add(truth(labels=np.uint8([[0, 1, 2]])), output(labels=np.uint8([[3, 2, 0]])))
    assert scoring.accuracy().miou == 1


@pytest.mark.parametrize(
    ("true", "given", "scored", "said"),
    [
        (truth(flat(9), flat(1, np.uint8)), output(flat(9)), "abs_rel", "labels: the model gives none"),
        (
            truth(flat(9), flat(1, np.uint8)),
            output(None, flat(1, int)),
            "miou",
            "depth: the model gives none",
        ),
        (truth(None, flat(1, np.uint8)), output(flat(9), flat(1, int)), "miou", "has no true depth"),
        (truth(flat(9)), output(flat(9), flat(1, int)), "abs_rel", "has no true labels"),
        (truth(flat(0), flat(1, np.uint8)), output(flat(9), flat(1, int)), "miou", "no frame had both"),
    ],
)
def test_a_partial_pairing_scores_what_it_can_and_says_what_it_left_out(true, given, scored, said):
    scoring = scorer()
    scoring.add(true, given)
    accuracy = scoring.accuracy()
    assert [name for name in ("abs_rel", "miou") if getattr(accuracy, name) is not None] == [scored]
    assert len(accuracy.left_out) == 1 and said in accuracy.left_out[0]


def test_without_truth_there_is_no_accuracy():
    scoring = scorer()
    scoring.add(truth(), output(flat(9), flat(1, int)))
    assert scoring.accuracy() is None


@pytest.mark.parametrize(
    "given", [output(flat(np.nan)), output(labels=flat(4, int)), output(labels=flat(-1, int))]
)
def test_a_nan_or_a_label_outside_the_list_is_refused(given):
    with pytest.raises(InputError):
        scorer().add(truth(flat(9), flat(1, np.uint8)), given)


def test_memory_does_not_grow_with_ten_times_the_frames():
    pair, scoring = next(random_frames(0, (48, 64))), scorer()

    def held_after(frames):
        for _ in range(frames):
            scoring.add(*pair)
        gc.collect()  # which empties the free lists too
        return tracemalloc.get_traced_memory()[0]

    held_after(50)
    tracemalloc.start()
    try:
        few, many = held_after(50), held_after(500)
    finally:
        tracemalloc.stop()
    assert many - few < 10_000
