"""The two cost volumes: features against the previous frame's, and against their own neighbours.

Both take unit features as (B, K, c, h, w), for K groups of c channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosem_bench.model.config import NEIGHBOURHOOD_SIDE, SLOPE, SWEEP_STEPS
from cosem_bench.model.geometry import PARALLAX_UNIT_PX, Rays

_MIN_PARALLAX_PX = 1e-6
_TILE = 4  # a 4 x 4 tile's neighbours fit in 10 x 10, the least traffic of any tile


class Sweep(nn.Module):
    """Costs along the epipolar line, at nine parallaxes around the coarser level's estimate."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.pixel = 2**level / PARALLAX_UNIT_PX

    def forward(
        self, features: Tensor, previous: Tensor, previous_parallax: Tensor, parallax: Tensor, rays: Rays
    ) -> tuple[Tensor, Tensor]:
        """Returns the costs, (B, 9K, h, w), and the previous parallax where the estimate puts each pixel."""
        batch, groups, channels, height, width = features.shape
        middle = SWEEP_STEPS // 2
        steps = torch.arange(-middle, middle + 1, device=features.device).unsqueeze(1) * self.pixel
        # Once for x and once for y, so that the grid is made in the layout in which it is read.
        twice = parallax.reshape(batch, 1, -1).expand(-1, 2, -1).transpose(1, 2).reshape(batch, 1, -1)
        tried = (twice + steps).clamp(min=_MIN_PARALLAX_PX * self.pixel)
        # Clamping to the outer pixels' centres is border padding, and five times faster on a CPU.
        edge = 1 - 1 / torch.where(torch.arange(twice.shape[2], device=twice.device) % 2 == 0, width, height)
        grid = (rays.origin + tried * rays.direction).minimum(edge).maximum(-edge).unflatten(2, (-1, 2))

        samples = _sample(previous, grid).reshape(batch, groups, channels, SWEEP_STEPS, -1)
        costs = (samples * features.reshape(batch, groups, channels, 1, -1)).mean(2)
        warped = _sample(previous_parallax, grid[:, middle : middle + 1])
        return costs.reshape(batch, -1, height, width), warped.reshape(batch, 1, height, width)


def _sample(image: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(image, grid, mode="bilinear", padding_mode="zeros", align_corners=False)


class Neighbourhood(nn.Module):
    """Costs against the 7 x 7 pixels around, as (B, 49K, h, w), ordered by shift and then by group.

    Each tile is multiplied with the window around it, and every pixel's 49 products are picked out
    of that. This is one batched matrix product in place of 49 shifted products and means.
    """

    def forward(self, features: Tensor) -> Tensor:
        batch, groups, channels, height, width = features.shape
        reach, window = NEIGHBOURHOOD_SIDE // 2, _TILE + NEIGHBOURHOOD_SIDE - 1
        rows, columns = -(-height // _TILE), -(-width // _TILE)
        margins = (reach, reach + columns * _TILE - width, reach, reach + rows * _TILE - height)
        padded = F.pad(features.flatten(1, 2), margins)
        stride = padded.shape[3]
        pixels = padded.reshape(batch * groups, channels, -1).transpose(1, 2)

        def lattice(down: int, across: int, row_step: int, column_step: int = 1) -> Tensor:
            index = torch.arange(max(down, across), device=features.device)
            return (index[:down, None] * row_step + index[:across] * column_step).flatten()

        corners = lattice(rows, columns, _TILE * stride, _TILE)[:, None]

        def around_corners(offsets: Tensor) -> Tensor:
            taken = pixels.index_select(1, (corners + offsets).flatten())
            return taken.reshape(-1, len(offsets), channels)

        tiles = around_corners(lattice(_TILE, _TILE, stride) + reach * (stride + 1)) / channels
        products = around_corners(lattice(window, window, stride)) @ tiles.transpose(1, 2)

        in_window = lattice(_TILE, _TILE, window)[:, None] + lattice(
            NEIGHBOURHOOD_SIDE, NEIGHBOURHOOD_SIDE, window
        )
        wanted = in_window * _TILE**2 + lattice(_TILE, _TILE, _TILE)[:, None]
        costs = products.flatten(1).index_select(1, wanted.flatten())
        # Two plain transposes are several times faster than one over seven axes.
        costs = costs.reshape(batch * groups * rows, columns, _TILE, -1).transpose(1, 2)
        costs = costs.reshape(batch, -1, NEIGHBOURHOOD_SIDE**2).transpose(1, 2)
        costs = costs.reshape(batch, -1, rows * _TILE, columns * _TILE)[:, :, :height, :width]
        return F.leaky_relu(costs, SLOPE)
