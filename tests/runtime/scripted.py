"""A runner whose outputs follow from its inputs and whose steps take the times that a test sets."""

from itertools import cycle

import numpy as np

from cosem_bench.data.frames import Frame
from cosem_bench.formats.result import RunnerInfo
from cosem_bench.runtime.pipeline import Pipeline

WIDTH, HEIGHT = 32, 24
IMAGE = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


class FakeClock:
    def __init__(self):
        self.now_s = 1000.0

    def __call__(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


class ScriptedRunner:
    """`times_ms` repeats; an exception in it is raised. Depth follows the image, the motion and the state."""

    def __init__(self, times_ms=(1,), size=(WIDTH, HEIGHT), gives=("depth_m", "labels"), clock=None):
        self.info = RunnerInfo(runtime="scripted", version="0", device="cpu")
        self.clock, self.gain, self.translations_m = clock or FakeClock(), 1.0, []
        self._times_ms, self._age = cycle(times_ms), 0
        self.inputs = {"image": np.zeros((1, size[1], size[0], 3), np.uint8)}
        shape = (1, 1, size[1] // 2, size[0] // 2)
        self.outputs = {"labels": np.zeros(shape, np.int32)} if "labels" in gives else {}
        if "depth_m" in gives:
            lengths = {"rotation": 4, "translation": 3, "intrinsics": 4, "restart": 1}
            self.inputs |= {name: np.zeros(length, np.float32) for name, length in lengths.items()}
            self.outputs |= {"depth_m": np.zeros(shape, np.float32), "depth_mask": np.ones(shape, bool)}

    def run(self, keep_state=False):
        time_ms = next(self._times_ms)
        if isinstance(time_ms, BaseException):
            raise time_ms
        self.clock.sleep(time_ms / 1e3)
        red = self.inputs["image"][0, ::2, ::2, 0]
        if "labels" in self.outputs:
            self.outputs["labels"][:] = red % 7
        if "depth_m" in self.outputs:
            self._age = 0 if self.inputs["restart"][0] else self._age + (not keep_state)
            self.translations_m.append(self.inputs["translation"].copy())
            camera = np.linalg.norm(self.inputs["translation"]) + self.inputs["intrinsics"][0] / 10
            self.outputs["depth_m"][:] = self.gain * (red / 8 + camera + self._age)

    def reset(self):
        self._age = 0

    def device_times_ms(self):
        return {}

    def close(self):
        pass


def scripted(*arguments, **options):
    return Pipeline.from_runner(ScriptedRunner(*arguments, **options))


def flight(length, step_m=1.0, rotation_wxyz=(1, 0, 0, 0)):
    motion = np.array(rotation_wxyz, float), np.array([0, 0, step_m])
    camera = np.array([16.0, 16, 16, 12])
    return [Frame(f"{index}.png", "flight", index, IMAGE, *motion, camera) for index in range(length)]
