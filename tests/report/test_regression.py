import numpy as np
import pytest

from cosem_bench.report.budgets import Budgets
from cosem_bench.workflows.report import report
from tests.report.results import latency_of, parity_of, result_of


@pytest.mark.parametrize(
    ("change", "code", "reason"),
    [
        ({}, 0, "No regression"),
        ({"ms": 21.2, "abs_rel": 0.1005, "miou": 0.699}, 0, "No regression"),
        ({"ms": 10, "abs_rel": 0.05, "name": "renamed.plan"}, 0, "No regression"),
        ({"ms": 24}, 1, "slowdown"),
        ({"ms": 24, "frames": 12}, 1, "slowdown"),
        ({"latency": latency_of(np.array([20.0] * 950 + [60.0] * 50))}, 1, "p99 rose"),
        ({"abs_rel": 0.11}, 1, "AbsRel gained"),
        ({"wire": 0.3}, 1, "AbsRel on wire gained"),
        ({"miou": 0.69}, 1, "mIoU lost"),
        ({"parity": parity_of(False)}, 1, "failed the gate"),
        ({"ms": 24, "data": "forest"}, 1, "slowdown"),
        ({"data": "forest"}, 3, "other frames"),
        ({"mode": "MAXN", "ms": 50}, 3, "the baseline ran on"),
        ({"frames": 2}, 3, "too few frames"),
        ({"throttled": True, "ms": 50}, 3, "throttled"),
        ({"simulated": True}, 3, "only the baseline was really timed"),
        ({"parity": None}, 3, "not checked"),
        ({"abs_rel": None}, 3, "only the baseline has it"),
        ({"classes": ["sky", "road", "car"]}, 3, "another list of classes"),
    ],
)
def test_a_run_is_held_to_its_baseline(cli, saved, change, code, reason):
    before = saved(result_of(seed=1), folder="before")
    run = cli("report", saved(result_of(**change)), "--baseline", before)
    assert run.code == code
    assert reason in run.out.split("Against the baseline")[1]


def test_the_slowdown_allowed_can_be_set(cli, saved):
    options = saved(result_of(ms=24)), "--baseline", saved(result_of(), folder="before")
    assert cli("report", *options, "--max-slowdown-pct", 25).code == 0


def test_each_engine_meets_its_own_baseline_on_its_own_board():
    def grid(seed):
        return [
            result_of(ms=40, seed=seed),
            result_of(ms=10, exit_level=2),
            result_of(ms=5, board="AGX Orin"),
        ]

    assert report(grid(1), baseline=grid(2)[::-1]).status == "passed"
    assert report([*grid(1), result_of("new.plan")], baseline=grid(2)).status == "undecided"
    assert "Only in the baseline" in report(grid(1)[:1], baseline=grid(2)).statements()[0].lines[0]


def test_budgets_and_baseline_must_both_hold():
    budgets = Budgets(max_p99_ms=33)
    assert report([result_of(ms=24)], budgets, baseline=[result_of()]).status == "failed"
    assert report([result_of(ms=50)], budgets, baseline=[result_of(ms=50)]).status == "failed"
