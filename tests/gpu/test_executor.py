"""The executor alone. Copies stand in for a network, so it needs nothing but a binding of CUDA."""

from contextlib import closing

import numpy as np
import pytest

from cosem_bench.runtime.cuda import open_device
from cosem_bench.runtime.cuda.executor import Executor, Tensor


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_delay_line_gives_back_the_last_frame_that_was_not_a_hover(dtype, cuda):
    frame = Tensor((1, 3, 101, 103), np.dtype(dtype))
    with closing(Executor(open_device(cuda))) as executor:
        executor.allocate({"new": frame, "state_in_x": frame}, {"old": frame, "state_out_x": frame})

        def compute():
            for target, source in (("state_out_x", "new"), ("old", "state_in_x")):
                executor.device.copy(executor.addresses[target], executor.addresses[source], frame.size_bytes)

        executor.start(compute, runtime="copies", version="1")
        assert executor.info.cuda_graph == (cuda == "cuda-bindings")

        random, expected = np.random.default_rng(0), 0
        for index in range(30):
            if index == 20:
                executor.reset()
                expected = 0
            executor.inputs["new"][:] = sent = random.random(frame.shape).astype(dtype)
            executor.run(keep_state=index % 3 == 2)
            np.testing.assert_array_equal(executor.outputs["old"], expected)
            expected = expected if index % 3 == 2 else sent
            times_ms = executor.device_times_ms()
            assert list(times_ms) == ["upload", "compute", "download"]
            assert min(times_ms.values()) >= 0 and sum(times_ms.values()) > 0
