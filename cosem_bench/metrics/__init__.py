"""Accuracy and parity from arrays, streaming, and the gate. The only place a metric is computed."""

from cosem_bench.metrics.accuracy import Scorer
from cosem_bench.metrics.parity import LIMITS, Gate, gate

__all__ = ["LIMITS", "Gate", "Scorer", "gate"]
