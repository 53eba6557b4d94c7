"""What the executor needs of CUDA. cuda-bindings, PyCUDA and PyTorch each provide it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cosem_bench.errors import InputError, MissingRequirement

CudaApi = Literal["cuda-bindings", "pycuda"]


class CudaError(InputError):
    """The GPU refused work: it is out of memory, say, or its driver has failed."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"CUDA failed: {cause}. Free the GPU's memory, or run `cosem-bench doctor`.")


class NoGpu(MissingRequirement):
    def __init__(self, cause: object) -> None:
        super().__init__(f"No NVIDIA GPU can be reached ({cause}).")


class Gpu(NamedTuple):
    name: str
    compute_capability: str  # as in 8.7
    multiprocessors: int


class Device(Protocol):
    """One stream in a GPU's primary context, which TensorRT and PyTorch share. It owns all that it makes.

    Every method but `close` is called inside `current()`. Copies, `zero` and `record` only queue work.
    """

    api: CudaApi | None  # None when PyTorch calls CUDA
    gpu: Gpu
    stream: int

    def current(self) -> AbstractContextManager[None]:
        """Make the context current on this thread, and put back the caller's afterwards."""

    def allocate(self, size_bytes: int) -> int:
        """The address of new device memory, aligned to 256 bytes."""

    def allocate_pinned(self, size_bytes: int) -> np.ndarray:
        """Page-locked bytes. They are freed with the last array that views them, so none can dangle."""

    def upload(self, address: int, pinned: np.ndarray) -> None: ...

    def download(self, pinned: np.ndarray, address: int) -> None: ...

    def copy(self, target: int, source: int, size_bytes: int) -> None: ...

    def zero(self, address: int, size_bytes: int) -> None: ...

    def create_event(self) -> Any: ...

    def record(self, event: Any) -> None: ...

    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    def synchronize(self) -> None: ...

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """A launcher of all that `enqueue` queues, as one CUDA graph; None if it cannot be captured."""

    def close(self) -> None: ...
