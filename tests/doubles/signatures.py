"""Compares a double with the package that it stands in for. As a program: MODULE, a build of TensorRT."""

import importlib
import inspect
import re
import sys
from enum import Enum, IntEnum

from tests.doubles import as_module, tensorrt_api
from tests.doubles.gpu import FakeGpu


def differences(double, real, path=""):
    """Each name of the double that the package lacks, numbers differently, or gives other parameters."""
    is_enum = isinstance(double, type) and issubclass(double, Enum)
    for name in double.__members__ if is_enum else (name for name in dir(double) if name[0] != "_"):
        ours, where = getattr(double, name), f"{path}{name}"
        if not hasattr(real, name):
            yield f"{where} does not exist"
        elif isinstance(ours, IntEnum):
            if int(ours) != int(getattr(real, name)):
                yield f"{where} is {int(getattr(real, name))}"
        elif isinstance(ours, type):
            yield from differences(ours, getattr(real, name), f"{where}.")
        elif inspect.isfunction(ours) or inspect.ismethod(ours):
            wanted = [name for name in inspect.signature(ours).parameters if name != "self"]
            overloads = _overloads(getattr(real, name))
            if overloads and not any(_accepts(overload, wanted) for overload in overloads):
                yield f"{where} takes {overloads}, not {wanted}"


def _overloads(function):
    """Lists of (name, whether it is optional); from the docstring for pybind11. Boost.Python gives none."""
    try:
        parameters = inspect.signature(function).parameters.values()
        return [[(p.name, p.default is not p.empty) for p in parameters if p.name != "self"]]
    except ValueError:
        lines = re.findall(r"^(?:\d+\. )?\w+\((self: .*)\) -> ", function.__doc__ or "", re.MULTILINE)
        split = (re.split(r", (?=\w+: )", line)[1:] for line in lines)
        return [[(part.partition(":")[0], " = " in part) for part in parts] for parts in split]


def _accepts(overload, names):
    taken, rest = overload[: len(names)], overload[len(names) :]
    return [name for name, _ in taken] == names and all(optional for _, optional in rest)


def tensorrt_differences(real):
    version = "11.0" if real.__name__ == "tensorrt_rtx" else real.__version__  # it follows TensorRT 11
    return list(differences(as_module("double", tensorrt_api.names(FakeGpu(), version)), real))


if __name__ == "__main__":
    print(tensorrt_differences(importlib.import_module(sys.argv[1])))
