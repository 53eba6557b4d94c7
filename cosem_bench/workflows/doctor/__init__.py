"""`doctor`: what this machine can run, what is wrong with it or with a user's files, and each fix."""

from collections.abc import Sequence
from pathlib import Path

from cosem_bench.errors import InputError
from cosem_bench.progress import Progress, silent
from cosem_bench.workflows.doctor.artefacts import examine_files
from cosem_bench.workflows.doctor.finding import Finding
from cosem_bench.workflows.doctor.machine import examine_machine
from cosem_bench.workflows.doctor.probe import run_probes

__all__ = ["Finding", "doctor"]


def doctor(paths: Sequence[Path] = (), progress: Progress = silent) -> list[Finding]:
    """Examine this machine, and any bundles, plans, ONNX models and results named. Nothing is changed."""
    for path in paths:
        if not (path.is_dir() or (path.is_file() and path.suffix in (".plan", ".onnx", ".json"))):
            raise InputError(f"{path} is not a folder or a .plan, .onnx or .json file. Check the path.")
    progress("Examining this machine", 0, 0)
    machine, findings = examine_machine()
    progress("Running a tiny engine", 0, 0)
    return [*findings, *run_probes(machine), *examine_files(paths, machine)]
