"""Input past a stated limit is refused without being read, under a cap on memory and on processor time."""

import resource
import subprocess
import sys

import pytest


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export --size 100000x100000", "out of range"),
        ("export --check-frames 1000000000", "2 to 10000"),
        ("run --engine huge.safetensors", "over the limit"),
        ("run --engine huge.onnx", "over the limit"),
        ("run --engine huge.plan", "a plan has 1 to"),
        ("report huge.json", "over the limit"),
    ],
)
def test_it_is_refused_with_one_message(tmp_path, command, cause):
    if "huge" in command:
        with (tmp_path / command.split()[-1]).open("wb") as sparse:
            sparse.truncate(16 << 30)
    program = [sys.executable, "-m", "cosem_bench", *command.split()]
    done = subprocess.run(program, cwd=tmp_path, preexec_fn=capped, capture_output=True, text=True)
    assert done.returncode == 2 and cause in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_running_out_of_memory_is_one_message(cli, monkeypatch, tmp_path, library):
    allocate = pytest.importorskip(library).empty
    monkeypatch.setattr("cosem_bench.workflows.export.read_recipe", lambda options: allocate(1 << 55))
    done = cli("export", "--out", tmp_path)
    assert done.code == 2 and "Memory ran out" in done.err
