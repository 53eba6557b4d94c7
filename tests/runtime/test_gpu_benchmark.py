"""The GPU benchmark runs from end to end on the doubles, so that it is ready for a real GPU."""

import shutil
import sys

from benchmarks import gpu as benchmark
from cosem_bench.workflows.build import build
from tests import doubles
from tests.doubles import torch_cuda_api

TRTEXEC = """\
import json, pathlib, sys
options = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])
if "onnx" in options:
    pathlib.Path(options["saveEngine"]).write_text("fp16" if "fp16" in options else "plain")
else:
    sizes = {name: pathlib.Path(path).stat().st_size
             for name, path in (item.split(":") for item in options["loadInputs"].split(","))}
    assert sizes["intrinsics"] == 16 and "useCudaGraph" in options
    time_ms = {b"plain": 12.0, b"fp16": 6.0}.get(pathlib.Path(options["loadEngine"]).read_bytes(), 4.0)
    pathlib.Path(options["exportTimes"]).write_text(json.dumps([{"computeMs": time_ms}]))
"""


def test_it_prints_both_comparisons(tiny_bundle, tmp_path, monkeypatch, capsys):
    doubles.install(monkeypatch)
    torch_cuda_api.install(monkeypatch)
    monkeypatch.setattr(benchmark, "_FLIGHT_FRAMES", 2)
    bundle = shutil.copytree(tiny_bundle, tmp_path / "bundle", ignore=shutil.ignore_patterns("*.plan*"))
    build(bundle, precisions=["fp32"])
    trtexec, plain = tmp_path / "trtexec", tmp_path / "plain.onnx"
    trtexec.write_text(f"#!{sys.executable}\n{TRTEXEC}")
    trtexec.chmod(0o755)
    plain.touch()

    assert benchmark.main([str(bundle), "--rounds=1", f"--plain={plain}", f"--trtexec={trtexec}"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1].startswith("Plain model") and lines[1].endswith("1.00x")
    assert lines[3].startswith("Our model, FP16, CUDA graph")
    assert lines[5:8] == [
        "Plain graph, trtexec's defaults 12.00 ms 1.00x",
        "Plain graph, --fp16, unchecked 6.00 ms 2.00x",
        "fp32.plan 4.00 ms 3.00x",
    ]
