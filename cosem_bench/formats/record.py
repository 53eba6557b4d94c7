"""What every stored record shares: strict fields, a format version, and whole-or-nothing JSON."""

from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from cosem_bench import __version__
from cosem_bench.errors import InputError
from cosem_bench.files import write_whole

MAX_SIDE_PX = 4096
MAX_DOCUMENT_BYTES = 256 << 20  # a day's soak at 30 frames a second fits

Precision = Literal["fp32", "fp16", "int8"]
Side = Annotated[int, Field(ge=1, le=4 * MAX_SIDE_PX)]
Size = tuple[Side, Side]
"""Width, then height, in pixels."""

R = TypeVar("R", bound="Record")
D = TypeVar("D", bound="Document")


class Record(BaseModel):
    """None means not measured, and is left out of the file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Document(Record):
    """A record that is a file of its own."""

    KIND: ClassVar[str]
    REMEDY: ClassVar[str]
    VERSION: ClassVar[int] = 1

    format_version: int = 1
    tool_version: str = __version__
    created: datetime = Field(default_factory=lambda: datetime.now(timezone.utc).replace(microsecond=0))

    def write(self, path: Path) -> None:
        write_whole(path, self.model_dump_json(exclude_none=True).encode() + b"\n")

    @classmethod
    def read(cls: type[D], path: Path) -> D:
        def refusal(cause: str) -> InputError:
            return InputError(f"{path} is not a usable {cls.KIND}: {cause}. {cls.REMEDY}")

        if not path.is_file():
            raise refusal("there is no such file")
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise refusal(f"it is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB")
        return parse_versioned(cls, path.read_bytes(), cls.VERSION, path, refusal)


def parse_versioned(
    kind: type[R], text: bytes, newest: int, path: Path, refusal: Callable[[str], InputError]
) -> R:
    """The version is read first, so that a newer file is never reported as a damaged one."""
    try:
        fields = from_json(text)
    except ValueError as error:
        raise refusal(f"it is not JSON ({error})") from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise refusal("it has no format_version")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade cosem-bench."
        )
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
