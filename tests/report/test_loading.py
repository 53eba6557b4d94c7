import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosem_bench.errors import InputError
from cosem_bench.formats.manifest import PlanRecord
from cosem_bench.report import loading
from cosem_bench.report.budgets import Budgets
from cosem_bench.report.text_formats import as_csv, as_json, as_markdown
from cosem_bench.workflows.report import report
from tests.report.results import accuracy_of, result_of, whole_result

GOOD = whole_result(frames=30, full_model_accuracy=accuracy_of()).model_dump_json(exclude_none=True)


def changed(path, value):
    fields = part = json.loads(GOOD)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return json.dumps(fields)


DAMAGED = {
    "empty": ("", "not JSON"),
    "cut short": (GOOD[: len(GOOD) // 2], "not JSON"),
    "binary": ("\x89PNG\0\0", "not JSON"),
    "nested without end": ("[" * 100_000, "not JSON"),
    "another kind": ("[1, 2]", "no format_version"),
    "newer": (changed(["format_version"], 2), "Upgrade"),
    "NaN": (changed(["latency", "p99_ms"], float("nan")), "latency.p99_ms"),
    "wrong shape": (changed(["latency", "samples_ms"], [[1]]), "latency.samples_ms"),
    "unequal lengths": (changed(["latency", "started_s"], [0]), "differ in length"),
    "negative error": (changed(["accuracy", "abs_rel_by_class", "wire"], -1), "abs_rel_by_class"),
    "negative power": (changed(["telemetry", "mean_power_w"], -1), "mean_power_w"),
    "mIoU in points": (changed(["accuracy", "miou"], 70), "accuracy.miou"),
    "beyond all measure": (changed(["accuracy", "by_flight", 0, "depth_frames"], 10**400), "depth_frames"),
    "markup for a picture": (changed(["worst_frames", 0, "image"], '"><script>'), "worst_frames"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_result_is_refused_even_beside_a_sound_one(cli, saved, damage):
    text, cause = DAMAGED[damage]
    folder = saved(result_of())
    (folder / "damaged.json").write_text(text)
    run = cli("report", folder, "--max-p99-ms", 33)
    assert (run.code, run.out) == (2, "")
    assert "damaged.json" in run.err and cause in run.err
    assert run.err.count("\n") == 1


def paths_in(part, path=()):
    children = (
        part.items() if isinstance(part, dict) else enumerate(part[:1]) if isinstance(part, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from paths_in(child, (*path, key))


ODD_VALUES = [None, 0, -1, 1e-320, 1e308, 10**400, True, "", "x", [], {}]


@settings(max_examples=200)
@given(path=st.sampled_from(list(paths_in(json.loads(GOOD)))), value=st.sampled_from(ODD_VALUES))
def test_any_one_odd_value_is_refused_or_reported(tmp_path_factory, path, value):
    odd, good = tmp_path_factory.getbasetemp() / "odd.json", tmp_path_factory.getbasetemp() / "good.json"
    odd.write_text(changed(path, value))
    good.write_text(GOOD)
    budgets = Budgets(33, 1, 15, 500, 999, 0.01, 1, 5, {"tree": 1}, {"tree": 1})
    try:
        reports = [report(files, budgets, baseline=[odd]) for files in ([odd], [odd, good])]
    except InputError as error:
        assert "odd.json" in str(error)
        return
    for made in reports:
        assert as_markdown(made, paired=True) and as_csv(made)
        assert json.loads(as_json(made), parse_constant=pytest.fail)["status"] == made.status


def test_a_folder_may_hold_a_bundles_files_and_an_earlier_report(cli, saved):
    folder = saved(result_of("a"))
    result_of("b").write(folder / "named-after-fp32.plan.json")
    (folder / "manifest.json").write_text("{}")
    plan = {"graph": "a.onnx", "graph_sha256": "0", "plan_sha256": "0", "builder_version": "10"}
    PlanRecord(**plan, builder="tensorrt", layers=1, build_s=1).write(folder / "a.plan.json")
    for _ in range(2):
        assert cli("report", folder, folder / "0.json", "--json", folder / "report.json").code == 0
        assert [row["engine"] for row in json.loads((folder / "report.json").read_text())["rows"]] == [
            "a",
            "b",
        ]


def test_a_folder_with_no_result_of_its_own_gives_those_of_its_folders(saved, tmp_path):
    saved(result_of("a"), folder="384x384")
    saved(result_of("b"), folder="256x256")
    assert [row.engine for row in report([tmp_path]).decision.rows] == ["b", "a"]


def test_nothing_to_report_is_an_error(cli, tmp_path):
    assert "holds no result" in cli("report", tmp_path).err
    assert cli("report", tmp_path / "absent.json").code == 2


def test_too_many_results_are_refused_before_any_is_read(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_RESULTS", 2)
    for name in "abc":
        (tmp_path / f"{name}.json").touch()
    assert "over the limit" in cli("report", tmp_path).err


def test_a_result_is_never_overwritten_by_a_report(cli, saved):
    folder = saved(result_of("a"), result_of("b"))
    before = (folder / "0.json").read_bytes()
    assert cli("report", "--json", folder / "0.json", folder / "1.json").code == 2
    assert (folder / "0.json").read_bytes() == before


def test_tables_and_a_verdict_load_no_heavy_library(saved, tmp_path):
    folder = saved(whole_result("a"), whole_result("b"))
    command = ["report", folder, "--max-p99-ms", "33", "--baseline", folder, "--markdown", tmp_path / "r.md"]
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cosem_bench", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"matplotlib", "scipy", "cv2", "torch", "jinja2"}
