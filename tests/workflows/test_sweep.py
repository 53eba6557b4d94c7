import shutil

import pytest

from cosem_bench.errors import InputError
from cosem_bench.formats.result import Result
from cosem_bench.workflows import bundling, sweep
from cosem_bench.workflows.recipe import Options
from cosem_bench.workflows.run import run
from tests import doubles
from tests.tiny import SIZE


def written(folder):
    """When each finished file was written."""
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/*") if not path.name.startswith(".")}


@pytest.fixture
def exported(tiny_bundle, tmp_path):
    shutil.copytree(tiny_bundle, tmp_path / "64x48-level1")
    return tmp_path


def test_an_interrupted_sweep_repeats_no_finished_work(tiny_weights, tiny_data, tmp_path):
    options = Options(tiny_weights, tiny_data, precisions=["fp32"], full_size=SIZE)
    stages = []

    def go(stop_at=None):
        def progress(stage, done, total):
            stages.append(stage)
            if stage == stop_at:
                raise KeyboardInterrupt

        return sweep.sweep(
            tmp_path, options, sizes=[SIZE], running=sweep.Running("cpu", frames=3), progress=progress
        )

    finished = {}
    for stop_at in ("64x48-level2: Tracing in FP32", "64x48-level2/fp32-cpu.onnx: Running"):
        with pytest.raises(KeyboardInterrupt):
            go(stop_at)
        assert finished.items() < written(tmp_path).items()
        finished = written(tmp_path)
    swept = go()
    assert finished.items() < written(tmp_path).items() and len(swept.reused) == 3

    full, short = map(Result.read, swept.results)
    assert not any("full model" in stage for stage in stages)  # level 1's reference served as that
    assert short.full_model_accuracy == full.full_model_accuracy != short.accuracy
    assert not any("includes PyTorch" in note for note in full.notes)


def test_a_bundle_made_from_other_options_is_not_reused(exported, tiny_weights, tiny_data, monkeypatch):
    def fail(*_):
        raise InputError("exported again")

    monkeypatch.setattr(bundling.Bundler, "write", fail)
    same = {"weights": tiny_weights, "data": tiny_data, "full_size": SIZE}
    for change in ({}, {"check_frames": 7}, {"precisions": ["fp16"]}, {"previous_depth_floor_m": 0}):
        swept = sweep.sweep(exported, Options(**same | change), sizes=[SIZE], exit_levels=[1], only="export")
        assert (len(swept.reused), len(swept.errors)) == ((0, 1) if change else (1, 0))


def test_the_run_half_carries_on_past_what_is_broken(cli, exported):
    (exported / "32x32-level1").mkdir()
    (exported / "64x48-level1/fp16.onnx").write_bytes(b"")
    done = cli("sweep", "--only", "run", "--out", exported, "--device", "cpu", "--frames", 3)
    assert (
        done.code == 2
        and "32x32-level1 has no manifest" in done.err
        and "fp16.onnx does not match" in done.err
    )
    assert "fp32-cpu.onnx" in done.out and "int8-cpu.onnx" in done.out
    assert cli("report", exported / "results").code == 0


def test_on_a_gpu_the_run_half_builds_each_plan_once(exported, monkeypatch):
    def run_here(engine, running, path):  # the doubles do not reach another process
        run(engine, frames=running.frames).write(path)
        return Result.read(path)

    doubles.install(monkeypatch)
    monkeypatch.setattr(sweep, "_run_apart", run_here)
    swept = sweep.sweep(exported, running=sweep.Running(frames=3), only="run")
    assert [Result.read(path).engine.name for path in swept.results] == [
        "fp32.plan",
        "fp16.plan",
        "int8.plan",
    ]
    finished = written(exported)
    again = sweep.sweep(exported, running=sweep.Running(frames=3), only="run")
    assert again.reused == swept.results and written(exported) == finished


@pytest.mark.parametrize(
    ("extra", "cause"),
    [(["--only", "run"], "holds no variants"), (["--exit-level", "one"], "1,2"), (["--fps", "-1"], "--fps")],
)
def test_a_bad_option_is_refused_before_any_work(cli, tmp_path, extra, cause):
    done = cli("sweep", "--out", tmp_path, *extra)
    assert done.code == 2 and cause in done.err and not list(tmp_path.iterdir())
