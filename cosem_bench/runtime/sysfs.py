"""The kernel's one-value files. Any of them may be missing, root-only, or powered down when read."""

from pathlib import Path

ROOT = Path("/")


def find(pattern: str) -> list[Path]:
    """The paths that match a pattern such as `sys/class/hwmon/hwmon*`."""
    return sorted(ROOT.glob(pattern))


def read_text(path: Path | str) -> str:
    """Empty where the file cannot be read."""
    try:
        # Unbuffered, so that a sleeping sensor's EAGAIN comes back as None.
        with (ROOT / path).open("rb", buffering=0) as file:
            return (file.read() or b"").decode(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def read_int(path: Path | str) -> int | None:
    try:
        return int(read_text(path))
    except ValueError:
        return None
