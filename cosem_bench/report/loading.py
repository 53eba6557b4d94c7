"""Result files, given one by one or as folders."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cosem_bench.errors import InputError
from cosem_bench.formats.manifest import MANIFEST
from cosem_bench.formats.result import Result
from cosem_bench.report.rows import Row, rows_of
from cosem_bench.report.text_formats import JSON_KIND

MAX_RESULTS = 2000
_LARGEST = 1e100  # no measurement comes near, and no product or ratio of two overflows
_SIGNED = ("temperature_c", "time_s", "checks.value")
_HEAD_BYTES = 1024  # enough to tell the tool's other JSON files from a result

Source = Path | str | Result


def load_rows(sources: Iterable[Source]) -> list[Row]:
    """A file that is named twice is read once."""
    found: dict[object, Path | Result] = {}
    for source in sources:
        if isinstance(source, Result):
            found[id(source)] = source
        else:
            found |= {path.resolve(): path for path in _files(Path(source))}
    if not found:
        raise InputError(f"There is no result to report. {Result.REMEDY}")
    if len(found) > MAX_RESULTS:
        raise InputError(
            f"{len(found):,} results are over the limit of {MAX_RESULTS:,}. Report fewer at a time."
        )
    results = [_read(item) if isinstance(item, Path) else item for item in found.values()]
    return rows_of(results, [item if isinstance(item, Path) else None for item in found.values()])


def check_replaceable(path: Path) -> None:
    """`report --json a.json b.json`, typed as for `run`, must not destroy a.json."""
    if b'"format_version"' in _head(path):
        raise InputError(
            f"{path} is a result or part of a bundle, and is left as it is. Name another file to write."
        )


def _files(path: Path) -> list[Path]:
    """A folder's results, or else those of the folders in it, as a sweep leaves them."""
    if not path.is_dir():
        return [path]
    for pattern in ("[!.]*.json", "[!.]*/[!.]*.json"):
        if files := sorted(file for file in path.glob(pattern) if not _is_another_kind(file)):
            return files
    raise InputError(f"{path} holds no result. {Result.REMEDY}")


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_another_kind(path: Path) -> bool:
    """Only what is known is passed over: a damaged result must not drop out of a decision unseen."""
    head = _head(path)
    return path.name == MANIFEST or b'"graph_sha256":' in head or f'"kind": "{JSON_KIND}"'.encode() in head


def _read(path: Path) -> Result:
    result = Result.read(path)
    if flaw := next(_flaws(result), None):
        raise InputError(f"{path} is not a usable result: {flaw}. Run the engine again.")
    return result


def _flaws(result: Result) -> Iterator[str]:
    """What the schema lets through, and a budget would take for a good figure, or would overflow."""
    if result.latency and len(result.latency.started_s) != len(result.latency.samples_ms):
        yield "latency.started_s and latency.samples_ms differ in length"
    for field, number in _numbers(result.model_dump(exclude_none=True)):
        magnitude = abs(number)
        if magnitude > _LARGEST or 0 < magnitude < 1 / _LARGEST or (field.endswith(".miou") and number > 1):
            yield f"{field} is out of range"
        elif number < 0 and not field.endswith(_SIGNED):
            yield f"{field} is negative"


def _numbers(part: object, field: str = "") -> Iterator[tuple[str, float]]:
    """Every number with its field; of a list of them, the two extremes."""
    if isinstance(part, int | float):
        yield field, part
    elif isinstance(part, dict):
        for key, child in part.items():
            yield from _numbers(child, f"{field}.{key}" if field else key)
    elif isinstance(part, list | tuple) and part:
        for child in (min(part), max(part)) if isinstance(part[0], int | float) else part:
            yield from _numbers(child, field)
