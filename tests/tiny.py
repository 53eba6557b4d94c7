"""A model and flights small enough to export in seconds."""

import torch

from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.model.config import Architecture
from cosem_bench.model.network import CoSemDepth
from tests.writers import write_midair_split

SIZE = (64, 48)


def tiny_model(seed=0, **changes):
    """Untrained, but scaled so that depth is tens of metres and several classes occur."""
    settings = {"encoder_widths": (8, 16), "refiner_widths": (16, 16)} | changes
    model = CoSemDepth(Architecture(**settings)).eval().requires_grad_(False)
    seeded = torch.Generator().manual_seed(seed)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, a=0.1, generator=seeded)
            module.bias.normal_(0, 0.1, generator=seeded)
    for level in model.depth.values():
        level.refiner.convs[-1].weight *= 0.2
        level.refiner.convs[-1].bias[0] -= 2.5
    for level in model.semantic.values():
        # One smooth feature decides between two classes; near-ties among many would fail any rounding.
        last = level.refiner.convs[-1]
        last.weight[2 : model.architecture.classes] = 0
        last.bias[2 : model.architecture.classes] = -10
    return model


def write_tiny_data(root):
    write_midair_split(synthetic_dataset([1, 2], 5, (64, 64), hover=False), root, "train")
    write_midair_split(synthetic_dataset([3, 4], 7, (64, 64), hover=False), root, "test")
    return root
