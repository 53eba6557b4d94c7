"""What `Pipeline.step` costs around an engine that does nothing, and how long the program takes to start.

python -m benchmarks.overhead
"""

import subprocess
import sys
import timeit
from functools import partial
from statistics import median

import numpy as np

from cosem_bench import Pipeline
from cosem_bench.data.synthetic import SyntheticFlight
from cosem_bench.formats.result import RunnerInfo
from cosem_bench.model.config import level_shapes


class IdleRunner:
    """The buffers of a joint model, and no work."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.info = RunnerInfo(runtime="idle", version="", device="cpu")
        lengths = {"rotation": 4, "translation": 3, "intrinsics": 4, "restart": 1}
        self.inputs = {name: np.zeros(length, np.float32) for name, length in lengths.items()}
        self.inputs["image"] = np.zeros((1, size[1], size[0], 3), np.uint8)
        types = {"depth_m": np.float32, "depth_mask": bool, "labels": np.int32}
        self.outputs = {
            name: np.ones((1, 1, *level_shapes(size, 1)[0]), kind) for name, kind in types.items()
        }

    def run(self, keep_state: bool = False) -> None:
        """Does nothing, as do `reset` and `close`."""

    reset = close = run


def main() -> None:
    print(f"{'Camera':>10}{'Engine':>10}{'Step ms':>9}")
    for camera, size in (
        ((128, 128),) * 2,
        ((384, 384),) * 2,
        ((1024, 1024), (384, 384)),
        ((1280, 720),) * 2,
    ):
        frame = SyntheticFlight(1).frame(1, camera)
        pipeline = Pipeline.from_runner(IdleRunner(size))
        step = partial(pipeline.step, frame.image, frame.rotation_wxyz, frame.translation_m, frame.intrinsics)
        step_ms = median(timeit.repeat(step, number=1, repeat=2000)) * 1e3
        print("{:>10}{:>10}{:9.3f}".format("{}x{}".format(*camera), "{}x{}".format(*size), step_ms))
    start = partial(
        subprocess.run, [sys.executable, "-m", "cosem_bench", "--help"], capture_output=True, check=True
    )
    print(f"cosem-bench --help: {median(timeit.repeat(start, number=1, repeat=5)):.2f} s")


if __name__ == "__main__":
    main()
