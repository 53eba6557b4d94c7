"""Several results on one set of data, side by side."""

from collections.abc import Collection

from cosem_bench.formats.scores import Interval
from cosem_bench.report.details import (
    STANDS_OUT,
    TOO_FEW,
    class_order,
    class_stands_out,
    paper_figures,
    percentiles,
)
from cosem_bench.report.gate_table import gate_notes
from cosem_bench.report.rows import Row, by_board, describe_data, grouped
from cosem_bench.report.table import ABSENT, Cell, Fields, Table, figure, joined, tabulate

_GATE_CELLS = {
    "passed": Cell("passed", tone="good"),
    "failed": Cell("FAILED", tone="bad"),
    "reference": Cell("reference"),
    "unchecked": Cell("unchecked", tone="unsure"),
}


def overview_table(rows: list[Row], front: Collection[Row] = ()) -> Table:
    """Accuracy against latency. `front` holds the rows on a Pareto front."""
    boards = [group[0].board for group in by_board(rows)]
    class_lists = grouped((row for row in rows if row.accuracy.miou is not None), lambda row: row.class_names)
    fields: list[Fields] = []
    for row in rows:
        latency = None if row.simulated else row.result.latency
        times = percentiles(latency) if latency else {}
        telemetry = None if row.simulated else row.result.telemetry
        marks = joined(
            "front" if row in front else None,
            "throttled" if row.throttled else None,
            "interrupted" if row.result.interrupted else None,
        )
        fields.append(
            {
                **key_cells(row),
                "Model": row.model,
                "Size": row.size,
                "Exit": row.exit_level,
                "Runtime": row.runtime,
                "Board": str(boards.index(row.board) + 1) if len(boards) > 1 else None,
                "Gate": _GATE_CELLS[row.gate],
                "p50 ms": Cell("simulated", tone="unsure") if row.simulated else times.get("p50"),
                "AbsRel": figure(row.accuracy.abs_rel),
                "mIoU": figure(row.accuracy.miou),
                "AbsRel gained": figure(row.abs_rel_gained_pct(), "+.2f", "%"),
                "mIoU lost": figure(row.miou_lost, ".4f"),
                "Depth diff": figure(row.depth_rel_diff, ".2g"),
                "p99 ms": times.get("p99"),
                "mean ms": figure(latency.mean_ms, ".2f") if latency else None,
                "Depths /s": figure(latency.valid_depths_per_s, ".1f") if latency else None,
                "W": figure(telemetry.mean_power_w, ".2f") if telemetry else None,
                "mJ": figure(telemetry.energy_per_frame_mj, ".1f") if telemetry else None,
                "MB": figure(None if row.simulated else row.memory_mb, ".0f"),
                "Marks": marks or None,
            }
        )
    notes = [f"Board{f' {n}' if len(boards) > 1 else ''}: {board}." for n, board in enumerate(boards, 1)]
    if any(row.miou_lost is not None or row.abs_rel_gained_pct() is not None for row in rows):
        notes.append("Gained and lost are against the full FP32 model.")
    if any(row.depth_rel_diff is not None for row in rows):
        notes.append("Depth diff is against the same variant in PyTorch, as the gate measures it.")
    if any(isinstance(cell := row["p99 ms"], Cell) and cell.text.endswith("*") for row in fields):
        notes.append(TOO_FEW)
    if front:
        notes.append(
            "front: on its board's Pareto front; no checked row there is both faster and more accurate."
        )
    if len(class_lists) > 1:
        lists = "; ".join(joined(*(f"#{row.number}" for row in group)) for group in class_lists)
        notes.append(f"mIoU compares only within a list of classes, and these differ: {lists}.")
    return tabulate(describe_data(rows[0].result.data), fields, notes, key_columns=2)


def accuracy_table(rows: list[Row]) -> Table:
    scored = [{**key_cells(row), **paper_figures(row.accuracy)} for row in rows if row.result.accuracy]
    return tabulate("Accuracy", scored, key_columns=2)


def class_table(rows: list[Row]) -> Table:
    """AbsRel and the share put too far, for each true class."""
    scored = [row for row in rows if row.accuracy.abs_rel_by_class]
    # A recurrent model leaves out each flight's first frame, so counts differ a little between rows.
    pixels: dict[str, int] = {}
    for row in scored:
        for name in row.accuracy.abs_rel_by_class or {}:
            pixels[name] = max(pixels.get(name, 0), (row.accuracy.pixels_by_class or {}).get(name, 0))
    fields: list[Fields] = [
        {
            **key_cells(row),
            "All classes": figure(row.abs_rel()),
            **{
                f"{name} ({format(count, ',') if count else ABSENT} px)": _class_cell(row, name)
                for name, count in pixels.items()
            },
        }
        for row in scored
    ]
    flagged = any(class_stands_out(row, name) for row in scored for name in pixels)
    notes = [f"! Over {STANDS_OUT:g} times the row's overall AbsRel, which hides it."] if flagged else []
    title = f"AbsRel by true class{class_order(rows[0])} (and the share put over 25% too far)"
    return tabulate(title, fields, notes, key_columns=2)


def paired_table(rows: list[Row]) -> Table:
    """Each row minus the full FP32 model's row, or else minus the first, resampling the same flights."""
    from cosem_bench.metrics.intervals import paired_abs_rel, paired_miou  # these load SciPy

    scored = [row for row in rows if row.accuracy.by_flight]
    anchor = next((row for row in scored if row.accuracy is row.full), scored[0] if scored else None)
    fields: list[Fields] = []
    for row in scored:
        if anchor is not None and row is not anchor:
            abs_rel = paired_abs_rel(row.accuracy, anchor.accuracy)
            miou = (
                paired_miou(row.accuracy, anchor.accuracy) if row.class_names == anchor.class_names else None
            )
            if abs_rel or miou:
                fields.append(
                    {**key_cells(row), "AbsRel": _difference(abs_rel, -1), "mIoU": _difference(miou, 1)}
                )
    if anchor is None or not fields:
        return tabulate(
            "Paired differences",
            [],
            ["None: they need two results that scored the same two or more flights."],
        )
    title = f"Difference from {anchor.tag}: paired 95% intervals, resampling whole flights"
    return tabulate(title, fields, key_columns=2)


def _difference(interval: Interval | None, better_sign: int) -> Cell | None:
    if interval is None:
        return None
    low, high = interval
    text, middle = f"{low:+.5f} to {high:+.5f}", (low + high) / 2
    if low <= 0 <= high:
        return Cell(f"{text}, unclear", middle)
    return (
        Cell(f"{text}, better", middle, "good")
        if middle * better_sign > 0
        else Cell(f"{text}, worse", middle, "bad")
    )


def notes_table(rows: list[Row]) -> Table:
    """Each remark once, after the rows that it is true of."""
    rows_by_note: dict[str, list[Row]] = {}
    for row in rows:
        gate = [f"Gate: {note}" for note in gate_notes(row.result.parity)] if row.result.parity else []
        for note in dict.fromkeys([*gate, *row.accuracy.left_out, *row.result.notes]):
            rows_by_note.setdefault(note, []).append(row)
    notes = [
        f"{joined(*(f'#{row.number}' for row in noted))}: {note}" for note, noted in rows_by_note.items()
    ]
    return tabulate("Notes", [], notes)


def key_cells(row: Row) -> Fields:
    return {"#": figure(row.number, "d"), "Engine": row.engine}


def _class_cell(row: Row, name: str) -> Cell | None:
    too_far_pct = (row.accuracy.too_far_pct_by_class or {}).get(name)
    stands_out = class_stands_out(row, name)
    suffix = ("" if too_far_pct is None else f" ({too_far_pct:.0f}%)") + (" !" if stands_out else "")
    return figure(row.abs_rel(name), unit=suffix, tone="bad" if stands_out else None)
