"""Co-SemDepth (arXiv 2503.17982), and with one decoder alone, M4Depth and M4Semantic.

Level 1 is the finest, at half the input size. Both decoders run from the coarsest level to the finest.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosem_bench.model.config import (
    CARRIED,
    NEIGHBOURHOOD_SIDE,
    PREVIOUS_DEPTH_FLOOR_M,
    SWEEP_STEPS,
    Architecture,
    groups_at,
)
from cosem_bench.model.costs import Neighbourhood, Sweep
from cosem_bench.model.geometry import Rays
from cosem_bench.model.layers import EncoderLevel, Refiner, resize, unit

FIRST_DEPTH_M = 1000.0  # what a flight's first frame leaves in the state
_MAX_LOG_PARALLAX = 7.0
_MIN_FLOOR_M = 1e-6  # keeps the division finite when the floor is switched off


class LevelState(NamedTuple):
    """What a depth level remembers of the previous frame."""

    features: Tensor  # (B, C, h, w), of unit length within each group
    depth_m: Tensor  # (B, 1, h, w), planar; unclipped, and can be negative


def grouped(features: Tensor, groups: int) -> Tensor:
    """(B, C, h, w) to unit features in groups, (B, K, C / K, h, w), in FP32."""
    return unit(features.float().unflatten(1, (groups, -1)), 2)


class DepthLevel(nn.Module):
    def __init__(self, level: int, refiner_widths: tuple[int, ...]) -> None:
        super().__init__()
        self.groups = groups_at(level)
        self.sweep = Sweep(level)
        self.neighbourhood = Neighbourhood()
        costs = (SWEEP_STEPS + NEIGHBOURHOOD_SIDE**2) * self.groups
        self.refiner = Refiner(costs + CARRIED + 2, refiner_widths, 1 + CARRIED)

    def forward(
        self, encoded: Tensor, coarser: Tensor | None, previous: LevelState, rays: Rays, floor_m: float
    ) -> tuple[Tensor, LevelState]:
        """Returns [parallax, carried channels] for the next finer level, and the new state."""
        batch, _, height, width = encoded.shape
        features = grouped(encoded, self.groups)
        if coarser is None:
            parallax = features.new_full((batch, 1, height, width), self.sweep.pixel)
            carried = features.new_zeros((batch, CARRIED, height, width))
        else:
            parallax, carried = resize(coarser, (height, width), "linear").split([1, CARRIED], 1)

        ahead_m = (previous.depth_m - rays.advance_m).abs().clamp(min=max(floor_m, _MIN_FLOOR_M))
        sweep, warped = self.sweep(features, previous.features, rays.previous_gain / ahead_m, parallax, rays)
        neighbourhood = self.neighbourhood(features.to(self.refiner.dtype))

        refined = self.refiner([sweep, parallax.log(), carried, neighbourhood, warped.log()])
        log_parallax, carried = refined.split([1, CARRIED], 1)
        parallax = log_parallax.clamp(-_MAX_LOG_PARALLAX, _MAX_LOG_PARALLAX).exp()
        return torch.cat([parallax, carried], 1), LevelState(features.flatten(1, 2), rays.depth_m(parallax))


class SemanticLevel(nn.Module):
    def __init__(self, level: int, architecture: Architecture) -> None:
        super().__init__()
        self.classes = architecture.classes
        self.groups = groups_at(level) if architecture.self_correlation else 1
        self.neighbourhood = Neighbourhood() if architecture.self_correlation else None
        seen = architecture.encoder_widths[level - 1]
        if architecture.self_correlation:
            seen = NEIGHBOURHOOD_SIDE**2 * self.groups
        handed_on = self.classes + CARRIED
        self.refiner = Refiner(handed_on + seen, architecture.refiner_widths, handed_on)

    def forward(self, encoded: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns [probabilities, carried channels] for the next finer level, and the logits."""
        batch, _, height, width = encoded.shape
        features = grouped(encoded, self.groups).to(self.refiner.dtype)
        seen = features.flatten(1, 2) if self.neighbourhood is None else self.neighbourhood(features)
        if coarser is None:
            last_class = torch.arange(self.classes + CARRIED, device=seen.device) == self.classes - 1
            prior = last_class.to(seen.dtype).reshape(1, -1, 1, 1).expand(batch, -1, height, width)
        else:
            prior = resize(coarser.to(seen.dtype), (height, width), "nearest")
        logits, carried = self.refiner([prior, seen]).split([self.classes, CARRIED], 1)
        return torch.cat([F.softmax(logits, 1), carried], 1), logits


class CoSemDepth(nn.Module):
    """The layers. `Step` joins the three methods into one frame; training calls them on batches."""

    def __init__(self, architecture: Architecture, floor_m: float = PREVIOUS_DEPTH_FLOOR_M) -> None:
        super().__init__()
        self.architecture = architecture
        self.previous_depth_floor_m = floor_m
        levels = range(1, architecture.levels + 1)
        widths = zip(levels, pairwise((3, *architecture.encoder_widths)), strict=True)
        self.encoder = nn.ModuleDict({str(n): EncoderLevel(*pair, normalised=n == 1) for n, pair in widths})
        self.depth = nn.ModuleDict(
            {str(n): DepthLevel(n, architecture.refiner_widths) for n in levels if architecture.depth}
        )
        self.semantic = nn.ModuleDict(
            {str(n): SemanticLevel(n, architecture) for n in levels if architecture.classes}
        )

    def encode(self, image: Tensor, exit_level: int = 1) -> dict[int, Tensor]:
        """(B, 3, H, W) RGB in 0 to 1, to the features of each level that the decoders will run."""
        encoded = {}
        for level, layer in enumerate(self.encoder.values(), 1):
            image = encoded[level] = layer(image)
        return {level: encoded[level] for level in reversed(encoded) if level >= exit_level}

    def first_state(self, encoded: dict[int, Tensor]) -> dict[int, LevelState]:
        """The state after a flight's first frame."""
        return {
            level: LevelState(
                grouped(x, groups_at(level)).flatten(1, 2), torch.full_like(x[:, :1].float(), FIRST_DEPTH_M)
            )
            for level, x in encoded.items()
        }

    def decode_depth(
        self, encoded: dict[int, Tensor], previous: dict[int, LevelState], rays: dict[int, Rays]
    ) -> dict[int, LevelState]:
        """The new state by level, which holds this frame's depth. `rays` comes from `Geometry`."""
        state, coarser = {}, None
        for level, x in encoded.items():
            coarser, state[level] = self.depth[str(level)](
                x, coarser, previous[level], rays[level], self.previous_depth_floor_m
            )
        return state

    def decode_labels(self, encoded: dict[int, Tensor]) -> dict[int, Tensor]:
        """Logits by level, (B, classes, h, w)."""
        logits, coarser = {}, None
        for level, x in encoded.items():
            coarser, logits[level] = self.semantic[str(level)](x, coarser)
        return logits
