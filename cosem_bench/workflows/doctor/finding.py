"""One line of `doctor`'s answer."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "absent", "warning", "problem"]
"""What is absent is not installed or was not checked, and is not needed for everything."""


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Status
    found: str
    fix: str | None = None
