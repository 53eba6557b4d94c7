"""Finding TensorRT and listening to its log: what building a plan and running one share."""

import importlib
import re
from functools import cache
from types import ModuleType

from cosem_bench.errors import MissingRequirement

BUILDERS = ("tensorrt", "tensorrt_rtx")
OLDEST_TENSORRT = (10, 3)  # JetPack 6.1
HOW_TO_INSTALL = (
    "On a Jetson it comes from apt, and needs an environment made with --system-site-packages "
    "(jetson/setup.sh makes one). Elsewhere, in the cosem-bench folder, run: pip install '.[gpu]'"
)


def find_tensorrt(preferred: str | None = None) -> ModuleType | None:
    """TensorRT, else TensorRT for RTX, else None. One that is broken or too old is an error."""
    for name in sorted(BUILDERS, key=lambda name: name != preferred):
        try:
            trt = importlib.import_module(name)
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            raise MissingRequirement(
                f"{name} is installed but does not load ({error}). Run `cosem-bench doctor`."
            ) from error
        if name == "tensorrt" and tuple(map(int, re.findall(r"\d+", trt.__version__)[:2])) < OLDEST_TENSORRT:
            raise MissingRequirement(
                f"This is TensorRT {trt.__version__}, and 10.3 or later is needed. "
                "On a Jetson, install JetPack 6.1 or later."
            )
        return trt
    return None


def require_tensorrt(preferred: str | None = None) -> ModuleType:
    trt = find_tensorrt(preferred)
    if trt is None:
        raise MissingRequirement(f"TensorRT is not installed. {HOW_TO_INSTALL}")
    return trt


class Log:
    """What TensorRT has said since `listen`. It reports a failure as None or False, and the cause here."""

    def __init__(self, trt: ModuleType) -> None:
        self.errors: list[str] = []
        self.activation_bytes: int | None = None
        log, worst = self, int(trt.ILogger.Severity.ERROR)

        class Logger(trt.ILogger):  # type: ignore[name-defined]
            def log(self, severity: int, message: str) -> None:
                if int(severity) <= worst:
                    log.errors = [*log.errors[:2], message]  # the first says most
                elif found := re.match(r"Total Activation Memory: (\d+)", message):
                    log.activation_bytes = int(found[1])

        self.logger = Logger()

    @property
    def cause(self) -> str:
        return " ".join(self.errors[0].split()).rstrip(".") if self.errors else "it gave no reason"


def listen(trt: ModuleType) -> Log:
    """The log, emptied. TensorRT keeps the first logger that a process gives it, so there is one for good."""
    log = _log_of(trt)
    log.errors, log.activation_bytes = [], None
    return log


_log_of = cache(Log)
