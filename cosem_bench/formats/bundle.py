"""A bundle on disk: opening it, proving its files, and replacing it in one step."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cosem_bench.errors import InputError
from cosem_bench.files import sha256_of
from cosem_bench.formats.manifest import MANIFEST, GraphEntry, Manifest

_LOCK = ".export.lock"
_STAGING = ".staging"
_INCOMING = ".incoming"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        if (folder / _INCOMING).is_dir():
            with _locked(folder):
                _move_in(folder)
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} has no {MANIFEST}. Name a folder written by `cosem-bench export`.")
        return cls(folder, Manifest.read(folder / MANIFEST))

    @classmethod
    def holding(cls, file: Path) -> "Bundle | None":
        """The bundle in a file's folder, if there is one."""
        folder = file.parent
        return cls.open(folder) if (folder / MANIFEST).exists() or (folder / _INCOMING).is_dir() else None

    def verified(self, name: str) -> Path:
        """The path of a file that is byte for byte the one that was exported."""
        path = self.folder / name
        if name not in self.manifest.sha256:
            cause = "is not listed in"
        elif not path.is_file():
            cause = "is missing, though listed in"
        elif sha256_of(path) != self.manifest.sha256[name]:
            cause = "does not match its hash in"
        else:
            return path
        raise InputError(f"{path} {cause} {self.folder / MANIFEST}. {Manifest.REMEDY}")

    def graph(self, name: str, *, allow_failed: bool = False) -> GraphEntry:
        """The entry of an unchanged graph that passed the gate."""
        path = self.verified(name)
        if name not in self.manifest.graphs:
            raise InputError(f"{path} is not an engine. Choose one of {', '.join(self.manifest.graphs)}.")
        entry = self.manifest.graphs[name]
        if not (entry.parity.passed or allow_failed):
            raise InputError(
                f"{path} failed the gate at export ({', '.join(entry.parity.failed)}) and is unsafe to fly. "
                "Choose another precision, or pass --allow-failed (allow_failed=True) to study it."
            )
        return entry


def plan_name(graph: str) -> str:
    return graph.removesuffix(".onnx") + ".plan"


def plan_record_path(plan: Path) -> Path:
    return plan.with_name(plan.name + ".json")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder to write a bundle in. It replaces the bundle in `folder` if the block ends well.

    One rename commits the new bundle. A kill before it leaves the old one, and after it the next
    reader finishes moving the files in. Files that belong to no bundle are never touched.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _move_in(folder)
        staging = folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            refuse_to_overwrite(folder, [path.name for path in staging.iterdir()])
            for path in staging.iterdir():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            staging.rename(folder / _INCOMING)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _move_in(folder)


def refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    """Stop if a bundle with these files would replace one that is not an earlier bundle's."""
    ours = _files_of(folder)
    for name in names:
        if (folder / name).exists() and name not in ours:
            raise InputError(
                f"{folder / name} is not part of a readable bundle and would be overwritten. "
                "Move it away, or choose another --out."
            )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=1)
    except Timeout as error:
        raise InputError(f"Another export is writing to {folder}. Wait, or choose another --out.") from error
    with lock:
        yield


def _files_of(folder: Path) -> set[str]:
    """The files that the bundle in a folder owns, the plans built from it included."""
    with suppress(InputError):
        manifest = Manifest.read(folder / MANIFEST)
        plans = [Path(plan_name(graph)) for graph in manifest.graphs]
        records = [plan_record_path(plan) for plan in plans]
        return {MANIFEST, *manifest.sha256, *(path.name for path in plans + records)}
    return set()


def _move_in(folder: Path) -> None:
    """Finish a committed replacement. It is safe to repeat after a kill at any point."""
    incoming = folder / _INCOMING
    if (incoming / MANIFEST).exists():
        kept = {MANIFEST, *Manifest.read(incoming / MANIFEST).sha256}
        for name in _files_of(folder) - kept:
            (folder / name).unlink(missing_ok=True)
        for path in sorted(incoming.iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.name)
    shutil.rmtree(incoming, ignore_errors=True)
