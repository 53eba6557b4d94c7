"""Where each pixel would be in the previous frame, worked out for all levels at once.

Camera axes are x right, y down, z forward, and P_previous = R P_current + t. Parallax is kept in
one unit at every level, `PARALLAX_UNIT_PX` input pixels, which is the unit that the refiners see.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

PARALLAX_UNIT_PX = 8
_MIN_FORWARD = 1e-3  # a ray at right angles to the previous camera's axis has no pixel there
_MIN_SQUARED_LENGTH = 1e-12  # lengths vanish in a hover and at the focus of expansion


class Rays(NamedTuple):
    """One level's geometry. Grid coordinates run from -1 to 1 across the image's outer edges."""

    origin: Tensor  # (B, 1, h w 2): x, y of where a point at infinity was, in grid coordinates
    direction: Tensor  # (B, 1, h w 2): how that moves with one unit of parallax
    gain: Tensor  # (B, 1, h, w): parallax x (depth x forward + t_z)
    forward: Tensor  # (B, 1, h, w): the rotated ray's z
    previous_gain: Tensor  # (B, 1, h, w): the gain without rotation
    advance_m: Tensor  # (B, 1, 1, 1): t_z

    def depth_m(self, parallax: Tensor) -> Tensor:
        return (self.gain / parallax - self.advance_m) / self.forward

    def can_see_depth(self, level: int) -> Tensor:
        """False within a pixel of the focus of expansion, and for rays behind the previous camera."""
        one_pixel = self.advance_m.abs() * (2**level / PARALLAX_UNIT_PX)
        return (self.gain > one_pixel.clamp(min=1e-5)) & (self.forward > _MIN_FORWARD)


class Geometry(nn.Module):
    centres_px: Tensor
    to_grid: Tensor
    products: Tensor

    def __init__(self, shapes: dict[int, tuple[int, int]]) -> None:
        """`shapes` gives (height, width) by level."""
        super().__init__()
        self.shapes = shapes
        centres, to_grid = [], []
        for level, (height, width) in shapes.items():
            pixels = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
            centres.append((torch.stack(pixels).flatten(1) + 0.5) * 2**level)
            to_grid.append(2 / (torch.tensor([[width], [height]]) * 2**level).expand(2, height * width))
        self.register_buffer("centres_px", torch.cat(centres, 1), persistent=False)
        self.register_buffer("to_grid", torch.cat(to_grid, 1), persistent=False)
        self.register_buffer("products", _quaternion_products(), persistent=False)

    def forward(self, rotation_wxyz: Tensor, translation_m: Tensor, intrinsics: Tensor) -> dict[int, Rays]:
        """Takes (B, 4), (B, 3) and (B, 4), or one camera's without the batch axis."""
        # No matrix product here: a GPU may round those to TF32, a tenth of a pixel.
        pairs = rotation_wxyz.reshape(-1, 4, 1) * rotation_wxyz.reshape(-1, 1, 4)
        columns = (self.products * pairs.reshape(-1, 1, 1, 16)).sum(3).split(1, 2)
        focal, centre = intrinsics.reshape(-1, 4, 1).split(2, 1)
        sideways, advance = translation_m.reshape(-1, 3, 1).split([2, 1], 1)

        offset = self.centres_px - centre
        x, y = (offset / focal).split(1, 1)
        rotated, forward = (columns[0] * x + columns[1] * y + columns[2]).split([2, 1], 1)
        forward = forward.clamp(min=_MIN_FORWARD)
        at_infinity = rotated * focal / forward

        shift, pull = focal * sideways / PARALLAX_UNIT_PX, advance / PARALLAX_UNIT_PX
        flow = shift - pull * at_infinity
        gain = _length(flow)
        origin = (at_infinity + centre) * self.to_grid - 1
        direction = flow / gain * (self.to_grid * PARALLAX_UNIT_PX)

        lines = [self._by_level(xy.transpose(1, 2).reshape(len(xy), 1, -1), 2) for xy in (origin, direction)]
        maps = [self._by_level(flat) for flat in (gain, forward, _length(shift - pull * offset))]
        advance = advance.unsqueeze(3)
        return {
            level: Rays._make(
                [*(line[i] for line in lines), *(flat[i].unflatten(2, shape) for flat in maps), advance]
            )
            for i, (level, shape) in enumerate(self.shapes.items())
        }

    def _by_level(self, pixels: Tensor, each: int = 1) -> Sequence[Tensor]:
        return pixels.split([each * height * width for height, width in self.shapes.values()], -1)


def _length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(1, keepdim=True).clamp(min=_MIN_SQUARED_LENGTH).sqrt()


def _quaternion_products() -> Tensor:
    """(3, 3, 16): each entry of a rotation matrix as a weighted sum of the products q_i q_j."""
    ww, wx, wy, wz, _, xx, xy, xz, _, _, yy, yz, _, _, _, zz = torch.eye(16)
    rows = (
        (ww + xx - yy - zz, 2 * (xy - wz), 2 * (xz + wy)),
        (2 * (xy + wz), ww - xx + yy - zz, 2 * (yz - wx)),
        (2 * (xz - wy), 2 * (yz + wx), ww - xx - yy + zz),
    )
    return torch.stack([torch.stack(row) for row in rows])
