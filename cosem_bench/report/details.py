"""All that one result holds, as tables."""

from cosem_bench.formats.result import Latency, Percentile, Profile, Result, RunnerInfo, Telemetry
from cosem_bench.formats.scores import Accuracy, Bin
from cosem_bench.report.gate_table import gate_table
from cosem_bench.report.rows import UNSCORED, Row, describe_data
from cosem_bench.report.table import (
    Cell,
    Fields,
    Table,
    counted,
    figure,
    joined,
    listing,
    quantity,
    span,
    tabulate,
)

PAPER_FIGURES = {
    "AbsRel": "abs_rel",
    "SqRel": "sq_rel",
    "RMSE": "rmse",
    "RMSE log": "rmse_log",
    "delta1 %": "delta1_pct",
    "delta2 %": "delta2_pct",
    "delta3 %": "delta3_pct",
    "mIoU": "miou",
}
TOO_FEW = "* Too few samples to bound this percentile from above."
STANDS_OUT = 3.0  # times the overall AbsRel; an exact sky alone puts sound classes at twice it
_SLOWEST_LAYERS = 10


def detail_tables(row: Row) -> list[Table]:
    result, accuracy = row.result, row.accuracy
    tables = [
        _identity(row),
        _accuracy(row),
        _classes(row),
        _bins("AbsRel by range", "True depth, m", "Pixels", accuracy.by_range_m),
        _bins("AbsRel by baseline", "Camera moved, m", "Frames", accuracy.by_baseline_m),
        _bins("AbsRel by position in the flight", "Frames since its start", "Frames", accuracy.by_position),
    ]
    if result.latency:
        tables.append(_latency(result.latency, row.simulated))
    tables.append(_running(result))
    if result.telemetry:
        tables.append(_telemetry(result.telemetry))
    if result.profile:
        tables += _profile(result.profile)
    if result.parity:
        tables.append(gate_table({row.engine: result.parity}))
    tables.append(tabulate("Notes", [], remarks(row)))
    return [table for table in tables if table.rows or table.notes]


def remarks(row: Row) -> list[str]:
    """What a reader must know before trusting the row's figures."""
    doubts = [f"This run was {doubt}." for doubt in row.doubts] if row.result.latency else []
    return [*doubts, *row.accuracy.left_out, *row.result.notes]


def paper_figures(accuracy: Accuracy) -> dict[str, Cell | None]:
    return {header: figure(getattr(accuracy, field)) for header, field in PAPER_FIGURES.items()}


def percentiles(latency: Latency) -> dict[str, Cell]:
    """By name. One that the samples do not bound from above is marked with a star."""
    cells = {}
    for name in ("p50", "p90", "p99"):
        value_ms = getattr(latency, f"{name}_ms")
        bounded = latency.bounds.get(name, Percentile()).at_most_ms is not None
        cells[name] = Cell(f"{value_ms:.2f}{'' if bounded else '*'}", value_ms)
    return cells


def class_order(row: Row) -> str:
    """The end of a title. Only some datasets have classes that are known to be thin."""
    return ", thinnest first" if row.result.data.thin_first else ""


def class_stands_out(row: Row, class_name: str) -> bool:
    ours, overall = row.abs_rel(class_name), row.abs_rel()
    return ours is not None and overall is not None and ours > STANDS_OUT * overall


def _describe_runner(runner: RunnerInfo) -> str:
    return joined(
        f"{runner.runtime} {runner.version} on {runner.gpu or runner.device}",
        counted(runner.threads, "thread") if runner.threads else None,
        runner.cuda_api,
        "CUDA graph" if runner.cuda_graph else None,
        "simulated" if runner.simulated else None,
    )


def _identity(row: Row) -> Table:
    environment = row.result.environment
    precisions = [
        joined(engine.precision, f"{engine.quantised_pct:.1f}% quantised" if engine.quantised_pct else None)
        for engine in row.engines
    ]
    facts = {
        "Precision": " + ".join(filter(None, precisions)),
        "Runtime": " + ".join(_describe_runner(engine.runner) for engine in row.engines if engine.runner),
        "Board": joined(
            row.board,
            counted(environment.cores, "core"),
            "VNNI" if environment.vnni else None,
            environment.jetpack and f"JetPack {environment.jetpack}",
            environment.l4t and f"L4T {environment.l4t}",
            environment.gpu_driver and f"driver {environment.gpu_driver}",
        ),
        "Data": describe_data(row.result.data),
        "Result": str(row.file) if row.file else None,
    }
    return listing(row.name, facts)


def _accuracy(row: Row) -> Table:
    accuracy = row.accuracy
    if accuracy is UNSCORED:
        return tabulate("Accuracy", [], ["Not measured: no frame was scored against ground truth."])
    rows: list[Fields] = [{"": "this run", **paper_figures(accuracy)}]
    losses = ""
    if row.full is not UNSCORED and row.full != accuracy:
        rows.append({"": "full FP32 model", **paper_figures(row.full)})
        losses = row.losses
    intervals = joined(
        accuracy.abs_rel_interval and f"AbsRel {span(*accuracy.abs_rel_interval, '#.5g')}",
        accuracy.miou_interval and f"mIoU {span(*accuracy.miou_interval, '#.5g')}",
    )
    pooled, all_classes = quantity(accuracy.rmse_pooled, "#.5g"), quantity(accuracy.miou_all_classes, "#.5g")
    others = joined(
        pooled and f"RMSE over all pixels {pooled}", all_classes and f"mIoU over all classes {all_classes}"
    )
    notes = [
        losses and f"Against the full FP32 model: {losses}.",
        intervals and f"95% intervals, resampling whole flights: {intervals}.",
        others and f"{others}.",
    ]
    title = f"Accuracy on {counted(accuracy.frames, 'frame')}"
    if accuracy.frames_without_depth:
        title += f", {accuracy.frames_without_depth:,} of them without valid depth"
    return tabulate(title, rows, [note for note in notes if note])


def _classes(row: Row) -> Table:
    accuracy, overall = row.accuracy, row.abs_rel()
    errors, ious = accuracy.abs_rel_by_class or {}, accuracy.iou_by_class or {}
    rows: list[Fields] = []
    notes = []
    for name in {**errors, **ious}:
        stands_out = class_stands_out(row, name)
        times = errors[name] / overall if name in errors and overall else None
        rows.append(
            {
                "Class": name,
                "Pixels": figure((accuracy.pixels_by_class or {}).get(name), ","),
                "AbsRel": figure(errors.get(name), tone="bad" if stands_out else None),
                "Times overall": figure(times, ".1f", "x !" if stands_out else "x"),
                "Over 25% too far": figure((accuracy.too_far_pct_by_class or {}).get(name), ".2f", "%"),
                "Against full model": figure(row.abs_rel_gained_pct(name), "+.2f", "%"),
                "IoU": figure(ious.get(name)),
            }
        )
        if stands_out and times:
            notes.append(f"! Depth error on {name} is {times:.1f} times the overall AbsRel, which hides it.")
    return tabulate(f"By true class{class_order(row)}" if errors else "By class", rows, notes)


def _bins(title: str, stretch: str, unit: str, bins: list[Bin] | None) -> Table:
    rows: list[Fields] = [
        {
            stretch: span(bin.low, bin.high, "g", "to under"),
            unit: figure(bin.count, ","),
            "AbsRel": figure(bin.abs_rel),
        }
        for bin in bins or []
    ]
    return tabulate(title, rows)


def _latency(latency: Latency, simulated: bool) -> Table:
    cells = percentiles(latency)
    intervals = {name: span(bound.low_ms, bound.high_ms, ".2f") for name, bound in latency.bounds.items()}
    rows: list[Fields] = [
        {"": "ms", "mean": figure(latency.mean_ms, ".2f"), **cells, "max": figure(latency.max_ms, ".2f")},
        {"": "95% interval", **{str(name): text for name, text in intervals.items()}},
    ]
    notes = [TOO_FEW] if any(cell.text.endswith("*") for cell in cells.values()) else []
    if latency.parts_ms:
        parts = joined(*(f"{part} {time_ms:.2f}" for part, time_ms in latency.parts_ms.items()))
        notes.append(f"Median of each part, ms: {parts}.")
    title = f"Latency over {counted(len(latency.samples_ms), 'frame')}"
    return tabulate(f"{title} (simulated: not the target's time)" if simulated else title, rows, notes)


def _running(result: Result) -> Table:
    facts: dict[str, str | None] = {}
    if latency := result.latency:
        settled = "settled" if latency.settled else "did not settle"
        facts["Warm-up"] = f"{counted(latency.warmup_frames, 'frame')}, {settled}"
        facts["Cold start"] = quantity(latency.cold_start_ms, ".0f", "ms")
        facts["Valid depths"] = quantity(latency.valid_depths_per_s, ".2f", "a second")
        if drift := latency.drift:
            verdict = "DRIFTED" if drift.drifted else "steady"
            facts["Drift"] = (
                f"{verdict}: median {drift.first_ms:.2f} ms at first, {drift.last_ms:.2f} at last"
            )
    if memory := result.memory:
        facts["Peak memory"] = joined(
            quantity(memory.host_peak_mb, ".0f", "MB on the host"),
            quantity(memory.device_peak_mb, ".0f", "MB on the device"),
        )
    if feed := result.camera_feed:
        facts["Camera feed"] = (
            f"{feed.fps:g} frames a second: {feed.offered:,} offered, {feed.dropped:,} dropped, "
            f"{feed.deadline_misses:,} late"
        )
        facts["Age of a result"] = f"p50 {feed.age_p50_ms:.2f} ms, p99 {feed.age_p99_ms:.2f} ms"
    return listing("Running", facts)


def _telemetry(telemetry: Telemetry) -> Table:
    answers = {True: "yes", False: "no", None: None}
    facts = {
        "Mean power": quantity(telemetry.mean_power_w, ".2f", "W"),
        "Idle power": quantity(telemetry.idle_power_w, ".2f", "W"),
        "Energy": quantity(telemetry.energy_per_frame_mj, ".1f", "mJ a frame"),
        "Rails": joined(*telemetry.rails),
        "Hottest": quantity(telemetry.max_temperature_c, ".1f", "C"),
        "GPU clock limit": quantity(telemetry.gpu_max_clock_mhz, ".0f", "MHz"),
        "Clocks locked": answers[telemetry.clocks_locked],
        "Throttled": joined(answers[telemetry.throttled], *telemetry.throttle_causes),
    }
    return listing(f"Telemetry, from {telemetry.source}", facts)


def _profile(profile: Profile) -> list[Table]:
    def time(time_ms: float) -> Fields:
        share = 100 * time_ms / profile.total_ms if profile.total_ms > 0 else None
        return {"ms": figure(time_ms, ".3f"), "Share": figure(share, ".1f", "%")}

    slowest = sorted(profile.layers, key=lambda layer: -layer.time_ms)[:_SLOWEST_LAYERS]
    return [
        tabulate(
            f"Time by stage: {profile.total_ms:.2f} ms a frame over {counted(profile.frames, 'frame')}",
            [{"Stage": stage, **time(time_ms)} for stage, time_ms in profile.stages_ms.items()],
        ),
        tabulate(
            "Slowest layers",
            [
                {
                    "Layer": layer.name,
                    "Stage": layer.stage,
                    "Precision": layer.precision,
                    **time(layer.time_ms),
                }
                for layer in slowest
            ],
        ),
    ]
