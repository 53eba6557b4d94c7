"""The GPU behind every double. It is stricter than a real one, which often forgives by luck.

- Queued work waits for a synchronisation, and only then reads and writes its memory.
- A captured graph keeps the addresses that it was captured with.
- New memory is full of NaN. Freed, unpinned or out-of-range memory is a `Misuse`.
"""

import threading
from dataclasses import dataclass

import numpy as np

ALIGNMENT = 256


class Misuse(AssertionError):
    """What real hardware would answer with a crash or with wrong numbers."""


class Refusal(Exception):
    """An error that the driver reports. Its argument is the name of the status."""


@dataclass
class Event:
    time_ms: float | None = None
    pending: bool = False


class FakeGpu:
    def __init__(self, name="Orin", capability=(8, 7), multiprocessors=8, present=True, capturable=True):
        self.name, self.capability, self.multiprocessors = name, capability, multiprocessors
        self.present, self.capturable = present, capturable
        self.memory, self.pinned, self.objects = {}, {}, {}  # all that is live, by address or handle
        self.calls = []  # each allocation and each piece of work that the host asked for
        self.allocations_left = float("inf")
        self.builds, self.open_contexts = [], 0  # TensorRT's
        self.clock_ms = 0.0
        self._next, self._queues, self._captures, self._spoilt = 1 << 40, {}, {}, False
        self._contexts, self._retired = threading.local(), []

    def assert_all_released(self):
        assert not (self.memory or self.pinned or self.objects or self.open_contexts or self.depth)

    @property
    def depth(self):
        return getattr(self._contexts, "depth", 0)

    def push(self, levels=1):
        self._contexts.depth = self.depth + levels
        assert self.depth >= 0

    def need_context(self):
        if not self.depth:
            raise Misuse("no context is current on this thread")

    def create(self, thing):
        self.need_context()
        self._next += ALIGNMENT
        self.objects[self._next] = thing
        return self._next

    def get(self, handle):
        self.need_context()
        if handle not in self.objects:
            raise Misuse(f"handle {handle} is not live")
        return self.objects[handle]

    def destroy(self, handle):
        self.get(handle)
        del self.objects[handle]

    def allocate(self, size, pinned=False):
        self.need_context()
        self._forbid_in_capture()
        if size <= 0:
            raise Refusal("CUDA_ERROR_INVALID_VALUE")
        if self.allocations_left <= 0:
            raise Refusal("CUDA_ERROR_OUT_OF_MEMORY")
        self.allocations_left -= 1
        self.calls.append("allocate")
        block = np.full(size, 0xFF, np.uint8)
        if pinned:
            self.pinned[block.ctypes.data] = block
            return block.ctypes.data
        address = self._next + ALIGNMENT
        self._next = address + -(-size // ALIGNMENT) * ALIGNMENT
        self.memory[address] = block
        return address

    def free(self, address, pinned=False):
        block = (self.pinned if pinned else self.memory).pop(address)
        block.fill(0xFF)
        self._retired.append(block)  # so that a dangling view shows as wrong numbers, and does not crash

    def bytes_at(self, address, size, pinned=False):
        for start, block in (self.pinned if pinned else self.memory).items():
            if start <= address and address + size <= start + len(block):
                return block[address - start :][:size]
        raise Misuse(f"{size} bytes at {address:#x} are not live {'pinned' if pinned else 'device'} memory")

    def create_stream(self):
        stream = self.create("stream")
        self._queues[stream] = []
        return stream

    def capturing(self, stream):
        return stream in self._captures

    def queue(self, stream, name, work, time_ms=0.0):
        self.get(stream)  # the default stream is none of ours

        def timed():
            work()
            self.clock_ms += time_ms

        self.calls.append(name)
        self._captures.get(stream, self._queues[stream]).append(timed)

    def transfer(self, stream, name, target, source, size):
        def work():
            written = self.bytes_at(target, size, pinned=name == "download")
            read = self.bytes_at(source, size, pinned=name == "upload")
            if np.shares_memory(written, read):
                raise Misuse("a copy overlaps itself")
            written[:] = read

        self.queue(stream, name, work, {"upload": 0.25, "copy": 1.0, "download": 0.5}[name])

    def fill(self, stream, address, value, size):
        self.queue(stream, "fill", lambda: self.bytes_at(address, size).fill(value))

    def compute(self, stream, session, addresses):
        """Queue an ONNX Runtime session's run on device memory, at the addresses as they are now."""
        addresses = dict(addresses)

        def work():
            views = {}
            for tensor in (*session.get_inputs(), *session.get_outputs()):
                dtype = dtype_of(tensor)
                memory = self.bytes_at(addresses[tensor.name], int(np.prod(tensor.shape)) * dtype.itemsize)
                if addresses[tensor.name] % ALIGNMENT:
                    raise Misuse(f"{tensor.name} is misaligned")
                if any(np.shares_memory(memory, other) for other in views.values()):
                    raise Misuse(f"{tensor.name} is aliased")
                views[tensor.name] = memory.view(dtype).reshape(tensor.shape)
            values = session.run(None, {tensor.name: views[tensor.name] for tensor in session.get_inputs()})
            for tensor, value in zip(session.get_outputs(), values, strict=True):
                views[tensor.name][...] = value

        self.queue(stream, "compute", work, 4.0)

    def record(self, stream, handle, external=False):
        event = self.get(handle)
        if external and not self.capturing(stream):
            raise Refusal("CUDA_ERROR_ILLEGAL_STATE")
        if self.capturing(stream) and not external:
            event.time_ms = None  # only an edge of the graph
            return
        event.pending = not external

        def work():
            event.time_ms, event.pending = self.clock_ms, False

        self.queue(stream, "record", work)

    def elapsed_ms(self, start, end):
        start, end = self.get(start), self.get(end)
        if start.pending or end.pending:
            raise Refusal("CUDA_ERROR_NOT_READY")
        if start.time_ms is None or end.time_ms is None:
            raise Refusal("CUDA_ERROR_INVALID_HANDLE")
        return end.time_ms - start.time_ms

    def synchronize(self, stream):
        self.get(stream)
        self._forbid_in_capture()
        self.calls.append("synchronize")
        queued, self._queues[stream] = self._queues[stream], []
        for work in queued:
            work()

    def begin_capture(self, stream):
        self.get(stream)
        self._captures[stream], self._spoilt = [], False

    def end_capture(self, stream):
        works = self._captures.pop(stream)
        if self._spoilt:
            raise Refusal("CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")
        return self.create(works)

    def launch(self, stream, graph):
        self.get(graph)
        self.queue(stream, "launch", lambda: [work() for work in self.get(graph)])

    def _forbid_in_capture(self):
        if self._captures:
            self._spoilt = True
            raise Refusal("CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")


def dtype_of(tensor):
    name = tensor.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype("float32" if name == "float" else name)


def cpu_session(graph, options=None):
    """Q/DQ is left unfused, so that it rounds as TensorRT does."""
    from onnxruntime.capi import onnxruntime_inference_collection as ort

    options = options or ort.C.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
