"""Decoding ahead of the engine."""

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from cosem_bench.data.frames import Dataset, Frame, FrameRef

MAX_THREADS = 4
"""More would take cores from the engine without feeding it any faster."""


def read_frames(dataset: Dataset, ahead: int = 8) -> Generator[Frame, None, None]:
    """Every frame in order, with at most `ahead` more decoded or under way on other threads.

    With `ahead=0` each frame is decoded when it is asked for, so nothing runs beside the caller. A frame
    that cannot be read raises in its turn. Close the generator to stop early.
    """
    jobs = (
        (ref, flight.name, index) for flight in dataset.flights for index, ref in enumerate(flight.frames)
    )
    if ahead <= 0:
        yield from (_load(*job) for job in jobs)
        return
    pool = ThreadPoolExecutor(min(ahead, MAX_THREADS, os.cpu_count() or 1), "read-frames")
    pending: deque[Future[Frame]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(_load, *job))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _load(ref: FrameRef, flight: str, index: int) -> Frame:
    return replace(ref.load(), flight=flight, index=index)
