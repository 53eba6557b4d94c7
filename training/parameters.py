"""The model as the optimiser sees it: kernels as matrices, with the refiners' faint inputs amplified."""

from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from cosem_bench.model.config import CARRIED, NEIGHBOURHOOD_SIDE, SLOPE, SWEEP_STEPS, Architecture, groups_at
from cosem_bench.model.network import CoSemDepth, SemanticLevel

_COMMON_COST_REMOVED = 0.9  # costs all lie near one value; what tells them apart is the signal


class Kernel(nn.Module):
    """A matrix (outputs, 9 x inputs) to a channels-last kernel, its inputs mixed by `mixing`."""

    def __init__(self, mixing: Tensor | None) -> None:
        super().__init__()
        self.mixing = mixing

    def forward(self, matrix: Tensor) -> Tensor:
        taps = matrix.unflatten(1, (3, 3, -1))
        if self.mixing is not None:
            with torch.autocast("cpu", enabled=False):
                taps = taps @ self.mixing
        return taps.permute(0, 3, 1, 2)

    def right_inverse(self, kernel: Tensor) -> Tensor:
        """The kernel's initial values become the matrix's, unmixed."""
        return kernel.permute(0, 2, 3, 1).flatten(1).clone()


def trainable_model(architecture: Architecture) -> CoSemDepth:
    model = CoSemDepth(architecture)
    mixings = {}
    for level, width in enumerate(architecture.encoder_widths, 1):
        mixings[f"depth.{level}.refiner.convs.0"] = _depth_mixing(width, groups_at(level))
        gains = [1.0] * (architecture.classes + CARRIED) + [width**0.5] * width
        mixings[f"semantic.{level}.refiner.convs.0"] = torch.diag(torch.tensor(gains))
    for name, conv in list(model.named_modules()):
        if isinstance(conv, nn.Conv2d) and conv.bias is not None:
            nn.init.kaiming_normal_(conv.weight, SLOPE)
            nn.init.zeros_(conv.bias)
            if name.endswith(f"convs.{len(architecture.refiner_widths)}"):
                conv.weight.data *= 0.1
            parametrize.register_parametrization(conv, "weight", Kernel(mixings.get(name)), unsafe=True)
    return model


def plain_model(trainable: CoSemDepth) -> CoSemDepth:
    """The same network with ordinary kernels."""
    model = CoSemDepth(trainable.architecture)
    model.load_state_dict({name: attrgetter(name)(trainable) for name in model.state_dict()})
    return model


def inherit(decoder: nn.ModuleDict, level: int) -> None:
    """Start a level's refiner from the next coarser one's, which has learned nearly the same job."""
    finer, coarser = decoder[str(level)], dict(decoder[str(level + 1)].named_parameters())
    for name, own in finer.named_parameters():
        theirs = coarser[name].data
        if own.shape == theirs.shape:
            own.data.copy_(theirs)
            continue
        own_taps, their_taps = own.data.unflatten(1, (9, -1)), theirs.unflatten(1, (9, -1))
        if isinstance(finer, SemanticLevel):  # predictions mean the same at both levels; features do not
            handed_on = finer.classes + CARRIED
            own_taps[:, :, :handed_on] = their_taps[:, :, :handed_on]
            own_taps[:, :, handed_on:] *= 0.3
        else:  # level 2's two groups of costs become level 1's one
            sweep, middle, near, last = their_taps.split(_depth_inputs(groups=2), 2)
            sweep, near = sweep.unflatten(2, (2, -1)).sum(2), near.unflatten(2, (-1, 2)).sum(3)
            own_taps.copy_(torch.cat([sweep, middle, near, last], 2))


def _depth_inputs(groups: int) -> list[int]:
    """Channels of the sweep, of the coarser level, of the neighbourhood and of the previous parallax."""
    return [SWEEP_STEPS * groups, 1 + CARRIED, NEIGHBOURHOOD_SIDE**2 * groups, 1]


def _depth_mixing(width: int, groups: int) -> Tensor:
    """A cost is a cosine divided by the channels in its group, which this gain undoes."""
    sweep, middle, near, last = (torch.eye(count) for count in _depth_inputs(groups))
    sweep, near = ((eye - _COMMON_COST_REMOVED / len(eye)) * (width / groups) for eye in (sweep, near))
    middle[0, 0] = 2.0
    return torch.block_diag(4 * sweep, middle, 2 * near, last)
