"""Strict stand-ins for a GPU and the packages that drive one. They compute real graphs on the CPU."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from tests.doubles import cuda_bindings, pycuda_driver, tensorrt_api
from tests.doubles.gpu import FakeGpu

TENSORRT_VERSIONS = ("10.3.0", "11.4.0.106")


def install(monkeypatch, tensorrt=TENSORRT_VERSIONS[0], **about_gpu):
    """Make cuda-bindings, PyCUDA and TensorRT drive a new `FakeGpu`, and return it."""
    with suppress(ImportError):  # PyTorch imports this, which must link to the real driver module
        import_module("cuda.bindings.runtime")
    gpu = FakeGpu(**about_gpu)
    modules = {
        "cuda.bindings.driver": cuda_bindings.Driver(gpu),
        "pycuda.driver": as_module("pycuda.driver", pycuda_driver.names(gpu)),
        "tensorrt": as_module("tensorrt", tensorrt_api.names(gpu, tensorrt)),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return gpu


def as_module(name, names):
    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(names)
    return module
