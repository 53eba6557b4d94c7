"""The learned building blocks, and the two resizing rules that PyTorch lacks.

Convolutions run in the type of their weights. Everything that leaves them is FP32.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosem_bench.model.config import SLOPE

EPSILON = 1e-12


def unit(x: Tensor, dim: int) -> Tensor:
    """Scale to length 1 along an axis. A zero vector stays zero."""
    return x / (x * x).sum(dim, keepdim=True).clamp(min=EPSILON).sqrt()


def resize(x: Tensor, shape: tuple[int, int], mode: str) -> Tensor:
    """TensorFlow 1's "linear" or "nearest" resize: source = target x in / out, clamped at the far edge."""
    if torch.onnx.is_in_onnx_export():
        return torch.onnx.ops.symbolic(
            "Resize",
            (x, None, None, torch.tensor([*x.shape[:2], *shape])),
            {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            dtype=x.dtype,
            shape=(*x.shape[:2], *shape),
            version=18,
        )
    for dim, new in zip((2, 3), shape, strict=True):
        old = x.shape[dim]
        source = torch.arange(new, device=x.device) * old
        low = x.index_select(dim, source // new)
        if mode == "linear":
            high = x.index_select(dim, (source // new + 1).clamp(max=old - 1))
            low = low + (high - low) * (source % new / new).reshape(-1, *[1] * (3 - dim))
        x = low
    return x


class DomainNorm(nn.Module):
    """Removes the image's own brightness and contrast. It divides by the variance, not by its root."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1, channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean((2, 3), keepdim=True)
        variance = (centred * centred).mean((2, 3), keepdim=True)
        # A floor, since graph optimisers drop the addition of so small a number.
        return unit(centred / variance.clamp(min=EPSILON), 1) * self.scale + self.bias


class EncoderLevel(nn.Module):
    def __init__(self, inputs: int, width: int, normalised: bool) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, width, 3, padding=1)
        self.norm = DomainNorm(width) if normalised else None
        self.down = nn.Conv2d(width, width, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x.to(self.conv.weight.dtype))
        if self.norm is not None:
            x = self.norm(x.float())
        x = F.leaky_relu(x, SLOPE).to(self.down.weight.dtype)
        x = F.pad(x, (x.shape[3] % 2, 1, x.shape[2] % 2, 1))  # TensorFlow's SAME
        return F.leaky_relu(self.down(x), SLOPE)


class Refiner(nn.Module):
    def __init__(self, inputs: int, widths: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(before, after, 3, padding=1) for before, after in pairwise((inputs, *widths, outputs))
        )

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def forward(self, parts: list[Tensor]) -> Tensor:
        x = torch.cat([part.to(self.dtype) for part in parts], 1)
        *hidden, last = self.convs
        for conv in hidden:
            x = F.leaky_relu(conv(x), SLOPE)
        return last(x).float()
