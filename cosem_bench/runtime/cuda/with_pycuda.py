"""`Device` on PyCUDA, which has no CUDA graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from cosem_bench.errors import require
from cosem_bench.runtime.cuda.device import CudaApi, CudaError, Gpu, NoGpu

_STREAM_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING, which PyCUDA does not name


class PyCudaDevice:
    api: CudaApi | None = "pycuda"

    def __init__(self) -> None:
        self._cuda = cuda = require("pycuda.driver", "pycuda")
        try:
            cuda.init()
            device = cuda.Device(0)
            self._context = _primary_context(cuda)
        except cuda.Error as error:
            raise NoGpu(error) from error
        major, minor = device.compute_capability()
        multiprocessors = device.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT)
        self.gpu = Gpu(device.name(), f"{major}.{minor}", multiprocessors)
        self._allocations: list[Any] = []
        self._events: list[Any] = []
        with self.current():
            self._stream = cuda.Stream(_STREAM_NON_BLOCKING)
        self.stream = int(self._stream.handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            self._context.push()
            try:
                yield
            finally:
                self._cuda.Context.pop()
        except self._cuda.Error as error:
            raise CudaError(str(error)) from error

    def allocate(self, size_bytes: int) -> int:
        self._allocations.append(self._cuda.mem_alloc(size_bytes))
        return int(self._allocations[-1])

    def allocate_pinned(self, size_bytes: int) -> np.ndarray:
        return self._cuda.pagelocked_empty(size_bytes, np.uint8)

    def upload(self, address: int, pinned: np.ndarray) -> None:
        self._cuda.memcpy_htod_async(address, pinned, self._stream)

    def download(self, pinned: np.ndarray, address: int) -> None:
        self._cuda.memcpy_dtoh_async(pinned, address, self._stream)

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        self._cuda.memcpy_dtod_async(target, source, size_bytes, self._stream)

    def zero(self, address: int, size_bytes: int) -> None:
        self._cuda.memset_d8_async(address, 0, size_bytes, self._stream)

    def create_event(self) -> int:
        self._events.append(self._cuda.Event())
        return len(self._events) - 1  # an index, so that `close` drops the last reference

    def record(self, event: int) -> None:
        self._events[event].record(self._stream)

    def elapsed_ms(self, start: int, end: int) -> float:
        return self._events[end].time_since(self._events[start])

    def synchronize(self) -> None:
        self._stream.synchronize()

    def capture(self, enqueue: Callable[[], None]) -> None:
        return None

    def close(self) -> None:
        """PyCUDA frees an object with its last reference."""
        if self._stream is not None:
            with suppress(CudaError), self.current():
                try:
                    self._stream.synchronize()
                finally:
                    self._allocations, self._events, self._stream = [], [], None


@cache
def _primary_context(cuda: ModuleType) -> Any:
    """Not `pycuda.autoinit`'s, which is a second context, where TensorRT's handles are invalid.

    It is kept for the life of the process, because PyCUDA leaves a released one current.
    """
    return cuda.Device(0).retain_primary_context()
