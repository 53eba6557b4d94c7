"""Runs a step on the GPU, whatever computes it: buffers, state, timing events and the CUDA graph.

Tensors are packed into four blocks of device memory: inputs, outputs, old state and new state. A frame is
one upload, the computation, one copy of the new state over the old, and one download. Nothing is allocated
after `start`, and no output shares memory with an input.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cosem_bench.errors import InputError
from cosem_bench.formats.result import RunnerInfo
from cosem_bench.runtime.cuda.device import Device
from cosem_bench.runtime.runner import state_pairs

ALIGNMENT_BYTES = 256  # what TensorRT demands of a tensor's address
_PARTS = ("upload", "compute", "download")


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Block:
    """Tensors laid end to end in one allocation."""

    def __init__(self, device: Device, tensors: Mapping[str, Tensor]) -> None:
        self.tensors, self.offsets, self.size_bytes = tensors, {}, 0
        for name, tensor in tensors.items():
            self.offsets[name] = self.size_bytes
            self.size_bytes += math.ceil(tensor.size_bytes / ALIGNMENT_BYTES) * ALIGNMENT_BYTES
        self.address = device.allocate(self.size_bytes) if tensors else 0

    def mirror(self, device: Device) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A pinned block of the same layout, and each tensor's view of it."""
        pinned = device.allocate_pinned(self.size_bytes)
        pinned.fill(0)
        views = {
            name: pinned[self.offsets[name] :][: tensor.size_bytes].view(tensor.dtype).reshape(tensor.shape)
            for name, tensor in self.tensors.items()
        }
        return pinned, views


class Executor:
    """A `Runner` but for its computation. Call `allocate`, bind `addresses`, then `start`.

    It owns the device from the start: `close` releases both, however far the set-up got.
    """

    info: RunnerInfo

    def __init__(self, device: Device) -> None:
        self.device = device
        self.inputs: Mapping[str, np.ndarray] = {}
        self.outputs: Mapping[str, np.ndarray] = {}
        self.addresses: dict[str, int] = {}
        self.buffer_bytes = 0
        self._launchers: dict[bool, Callable[[], None]] = {}  # by whether the state is kept
        self._pinned: list[np.ndarray] = []

    def allocate(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        pairs = state_pairs(inputs)
        for name, tensor in {**inputs, **outputs}.items():
            if not all(isinstance(side, int) and side > 0 for side in tensor.shape):
                raise InputError(f"The engine's {name} has the open shape {tensor.shape}. Export it again.")
        for old, new in pairs.items():
            if outputs.get(new) != inputs[old]:
                raise InputError(f"The engine's {old} has no {new} of its type and shape. Export it again.")
        layouts = (
            {name: tensor for name, tensor in inputs.items() if name not in pairs},
            {name: tensor for name, tensor in outputs.items() if name not in pairs.values()},
            {old: inputs[old] for old in pairs},
            {new: outputs[new] for new in pairs.values()},  # in the same order, so that one copy moves all
        )
        if not (layouts[0] and layouts[1]):
            raise InputError("The engine has no input or no output beside its state. Export it again.")
        with self.device.current():
            blocks = [_Block(self.device, layout) for layout in layouts]
            self._in, self._out, self._old_state, self._new_state = blocks
            pinned_in, self.inputs = self._in.mirror(self.device)
            pinned_out, self.outputs = self._out.mirror(self.device)
            self._events = [self.device.create_event() for _ in range(len(_PARTS) + 1)]
        self._pinned = [pinned_in, pinned_out]
        self.addresses = {name: block.address + at for block in blocks for name, at in block.offsets.items()}
        self.buffer_bytes = sum(block.size_bytes for block in blocks)

    def start(self, compute: Callable[[], None], *, runtime: str, version: str, capture: bool = True) -> None:
        """`compute` queues one step on the device's stream, reading and writing `addresses`."""
        self._launchers = {keep: partial(self._enqueue, compute, keep) for keep in (False, True)}
        self.reset()
        for buffer in self.inputs.values():
            buffer.fill(1)  # zeros are a camera with no focal length, which would sample at NaN
        self.run()  # libraries set themselves up on the first call, which must not be captured
        captured = False
        if capture:
            # Two graphs over the same buffers, so that a hovering frame is one launch too.
            with self.device.current():
                advance = self.device.capture(self._launchers[False])
                hover = advance and self.device.capture(self._launchers[True])
            if advance and hover:
                self._launchers, captured = {False: advance, True: hover}, True
        self.reset()  # the first call advanced the state
        self.info = RunnerInfo(
            runtime=runtime,
            version=version,
            device="cuda",
            gpu=self.device.gpu.name,
            compute_capability=self.device.gpu.compute_capability,
            multiprocessors=self.device.gpu.multiprocessors,
            cuda_api=self.device.api,
            cuda_graph=captured,
        )

    def _enqueue(self, compute: Callable[[], None], keep_state: bool) -> None:
        device, (began, uploaded, computed, downloaded) = self.device, self._events
        device.record(began)
        device.upload(self._in.address, self._pinned[0])
        device.record(uploaded)
        compute()
        if self._old_state.size_bytes and not keep_state:
            device.copy(self._old_state.address, self._new_state.address, self._old_state.size_bytes)
        device.record(computed)
        device.download(self._pinned[1], self._out.address)
        device.record(downloaded)

    def run(self, keep_state: bool = False) -> None:
        self._refuse_if_closed()
        with self.device.current():
            self._launchers[keep_state]()
            self.device.synchronize()

    def reset(self) -> None:
        self._refuse_if_closed()
        if self._old_state.size_bytes:
            with self.device.current():  # no wait: the next frame is queued behind it
                self.device.zero(self._old_state.address, self._old_state.size_bytes)

    def device_times_ms(self) -> Mapping[str, float]:
        self._refuse_if_closed()
        with self.device.current():
            spans = pairwise(self._events)
            return {part: self.device.elapsed_ms(*span) for part, span in zip(_PARTS, spans, strict=True)}

    def _refuse_if_closed(self) -> None:
        if not self._launchers:
            raise InputError("This engine is closed. Open it again.")

    def close(self) -> None:
        self._launchers = {}
        self.device.close()
        self.inputs, self.outputs, self._pinned = {}, {}, []
