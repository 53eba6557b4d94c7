import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cosem_bench.formats.result import Result
from tests.boards import ORIN_NANO, program, stand_in

CHECKOUT = Path(__file__).parents[2]
PRECISIONS = ("fp32", "fp16", "int8")

# Each stand-in notes its name and arguments, one call to a line.
NOTE = '(IFS="|"; echo "${0##*/}|$*") >> "$CALLS"'
SYSTEM_PYTHON = f"""{NOTE}
case $1 in
    -c) [ -n "$TENSORRT" ] && echo "$TENSORRT" ;;
    -m) mkdir -p "$4/bin" && touch "$4/pyvenv.cfg" && cp "$BOARD"/venv/* "$4/bin" ;;
esac"""
COSEM_BENCH = f"""{NOTE}
case $1 in
    build) for precision in $BUILT; do touch "$2/$precision.plan"; done; exit "${{BUILD_EXIT:-0}}" ;;
    run) case $3 in *fp16.plan) code=${{FP16_EXIT:-0}} ;; *) code=0 ;; esac
        [ "$code" = 2 ] || touch "$5"; exit "$code" ;;
    report) echo the table; exit "${{REPORT_EXIT:-0}}" ;;
esac"""
ON_THE_DOUBLES = """
import sys, pathlib, pytest
from cosem_bench.cli.app import main
from cosem_bench.runtime import sysfs
from tests import doubles
sysfs.ROOT = pathlib.Path(sys.argv.pop(1))
doubles.install(pytest.MonkeyPatch())
main()
"""


@pytest.fixture
def script(tmp_path):
    """Run one of the scripts on a board whose programs are stand-ins."""
    board, calls = tmp_path / "board", tmp_path / "calls"
    for name in ("bin/sudo", "bin/nvpmodel", "bin/jetson_clocks", "venv/python", "venv/cosem-bench"):
        program(board / name, NOTE)
    program(board / "bin/python3", SYSTEM_PYTHON)
    program(board / "bin/cosem-bench", COSEM_BENCH)
    (tmp_path / "my bundle").mkdir()
    (tmp_path / "my bundle/manifest.json").touch()

    def run(name, *arguments, **changes):
        calls.write_text("")
        variables = {
            "PATH": f"{board / 'bin'}:{os.defpath}",
            "SYSTEM_PYTHON": board / "bin/python3",
            "BOARD": board,
            "CALLS": calls,
            "TENSORRT": "10.3.0",
            "BUILT": " ".join(PRECISIONS),
        }
        command = [CHECKOUT / "jetson" / name, *arguments]
        done = subprocess.run(command, env=variables | changes, cwd=tmp_path, capture_output=True, text=True)
        made = [line.split("|") for line in calls.read_text().splitlines()]
        return SimpleNamespace(code=done.returncode, out=done.stdout, err=done.stderr, calls=made)

    return run


def test_the_scripts_pass_shellcheck():
    shellcheck = shutil.which("shellcheck", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if shellcheck is None:
        pytest.skip("shellcheck is not installed")
    done = subprocess.run([shellcheck, *CHECKOUT.glob("jetson/*.sh")], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("version", ["10.3.0", "10.13.3.9", "11.4.1"])
def test_setup_installs_beside_apts_tensorrt_and_ends_with_doctor(version, script):
    for _ in range(2):  # it can be run again
        done = script("setup.sh", "my env", TENSORRT=version)
        assert done.code == 0
        assert done.calls[1:] == [
            ["python3", "-m", "venv", "--system-site-packages", "my env"],
            ["python", "-m", "pip", "install", "--upgrade", "pip"],
            ["python", "-m", "pip", "install", f"{CHECKOUT}[jetson]"],
            ["cosem-bench", "doctor"],
        ]


@pytest.mark.parametrize(
    ("folder", "version", "advice"),
    [
        ("env", "", "apt install nvidia-jetpack"),
        ("env", "8.6.2", "JetPack 6.1"),
        ("my bundle", "10.3.0", "not a Python environment"),
        ("--fast", "10.3.0", "Usage"),
    ],
)
def test_setup_stops_before_changing_anything(folder, version, advice, script):
    done = script("setup.sh", folder, TENSORRT=version)
    assert (done.code, advice in done.err) == (2, True)
    assert not any("-m" in call for call in done.calls)


def test_bench_builds_runs_and_reports_and_touches_no_clock(script):
    done = script("bench.sh", "my bundle", "r", "--fps", "30", "--", "--max-p99-ms", "20")
    assert (done.code, done.out) == (0, "the table\n")
    options = ["--duration", "30", "--fps", "30"]
    assert done.calls == [
        ["cosem-bench", "build", "my bundle"],
        *(
            ["cosem-bench", "run", "--engine", f"my bundle/{name}.plan", "--json", f"r/{name}.json", *options]
            for name in PRECISIONS
        ),
        ["cosem-bench", "report", "r/fp32.json", "r/fp16.json", "r/int8.json", "--max-p99-ms", "20"],
    ]


@pytest.mark.parametrize(
    ("trouble", "code", "rows"),
    [
        ({"FP16_EXIT": "1", "REPORT_EXIT": "3"}, 1, 3),
        ({"FP16_EXIT": "2", "REPORT_EXIT": "1"}, 2, 2),
        ({"FP16_EXIT": "139"}, 2, 3),
        ({"REPORT_EXIT": "3"}, 3, 3),
        ({"BUILT": "fp32 fp16", "BUILD_EXIT": "2"}, 2, 2),
    ],
)
def test_bench_tabulates_what_ran_and_exits_with_the_worst_code(trouble, code, rows, script):
    done = script("bench.sh", "my bundle", "r", **trouble)
    assert (done.code, done.out, len(done.calls[-1][2:])) == (code, "the table\n", rows)


def test_bench_starts_no_more_runs_after_ctrl_c(script):
    done = script("bench.sh", "my bundle", "r", FP16_EXIT="130")
    assert (done.code, [call[1] for call in done.calls]) == (130, ["build", "run", "run"])


def test_bench_refuses_what_would_give_no_table_or_a_stale_one(script):
    assert "Usage" in script("bench.sh", "my bundle").err
    assert "not a bundle" in script("bench.sh", "nowhere", "r").err
    assert "no plan ran" in script("bench.sh", "my bundle", "r", BUILT="").err
    assert script("bench.sh", "my bundle", "r").code == 0
    again = script("bench.sh", "my bundle", "r")
    assert (again.code, again.calls, "earlier result" in again.err) == (2, [], True)


@pytest.mark.slow
def test_bench_takes_a_real_bundle_to_a_table_with_watts(script, tiny_bundle, tmp_path, monkeypatch):
    shutil.copytree(tiny_bundle, tmp_path / "out", ignore=shutil.ignore_patterns("*.plan*"))
    stand_in(ORIN_NANO, tmp_path / "board", monkeypatch)
    program(tmp_path / "board/bin/cosem-bench", f'exec "{sys.executable}" -c "$MAIN" "$BOARD" "$@"')
    done = script("bench.sh", "out", "r", "--duration", "2", MAIN=ON_THE_DOUBLES, PYTHONPATH=CHECKOUT)
    assert done.code == 0, done.err
    assert all(word in done.out for word in ("Orin Nano", "25W", "fp32.plan", "fp16.plan", "int8.plan"))
    for name in PRECISIONS:
        result = Result.read(tmp_path / f"r/{name}.json")
        assert result.parity.passed
        assert result.telemetry.mean_power_w == pytest.approx(10)
        assert result.telemetry.energy_per_frame_mj > 0
