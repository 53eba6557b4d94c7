"""One frame at a fixed size, with explicit state: what is exported, and what the PyTorch runners run."""

import copy

import torch
from torch import Tensor, nn

from cosem_bench.model.config import check_variant, level_shapes
from cosem_bench.model.geometry import Geometry
from cosem_bench.model.network import FIRST_DEPTH_M, CoSemDepth, LevelState


class Step(nn.Module):
    """`forward` takes the tensors of `input_names` in order, and returns those of `output_names`."""

    def __init__(self, model: CoSemDepth, size: tuple[int, int], exit_level: int = 1) -> None:
        super().__init__()
        architecture = model.architecture
        check_variant(size, exit_level, architecture.levels)
        self.model, self.size, self.exit_level = model, size, exit_level
        self.shapes = dict(list(enumerate(level_shapes(size, architecture.levels), 1))[exit_level - 1 :])
        self.geometry = Geometry(self.shapes) if architecture.depth else None

        self.input_names, self.output_names = ["image"], ["labels"] if architecture.classes else []
        if architecture.depth:
            state = [f"{part}{level}" for level in self.shapes for part in ("features", "depth")]
            self.input_names += ["rotation", "translation", "intrinsics", "restart"]
            self.input_names += [f"state_in_{name}" for name in state]
            self.output_names += ["depth_m", "depth_mask", *(f"state_out_{name}" for name in state)]
        self.eval()

    def example_inputs(self) -> tuple[Tensor, ...]:
        """A black first frame and a zero state."""
        width, height = self.size
        inputs = [torch.zeros(1, height, width, 3, dtype=torch.uint8)]
        if self.geometry is not None:
            camera = [1.0, 0, 0, 0], [0.0, 0, 1], [width / 2, width / 2, width / 2, height / 2], [1.0]
            inputs += map(torch.tensor, camera)
            for level, shape in self.shapes.items():
                channels = self.model.architecture.encoder_widths[level - 1]
                inputs += [torch.zeros(1, channels, *shape), torch.zeros(1, 1, *shape)]
        device = next(self.parameters()).device
        return tuple(tensor.to(device) for tensor in inputs)

    def to_fp16(self) -> "Step":
        """A copy whose convolutions and neighbourhood costs are FP16.

        Geometry, sampling, normalisation, log and exp stay in FP32, and so does the state.
        """
        half = copy.deepcopy(self)
        for module in half.modules():
            if isinstance(module, nn.Conv2d):
                module.half()
        return half

    def forward(self, image: Tensor, *motion_and_state: Tensor) -> tuple[Tensor, ...]:
        # TensorRT takes uint8 only as far as a cast.
        encoded = self.model.encode(image.float().permute(0, 3, 1, 2) / 255, self.exit_level)
        outputs = []
        if self.model.architecture.classes:
            logits = self.model.decode_labels(encoded)[self.exit_level]
            outputs.append(logits.argmax(1, keepdim=True).int())
        if self.geometry is not None:
            rotation, translation, intrinsics, restart, *flat = motion_and_state
            previous = dict(zip(self.shapes, map(LevelState, flat[::2], flat[1::2]), strict=True))
            rays = self.geometry(rotation, translation, intrinsics)
            state = self.model.decode_depth(encoded, previous, rays)

            depth_m = state[self.exit_level].depth_m
            outputs += [depth_m, (depth_m > 0) & rays[self.exit_level].can_see_depth(self.exit_level)]
            # Selecting, not multiplying, so that a restart also clears a NaN.
            first = restart.reshape(1, 1, 1, 1) > 0
            for level in self.shapes:
                outputs += [state[level].features, torch.where(first, FIRST_DEPTH_M, state[level].depth_m)]
        return tuple(outputs)
