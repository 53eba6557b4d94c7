"""The plots of one board's rows. Without pyplot, Matplotlib opens no window and keeps no figure."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from cosem_bench.report.decision import Decision, Ranking, labels_compare, time_ms
from cosem_bench.report.details import class_order
from cosem_bench.report.rows import Row
from cosem_bench.report.table import joined, printable

FEATURED_ROWS = 6  # as many lines as can be told apart
_MAX_POINTS = 400  # along a line, about one for each pixel
_TRADE_OFF = "-against-latency"
_MAX_BARS = 16
_MAX_NAMED_POINTS = 14
_CORNERS_PT = [(13, 9), (-13, -10), (13, -10), (-13, 9)]
_WIDTH_IN = 5.4  # text stays legible on a phone
_COLOURS = [
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
]  # Okabe and Ito's, for colour blindness
_INK, _FAINT, _RED = "#1c2733", "#8a96a3", "#c0362c"
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,  # a $ in a name is a $
    "text.usetex": False,
    "text.color": _INK,
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ecf0",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.hashsalt": "cosem-bench",
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    @property
    def is_trade_off(self) -> bool:
        return self.name.endswith(_TRADE_OFF)

    def encoded(self, suffix: str) -> bytes:
        file = io.BytesIO()
        with _styled():
            self.figure.savefig(file, format=suffix, dpi=160, metadata={"Date": None})
        return file.getvalue()


def featured(ranking: Ranking) -> list[Row]:
    """The rows worth a line of their own: the recommended, the front, then the most accurate."""
    first = [ranking.recommended] if ranking.recommended else []
    return list(dict.fromkeys([*first, *ranking.front, *ranking.rows]))[:FEATURED_ROWS]


def plots_of(ranking: Ranking, decision: Decision) -> list[Plot]:
    """Only those for which something was measured."""
    colours = dict(zip(featured(ranking), _COLOURS, strict=False))
    timed = {row: colour for row, colour in colours.items() if not row.simulated}
    with _styled():
        plots = [
            *_trade_offs(ranking, decision),
            _by_class(colours),
            _over_time(timed, decision),
            _by_stage(timed),
        ]
    return [plot for plot in plots if plot]


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell such a name in full
        yield


def _figure(height_in: float, panels: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(_WIDTH_IN, height_in), layout="constrained")
    return figure, list(figure.subplots(panels, sharex=True, squeeze=False)[:, 0])


def _short(text: str, letters: int = 22) -> str:
    text = printable(text)
    return text if len(text) <= letters else f"{text[: letters - 1]}…"


def _label(row: Row) -> str:
    level = None if row.exit_level in (None, "1") else f"exit {row.exit_level}"
    return _short(joined(_short(row.tag), row.size, level), 38)


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)


def _trade_offs(ranking: Ranking, decision: Decision) -> Iterator[Plot | None]:
    timed = [row for row in ranking.rows if time_ms(row, decision.budgets)]
    measures: dict[str, tuple[str, Callable[[Row], float | None]]] = {
        "abs-rel": ("AbsRel (lower is better)", Row.abs_rel),
        "miou": ("mIoU (higher is better)", lambda row: row.accuracy.miou if labels_compare(timed) else None),
    }
    if not any(row.result.accuracy for row in timed):
        measures = {"parity": ("Depth difference from its own reference", lambda row: row.depth_rel_diff)}
    for name, (axis, measure) in measures.items():
        points = {
            row: (time_ms(row, decision.budgets) or 0, y) for row in timed if (y := measure(row)) is not None
        }
        if points:
            figure = _trade_off(points, name, axis, ranking, decision)
            yield Plot(name + _TRADE_OFF, f"{axis.split(' (')[0]} against latency", figure)


def _trade_off(
    points: dict[Row, tuple[float, float]], name: str, axis: str, ranking: Ranking, decision: Decision
) -> Figure:
    few = len(points) <= _MAX_NAMED_POINTS
    named = sorted(points if few else points.keys() & featured(ranking), key=lambda row: row.number)
    figure, (axes,) = _figure(3.6 + 0.08 * len(named))
    budgets = decision.budgets
    front = [points[row] for row in ranking.front if row in points]
    if name == decision.rank_by and len(front) > 1:
        axes.step(*zip(*front, strict=True), where="post", color=_COLOURS[0], lw=1.2, label="Pareto front")
    marks = {
        "passed": ("passes", "o", _COLOURS[2]),
        "undecided": ("lacks evidence", "s", _COLOURS[1]),
        "failed": ("fails", "X", _RED),
    }
    for status, (label, marker, colour) in marks.items():
        if chosen := [point for row, point in points.items() if decision.status_of(row) == status]:
            axes.plot(*zip(*chosen, strict=True), marker, color=colour, mec="white", ms=8, label=label)
    if ranking.recommended in points:
        axes.plot(*points[ranking.recommended], "o", ms=15, mfc="none", mec=_INK, label="recommended")
    if budgets.max_p99_ms:
        axes.axvline(budgets.max_p99_ms, color=_RED, ls="--", lw=1, label="budget")
    if name == "abs-rel" and budgets.max_abs_rel is not None:
        axes.axhline(
            budgets.max_abs_rel, color=_RED, ls="--", lw=1, label=None if budgets.max_p99_ms else "budget"
        )
    times_ms = [x for x, _ in points.values()] + ([budgets.max_p99_ms] if budgets.max_p99_ms else [])
    if 8 < max(times_ms) / min(times_ms) < 1000:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.14)
    axes.set(xlabel=f"{'Median' if budgets.max_p99_ms is None else 'p99'} latency, ms", ylabel=axis)
    _number_points(axes, {row: points[row] for row in named})
    figure.legend(loc="outside upper center", ncols=3, markerscale=0.8)
    key = [Patch(visible=False, label=_label(row)) for row in named]
    figure.legend(handles=key, loc="outside lower center", ncols=2, handlelength=0, labelspacing=0.3)
    return figure


def _number_points(axes: Axes, points: dict[Row, tuple[float, float]]) -> None:
    """Each number goes at the first corner of its point that a neighbour has not taken."""
    axes.autoscale_view()
    taken: list[tuple[float, float]] = []
    for row, point in points.items():
        x, y = axes.transLimits.transform(axes.transScale.transform(point))
        neighbours = sum(abs(x - u) < 0.06 and abs(y - v) < 0.06 for u, v in taken)
        taken.append((x, y))
        offset = _CORNERS_PT[neighbours % len(_CORNERS_PT)]
        axes.annotate(
            f"#{row.number}", point, offset, textcoords="offset points", ha="center", va="center", size=8
        )


def _bars(
    values: dict[Row, dict[str, float]], colours: dict[Row, str], names: list[str], axis: str
) -> Figure:
    """A group of bars for each name, the first on top."""
    figure, (axes,) = _figure(max(2.6, 1.3 + len(names) * (0.12 + 0.075 * len(values))))
    thickness = 0.8 / len(values)
    for place, (row, own) in enumerate(values.items()):
        positions = np.arange(len(names)) - 0.4 + (place + 0.5) * thickness
        lengths = [own.get(name, math.nan) for name in names]
        axes.barh(positions, lengths, thickness, color=colours[row], label=_label(row))
    axes.set_yticks(range(len(names)), [_short(name) for name in names])
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set_xlabel(axis)
    _legend(figure, axes)
    return figure


def _by_class(colours: dict[Row, str]) -> Plot | None:
    errors = {row: row.accuracy.abs_rel_by_class for row in colours if row.accuracy.abs_rel_by_class}
    if errors:
        values, caption, axis = (
            errors,
            f"Depth error by true class{class_order(next(iter(errors)))}",
            "AbsRel",
        )
    else:
        values = {row: row.accuracy.iou_by_class for row in colours if row.accuracy.iou_by_class}
        caption, axis = "IoU by class", "IoU"
        if not values or not labels_compare(list(values)):
            return None
    names = list(dict.fromkeys(name for own in values.values() for name in own))[:_MAX_BARS]
    return Plot("by-class", caption, _bars(values, colours, names, axis))


def _by_stage(colours: dict[Row, str]) -> Plot | None:
    values = {row: row.result.profile.stages_ms for row in colours if row.result.profile}
    caption = "Time by stage of the network, the slowest first"
    if not any(values.values()):
        values = {row: row.result.latency.parts_ms for row in colours if row.result.latency}
        caption = "Median time by part of the step"
    values = {row: own for row, own in values.items() if own}
    if not values:
        return None
    names = {name: max(own.get(name, 0) for own in values.values()) for row in values for name in values[row]}
    slowest = sorted(names, key=lambda name: -names[name])[:_MAX_BARS]
    return Plot("by-stage", caption, _bars(values, colours, slowest, "ms a frame"))


def peaks(times_s: Sequence[float], values: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The greatest value of each stretch, so that thinning a long run hides no stall."""
    starts = np.unique(np.linspace(0, len(values), _MAX_POINTS, endpoint=False).astype(int))
    return np.asarray(times_s)[starts], np.maximum.reduceat(np.asarray(values), starts)


def _series(row: Row) -> Iterator[tuple[str, Sequence[float], Sequence[float]]]:
    if latency := row.result.latency:
        yield "Latency, ms", latency.started_s, latency.samples_ms
    samples = row.result.telemetry.samples if row.result.telemetry else []
    for axis, field in {"Power, W": "power_w", "Temp., °C": "temperature_c"}.items():
        if read := [sample for sample in samples if getattr(sample, field) is not None]:
            yield axis, [sample.time_s for sample in read], [getattr(sample, field) for sample in read]


def _over_time(colours: dict[Row, str], decision: Decision) -> Plot | None:
    series = [(row, *own) for row in colours for own in _series(row)]
    names = list(dict.fromkeys(axis for _, axis, _, _ in series))
    if not names:
        return None
    figure, panels = _figure(2.2 + 0.9 * len(names), len(names))
    limits = {"Latency, ms": decision.budgets.max_p99_ms, "Power, W": decision.budgets.max_watts}
    for row, axis, times_s, values in series:
        panels[names.index(axis)].plot(*peaks(times_s, values), color=colours[row], lw=0.9, label=_label(row))
    for axis, axes in zip(names, panels, strict=True):
        axes.set_ylabel(axis)
        if (limit := limits.get(axis)) is not None:
            axes.axhline(limit, color=_RED, ls="--", lw=1, label="budget")
    panels[-1].set_xlabel("Time since the first timed frame, s")
    _legend(figure, panels[0])
    thinned = any(len(values) > _MAX_POINTS for *_, values in series)
    return Plot("over-time", "Over the run" + (": the peak of each stretch" if thinned else ""), figure)
