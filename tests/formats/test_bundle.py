"""Damaged bundles, and replacing a bundle while things go wrong."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cosem_bench import InputError, Pipeline
from cosem_bench.files import sha256_of
from cosem_bench.formats.bundle import Bundle, staged
from cosem_bench.formats.manifest import MANIFEST, Manifest
from cosem_bench.formats.result import Result

STORED = Path(__file__).parents[1] / "stored"
DAMAGES = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda _: b"",
    "another kind": lambda _: b"\x89PNG\r\n\x1a\n",
    "one bit": lambda data: bytes([data[0] ^ 1]) + data[1:],
}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "v1/bundle", tmp_path / "bundle")


def edit_manifest(folder, change):
    fields = json.loads((folder / MANIFEST).read_text())
    change(fields)
    (folder / MANIFEST).write_text(json.dumps(fields))


def is_whole(folder):
    bundle = Bundle.open(folder)
    return all(map(bundle.verified, bundle.manifest.sha256))


def assert_refused(done, *words):
    [message] = [line for line in done.err.splitlines() if line.startswith("Error: ")]
    assert done.code == 2 and not done.out and all(word in message for word in words)


@pytest.mark.parametrize(
    "engine", ["fp32.onnx", "fp16.onnx", "int8.onnx", "int8-cpu.onnx", "weights.safetensors"]
)
def test_a_stored_version_1_bundle_still_runs_and_passes(cli, folder, engine):
    done = cli("run", "--engine", folder / engine, "--frames", 3)
    assert done.code == 0, done.err


def test_stored_version_1_files_open_whole(cli):
    for kind, path in ((Manifest, STORED / "v1/bundle" / MANIFEST), (Result, STORED / "v1/result.json")):
        assert kind.read(path).model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())
    done = cli("report", STORED / "v1/result.json")
    assert done.code == 0 and "int8-cpu.onnx" in done.out


@pytest.mark.parametrize("damage", [*DAMAGES, "missing"])
@pytest.mark.parametrize("name", ["fp16.onnx", "fp16-simulated.onnx", "clip.npz", MANIFEST])
def test_each_damaged_file_is_named(cli, folder, name, damage):
    if damage == "missing":
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(DAMAGES[damage]((folder / name).read_bytes()))
    if (name, damage) == (MANIFEST, "missing"):  # a lone graph is timed, and never passes
        assert cli("run", "--engine", folder / "fp32.onnx", "--frames", 3).code == 3
    else:
        assert_refused(cli("run", "--engine", folder / "fp16.onnx"), name)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_graph_outside_a_bundle_is_named(cli, folder, tmp_path, damage):
    (tmp_path / "lone.onnx").write_bytes(DAMAGES[damage]((folder / "fp32.onnx").read_bytes()))
    assert_refused(cli("run", "--engine", tmp_path / "lone.onnx"), "lone.onnx")


def test_one_graph_under_anothers_name_is_refused(cli, folder):
    shutil.copy(folder / "int8-cpu.onnx", folder / "fp32.onnx")
    assert_refused(cli("run", "--engine", folder / "fp32.onnx"), "does not match its hash")
    assert_refused(cli("build", folder, "--precision", "fp32"), "does not match its hash")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format_version=2, new=1), "Upgrade cosem-bench"),
        (lambda m: m.update(min_baseline_m=float("nan")), "min_baseline_m"),
        (lambda m: m["model"].update(size=[64]), "model.size"),
        (lambda m: m["sha256"].pop("clip.npz"), "clip.npz has no hash"),
        (lambda m: m["sha256"].update({"../outside": "0"}), "pattern"),
        (lambda m: m["graphs"]["fp16.onnx"].update(simulation="/etc/hostname"), "pattern"),
        (lambda m: m["graphs"]["fp16.onnx"].pop("simulation"), "has no simulation"),
        (lambda m: m["graphs"]["fp16.onnx"]["parity"]["checks"][0].update(status="failed"), "failed"),
    ],
)
def test_a_manifest_that_is_wrong_says_where(cli, folder, change, cause):
    edit_manifest(folder, change)
    assert_refused(cli("run", "--engine", folder / "fp16.onnx"), cause)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(place=st.floats(0, 1), cut=st.integers(0, 30), inserted=st.binary(max_size=4))
def test_a_fuzzed_manifest_reads_or_is_refused(tmp_path, place, cut, inserted):
    text = (STORED / "v1/bundle" / MANIFEST).read_bytes()
    at = int(place * len(text))
    (tmp_path / MANIFEST).write_bytes(text[:at] + inserted + text[at + cut :])
    try:
        assert Manifest.read(tmp_path / MANIFEST).format_version == 1
    except InputError as error:
        assert MANIFEST in str(error)


def test_a_graph_that_failed_is_refused_by_pipeline_and_build(cli, folder):
    def fail(manifest):
        parity = manifest["graphs"]["fp16.onnx"]["parity"]
        parity["passed"], parity["checks"][0]["status"] = False, "failed"

    edit_manifest(folder, fail)
    with pytest.raises(InputError, match=r"failed the gate at export \(depth_rel_diff\)"):
        Pipeline(folder / "fp16.onnx")
    assert_refused(cli("build", folder, "--precision", "fp16"), "failed the gate", "depth_rel_diff")
    assert not list(folder.glob("*.plan"))
    assert Pipeline(folder / "fp16.onnx", allow_failed=True).engine.precision == "fp16"


def write_another(folder):
    """Replace a bundle with one that has one graph, and other bytes in its files."""
    manifest = Manifest.read(STORED / "v1/bundle" / MANIFEST)
    with staged(folder) as staging:
        for name in ("fp32.onnx", "clip.npz"):
            (staging / name).write_text("new")
        manifest.sha256 = {path.name: sha256_of(path) for path in staging.iterdir()}
        manifest.graphs = {"fp32.onnx": manifest.graphs["fp32.onnx"]}
        manifest.write(staging / MANIFEST)


def test_a_new_bundle_removes_the_old_ones_files_and_plans_and_nothing_else(folder):
    for name in ("fp32.plan", "fp32.plan.json", "result.json", "mine.onnx"):
        (folder / name).touch()
    write_another(folder)
    shown = {path.name for path in folder.glob("[!.]*")}
    assert is_whole(folder) and shown == {MANIFEST, "fp32.onnx", "clip.npz", "result.json", "mine.onnx"}


def test_a_file_that_is_not_a_bundles_is_never_overwritten(tmp_path):
    (tmp_path / "fp32.onnx").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        write_another(tmp_path)
    assert (tmp_path / "fp32.onnx").read_text() == "mine"


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_at_any_rename_leaves_the_old_bundle_or_the_new_one_whole(folder, renames):
    script = f"""
import itertools, os, sys
from pathlib import Path
from tests.formats.test_bundle import write_another
count = itertools.count()
sys.addaudithook(lambda event, _: event == "os.rename" and next(count) == {renames} and os._exit(9))
write_another(Path(sys.argv[1]))
"""
    assert subprocess.run([sys.executable, "-c", script, folder], cwd=STORED.parents[1]).returncode == 9
    assert is_whole(folder)
    # The first rename is the manifest's own, inside the staging folder; the second commits.
    assert len(Bundle.open(folder).manifest.graphs) == (5 if renames < 2 else 1)
    write_another(folder)
    assert is_whole(folder)


def test_a_second_export_into_one_folder_is_refused(folder):
    with pytest.raises(KeyboardInterrupt), staged(folder):
        with pytest.raises(InputError, match="Another export"):
            write_another(folder)
        raise KeyboardInterrupt
    assert is_whole(folder)
