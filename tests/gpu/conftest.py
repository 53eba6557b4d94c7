"""Each test here runs twice: on this machine's GPU (marked `gpu`), and on the doubles, which keeps it sound.

Nothing here imports PyTorch, `onnx` or TensorRT until a test needs it, so a board can run what it has.
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from cosem_bench.errors import MissingRequirement
from cosem_bench.runtime.cuda import CUDA_APIS, open_device
from tests import doubles


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu), "double"])
def double(request, monkeypatch):
    """The fake GPU, or None on the real one."""
    return doubles.install(monkeypatch) if request.param == "double" else None


@pytest.fixture(params=CUDA_APIS)
def cuda(request, double):
    try:
        open_device(request.param).close()
    except MissingRequirement as absent:
        pytest.skip(str(absent))
    return request.param


@pytest.fixture
def bundle(request, double, tmp_path):
    """A copy of the bundle that COSEM_BENCH_TEST_BUNDLE names, or else of a tiny one."""
    named = os.environ.get("COSEM_BENCH_TEST_BUNDLE")
    if named and double is None:
        source = Path(named)
    elif all(map(find_spec, ("torch", "onnx", "onnxscript", "onnxruntime"))):
        source = request.getfixturevalue("tiny_bundle")
    else:
        pytest.skip("COSEM_BENCH_TEST_BUNDLE does not name a bundle, and this machine cannot export one")
    return shutil.copytree(
        source, tmp_path / "bundle", ignore=shutil.ignore_patterns("*.plan", "*.plan.json")
    )
