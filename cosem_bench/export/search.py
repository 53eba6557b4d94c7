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

_LABEL_LIMITS = ("label_agreement", "class_agreement", "miou_lost")

Trial = Callable[[Collection[str]], Parity]
"""Flies calibration flights with the named layers in INT8, and gives the gate's verdict."""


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
        self._sensitivity: dict[str, Check] = {}

    def choose(self, trial: Trial, can_write: Callable[[str], bool]) -> Choice:
        order = list(filter(can_write, self.candidates))
        verdicts = {len(order): trial(order)}
        if _strain(verdicts[len(order)].checks) <= HEADROOM:
            return self._choice(order, verdicts[len(order)], can_write)

        self._measure()
        # Independent errors add as squares, so this is the error that a layer's arithmetic costs.
        order.sort(key=lambda name: share_used(self._sensitivity[name]) ** 2 / self._pct[name])

        def strain(count: int) -> float:
            if count not in verdicts:
                verdicts[count] = trial(order[:count])
            return _strain(verdicts[count].checks)

        shares = list(accumulate(self._pct[name] for name in order))
        fewest = min(bisect_left(shares, WORTH_HAVING_PCT) + 1, len(order))
        for allowed in (HEADROOM, 1.0):
            if count := _largest_within(allowed, strain, fewest, len(order)):
                return self._choice(order[:count], verdicts[count], can_write)
        return self._choice(order[:fewest], verdicts[fewest], can_write)

    def _never(self, name: str) -> str | None:
        """Why a layer is not even tried."""
        part, level = name.split(".")[:2]
        if not self._layers[name].activated:
            return "it feeds a normalisation or a prediction, which needs its full range"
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
            checks = self._probe(names).checks
            for name in names:
                own = [
                    c for c in checks if name in encoder or (c.limit in _LABEL_LIMITS) == (name in semantic)
                ]
                self._sensitivity[name] = max(own, key=share_used)

    def _choice(self, chosen: list[str], parity: Parity, can_write: Callable[[str], bool]) -> Choice:
        def reason(name: str) -> str:
            if never := self._never(name):
                return never
            if not can_write(name):
                return "its channels do not fill an integer kernel"
            check = self._sensitivity[name]
            return f"sensitive: alone in INT8 it uses {min(share_used(check), 99):.0%} of {check.name}"

        kept = [
            KeptLayer(name=name, arithmetic_pct=pct, reason=reason(name))
            for name, pct in sorted(self._pct.items(), key=lambda item: -item[1])
            if name not in chosen
        ]
        return Choice(
            chosen, Quantisation(arithmetic_pct=sum(map(self._pct.__getitem__, chosen)), kept=kept), parity
        )


def _strain(checks: list[Check]) -> float:
    return max(map(share_used, checks))


def _largest_within(allowed: float, strain: Callable[[int], float], low: int, high: int) -> int | None:
    """By bisection, a count that was tried and is within bounds, whose successor is not."""
    found = None
    while low <= high:
        middle = (low + high + 1) // 2
        if strain(middle) <= allowed:
            found, low = middle, middle + 1
        else:
            high = middle - 1
    return found
