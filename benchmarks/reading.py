"""Mid-Air frames through `read_frames`, against a plain loop on one thread.

    python -m benchmarks.reading MIDAIR [--split SPLIT] [--frames 120] [--rounds 7]

The frames must be loose, with disparity and native labels. Both routes give the same arrays.
"""

import argparse
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.frames import Flight
from cosem_bench.data.midair import NATIVE_CLASSES, SCORING_SIZE
from cosem_bench.data.prefetch import read_frames

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def plain_loop(root: Path, names: list[str]) -> Iterator[Arrays]:
    classes = NATIVE_CLASSES.astype(np.uint8)
    for name in names:
        truth = name.removesuffix(".JPEG") + ".PNG"
        disparity, labels = (
            cv2.imread(str(root / truth.replace("color_left", stream)), cv2.IMREAD_UNCHANGED)
            for stream in ("stereo_disparity", "segmentation")
        )
        yield (
            cv2.cvtColor(cv2.imread(str(root / name)), cv2.COLOR_BGR2RGB),
            cv2.resize(512 / disparity.view(np.float16).astype(np.float32), SCORING_SIZE),
            cv2.resize(classes[labels], SCORING_SIZE, interpolation=cv2.INTER_NEAREST),
        )


def ms_per_frame(frames: Iterable[object]) -> float:
    started_s = time.perf_counter()
    count = sum(1 for _ in frames)
    return (time.perf_counter() - started_s) * 1e3 / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--frames", type=int, default=120)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    dataset = open_dataset(options.data, options.split)
    refs = list(islice(cycle(ref for flight in dataset.flights for ref in flight.frames), options.frames))
    dataset, names = replace(dataset, flights=[Flight("all", refs)]), [ref.name for ref in refs]
    for frame, expected in zip(read_frames(dataset), plain_loop(options.data, names), strict=True):
        for ours, plain in zip((frame.image, frame.depth_m, frame.labels), expected, strict=True):
            np.testing.assert_array_equal(ours, plain)

    rounds = [
        (ms_per_frame(plain_loop(options.data, names)), ms_per_frame(read_frames(dataset)))
        for _ in range(options.rounds)
    ]
    plain_ms, ours_ms = map(statistics.median, zip(*rounds, strict=True))
    ratios = [plain / ours for plain, ours in rounds]
    print(f"{len(refs)} frames, {os.cpu_count()} cores, medians of {options.rounds} alternating rounds")
    print(f"plain loop   {plain_ms:6.2f} ms a frame")
    print(f"read_frames  {ours_ms:6.2f} ms a frame")
    print(
        f"ratio        {statistics.median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); target 2x"
    )


if __name__ == "__main__":
    main()
