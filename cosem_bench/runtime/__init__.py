"""Runners behind one protocol, `Pipeline`, timing and telemetry."""
