"""INT8-like rounding while training, so that the weights do not come to rely on the last bits."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosem_bench.model.network import CoSemDepth

ROUNDED_LEVELS = (1, 2)  # where nearly all the arithmetic is, and so what is worth quantising
_INPUT_STEPS, _KERNEL_STEPS = 100, 63  # on each side of zero


def round_depth_refiners(model: CoSemDepth) -> None:
    for level in ROUNDED_LEVELS:
        *hidden, _ = (x for x in model.depth[str(level)].modules() if isinstance(x, nn.Conv2d))
        for conv in hidden:
            conv.forward = partial(_rounded_convolution, conv)  # type: ignore[method-assign]


def _rounded_convolution(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Half of each channel's range, on a log scale, is moved into the kernel before both are rounded."""
    kernel = conv.weight
    with torch.no_grad():
        scale = x.abs().amax((0, 2, 3), keepdim=True).clamp(min=1e-6).sqrt()
        input_step = scale * (scale.max() / _INPUT_STEPS)
        kernel_step = (kernel * scale).abs().amax((1, 2, 3), keepdim=True) / (_KERNEL_STEPS * scale)
    return F.conv2d(_rounded(x, input_step), _rounded(kernel, kernel_step), conv.bias, padding=1)


def _rounded(x: Tensor, step: Tensor) -> Tensor:
    """The gradient passes as if nothing had been rounded."""
    rounded = x.clone()
    rounded.detach().div_(step).round_().mul_(step)
    return rounded
