"""The gate's verdict on each graph, limit by limit."""

from collections.abc import Mapping

from rich.console import Console

from cosem_bench.formats.scores import Check, Parity
from cosem_bench.report.table import Cell, Table, counted, figure, joined, tabulate
from cosem_bench.report.terminal import print_table


def print_gate(parities: Mapping[str, Parity], console: Console) -> None:
    """One column for each graph, by its name."""
    print_table(gate_table(parities), console)


def gate_table(parities: Mapping[str, Parity]) -> Table:
    by_limit: dict[str, dict[str, list[Check]]] = {}
    for name, parity in parities.items():
        for check in parity.checks:
            limit = check.limit if check.class_name is None else f"{check.limit}, worst class"
            by_limit.setdefault(limit, {}).setdefault(name, []).append(check)
    # The first header is blank so that no graph's name can be the same.
    rows: list[dict[str, Cell | str | None]] = [
        {"": limit, **{name: _closest(checks[name]) if name in checks else None for name in parities}}
        for limit, checks in by_limit.items()
    ]
    rows.append({"": "verdict", **{name: verdict_cell(parity) for name, parity in parities.items()}})
    notes = [f"{name}: {note}" for name, parity in parities.items() for note in gate_notes(parity)]
    return tabulate("Gate: measured (limit), against the PyTorch reference", rows if parities else [], notes)


def verdict_cell(parity: Parity) -> Cell:
    return Cell("passed", tone="good") if parity.passed and not parity.failed else Cell("FAILED", tone="bad")


def gate_notes(parity: Parity) -> list[str]:
    notes = [
        f"failed {check.name}{f' on the {check.on}' if check.on else ''}: {_against_limit(check)}."
        for check in parity.checks
        if check.status == "failed"
    ]
    if parity.unchecked:
        notes.append(f"too little evidence to check {joined(*parity.unchecked)}.")
    if parity.restart_every:
        every = counted(parity.restart_every, "frame")
        notes.append(f"the reference does not repeat itself, so both were restarted every {every}.")
    return notes


def _against_limit(check: Check) -> str:
    return f"{'no figure' if check.value is None else format(check.value, '.5g')} against {check.bound:g}"


def _closest(checks: list[Check]) -> Cell | None:
    """Of one limit's checks, over classes and sets of frames: the worst failure, else the narrowest pass."""
    measured = [
        (abs(check.value - check.bound), check.value, check)
        for check in checks
        if check.value is not None and check.status != "unchecked"
    ]
    if failed := [entry for entry in measured if entry[2].status == "failed"]:
        _, value, check = max(failed, key=lambda entry: entry[0])
        return figure(value, ".4g", f" ({check.bound:g}) FAILED", "bad")
    if any(check.status == "failed" for check in checks):
        return Cell("FAILED", tone="bad")
    if not measured:
        return Cell("unchecked", tone="unsure")
    _, value, check = min(measured, key=lambda entry: entry[0])
    return figure(value, ".4g", f" ({check.bound:g})")
