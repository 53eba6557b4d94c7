"""NumPy's `.npz`, written an array at a time and read with every header checked before it is believed."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from cosem_bench.errors import InputError
from cosem_bench.files import replacing

MAX_ARRAY_BYTES = 512 << 20  # an 8K frame in float64 takes half of this

_KINDS = {"f": "floats", "iu": "integers", "fiu": "numbers", "b": "a flag", "U": "text"}
# What zipfile, zlib and NumPy's header parser raise on a damaged file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_HEADER = (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError)


@contextmanager
def writing_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        yield archive


def put_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w") as member:
        npy.write_array(member, array, allow_pickle=False)


class Archive:
    """An open `.npz`. Every fault in it is an InputError that says it is not a usable `kind`."""

    def __init__(self, path: Path, kind: str, remedy: str) -> None:
        self._refusal = f"{path} is not a usable {kind}: ", f". {remedy}"
        with self._reading():
            self._zip = zipfile.ZipFile(path)
        self.names = {name.removesuffix(".npy") for name in self._zip.namelist()}

    def close(self) -> None:
        self._zip.close()

    def refusal(self, cause: str) -> InputError:
        return InputError(cause.join(self._refusal))

    def array(self, name: str, kinds: str) -> np.ndarray | None:
        """A finite array whose dtype is of one of NumPy's `kinds`; None if there is none of that name."""
        if name not in self.names:
            return None
        with self._reading(), self._member(f"{name}.npy") as member:
            old = npy.read_magic(member) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(member)
            if dtype.kind not in kinds:
                raise self.refusal(f"{name} holds {dtype}, where {_KINDS[kinds]} are expected")
            if not 0 < math.prod(shape) * dtype.itemsize <= MAX_ARRAY_BYTES:
                raise self.refusal(f"{name}, of shape {shape}, is empty or over {MAX_ARRAY_BYTES >> 20} MB")
            member.seek(0)
            array = npy.read_array(member, allow_pickle=False)
        if dtype.kind == "f" and not np.isfinite(array).all():
            raise self.refusal(f"{name} holds NaN or infinity")
        return array

    def content(self, name: str) -> bytes:
        with self._reading(), self._member(name) as member:
            return member.read()

    def _member(self, name: str) -> IO[bytes]:
        try:
            entry = self._zip.getinfo(name)
        except KeyError:
            raise self.refusal(f"it has no {name}") from None
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.refusal(f"{name} is compressed in a way that NumPy never writes")
        if entry.file_size > MAX_ARRAY_BYTES:
            raise self.refusal(f"{name} is over {MAX_ARRAY_BYTES >> 20} MB")
        return self._zip.open(entry)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (*_DAMAGE, *_BAD_HEADER) as error:
            raise self.refusal(f"it cannot be read as .npz ({error})") from error
