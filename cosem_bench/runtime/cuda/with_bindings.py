"""`Device` on NVIDIA's cuda-bindings.

It uses the driver API, which needs only the driver's own library, so the wheel's CUDA runtime need not
match JetPack's.
"""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from cosem_bench.errors import require
from cosem_bench.runtime.cuda.device import CudaApi, CudaError, Gpu, NoGpu


class BindingsDevice:
    api: CudaApi | None = "cuda-bindings"

    def __init__(self) -> None:
        self._cu = cu = require("cuda.bindings.driver", "jetson")
        self._capturing = self._closed = False
        try:
            (status,) = cu.cuInit(0)
        except RuntimeError as error:  # the driver's library is absent
            raise NoGpu("no NVIDIA driver is installed") from error
        if status != cu.CUresult.CUDA_SUCCESS:
            raise NoGpu(status.name)
        self._device = _call(cu.cuDeviceGet, 0)
        self.gpu = self._describe()
        # Kept for the life of the process, as CUDA's runtime keeps it: pinned arrays may outlive `close`.
        self._context = _call(cu.cuDevicePrimaryCtxRetain, self._device)
        with self.current():
            self._stream = _call(cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._owned = ExitStack()
        self._owned.callback(cu.cuStreamDestroy, self._stream)
        self.stream = int(self._stream)

    def _describe(self) -> Gpu:
        cu = self._cu
        major, minor, multiprocessors = (
            _call(cu.cuDeviceGetAttribute, attribute, self._device)
            for attribute in (
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        )
        name = _call(cu.cuDeviceGetName, 256, self._device).partition(b"\0")[0].decode()
        return Gpu(name, f"{major}.{minor}", multiprocessors)

    @contextmanager
    def current(self) -> Iterator[None]:
        _call(self._cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            self._cu.cuCtxPopCurrent()

    def allocate(self, size_bytes: int) -> int:
        pointer = _call(self._cu.cuMemAlloc, size_bytes)
        self._owned.callback(self._cu.cuMemFree, pointer)
        return int(pointer)

    def allocate_pinned(self, size_bytes: int) -> np.ndarray:
        address = int(_call(self._cu.cuMemHostAlloc, size_bytes, 0))
        memory: Any = (ctypes.c_ubyte * size_bytes).from_address(address)
        weakref.finalize(memory, _free_pinned, self._cu, self._context, address).atexit = False
        return np.frombuffer(memory, np.uint8)

    def upload(self, address: int, pinned: np.ndarray) -> None:
        _call(self._cu.cuMemcpyHtoDAsync, address, pinned.ctypes.data, pinned.nbytes, self._stream)

    def download(self, pinned: np.ndarray, address: int) -> None:
        _call(self._cu.cuMemcpyDtoHAsync, pinned.ctypes.data, address, pinned.nbytes, self._stream)

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        _call(self._cu.cuMemcpyDtoDAsync, target, source, size_bytes, self._stream)

    def zero(self, address: int, size_bytes: int) -> None:
        _call(self._cu.cuMemsetD8Async, address, 0, size_bytes, self._stream)

    def create_event(self) -> Any:
        event = _call(self._cu.cuEventCreate, 0)
        self._owned.callback(self._cu.cuEventDestroy, event)
        return event

    def record(self, event: Any) -> None:
        # A plain record under capture is only a dependency, and holds no time. An external one becomes a
        # node of the graph; that flag is an error outside a capture.
        flags = self._cu.CUevent_record_flags
        flag = flags.CU_EVENT_RECORD_EXTERNAL if self._capturing else flags.CU_EVENT_RECORD_DEFAULT
        _call(self._cu.cuEventRecordWithFlags, event, self._stream, int(flag))

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return _call(self._cu.cuEventElapsedTime, start, end)

    def synchronize(self) -> None:
        _call(self._cu.cuStreamSynchronize, self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        cu = self._cu
        # Thread-local, so that another thread's allocations do not spoil the capture.
        _call(
            cu.cuStreamBeginCapture, self._stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        )
        self._capturing, whole = True, True
        try:
            enqueue()
        except CudaError:
            whole = False
        finally:
            self._capturing = False
            status, graph = cu.cuStreamEndCapture(self._stream)
            if status == cu.CUresult.CUDA_SUCCESS:
                self._owned.callback(cu.cuGraphDestroy, graph)
        if not whole or status != cu.CUresult.CUDA_SUCCESS:
            return None
        executable = _call(cu.cuGraphInstantiate, graph, 0)
        self._owned.callback(cu.cuGraphExecDestroy, executable)
        return lambda: _call(cu.cuGraphLaunch, executable, self._stream)

    def close(self) -> None:
        """Statuses are ignored: after a fault every call fails, and the first error is the one to show."""
        if not self._closed:
            self._closed = True
            self._cu.cuCtxPushCurrent(self._context)
            self._cu.cuStreamSynchronize(self._stream)
            self._owned.close()
            self._cu.cuCtxPopCurrent()


def _call(function: Callable[..., tuple], *arguments: Any) -> Any:
    """The binding never raises: it returns a status, then the value if there is one."""
    status, *values = function(*arguments)
    if int(status) != 0:
        raise CudaError(f"{function.__name__} gave {status.name}")
    return values[0] if values else None


def _free_pinned(cu: ModuleType, context: Any, address: int) -> None:
    cu.cuCtxPushCurrent(context)
    cu.cuMemFreeHost(address)
    cu.cuCtxPopCurrent()
