"""The peak resident memory of this process over a stretch of work, from Linux's own high-water mark."""

import re
from pathlib import Path

_SELF = Path("/proc/self")


class PeakMemory:
    """Counts from when it is made. Where the mark cannot be set back or read, there is no figure."""

    def __init__(self) -> None:
        try:
            (_SELF / "clear_refs").write_text("5")  # sets the mark back to the present size; see proc(5)
            self._counting = True
        except OSError:
            self._counting = False

    def peak_mb(self, less_bytes: int = 0) -> float | None:
        mark = re.search(r"VmHWM:\s*(\d+) kB", (_SELF / "status").read_text()) if self._counting else None
        return (int(mark[1]) * 1024 - less_bytes) / 1e6 if mark else None
