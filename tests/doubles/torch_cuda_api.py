"""`torch.cuda` on CPU tensors. A captured graph replays the recorded operators on the recorded tensors."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.doubles.gpu import Misuse

# These read a value back, or upload one from pageable memory.
_UNCAPTURABLE = {"_local_scalar_dense", "is_nonzero", "lift_fresh", "masked_select", "nonzero"}


class Stream:
    cuda_stream = 1

    def __init__(self, device=None):
        self.device = torch.device("cpu")

    def synchronize(self):
        pass


class Event:
    def __init__(self, enable_timing=False, external=False):
        self._timed, self._external, self._time_s = enable_timing, external, None

    def record(self, stream=None):
        if graph.recording is None:
            self._time_s = time.perf_counter()
        elif self._external:
            graph.recording.append(self.record)
        else:
            self._time_s = None

    def elapsed_time(self, end_event):
        assert self._timed
        return (end_event._time_s - self._time_s) * 1e3


class CUDAGraph:
    def __init__(self):
        self._works = []

    @torch.no_grad()
    def replay(self):
        for work in self._works:
            work()


class graph(TorchDispatchMode):
    recording = None

    def __init__(self, cuda_graph, pool=None, stream=None, capture_error_mode="global"):
        super().__init__()
        self._works = cuda_graph._works

    def __enter__(self):
        graph.recording = self._works
        return super().__enter__()

    def __exit__(self, *error):
        graph.recording = None
        return super().__exit__(*error)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if name in _UNCAPTURABLE and not (name == "lift_fresh" and args[0].dtype == torch.uint8):
            raise Misuse(f"{name} cannot be captured")  # bytes are the executor's pinned blocks
        if name.endswith("_"):  # in place: capturing must not perform it
            self._works.append(lambda: operator(*args, **kwargs))
            return args[0]
        result = operator(*args, **kwargs)

        def work():
            for old, new in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                old.copy_(new)

        if not operator.is_view:
            self._works.append(work)
        return result


NAMES = {
    "CUDAGraph": CUDAGraph,
    "Event": Event,
    "Stream": Stream,
    "get_device_properties": lambda device: SimpleNamespace(
        name="Orin", major=8, minor=7, multi_processor_count=8
    ),
    "graph": graph,
    "graph_pool_handle": lambda: (0, 1),
    "is_available": lambda: True,
    "max_memory_allocated": lambda device: 5_000_000,
    "stream": lambda stream: nullcontext(),
}


def install(monkeypatch):
    """Only the runner's own module sees it, so that the rest of PyTorch stays on the CPU."""
    from cosem_bench.runtime.cuda import with_torch

    stand_in = SimpleNamespace(**{**vars(torch), "cuda": SimpleNamespace(**NAMES)})
    monkeypatch.setattr(with_torch, "require", lambda module, extra: stand_in)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", NAMES["max_memory_allocated"])
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
