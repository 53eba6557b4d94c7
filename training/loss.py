"""The paper's loss on one frame of a clip, with thin classes weighted up."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosem_bench.model.config import level_shapes
from cosem_bench.model.geometry import Geometry, Rays
from cosem_bench.model.network import CoSemDepth
from training.clips import Clip

DEPTH_RANGE_M = (0.01, 200.0)
LABEL_LOSS_WEIGHT = 0.1
# Sky, terrain, road, tree, building, pole, wire. Unweighted, it pays to leave wires out.
DEPTH_CLASS_WEIGHTS = torch.tensor([1.0, 1.0, 1.0, 1.5, 1.5, 3.0, 4.0])
LABEL_CLASS_WEIGHTS = torch.tensor([1.0, 1.0, 1.0, 1.5, 1.5, 2.0, 2.0])


def next_frame_losses(model: CoSemDepth, clip: Clip, exit_level: int, with_labels: bool) -> dict[str, Tensor]:
    """Advance the clip a frame. Returns the weighted loss of each decoder at each level that ran."""
    previous, frame = clip.advance()
    motion = (torch.tensor(x).float() for x in (frame.rotation_wxyz, frame.translation_m, frame.intrinsics))
    rays = _geometry(clip.size, model.architecture.levels)(*motion)
    images = torch.from_numpy(np.stack([previous.image, frame.image])).permute(0, 3, 1, 2) / 255

    with torch.autocast("cpu", torch.bfloat16):
        # The previous frame is encoded again, so that matching trains both of its sides.
        both = model.encode(images, exit_level)
        encoded = {level: x[1:] for level, x in both.items()}
        state = model.first_state({level: x[:1] for level, x in both.items()})
        state |= {level: state[level]._replace(depth_m=x) for level, x in clip.depths_m.items()}
        state = model.decode_depth(encoded, state, rays)
        logits = model.decode_labels(encoded) if with_labels else {}
    clip.depths_m = {level: x.depth_m.detach() for level, x in state.items()}

    true_m, labels = torch.tensor(frame.depth_m), torch.tensor(frame.labels).long()
    log_truth, weights = true_m.clamp(*DEPTH_RANGE_M).log(), DEPTH_CLASS_WEIGHTS[labels]
    one_hot = F.one_hot(labels, model.architecture.classes).permute(2, 0, 1)[None].float()
    losses = {}
    for level, x in state.items():
        enlarged = F.interpolate(log_depth(x.depth_m, rays[level]), true_m.shape)
        losses[f"depth{level}"] = 1.28 / 2 ** (level - 1) * ((enlarged - log_truth).abs() * weights).mean()
    for level, scores in logits.items():
        shares = F.avg_pool2d(one_hot, 2**level)
        losses[f"labels{level}"] = LABEL_LOSS_WEIGHT * F.cross_entropy(scores, shares, LABEL_CLASS_WEIGHTS)
    return losses


def log_depth(depth_m: Tensor, rays: Rays) -> Tensor:
    """log(clip(depth)), with the gradient of -log(parallax).

    Its own gradient is zero outside the clip, where a wire mistaken for sky would stay for good,
    and without bound near 0 m. The two agree wherever depth is much more than the camera's step.
    """
    slope = (depth_m * rays.forward + rays.advance_m).clamp(min=1e-3).log()
    return depth_m.detach().clamp(*DEPTH_RANGE_M).log() + (slope - slope.detach())


@cache
def _geometry(size: tuple[int, int], levels: int) -> Geometry:
    return Geometry(dict(enumerate(level_shapes(size, levels), 1)))
