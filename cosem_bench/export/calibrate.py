"""What each convolution sees while the reference flies on its own state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_PATCHES_PER_FRAME = 768


@dataclass
class Observed:
    """One convolution's inputs and outputs. Extremes are (2, channels) for each frame: least, greatest."""

    input_extremes: list[np.ndarray] = field(default_factory=list)
    output_extremes: list[np.ndarray] = field(default_factory=list)
    pixels: list[np.ndarray] = field(default_factory=list)  # (patches, channels): their centres
    patches: int = 0
    moments: Tensor | None = None  # sum of p p^T, for 3 x 3 input patches p with a 1 appended

    def add(self, conv: nn.Conv2d, seen: Tensor, given: Tensor) -> None:
        for extremes, x in ((self.input_extremes, seen), (self.output_extremes, given)):
            extremes.append(torch.stack([x.amin((0, 2, 3)), x.amax((0, 2, 3))]).numpy())

        seeded = torch.Generator().manual_seed(self.patches)
        rows, columns = (
            torch.randint(side, (_PATCHES_PER_FRAME, 1), generator=seeded) * conv.stride[0] + torch.arange(3)
            for side in given.shape[2:]
        )
        padded = F.pad(seen, (int(conv.padding[0]),) * 4)[0]  # with its batch axis, it stays channels-last
        patches = padded.permute(1, 2, 0)[rows[:, :, None], columns[:, None]]
        self.pixels.append(patches[:, 1, 1].clone().numpy())
        patches = F.pad(patches.permute(0, 3, 1, 2).flatten(1), (0, 1), value=1)
        product = patches.T @ patches
        self.moments = product if self.moments is None else self.moments + product
        self.patches += _PATCHES_PER_FRAME


class Observer:
    """Watches a model's convolutions. After each step, `settle` says whether it counts."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        self.observed = {name: Observed() for name in names}
        self._convs = {model.get_submodule(name): name for name in names}
        self._pending: list[tuple[nn.Conv2d, Tensor, Tensor]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        def note(conv: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            assert isinstance(conv, nn.Conv2d)
            self._pending.append((conv, inputs[0], output))

        hooks = [conv.register_forward_hook(note) for conv in self._convs]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def settle(self, depth_valid: bool) -> None:
        """On a first or hovering frame the depth decoder works on nonsense, which must set no range."""
        for conv, seen, given in self._pending:
            name = self._convs[conv]
            if depth_valid or not name.startswith("depth."):
                self.observed[name].add(conv, seen, given)
        self._pending.clear()
