"""A report as Markdown, CSV and JSON. Users' names stay text in each."""

import csv
import html
import io
import json
import re
from dataclasses import asdict
from typing import Any

from cosem_bench import __version__
from cosem_bench.formats.record import Record
from cosem_bench.report.details import PAPER_FIGURES
from cosem_bench.report.rows import Row
from cosem_bench.report.table import Table, printable
from cosem_bench.report.verdict import Report, reasons_for

JSON_KIND = "cosem-bench report"

# Anywhere, what starts emphasis, code, a link, maths or a cell; at the start, what opens a block.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|~$]|^[-+#](?=[-+#]*(?: |$))")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_FORMULA_STARTS = ("=", "+", "-", "@")
_BY_CLASS = ("abs_rel_by_class", "too_far_pct_by_class", "pixels_by_class", "iou_by_class")


def as_markdown(report: Report, paired: bool = False) -> str:
    blocks = []
    for statement in report.statements():
        blocks += [f"## {_escaped(statement.headline)}", _bullets(statement.lines)]
    for table in [*report.reasons(), *report.tables(paired)]:
        blocks += [f"### {_escaped(table.title)}", _grid(table), _bullets(table.notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_csv(report: Report) -> str:
    """One line for each result, in full precision, with those of one set of data together."""
    lines = []
    for row in report.decision.rows:
        fields = _fields(report, row)
        for figure in _BY_CLASS:
            fields |= {f"{figure}[{name}]": value for name, value in fields.pop(figure, {}).items()}
        lines.append({printable(header): _inert(value) for header, value in fields.items()})
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(header for line in lines for header in line)))
    writer.writeheader()
    writer.writerows(lines)
    return file.getvalue()


def as_json(report: Report) -> str:
    decision = report.decision
    document = {
        "kind": JSON_KIND,
        "tool_version": __version__,
        "status": report.status,
        "budgets": {
            name: bound for name, bound in asdict(decision.budgets).items() if bound not in (None, {})
        },
        "verdict": [asdict(statement) for statement in report.statements()],
        "recommended": [row.number for row in decision.recommended],
        "rows": [_fields(report, row) for row in decision.rows],
    }
    return json.dumps(document, indent=2) + "\n"


def _escaped(text: str) -> str:
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text).strip())
    return html.escape(_LIST_NUMBER.sub(r"\1\\\2", text), quote=False)


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _grid(table: Table) -> str:
    if not table.rows:
        return ""
    lines = [
        [_escaped(header) for header in table.headers],
        ["---:" if column in table.numeric_columns else "---" for column in range(len(table.headers))],
        *([_escaped(cell.text) for cell in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe stops it."""
    if not isinstance(value, str):
        return value
    # Where a semicolon separates cells, what follows one starts a cell too.
    pieces = printable(value).split(";")
    return ";".join(f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text for text in pieces)


def _fields(report: Report, row: Row) -> dict[str, Any]:
    """A row's figures by name. What was not measured is left out, and so are a simulation's costs."""
    result, decision = row.result, report.decision
    fields: dict[str, Any] = {
        "row": row.number,
        "file": str(row.file) if row.file else None,
        "sha256": result.engine.sha256,
        "data": result.data.name,
        "fingerprint": result.data.fingerprint,
        "board": result.environment.board,
        "power_mode": result.environment.power_mode,
        "engine": row.engine,
        "model": row.model,
        "size": row.size,
        "exit_level": row.exit_level,
        "precision": result.engine.precision,
        "runtime": row.runtime,
        "gate": row.gate,
        "simulated": row.simulated,
        "interrupted": result.interrupted,
        "on_front": row in decision.front,
    }
    if decision.budgets:
        fields["status"], fields["reason"] = reasons_for(decision.findings[row])
        fields["recommended"] = row in decision.recommended
    if report.regression:
        fields["baseline_status"], fields["baseline_reason"] = reasons_for(report.regression.findings[row])
    parts: list[tuple[Record | None, list[str]]] = [
        (result.accuracy, [*PAPER_FIGURES.values(), "miou_all_classes", "rmse_pooled", *_BY_CLASS]),
        (result.parity, ["depth_rel_diff", "label_agreement"]),
    ]
    if not row.simulated:
        fields |= {
            "timed_frames": result.latency and len(result.latency.samples_ms),
            "memory_mb": row.memory_mb,
        }
        parts += [
            (result.latency, ["mean_ms", "p50_ms", "p90_ms", "p99_ms", "max_ms", "valid_depths_per_s"]),
            (result.telemetry, ["mean_power_w", "energy_per_frame_mj", "max_temperature_c", "throttled"]),
        ]
        if result.latency and (p99 := result.latency.bounds.get("p99")):
            fields |= {"p99_at_least_ms": p99.at_least_ms, "p99_at_most_ms": p99.at_most_ms}
    fields |= {name: getattr(part, name) for part, names in parts if part for name in names}
    fields |= {"abs_rel_gained_pct": row.abs_rel_gained_pct(), "miou_lost": row.miou_lost}
    return {name: value for name, value in fields.items() if value is not None}
