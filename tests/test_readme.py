"""The README's commands and program, as typed, and the package as a user installs it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from cosem_bench.formats.bundle import Bundle
from tests import doubles
from tests.flying import flight
from tests.graph_rules import assert_int8_fuses_in_tensorrt

ROOT = Path(__file__).parents[1]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.S)


def commands(program):
    lines = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]
    return [words[1:] for words in lines if words[:1] == [program]]


def test_the_make_targets_exist():
    assert commands("make")[:2] == [["demo"], ["test"]]
    for words in commands("make"):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


def test_a_users_own_weights_go_from_export_to_a_decision_and_into_flight(
    cli, tiny_weights, tiny_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    doubles.install(monkeypatch)
    stand_ins = {"CHECKPOINT": tiny_weights, "DATA": tiny_data, "384x384": "64x48", "33": "10000"}
    assert [words[0] for words in commands("cosem-bench")] == ["export", "build", "run", "report"]
    for words in commands("cosem-bench"):
        done = cli(*(stand_ins.get(word, word) for word in words))
        assert done.code == 0, done.out + done.err
    assert "fp16.plan" in done.out and Path("report.html").exists()

    frames = flight()
    names = dict(zip(("fx", "fy", "cx", "cy"), frames[0].intrinsics, strict=True))
    names["camera"] = [(frame.image, frame.rotation_wxyz, frame.translation_m) for frame in frames]
    exec(blocks("python")[0], names)
    assert names["nearest_m"] > 0


@pytest.fixture
def source(tmp_path):
    """The package's files as a repository of their own."""
    folder = tmp_path / "source"
    shutil.copytree(
        ROOT / "cosem_bench", folder / "cosem_bench", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


def installed(requirement, folder):
    """A function that runs the program from a new environment, which borrows this one's libraries."""
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", requirement]
    subprocess.run(pip, check=True)
    [site] = folder.glob("env/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *words):
        command = [python.with_name(program), *words]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert str(site) in run("python", "-c", "import cosem_bench; print(cosem_bench.__file__)")
    return run


def wheel(source):
    subprocess.run([sys.executable, "-m", "build", "--wheel", source], check=True, capture_output=True)
    [built] = source.glob("dist/*.whl")
    return built


def git_url(source):
    return f"git+{source.as_uri()}"


def full_size(*values):
    return pytest.param(*values, marks=pytest.mark.full_size)


@pytest.mark.slow
@pytest.mark.parametrize("origin", [wheel, full_size(git_url)])
def test_the_demo_passes_every_gate_once_installed(source, tmp_path, origin):
    run = installed(origin(source), tmp_path)
    assert "3 engines passed the gate" in run("cosem-bench", "demo")
    graphs = Bundle.open(tmp_path / "out/demo").manifest.graphs
    assert [(entry.parity.failed, entry.parity.unchecked) for entry in graphs.values()] == [([], [])] * 5
    assert min(graphs[name].quantisation.arithmetic_pct for name in ("int8.onnx", "int8-cpu.onnx")) >= 88
    assert "data:image/jpeg" in (tmp_path / "out/demo/report.html").read_text()
    if find_spec("tensorrt_rtx"):
        run("cosem-bench", "build", "out/demo")
        assert sorted(path.stem for path in tmp_path.glob("out/demo/*.plan")) == ["fp16", "fp32", "int8"]
    assert_int8_fuses_in_tensorrt(onnx.load(tmp_path / "out/demo/int8.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("origin", "to_export", "to_run"),
    [
        (git_url, "--precision fp32 --size 64x64 --check-frames 8", "--frames 4"),
        full_size(git_url, "", ""),
        full_size(wheel, "", ""),
    ],
)
def test_export_then_run_work_once_installed(source, tmp_path, origin, to_export, to_run):
    run = installed(origin(source), tmp_path)
    run("cosem-bench", "export", *to_export.split())
    assert "passed" in run("cosem-bench", "run", "--engine", "fp32.onnx", *to_run.split())
