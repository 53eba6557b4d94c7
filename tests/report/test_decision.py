import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosem_bench.formats.result import CameraFeed, Drift, Memory
from cosem_bench.report.budgets import Budgets
from cosem_bench.workflows.report import report
from tests.report.results import accuracy_of, latency_of, parity_of, result_of, whole_result

P99 = Budgets(max_p99_ms=33)


def recommended(results, budgets=P99, **options):
    return [row.engine for row in report(results, budgets, **options).decision.recommended]


def verdict(results, budgets=P99):
    return " ".join(" ".join([said.headline, *said.lines]) for said in report(results, budgets).statements())


def test_the_most_accurate_engine_that_passes_is_recommended(cli, saved):
    folder = saved(result_of("slow", 50, 0.08), result_of("right", 25, 0.09), result_of("fast", 10, 0.12))
    run = cli("report", folder, "--max-p99-ms", 33)
    assert run.code == 0
    assert "Recommended: #2 right" in run.out
    assert str(folder / "1.json") in run.out.replace("\n", "")


@pytest.mark.parametrize(
    ("result", "options", "code", "reason"),
    [
        (result_of(ms=50), ["--max-p99-ms", 33], 1, "No engine meets"),
        (result_of(frames=20), ["--max-p99-ms", 33], 3, "20 frames cannot bound p99"),
        (result_of(ms=50, frames=1), ["--max-p99-ms", 33], 1, "even the median"),
        (result_of(latency=None), ["--max-p99-ms", 33], 3, "nothing was timed"),
        (result_of(), ["--max-watts", 15], 3, "no power sensor"),
        (result_of(), ["--max-mj", 15], 3, "no power sensor"),
        (result_of(), ["--max-memory-mb", 999], 3, "memory unknown"),
        (result_of(), ["--max-miou-lost", 0.01], 3, "full FP32 model"),
        (result_of(accuracy=None), ["--max-abs-rel", 1], 3, "no depth scored"),
        (result_of(abs_rel=None), ["--max-class-abs-rel", "wire=1"], 3, "0 pixels scored"),
        (result_of(ms=50), ["--max-p99-ms", 33, "--max-watts", 15], 1, "No engine meets"),
        (result_of(parity=parity_of(False)), ["--max-p99-ms", 33], 1, "failed the gate on depth_rel_diff"),
        (result_of(parity=parity_of(False)), [], 1, "Failed the gate"),
        (result_of(parity=None, frames=3), [], 0, "Not checked"),
    ],
)
def test_the_exit_code_tells_a_failure_from_a_lack_of_evidence(cli, saved, result, options, code, reason):
    run = cli("report", saved(result), *options)
    assert run.code == code
    assert reason in run.out
    assert "Recommended" not in run.out


@pytest.mark.parametrize(
    ("option", "met", "missed"),
    [
        ("--max-p99-ms", 22, 20.5),
        ("--min-depths-per-s", 49, 51),
        ("--max-watts", 11.5, 11.4),
        ("--max-mj", 230, 229),
        ("--max-memory-mb", 540, 539),
        ("--max-miou-lost", 0.01, 0.009),
        ("--max-abs-rel", 0.1, 0.099),
        ("--max-abs-rel-gained-pct", 25, 24),
        ("--max-class-abs-rel", "Wire=0.3", "wire=0.29"),
        ("--max-class-abs-rel-gained-pct", "wire=50", "wire=0"),
    ],
)
def test_each_budget_passes_at_its_figure_and_fails_beyond(cli, saved, option, met, missed):
    folder = saved(whole_result(wire=0.3, full_model_accuracy=accuracy_of(0.08, 0.71, wire=0.2)))
    assert cli("report", folder, option, met).code == 0
    assert cli("report", folder, option, missed).code == 1


@pytest.mark.parametrize(
    ("frames", "stalls", "status"),
    [
        (298, 0, "undecided"),
        (299, 0, "passed"),
        (1000, 4, "passed"),
        (1000, 8, "undecided"),
        (1000, 12, "undecided"),
        (1000, 16, "failed"),
        (20, 3, "failed"),
    ],
)
def test_p99_is_decided_by_its_bounds_and_not_by_its_estimate(frames, stalls, status):
    latency = latency_of(np.array([10.0] * (frames - stalls) + [80.0] * stalls))
    assert report([result_of(latency=latency)], P99).status == status


def test_memory_of_a_gpu_run_needs_the_devices_peak_unless_the_host_alone_is_over():
    results = [result_of(memory=Memory(host_peak_mb=400))]
    assert report(results, Budgets(max_memory_mb=500)).status == "undecided"
    assert report(results, Budgets(max_memory_mb=300)).status == "failed"


def test_a_few_pixels_do_not_settle_a_classs_budget():
    result = result_of()
    result.accuracy.pixels_by_class["wire"] = 12
    assert report([result], Budgets(max_class_abs_rel={"wire": 1})).status == "undecided"


@pytest.mark.parametrize(
    "flaw", [{"simulated": True}, {"throttled": True}, {"interrupted": True}, {"parity": None}], ids=str
)
def test_a_doubtful_row_is_never_recommended_nor_on_the_front(flaw):
    doubtful, sound = result_of("doubtful", 1, 0.01, **flaw), result_of("sound")
    assert report([doubtful], P99).status == "undecided"
    assert recommended([doubtful, sound]) == ["sound"]
    assert [row.engine for row in report([doubtful, sound], P99).decision.front] == ["sound"]
    assert "Ranked above it, but lacking evidence: #1 doubtful" in verdict([doubtful, sound])


def test_a_simulations_time_neither_fails_it_nor_keeps_the_question_open():
    assert report([result_of(ms=999, simulated=True)], P99).status == "undecided"
    assert report([result_of(ms=1, simulated=True), result_of(ms=50)], P99).status == "failed"


def test_a_verdict_that_says_passed_over_a_failed_limit_fails():
    result = result_of(parity=parity_of(passed=False))
    result.parity.passed = True
    assert report([result], P99).status == "failed"


def test_weights_run_in_pytorch_need_no_gate():
    result = result_of("weights", parity=None)
    result.engine.is_reference = True
    assert recommended([result]) == ["weights"]


def test_what_went_unchecked_or_wrong_is_said_beside_the_recommendation():
    feed = CameraFeed(fps=60, offered=90, dropped=9, deadline_misses=1, age_ms=[], age_p50_ms=1, age_p99_ms=2)
    result = result_of(parity=parity_of(unchecked=["thin_too_far"]), exit_level=2, camera_feed=feed)
    result.latency.drift = Drift(first_ms=18, last_ms=22, drifted=True)
    elsewhere = result_of(parity=parity_of(False), exit_level=2, data="forest")
    result.engine.sha256 = elsewhere.engine.sha256 = "c" * 64
    text = verdict([result, elsewhere])
    for caveat in [
        "unchecked: thin_too_far",
        "reduced variant",
        "drifted",
        "9 of 90",
        "fails in #2, on forest",
    ]:
        assert caveat in text


def test_ties_go_to_miou_then_to_time_then_to_name_in_any_order():
    tied = [
        result_of("b", 20),
        result_of("a", 20),
        result_of("0 slower", 21),
        result_of("0 worse", 5, miou=0.6),
    ]
    assert {recommended(list(order))[0] for order in itertools.permutations(tied)} == {"a"}


def test_accuracy_can_mean_miou_but_never_across_class_lists():
    depth, labels = result_of("depth", 20, 0.09, 0.6), result_of("labels", 20, 0.1, 0.7)
    assert recommended([depth, labels]) == ["depth"]
    assert recommended([depth, labels], rank_by="miou") == ["labels"]
    labels.engine.model.class_names = ["sky", "road", "car"]
    assert recommended([depth, labels], rank_by="miou") == ["depth"]


def test_a_missing_figure_is_not_taken_for_a_perfect_one():
    assert recommended([result_of("unscored", 5, accuracy=None), result_of("scored", abs_rel=0.5)]) == [
        "scored"
    ]


def test_without_ground_truth_the_fullest_variant_closest_to_its_reference_wins():
    results = [
        result_of("early exit", 5, accuracy=None, exit_level=2),
        result_of("strays", 10, accuracy=None),
        result_of("close", 20, accuracy=None),
    ]
    results[0].parity.depth_rel_diff, results[1].parity.depth_rel_diff = 0, 0.009
    assert recommended(results) == ["close"]
    assert "No score against ground truth" in verdict(results)


@pytest.mark.parametrize("apart", [{"board": "AGX Orin"}, {"mode": "MAXN"}, {"data": "forest"}], ids=str)
def test_rows_are_ranked_only_within_their_data_board_and_power_mode(apart):
    results = [result_of("here", 30, 0.2), result_of("there", 5, 0.05, **apart)]
    assert recommended(results) == ["here", "there"]
    assert len(report(results, P99).decision.front) == 2


def test_one_board_that_meets_the_budgets_is_enough_and_the_other_is_still_reported():
    results = [result_of(ms=50), result_of(board="AGX Orin")]
    assert report(results, P99).status == "passed"
    assert [said.status for said in report(results, P99).statements()] == ["failed", "passed"]


@given(st.sets(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=8))
def test_the_front_is_the_rows_that_no_other_dominates(points):
    results = [result_of(json.dumps(point), point[0], point[1] / 10, frames=3) for point in points]
    front = {tuple(json.loads(row.engine)) for row in report(results).decision.front}
    assert front == {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-p99-ms", "nan"], "finite number"),
        (["--max-watts", "-1"], "0 or more"),
        (["--max-miou-lost", "1"], "write 0.01"),
        (["--max-class-abs-rel", "wire"], "wire=0.2"),
        (["--max-class-abs-rel", "0.2"], "wire=0.2"),
        (["--max-class-abs-rel", "wire=inf"], "finite number"),
        (["--max-class-abs-rel", "wire=1", "--max-class-abs-rel", "wire=2"], "each class once"),
        (["--max-class-abs-rel", "wires=0.2"], "Choose from: wire, tree, ground"),
        (["--max-slowdown-pct", "nan"], "finite number"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(cli, saved, options, message):
    run = cli("report", saved(result_of()), *options)
    assert run.code == 2
    assert message in run.err
