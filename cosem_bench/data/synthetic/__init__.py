"""Seeded synthetic flights with exact depth, labels and poses, rendered when a frame is loaded."""

from cosem_bench.data.synthetic.flights import (
    RATE_HZ,
    SyntheticFlight,
    default_intrinsics,
    demo_datasets,
    synthetic_dataset,
)
from cosem_bench.data.synthetic.render import View, render
from cosem_bench.data.synthetic.scene import CLASS_NAMES, Scene, make_scene

__all__ = [
    "CLASS_NAMES",
    "RATE_HZ",
    "Scene",
    "SyntheticFlight",
    "View",
    "default_intrinsics",
    "demo_datasets",
    "make_scene",
    "render",
    "synthetic_dataset",
]
