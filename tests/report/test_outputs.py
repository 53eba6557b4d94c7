import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from cosem_bench.report import page
from cosem_bench.report.budgets import Budgets
from cosem_bench.report.plots import peaks, plots_of
from cosem_bench.report.text_formats import as_csv, as_json, as_markdown
from cosem_bench.workflows.report import report, write_page
from tests.report.browser import chromium
from tests.report.results import parity_of, result_of, whole_result

AWKWARD = [
    "<script>alert(1)</script>",
    "=cmd()",
    "a|b",
    "*x* [y](z) `c` \\",
    '"><img src=x>',
    "$\\bad{$ 線 &amp;",
]
BUDGETS = Budgets(max_p99_ms=33, max_watts=15)


def named(text, ms):
    """A result with `text` wherever a user's words can go."""
    result = whole_result(text, ms, board=AWKWARD[0], mode=AWKWARD[1], data=AWKWARD[4], notes=[text])
    result.parity = parity_of(unchecked=[text])
    result.engine.model.name = result.worst_frames[0].name = text
    result.accuracy.abs_rel_by_class[text] = result.profile.stages_ms[text] = 0.1
    return result


@pytest.fixture(scope="module")
def awkward():
    results = [named(text, ms) for text, ms in zip(AWKWARD, [9, 100, 20, 31, 5, 12], strict=True)]
    return report([*results, result_of("twin", simulated=True, data=AWKWARD[4])], BUDGETS)


def test_names_stay_text_in_markdown(awkward):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(as_markdown(awkward))
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    assert set(AWKWARD) <= {"".join(child.content for child in children) for children in inlines}
    assert tokens[1].content.startswith("Recommended")


@pytest.mark.parametrize(
    "note", ["# heading", "- item", "1. item", "> quote", "---", "    code", "a\n\nb", "```"]
)
def test_a_note_opens_no_block_in_markdown(note):
    def blocks(text):
        return [token.type for token in MarkdownIt().parse(as_markdown(report([result_of(notes=[text])])))]

    assert blocks(note) == blocks("plain")


@pytest.mark.parametrize("separator", ",;")
def test_no_csv_cell_starts_a_formula(separator):
    results = [result_of(name) for name in ["=cmd()", "+1", "-1", "@sum", " =x", "\t=x", "a;=x"]]
    cells = [
        cell
        for line in csv.reader(as_csv(report(results)).splitlines(), delimiter=separator)
        for cell in line
    ]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_csv_and_json_hold_full_figures_and_leave_out_what_was_not_measured(awkward):
    lines, document = list(csv.DictReader(as_csv(awkward).splitlines())), json.loads(as_json(awkward))
    assert [row["engine"] for row in document["rows"]] == [*AWKWARD, "twin"]
    assert [line["engine"] for line in lines[1:3]] == ["'=cmd()", "a|b"]
    p99_ms = awkward.decision.rows[0].result.latency.p99_ms
    assert float(lines[0]["p99_ms"]) == document["rows"][0]["p99_ms"] == p99_ms
    assert float(lines[0]["abs_rel_by_class[tree]"]) == pytest.approx(0.12)
    assert lines[-1]["p99_ms"] == "" and "p99_ms" not in document["rows"][-1]
    assert (document["status"], document["recommended"]) == ("passed", [5])
    assert document["budgets"] == {"max_p99_ms": 33, "max_watts": 15}


def test_the_command_writes_every_format_even_when_no_engine_passes(cli, saved, tmp_path):
    out = tmp_path / "new"
    options = [
        word for kind in ("html", "markdown", "csv", "json", "plots") for word in (f"--{kind}", out / kind)
    ]
    run = cli("report", saved(result_of("a"), result_of("b")), "--max-p99-ms", 1, "--paired", *options)
    assert run.code == 1
    assert all("even the median" in (out / kind).read_text() for kind in ("html", "markdown", "csv", "json"))
    assert "paired 95% intervals" in run.out
    assert ElementTree.parse(out / "plots/abs-rel-against-latency.svg").getroot().tag.endswith("svg")
    assert Image.open(out / "plots/over-time.png").width > 800


def test_the_trade_off_plot_draws_the_front_and_the_budget_and_no_simulation():
    results = [
        result_of("a", 10, 0.2),
        result_of("b", 30, 0.1),
        result_of("c", 40, 0.3),
        result_of(ms=99, simulated=True),
    ]
    decision = report(results, Budgets(max_p99_ms=33)).decision
    axes = plots_of(decision.rankings[0], decision)[0].figure.axes[0]
    lines = {line.get_label(): line.get_xydata() for line in axes.lines}
    a, b, c = ([result.latency.p99_ms, result.accuracy.abs_rel] for result in results[:3])
    assert [lines[name].tolist() for name in ("Pareto front", "recommended", "fails")] == [[a, b], [b], [c]]
    assert lines["budget"][0, 0] == 33
    assert axes.get_xlim()[1] < 99


def test_thinning_a_long_run_keeps_its_one_stall():
    samples_ms = np.full(10_000, 10.0)
    samples_ms[6789] = 80
    times_s, kept_ms = peaks(np.arange(10_000) / 100, samples_ms)
    assert len(kept_ms) < 1000 and kept_ms.max() == 80
    assert times_s[kept_ms.argmax()] == pytest.approx(67.89, abs=0.25)


@pytest.mark.parametrize(
    "absent", [{"latency": None, "parity": None}, {"accuracy": None}, {"abs_rel": None}], ids=str
)
def test_a_page_shows_what_a_partial_result_has(absent):
    assert page.as_html(report([result_of(**absent)], BUDGETS)).count("image/svg+xml") >= 1


def test_pictures_stop_at_their_limit_and_the_recommended_rows_come_first(monkeypatch):
    results = [whole_result("slow", 50), whole_result("chosen", seed=1)]
    size = sum(len(frame.model_dump_json()) for frame in results[1].worst_frames)
    monkeypatch.setattr(page, "MAX_PICTURE_BYTES", size)
    monkeypatch.setattr(page, "MAX_BOARDS_PLOTTED", 0)
    html = page.as_html(report(results, BUDGETS))
    assert [result.worst_frames[0].image in html for result in results] == [False, True]
    assert "left out to keep the page small: 1" in html


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def page_file(awkward, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    write_page(awkward, path)
    return path


@pytest.mark.parametrize("width_px", [1280, 360])
def test_the_page_loads_offline_without_an_error_and_fits_its_screen(tab, page_file, width_px):
    tab.open(page_file, width_px)
    tab.evaluate("[...document.querySelectorAll('details')].map(part => part.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width_px
    assert tab.evaluate(
        "document.images.length > 20 && [...document.images].every(image => image.naturalWidth)"
    )
    assert tab.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded") == []
    urls = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [page_file.as_uri()]


def test_the_page_opens_with_the_verdict_and_names_stay_text_in_it(tab, page_file):
    tab.open(page_file, 1280)
    assert tab.evaluate("document.querySelector('h2').textContent").startswith(
        f"Recommended: #5 {AWKWARD[4]}"
    )
    assert set(AWKWARD) <= set(
        tab.evaluate("[...document.querySelectorAll('td')].map(cell => cell.textContent)")
    )
    assert tab.evaluate("document.scripts.length") == 1


def test_a_click_sorts_the_table_by_value_with_absent_figures_last(tab, page_file):
    tab.open(page_file, 1280)
    click = """(() => {
        const button = [...document.querySelectorAll('th button')].find(b => b.textContent == 'p50 ms');
        button.click();
        return [...button.closest('table').tBodies[0].rows].map(row => row.cells[0].textContent).join('');
    })()"""
    assert [tab.evaluate(click), tab.evaluate(click)] == ["5163427", "2436157"]
