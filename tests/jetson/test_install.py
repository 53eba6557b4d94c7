"""A target has JetPack 6's Python and NumPy, and neither PyTorch nor `onnx`."""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from cosem_bench.formats.result import Result

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def find_python_3_10():
    candidates = [shutil.which("python3.10")]
    if shutil.which("pyenv"):  # whose shim on PATH fails unless that version is the selected one
        candidates += Path(call("pyenv", "root").strip()).glob("versions/3.10.*/bin/python")
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return python
    pytest.skip("there is no python3.10 with venv on PATH or in pyenv")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """A folder with an empty environment, and a copy of the sources so that pip builds nothing in ours."""
    folder = tmp_path_factory.mktemp("target")
    call(find_python_3_10(), "-m", "venv", folder / "env")
    call(folder / "env/bin/python", "-m", "pip", "install", "--upgrade", "pip")
    shutil.copytree(CHECKOUT / "cosem_bench", folder / "source/cosem_bench")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder / "source")
    yield folder
    shutil.rmtree(folder)


def test_the_jetson_extra_resolves_to_wheels_for_jetpack_6(target):
    # Ubuntu 22.04 has glibc 2.35. The interpreter is 3.10 itself, since pip takes markers from it.
    tags = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 36))]
    options = ["--dry-run", "--quiet", "--report", "-", "--only-binary=:all:", "--target", target / "unused"]
    pip = [target / "env/bin/pip", "install", *options, *(f"--platform={tag}" for tag in tags)]
    chosen = json.loads(call(*pip, f"{target / 'source'}[jetson]"))["install"]
    versions = {item["metadata"]["name"].lower(): item["metadata"]["version"] for item in chosen}
    assert versions["numpy"].startswith("1.26.")
    assert versions["cuda-bindings"].startswith("12.")
    assert not versions.keys() & {"torch", "onnx", "onnxruntime", "tensorrt"}
    files = [item["download_info"]["url"] for item in chosen if not item["is_direct"]]
    assert [file for file in files if not file.endswith(("aarch64.whl", "any.whl"))] == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="tensorrt-rtx has wheels for x86-64 alone")
def test_a_copied_bundle_is_built_and_checked_without_pytorch_or_onnx(target, tiny_bundle, tmp_path):
    pip, program = target / "env/bin/pip", target / "env/bin/cosem-bench"
    call(pip, "install", "--no-compile", f"{target / 'source'}[jetson,cpu]", "tensorrt-rtx")
    versions = {
        item["name"].lower(): item["version"] for item in json.loads(call(pip, "list", "--format=json"))
    }
    assert versions["numpy"].startswith("1.26.")
    assert not versions.keys() & {"torch", "onnx"}

    shutil.copytree(tiny_bundle, tmp_path / "out", ignore=shutil.ignore_patterns("*.plan*"))
    call(program, "build", "out", cwd=tmp_path)
    assert sorted(path.stem for path in tmp_path.glob("out/*.plan")) == ["fp16", "fp32", "int8"]
    for name in ("fp32", "fp16", "int8", "int8-cpu"):
        call(program, "run", "--engine", f"{name}.onnx", "--json", f"results/{name}.json", cwd=tmp_path)
        result = Result.read(tmp_path / f"results/{name}.json")
        assert result.parity.passed and result.environment.python.startswith("3.10.")
    assert "int8-cpu.onnx" in call(program, "report", "results", "--html", "page.html", cwd=tmp_path)
    assert "CPU gives the right answer" in call(program, "doctor", "out", cwd=tmp_path)
