import io
import re

import pytest
from rich.console import Console

from cosem_bench.formats.result import EngineInfo
from cosem_bench.formats.scores import Check
from cosem_bench.report.comparison import paired_table
from cosem_bench.report.gate_table import print_gate
from cosem_bench.report.rows import rows_of
from cosem_bench.report.tables import print_tables, tables_of
from tests.report.results import accuracy_of, parity_of, result_of, whole_result


def printed(what, width=100, printer=print_tables):
    console = Console(file=io.StringIO(), width=width)
    printer(what, console)
    return console.file.getvalue()


def line_with(text, start):
    return next(line for line in text.splitlines() if line.startswith(start))


def test_one_result_shows_the_papers_eight_figures_to_five_digits():
    line = line_with(printed([result_of(abs_rel=0.0912345, miou=0.765432)]), "this run")
    assert " ".join(line.split()[2:]) == "0.091234 1.2346 7.6543 0.24681 88.123 95.543 98.765 0.76543"


def test_one_result_shows_every_part_that_was_measured():
    result = whole_result(notes=["The lens was wet."], full_model_accuracy=accuracy_of(0.08, 0.72))
    result.accuracy.left_out = ["Sky was left out."]
    text = printed([result])
    for expected in [
        "AbsRel +25.00%, mIoU lost 0.0200",
        "95% interval",
        "compute 1",
        "410 MB on the host, 130 MB on the device",
        "7 dropped, 3 late",
        "steady",
        "11.50 W",
        "depth1.refiner/Conv",
        "10 or more",
        "0.31000",
        "0.41000",
        "Sky was left out.",
        "The lens was wet.",
    ]:
        assert expected in text


def test_what_was_not_measured_is_not_shown():
    text = printed([result_of(miou=None, latency=None, parity=None)])
    assert "AbsRel" in text
    assert not re.search("IoU|Latency|memory|power ", text.replace("power mode", ""))


def test_a_percentile_is_starred_only_when_its_samples_are_too_few():
    assert line_with(printed([result_of(frames=50)]), "ms").count("*") == 1
    assert "*" not in printed([result_of(frames=299)])


@pytest.mark.parametrize("width", [30, 80, 100, 200])
@pytest.mark.parametrize("count", [1, 3])
def test_no_figure_is_cut_short_at_any_width(width, count):
    results = [whole_result("a-long-name-" * n + "int8.plan", 1234.5, frames=30) for n in range(count)]
    text = printed(results, width)
    figures = [cell for table in tables_of(rows_of(results)) for row in table.rows for cell in row]
    assert all(cell.text in text for cell in figures if cell.value is not None)
    assert max(map(len, text.splitlines())) <= max(width, 60)  # a row's name and one figure need 60


def test_ruined_wires_stand_out_while_overall_abs_rel_barely_moves():
    sound, ruined = result_of("sound", abs_rel=0.1), result_of("ruined", abs_rel=0.1004, wire=0.9)
    assert re.search(r"wire +4,321 +0.90000 +9.0x ! +90.00%", printed([ruined]))
    assert "!" not in printed([sound])
    by_class = printed([sound, ruined]).split("by true class, thinnest first")[1]
    assert by_class.index("wire (4,321 px)") < by_class.index("tree")
    assert "0.90000 (90%) !" in line_with(by_class, "2  ruined")
    assert "!" not in line_with(by_class, "1  sound")


def test_each_set_of_data_has_its_own_table():
    text = printed([result_of("a"), result_of("b", data="forest"), result_of("c")])
    flights, forest = text.split("forest [")
    assert re.findall(r"^\d  (\w) +Co-Sem", flights, re.M) == ["a", "c"]
    assert re.findall(r"^\d  (\w) +Co-Sem", forest, re.M) == ["b"]


def test_a_simulated_row_is_labelled_and_shows_no_time():
    text = printed([result_of("real"), result_of("twin", 777.0, simulated=True)], 200)
    assert "simulated" in line_with(text, "2  twin")
    assert "77" not in line_with(text, "2  twin")


def test_two_engines_run_in_turn_are_one_row():
    result = result_of("depth.onnx")
    model = result.engine.model.model_copy(update={"name": "M4Semantic"})
    result.then = EngineInfo(name="labels.onnx", model=model, runner=result.engine.runner)
    assert "depth.onnx + labels.onnx  Co-SemDepth + M4Semantic" in printed([result, result_of()], 200)


def test_a_variants_loss_is_against_the_full_model_that_it_carries_before_any_row():
    variant = result_of(abs_rel=0.12, exit_level=2, full_model_accuracy=accuracy_of(0.1, 0.75))
    row, _ = rows_of([variant, result_of(abs_rel=0.06, precision="fp32")])
    assert (row.abs_rel_gained_pct(), row.miou_lost) == pytest.approx((20, 0.05))


def test_a_variants_loss_is_otherwise_against_a_full_fp32_row():
    row, _ = rows_of([result_of(abs_rel=0.12, size=(256, 256)), result_of(abs_rel=0.06, precision="fp32")])
    assert row.abs_rel_gained_pct() == pytest.approx(100)


@pytest.mark.parametrize(
    "unlike",
    [
        {"precision": "fp16"},
        {"exit_level": 2},
        {"size": (256, 256)},
        {"weights": "b" * 64},
        {"data": "forest"},
        {"classes": ["sky", "road", "car"]},
        {"parity": parity_of(passed=False)},
        {"parity": None},
        {"interrupted": True},
        {"accuracy": accuracy_of().model_copy(update={"frames": 7})},
    ],
    ids=lambda unlike: next(iter(unlike)),
)
def test_no_other_row_stands_in_for_the_full_model(unlike):
    row, _ = rows_of([result_of(exit_level=2), result_of(**{"precision": "fp32", **unlike})])
    assert (row.abs_rel_gained_pct(), row.miou_lost) == (None, None)


def test_paired_intervals_find_a_difference_smaller_than_the_spread_between_flights():
    results = [
        result_of("worse", abs_rel=0.101),
        result_of("full", precision="fp32"),
        result_of("other labels", abs_rel=0.099, classes=["sky", "road", "car"]),
    ]
    table = paired_table(rows_of(results))
    assert "#2 full" in table.title
    worse, other_labels = ([cell.text for cell in row[2:]] for row in table.rows)
    assert worse[0].endswith("worse") and worse[1].endswith("unclear")
    assert other_labels[0].endswith("better") and other_labels[1] == "-"


def test_the_gates_table_gives_the_worst_class_and_names_what_failed_or_went_unchecked():
    broken = parity_of(passed=False, unchecked=["thin_too_far"])
    broken.checks.append(
        Check(limit="class_agreement", class_name="pole", status="failed", bound=0.98, value=0)
    )
    text = printed({"good.onnx": parity_of(), "bad.onnx": broken}, printer=print_gate)
    assert re.search(r"worst class +0.991 \(0.98\) +0 \(0.98\) FAILED", text)
    assert re.search("verdict +passed +FAILED", text)
    assert "bad.onnx: failed class_agreement[pole]" in text
    assert "bad.onnx: too little evidence to check thin_too_far" in text


def test_names_are_neither_markup_nor_escape_codes_in_a_terminal():
    text = printed([result_of("[bold]a[/b]:smile:"), result_of("\x1b[2Jb\nc")])
    assert "[bold]a[/b]:smile:" in text
    assert r"\x1b[2Jb\nc" in text
