"""Which convolutions can be INT8: the most arithmetic that passes the gate in the closed loop."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import accumulate, zip_longest

from cosem_bench.export.int8 import Layer
from cosem_bench.formats.manifest import KeptLayer, Quantisation
from cosem_bench.formats.scores import Check, Parity
from cosem_bench.metrics.parity import share_used
from cosem_bench.progress import Progress

# The verdict is given on other flights, so the search leaves part of each limit unused.
HEADROOM = 0.6
WORTH_HAVING_PCT = 50.0  # below this an INT8 engine is hardly faster than an FP16 one
MIN_ARITHMETIC_PCT = 0.15  # a smaller layer adds error, and saves less than its conversions cost
# Depth's coarse levels hold about 2% of the arithmetic, and in INT8 they now and then put a whole near
# object too far: too seldom for calibration flights to show it, and too often to fly.
COARSE_LEVEL = 4


@dataclass(frozen=True)
class Flown:
    parity: Parity
    worst_flight: float = 0.0  # the most of the limit on AbsRel that one flight alone uses

    @property
    def short_of_room(self) -> set[bool]:
        """The outputs that lack headroom: True for labels, False for depth."""
        short = {_of_labels(check) for check in self.parity.checks if share_used(check) > HEADROOM}
        # That limit is relative, so hard flights hide in the mean what an easy one would lose.
        return short | {False} if self.worst_flight > 1 else short


Trial = Callable[[Collection[str]], Flown]
"""Flies calibration flights with the named layers in INT8."""


@dataclass(frozen=True)
class Choice:
    layers: list[str]
    quantisation: Quantisation
    parity: Parity  # on the calibration flights


class Search:
    """Sensitivities are measured once, when first needed, and serve both Q/DQ forms."""

    def __init__(self, layers: dict[str, Layer], probe: Trial, progress: Progress) -> None:
        self._layers, self._probe, self._progress = layers, probe, progress
        total = sum(layer.multiplications for layer in layers.values())
        self._pct = {name: 100 * layer.multiplications / total for name, layer in layers.items()}
        self._for_depth = any(name.startswith("depth") for name in layers)
        self.candidates = [name for name in layers if self._never(name) is None]
        self._sensitivity: dict[str, list[Check]] = {}

    def choose(self, trial: Trial, can_write: Callable[[str], bool]) -> Choice:
        order = list(filter(can_write, self.candidates))
        tried = {len(order): trial(order)}
        if not (short := tried[len(order)].short_of_room):
            return self._choice(order, tried[len(order)].parity, can_write)

        self._measure()
        # Where only depth is short of room, no layer is kept for what it does to labels, and the reverse.
        felt = {name: [c for c in self._sensitivity[name] if _of_labels(c) in short] for name in order}
        # Independent errors add as squares, so this is the error that a layer's arithmetic costs.
        order.sort(key=lambda name: max(map(share_used, felt[name]), default=0.0) ** 2 / self._pct[name])

        def flown(count: int) -> Flown:
            if count not in tried:
                tried[count] = trial(order[:count])
            return tried[count]

        shares = list(accumulate(self._pct[name] for name in order))
        fewest = min(bisect_left(shares, WORTH_HAVING_PCT) + 1, len(order))
        count = (
            _largest(lambda count: not flown(count).short_of_room, fewest, len(order))
            or _largest(lambda count: flown(count).parity.passed, fewest, len(order))
            or fewest
        )
        return self._choice(order[:count], flown(count).parity, can_write)

    def _never(self, name: str) -> str | None:
        """Why a layer is not even tried."""
        part, level = name.split(".")[:2]
        if not self._layers[name].activated:
            return "it feeds a normalisation or a prediction, which needs its full range"
        if part == "depth" and (fed := self._layers[name].feeds) and not self._layers[fed].activated:
            return "its rounding would reach the parallax through too few channels to average out"
        if self._for_depth and part != "semantic" and int(level) >= COARSE_LEVEL:
            return "too coarse: an error here can move a whole region's depth"
        return "too little arithmetic to gain" if self._pct[name] < MIN_ARITHMETIC_PCT else None

    def _measure(self) -> None:
        """Fly with each layer alone in INT8. The decoders share nothing, so one flight tries one of each."""
        if self._sensitivity:
            return
        encoder, depth, semantic = (
            [name for name in self.candidates if name.startswith(part)]
            for part in ("encoder", "depth", "semantic")
        )
        flights = [[name] for name in encoder] + [
            list(filter(None, pair)) for pair in zip_longest(depth, semantic)
        ]
        for done, names in enumerate(flights):
            self._progress("Measuring each layer's sensitivity", done, len(flights))
            checks = self._probe(names).parity.checks
            for name in names:
                self._sensitivity[name] = [
                    c for c in checks if name in encoder or _of_labels(c) == (name in semantic)
                ]

    def _choice(self, chosen: list[str], parity: Parity, can_write: Callable[[str], bool]) -> Choice:
        def reason(name: str) -> str:
            if never := self._never(name):
                return never
            if not can_write(name):
                return "its channels do not fill an integer kernel"
            check = max(self._sensitivity[name], key=share_used)
            return f"sensitive: alone in INT8 it uses {min(share_used(check), 99):.0%} of {check.name}"

        kept = [
            KeptLayer(name=name, arithmetic_pct=pct, reason=reason(name))
            for name, pct in sorted(self._pct.items(), key=lambda item: -item[1])
            if name not in chosen
        ]
        return Choice(
            chosen, Quantisation(arithmetic_pct=sum(map(self._pct.__getitem__, chosen)), kept=kept), parity
        )


def _of_labels(check: Check) -> bool:
    return check.limit in ("label_agreement", "class_agreement", "miou_lost")


def _largest(holds: Callable[[int], bool], low: int, high: int) -> int | None:
    """By bisection, a count that was tried and holds, whose successor does not."""
    found = None
    while low <= high:
        middle = (low + high + 1) // 2
        if holds(middle):
            found, low = middle, middle + 1
        else:
            high = middle - 1
    return found
