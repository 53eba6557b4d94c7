"""Training clips, rendered as they are needed, so that no frame is ever seen twice."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from cosem_bench.data.frames import Frame
from cosem_bench.data.synthetic import SyntheticFlight
from cosem_bench.data.synthetic.flights import FIRST_TRAINING_SEED

# The share of clips at each width and height. Parallax in pixels grows with the size, so it must vary.
SIZES = {(256, 256): 0.52, (192, 192): 0.26, (384, 384): 0.05, (384, 224): 0.07, (128, 128): 0.1}
SHORTEST, LONGEST = 2, 10  # frames


@dataclass
class Clip:
    """A stretch of one flight, and the depth that the model gave for its latest frame."""

    flight: SyntheticFlight
    size: tuple[int, int]
    last_index: int
    frame: Frame
    depths_m: dict[int, Tensor] = field(default_factory=dict)  # by level; empty on the first frame

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Clip":
        flight = SyntheticFlight(FIRST_TRAINING_SEED + int(rng.integers(2**31)))
        size = list(SIZES)[rng.choice(len(SIZES), p=list(SIZES.values()))]
        return cls(flight, size, int(rng.integers(SHORTEST - 1, LONGEST)), flight.frame(0, size))

    @property
    def ended(self) -> bool:
        return self.frame.index == self.last_index

    def advance(self) -> tuple[Frame, Frame]:
        """The previous frame and the new one."""
        previous, self.frame = self.frame, self.flight.frame(self.frame.index + 1, self.size)
        return previous, self.frame
