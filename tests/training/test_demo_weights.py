import pytest

from cosem_bench.data.synthetic import CLASS_NAMES
from cosem_bench.model.config import Architecture
from cosem_bench.model.weights import load_model
from training.score import DEMO_WEIGHTS, score_best_constant, score_weights, unseen_flights


def test_the_demo_weights_are_the_whole_default_model_in_about_ten_megabytes():
    assert load_model(DEMO_WEIGHTS).architecture == Architecture(classes=len(CLASS_NAMES))
    assert DEMO_WEIGHTS.stat().st_size < 11e6


def test_the_demo_weights_meet_their_targets_on_unseen_flights():
    dataset = unseen_flights(flights=4, frames=4)
    accuracy = score_weights(DEMO_WEIGHTS, dataset)
    _, constant = score_best_constant(dataset)
    assert accuracy.miou >= 0.55
    assert accuracy.delta1_pct >= 65
    assert accuracy.abs_rel <= constant.abs_rel / 2


def test_no_other_constant_beats_the_best_one():
    dataset = unseen_flights(flights=2, frames=3, side_px=32)
    best_m, constant = score_best_constant(dataset)
    truths_m = [ref.load().depth_m.clip(max=80) for flight in dataset.flights for ref in flight.frames[1:]]

    def abs_rel(depth_m):
        return sum((abs(depth_m - true_m) / true_m).mean() for true_m in truths_m) / len(truths_m)

    assert constant.abs_rel == pytest.approx(abs_rel(best_m), rel=1e-5)
    assert all(abs_rel(depth_m / 4) >= abs_rel(best_m) for depth_m in range(1, 321))
