"""Accuracy and parity from arrays, streaming, and the gate."""
