"""The contract between `Pipeline` and whatever executes a graph.

A graph is one frame's step. Its tensors:

| Name | Direction | Type and shape | In |
|---|---|---|---|
| `image` | in | uint8 (1, H, W, 3), RGB | every graph |
| `rotation`, `translation`, `intrinsics` | in | float32 (4,), (3,), (4,) | recurrent graphs |
| `restart` | in | float32 (1,); 1 on a flight's first frame | recurrent graphs |
| `state_in_NAME`, `state_out_NAME` | in, out | a pair of one type and shape | recurrent graphs |
| `depth_m`, `depth_mask` | out | float32 and bool (1, 1, h, w) | graphs with depth |
| `labels` | out | int32 (1, 1, h, w) | graphs with labels |

Outputs have the size of the last level run; `Pipeline` enlarges them.
"""

from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np

from cosem_bench.formats.result import RunnerInfo

STATE_IN = "state_in_"
STATE_OUT = "state_out_"


class Runner(Protocol):
    info: RunnerInfo

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        """Host buffers of every input but the state, to be filled in place before `run`."""

    @property
    def outputs(self) -> Mapping[str, np.ndarray]:
        """Host buffers of every output but the state. They exist from the start; `run` overwrites them."""

    def run(self, keep_state: bool = False) -> None:
        """Run one step and wait for it. Its new state feeds the next step, unless the old is to be kept."""

    def reset(self) -> None:
        """Zero the state, as it is when the runner opens."""

    def device_times_ms(self) -> Mapping[str, float]:
        """The last run's upload, compute and download by the device's own clock; empty on a CPU."""

    def close(self) -> None:
        """Release everything. Closing twice is harmless."""


def state_pairs(input_names: Iterable[str]) -> dict[str, str]:
    """For each state input, the output that feeds it."""
    return {
        name: STATE_OUT + name.removeprefix(STATE_IN) for name in input_names if name.startswith(STATE_IN)
    }
