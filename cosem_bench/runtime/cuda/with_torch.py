"""`Device` on PyTorch, whose allocator must know of a capture, and which needs no other package."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from cosem_bench.errors import require
from cosem_bench.runtime.cuda.device import CudaApi, CudaError, Gpu, NoGpu


class TorchDevice:
    api: CudaApi | None = None

    def __init__(self) -> None:
        self._torch = torch = require("torch", "export")
        if not torch.cuda.is_available():
            raise NoGpu(f"PyTorch {torch.__version__} sees none")
        properties = torch.cuda.get_device_properties(0)
        capability = f"{properties.major}.{properties.minor}"
        self.gpu = Gpu(properties.name, capability, properties.multi_processor_count)
        self._stream = torch.cuda.Stream(0)
        self.stream = self._stream.cuda_stream
        self.place = self._stream.device
        self._allocations: list[Any] = []
        self._pool = torch.cuda.graph_pool_handle()  # graphs never overlap, so they share working memory

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            with self._torch.cuda.stream(self._stream):
                yield
        except RuntimeError as error:  # PyTorch's class for a full or failed GPU
            raise CudaError(str(error).partition("\n")[0]) from error

    def bytes_at(self, address: int, size_bytes: int) -> Any:
        """Device memory from `allocate`, as a uint8 tensor."""
        block = next(block for block in self._allocations if 0 <= address - block.data_ptr() < len(block))
        return block.narrow(0, address - block.data_ptr(), size_bytes)

    def allocate(self, size_bytes: int) -> int:
        self._allocations.append(self._torch.empty(size_bytes, dtype=self._torch.uint8, device=self.place))
        return self._allocations[-1].data_ptr()

    def allocate_pinned(self, size_bytes: int) -> np.ndarray:
        return self._torch.empty(size_bytes, dtype=self._torch.uint8).pin_memory().numpy()

    def upload(self, address: int, pinned: np.ndarray) -> None:
        self.bytes_at(address, pinned.nbytes).copy_(self._torch.from_numpy(pinned), non_blocking=True)

    def download(self, pinned: np.ndarray, address: int) -> None:
        self._torch.from_numpy(pinned).copy_(self.bytes_at(address, pinned.nbytes), non_blocking=True)

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        self.bytes_at(target, size_bytes).copy_(self.bytes_at(source, size_bytes))

    def zero(self, address: int, size_bytes: int) -> None:
        self.bytes_at(address, size_bytes).zero_()

    def create_event(self) -> Any:
        return self._torch.cuda.Event(enable_timing=True, external=True)  # external: a node when captured

    def record(self, event: Any) -> None:
        event.record(self._stream)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return start.elapsed_time(end)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A failure is an error here: PyTorch does not promise to work after one."""
        cuda = self._torch.cuda
        graph = cuda.CUDAGraph()
        with cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            enqueue()
        return graph.replay

    def close(self) -> None:
        with suppress(RuntimeError):  # after a fault, the first error is the one to show
            self._stream.synchronize()
        self._allocations = []
