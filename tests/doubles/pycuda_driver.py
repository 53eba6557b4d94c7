"""`pycuda.driver`, as far as it is used. It raises on errors, and frees an object with its last reference."""

import ctypes
import weakref
from enum import IntEnum

import numpy as np

from tests.doubles import gpu as fake


def names(gpu):
    class Context:
        def push(self):
            gpu.push()

        @staticmethod
        def pop():
            gpu.push(-1)

    class Device:
        def __init__(self, number):
            assert number == 0

        def retain_primary_context(self):
            return Context()

        def name(self):
            return gpu.name

        def compute_capability(self):
            return gpu.capability

        def get_attribute(self, attribute):
            return {16: gpu.multiprocessors}[attribute]

    class Stream:
        def __init__(self, flags=0):
            self._handle = gpu.create_stream()
            weakref.finalize(self, gpu.objects.pop, self._handle)

        @property
        def handle(self):
            return self._handle

        def synchronize(self):
            gpu.synchronize(self._handle)

    class Event:
        def __init__(self):
            self._handle = gpu.create(fake.Event())
            weakref.finalize(self, gpu.objects.pop, self._handle)

        def record(self, stream=None):
            gpu.record(stream.handle, self._handle)

        def time_since(self, start):
            return gpu.elapsed_ms(start._handle, self._handle)

    class DeviceAllocation:
        def __init__(self, address):
            self._address = address
            weakref.finalize(self, gpu.free, address)

        def __int__(self):
            return self._address

    def init(flags=0):
        if not gpu.present:
            raise fake.Refusal("cuInit failed: no CUDA-capable device is detected")

    def mem_alloc(bytes):
        return DeviceAllocation(gpu.allocate(bytes))

    def pagelocked_empty(shape, dtype):
        size = shape * np.dtype(dtype).itemsize
        address = gpu.allocate(size, pinned=True)
        memory = (ctypes.c_ubyte * size).from_address(address)
        weakref.finalize(memory, gpu.free, address, pinned=True)
        return np.frombuffer(memory, dtype)

    def memcpy_htod_async(dest, src, stream=None):
        gpu.transfer(stream.handle, "upload", dest, src.ctypes.data, src.nbytes)

    def memcpy_dtoh_async(dest, src, stream=None):
        gpu.transfer(stream.handle, "download", dest.ctypes.data, src, dest.nbytes)

    def memcpy_dtod_async(dest, src, size, stream=None):
        gpu.transfer(stream.handle, "copy", dest, src, size)

    def memset_d8_async(dest, data, size, stream=None):
        gpu.fill(stream.handle, dest, data, size)

    found = {name: value for name, value in locals().items() if name != "gpu"}
    attributes = IntEnum("device_attribute", {"MULTIPROCESSOR_COUNT": 16})
    return found | {"Error": fake.Refusal, "device_attribute": attributes}
