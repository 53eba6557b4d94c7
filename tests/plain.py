"""The network written down line by line, with no guard and no trick.

It is the oracle for `cosem_bench.model`, and exported as it stands it is the benchmarks' plain route.
It shares nothing with the model but the weights.
"""

import torch
import torch.nn.functional as F

from cosem_bench.export.trace import quiet_exporter
from cosem_bench.model.step import Step


def act(x):
    return F.leaky_relu(x, 0.1)


def unit(x, groups):
    x = x.unflatten(1, (groups, -1))
    return (x / x.norm(dim=2, keepdim=True)).flatten(1, 2)


def group_mean(x, groups):
    return x.unflatten(1, (groups, -1)).mean(2)


def resize_nearest(x, height, width):
    rows = torch.arange(height, device=x.device) * x.shape[2] // height
    columns = torch.arange(width, device=x.device) * x.shape[3] // width
    return x[:, :, rows][:, :, :, columns]


def resize_bilinear(x, height, width):
    def neighbours(old, new):
        source = torch.arange(new, device=x.device) * old / new
        low = source.floor().long()
        return low, (low + 1).clamp(max=old - 1), source - low

    top, bottom, down = neighbours(x.shape[2], height)
    left, right, across = neighbours(x.shape[3], width)
    x = x[:, :, top] * (1 - down[:, None]) + x[:, :, bottom] * down[:, None]
    return x[:, :, :, left] * (1 - across) + x[:, :, :, right] * across


def sample(image, x, y):
    height, width = image.shape[2:]
    grid = torch.stack([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1)[:, 0]
    return F.grid_sample(image, grid, padding_mode="border", align_corners=True)


def neighbourhood(f, groups):
    height, width = f.shape[2:]
    padded = F.pad(f, (3, 3, 3, 3))
    shifted = [padded[:, :, y : y + height, x : x + width] for y in range(7) for x in range(7)]
    return act(torch.cat([group_mean(f * other, groups) for other in shifted], 1))


def refine(refiner, parts):
    x = torch.cat(parts, 1)
    for conv in refiner.convs[:-1]:
        x = act(conv(x))
    return refiner.convs[-1](x)


def rotation_matrix(quaternion):
    w, x, y, z = quaternion
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )


class PlainStep(Step):
    """Takes and gives the same tensors as `Step`."""

    def forward(self, image, *motion_and_state):
        encoded = self.encode(image.float().permute(0, 3, 1, 2) / 255)
        outputs = [self.labels(encoded)] if self.model.architecture.classes else []
        if self.model.architecture.depth:
            outputs += self.depth(encoded, *motion_and_state)
        return tuple(outputs)

    def encode(self, x):
        encoded = {}
        for level, layer in enumerate(self.model.encoder.values(), 1):
            x = layer.conv(x)
            if level == 1:
                x = (x - x.mean((2, 3), keepdim=True)) / (x.var((2, 3), correction=0, keepdim=True) + 1e-12)
                x = x * (x * x).sum(1, keepdim=True).clamp(min=1e-12).rsqrt()
                x = x * layer.norm.scale + layer.norm.bias
            x = F.pad(act(x), (x.shape[3] % 2, 1, x.shape[2] % 2, 1))
            x = encoded[level] = act(layer.down(x))
        return encoded

    def labels(self, encoded):
        classes, probabilities = self.model.architecture.classes, None
        for level in reversed(self.shapes):
            x = encoded[level]
            height, width = x.shape[2:]
            if probabilities is None:
                probabilities = torch.cat(
                    [x.new_zeros(1, classes - 1, height, width), x.new_ones(1, 1, height, width)], 1
                )
                carried = x.new_zeros(1, 4, height, width)
            else:
                probabilities = resize_nearest(probabilities, height, width)
                carried = resize_nearest(carried, height, width)
            if self.model.architecture.self_correlation:
                seen = neighbourhood(unit(x, 2 ** (level // 2)), 2 ** (level // 2))
            else:
                seen = unit(x, 1)
            refined = refine(self.model.semantic[str(level)].refiner, [probabilities, carried, seen])
            probabilities, carried = refined[:, :classes].softmax(1), refined[:, classes:]
        return probabilities.argmax(1, keepdim=True).int()

    def depth(self, encoded, rotation, translation, intrinsics, restart, *state):
        matrix, (tx, ty, tz) = rotation_matrix(rotation), translation
        new_state, parallax = [], None
        for level in reversed(self.shapes):
            groups, g = 2 ** (level // 2), 2.0 ** (level - 3)
            f = unit(encoded[level], groups)
            height, width = f.shape[2:]
            previous_f, previous_depth = state[2 * (level - self.exit_level) :][:2]
            fx, fy, cx, cy = intrinsics / 2**level

            if parallax is None:
                p0, carried = f.new_ones(1, 1, height, width), f.new_zeros(1, 4, height, width)
            else:
                p0 = 2 * resize_bilinear(parallax, height, width)
                carried = resize_bilinear(carried, height, width)

            u = (torch.arange(width, device=f.device) + 0.5 - cx).expand(1, 1, height, width)
            v = (torch.arange(height, device=f.device)[:, None] + 0.5 - cy).expand(1, 1, height, width)
            rx, ry, a = (row[0] * u / fx + row[1] * v / fy + row[2] for row in matrix)
            qx, qy = fx * rx / a, fy * ry / a
            dx, dy = fx * tx - tz * qx, fy * ty - tz * qy
            n = (dx * dx + dy * dy).sqrt()

            costs, places = [], []
            for s in range(-4, 5):
                p = (p0 + s).clamp(1e-6, 1e6)
                places.append((qx + p * dx / n + cx - 0.5, qy + p * dy / n + cy - 0.5))
                costs.append(group_mean(f * sample(previous_f, *places[-1]), groups))
            sweep = torch.stack(costs, 2).flatten(1, 2)

            m = ((fx * tx - tz * u) ** 2 + (fy * ty - tz * v) ** 2).sqrt()
            m = m / (previous_depth - tz).abs().clamp(min=self.model.previous_depth_floor_m)
            m = sample(m, *places[4])

            parts = [sweep, (g * p0).log(), carried, neighbourhood(f, groups), (g * m).log()]
            refined = refine(self.model.depth[str(level)].refiner, parts)
            parallax, carried = refined[:, :1].clamp(-7, 7).exp() / g, refined[:, 1:]
            depth = (n / parallax - tz) / a
            new_state = [f, torch.where(restart > 0, 1000.0, depth), *new_state]
        return [depth, depth > 0, *new_state]


def export_plain(model, size, path):
    """What `torch.onnx.export` makes of it, at the newest opset that TensorRT samples correctly."""
    step = PlainStep(model, size)
    with quiet_exporter():
        torch.onnx.export(
            step,
            step.example_inputs(),
            path,
            input_names=step.input_names,
            output_names=step.output_names,
            opset_version=18,
            external_data=False,
            verbose=False,
        )
