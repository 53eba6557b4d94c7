"""Choosing the integers and the scales of one INT8 convolution."""

from dataclasses import dataclass

import numpy as np
import torch

from cosem_bench.export.calibrate import Observed

_TINY = 1e-4  # every scale stays a normal FP16 number
_DAMPING = 0.01  # of the mean variance; keeps rounding from relying on inputs that barely vary


@dataclass(frozen=True)
class Grid:
    """real = (integer - zero) x step"""

    step: float
    zero: int
    integers: tuple[int, int] = (0, 255)

    def rounded(self, x: np.ndarray) -> np.ndarray:
        return ((np.rint(x / self.step) + self.zero).clip(*self.integers) - self.zero) * self.step

    @classmethod
    def symmetric(cls, low: float, high: float) -> "Grid":
        return cls(float(np.float16(max(-low / 127, high / 127, _TINY))), 0, (-128, 127))

    @classmethod
    def unsigned(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        step = max((high - low) / 255, _TINY)
        return cls(step, round(-low / step))


def channel_range(extremes: list[np.ndarray]) -> np.ndarray:
    """(2, channels): a typical frame's least and greatest. One wild pixel would waste most of the grid."""
    return np.median(extremes, 0)


def equalising_scales(observed: Observed) -> np.ndarray:
    """What to divide each input channel by, so that channels of unlike range can share one grid.

    The root of the range splits the unevenness equally between the activations and the weights.
    """
    reach = np.abs(channel_range(observed.input_extremes)).max(0)
    scales = np.sqrt(np.maximum(reach, reach.max() * 1e-3 + _TINY))
    return scales / np.exp(np.log(scales).mean())


def round_weights(
    weight: np.ndarray, bias: np.ndarray, observed: Observed, input_scales: np.ndarray, largest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Integers, each output channel's step and the new bias, for inputs divided by `input_scales`.

    Weights are rounded one input at a time, and those not yet rounded make up for the error (GPTQ,
    arXiv 2210.17323). Neighbouring pixels are alike, so most of it cancels. The bias takes what is left.
    """
    assert observed.moments is not None
    scales = torch.from_numpy(np.append(np.repeat(input_scales, 9), 1)).double()
    moments = observed.moments.double() / scales / scales[:, None]
    rest = torch.from_numpy(np.column_stack([weight.reshape(len(weight), -1), bias])).double() * scales
    steps = (rest[:, :-1].abs().amax(1) / largest).clamp(min=_TINY).half().double()

    variance = moments.diagonal() - moments[-1] ** 2 / observed.patches
    moments.diagonal()[:-1].add_(variance.mean() * _DAMPING + 1e-6 * moments.diagonal().mean())
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moments)), upper=True)
    spread = (spread / spread.diagonal()[:, None]).T.contiguous().numpy()

    wanted = (rest / steps[:, None]).T.contiguous().numpy()
    integers, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for column in range(len(wanted)):
        value = wanted[column] - spread[column, :column] @ errors[:column]
        integers[column] = np.rint(value).clip(-largest, largest)
        errors[column] = value - integers[column]
    return integers[:-1].T.reshape(weight.shape).astype(np.int8), steps.numpy(), value * steps.numpy()
