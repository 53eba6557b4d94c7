"""A dataset's files, whether loose or still in the `frames.zip` beside where they would lie."""

import lzma
import os
import re
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from cosem_bench.errors import InputError

ARCHIVE = "frames.zip"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MAX_FRAME_BYTES = 256 << 20


def read_limited(path: Path, limit: int) -> bytes:
    try:
        if not path.is_file():  # reading a pipe would never end
            raise InputError(f"{path} is missing, or is not a file. Check the path.")
        _check_size(path.stat().st_size, limit, path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error


def read_text(path: Path, limit: int) -> str:
    try:
        text = read_limited(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Check that it is the right file, and save it as UTF-8.")
    return text


def _check_size(size: int, limit: int, source: object) -> None:
    if size > limit:
        raise InputError(f"{source} is over the limit of {limit >> 20} MB. Check that it is the right file.")


@contextmanager
def unzipping(path: Path) -> Iterator[None]:
    """Turn all that a damaged archive raises into one message."""
    try:
        yield
    except InputError:
        raise
    except (
        *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
        *(OSError, EOFError, KeyError, RuntimeError, ValueError),
    ) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Download it again.") from error


def read_member(archive: zipfile.ZipFile, member: str, limit: int) -> bytes:
    """A member's bytes, in memory: nothing is unpacked, so no member's name is ever used as a path."""
    size = archive.getinfo(member).file_size
    _check_size(size, limit, f"{member} in {archive.filename}")
    with archive.open(member) as file:
        return file.read(size + 1)


def inside(name: str, source: str) -> str:
    """A path that a file gave, with forward slashes, refused if it could leave the dataset's folder."""
    parts = name.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or parts[0].endswith(":"):
        raise InputError(
            f"{source}: {name[:200]!r} is not a path inside the dataset. Give a relative path without '..'."
        )
    return "/".join(part for part in parts if part not in ("", "."))


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as people count, so that 2.png comes before 10.png."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name))


def stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


class Files:
    """The files under `root`, named by relative paths with forward slashes. Any thread may read."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, dict[str, str | None]] = {}
        self._archive = lru_cache(maxsize=8)(zipfile.ZipFile)
        self._archive_lock = threading.Lock()

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def by_stem(self, folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> dict[str, str]:
        """The names of a folder's images, in order, keyed by file name without suffix."""
        inner = self.name_of(folder)
        found: dict[str, str] = {}
        for file in in_order(name for name in self._listing(inner) if name.lower().endswith(suffixes)):
            if stem(file) in found:
                raise InputError(f"{folder} holds two files named {stem(file)}. Keep one of them.")
            found[stem(file)] = file if inner == "." else f"{inner}/{file}"
        return found

    def has(self, name: str) -> bool:
        folder, _, file = name.rpartition("/")
        return file in self._listing(folder or ".")

    def require(self, name: str, named_by: str) -> str:
        if not self.has(name):
            raise InputError(
                f"{self.root / name} is missing ({named_by}). Download it, or check that --data is the "
                "folder that the path starts from."
            )
        return name

    def read(self, name: str) -> bytes:
        folder, _, file = name.rpartition("/")
        member = self._listing(folder or ".").get(file)
        if member is None:
            return read_limited(self.root / name, MAX_FRAME_BYTES)
        path = self.root / folder / ARCHIVE
        with self._archive_lock, unzipping(path):
            return read_member(self._archive(path), member, MAX_FRAME_BYTES)

    def _listing(self, folder: str) -> dict[str, str | None]:
        """Each file's name in the archive, or None for a loose one. One listing saves a call per frame."""
        if folder not in self._listings:
            path = self.root / folder
            loose = os.listdir(path) if os.path.isdir(path) else []  # noqa: PTH112, PTH208
            listing: dict[str, str | None] = {}
            if ARCHIVE in loose:
                with self._archive_lock, unzipping(path / ARCHIVE):
                    members = self._archive(path / ARCHIVE).namelist()
                listing = {member.rpartition("/")[2]: member for member in members}
            listing |= dict.fromkeys(loose)
            self._listings[folder] = {name: member for name, member in listing.items() if name[:1] != "."}
        return self._listings[folder]
