"""The errors that a user can mend. The command line prints their message and exits 2."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do next."""


class MissingRequirement(InputError):
    """A package, driver or device that the job needs is absent."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional module, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingRequirement(
            f"This needs {module} ({error}). In the cosem-bench folder, run: pip install '.[{extra}]'"
        ) from error
