"""Checked, timed engines for Co-SemDepth."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cosem_bench.data.frames import Lens
    from cosem_bench.data.motion import motion_between
    from cosem_bench.errors import InputError
    from cosem_bench.runtime.pipeline import Output, Pipeline

__version__ = "0.1.0"
__all__ = ["InputError", "Lens", "Output", "Pipeline", "motion_between"]

_HOMES = {
    "InputError": "errors",
    "Lens": "data.frames",
    "Output": "runtime.pipeline",
    "Pipeline": "runtime.pipeline",
    "motion_between": "data.motion",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `cosem-bench --help` does not wait for OpenCV and SciPy.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
