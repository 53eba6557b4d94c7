import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cosem_bench.model.config import Architecture
from cosem_bench.model.costs import Neighbourhood
from cosem_bench.model.layers import resize
from cosem_bench.model.network import CoSemDepth
from cosem_bench.model.step import Step
from tests import plain
from tests.flying import assert_same, flight, flown, in_pytorch
from tests.tiny import tiny_model

SIX_LEVELS = (16, 32, 64, 96, 128, 192)
sides = st.integers(1, 13)


@pytest.mark.parametrize(
    ("architecture", "published"),
    [
        (Architecture(), 5_202_528),
        (Architecture(classes=0), 3_059_881),
        (Architecture(SIX_LEVELS, classes=0), 4_492_238),
        (Architecture(depth=False), 2_611_495),
        (Architecture(depth=False, classes=12), 2_643_920),
        (Architecture(depth=False, classes=12, self_correlation=True), 2_990_672),
    ],
)
def test_each_family_member_has_the_published_number_of_parameters(architecture, published):
    assert sum(weight.numel() for weight in CoSemDepth(architecture).parameters()) == published


@pytest.mark.parametrize(
    ("size", "exit_level", "changes"),
    [
        ((64, 48), 1, {}),
        ((75, 53), 1, {"encoder_widths": (8, 16, 8, 16)}),
        ((53, 75), 2, {"encoder_widths": (8, 16, 8)}),
        ((64, 48), 1, {"classes": 0}),
        ((61, 47), 1, {"depth": False, "classes": 12, "self_correlation": True}),
    ],
)
def test_the_model_computes_what_the_line_by_line_version_does(size, exit_level, changes):
    model, frames = tiny_model(**changes), flight(size)
    ours, oracle = (
        flown(in_pytorch(kind(model, size, exit_level)), frames) for kind in (Step, plain.PlainStep)
    )
    assert_same(ours, oracle, label_agreement=0.999)


@given(sides, sides, st.sampled_from([1, 2, 4]), st.integers(1, 2))
def test_tiled_neighbourhood_costs_equal_49_shifted_products(height, width, groups, batch):
    features = torch.randn(batch, groups, 3, height, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(Neighbourhood()(features), plain.neighbourhood(features.flatten(1, 2), groups))


@given(sides, sides, st.booleans(), st.booleans())
def test_resizing_follows_tensorflow_1(height, width, odd_height, odd_width):
    x = torch.randn(1, 2, height, width, generator=torch.Generator().manual_seed(0))
    shape = (2 * height - odd_height, 2 * width - odd_width)
    torch.testing.assert_close(resize(x, shape, "linear"), plain.resize_bilinear(x, *shape))
    torch.testing.assert_close(resize(x, shape, "nearest"), plain.resize_nearest(x, *shape))


@pytest.mark.parametrize("floor_m", [0.5, 0.0])
@pytest.mark.parametrize("silent_encoder", [False, True])
@pytest.mark.parametrize("rotation", [(1, 0, 0, 0), (0.5**0.5, 0, 0.5**0.5, 0), (0, 0, 1, 0)])
@pytest.mark.parametrize("translation", [(0, 0, 0), (0, 0, 2), (1e-30, 0, 0), (999, 0, 0)])
def test_no_singular_point_leaves_a_nan_in_the_state(floor_m, silent_encoder, rotation, translation):
    model = tiny_model()
    model.previous_depth_floor_m = floor_m
    if silent_encoder:  # zero variance, and features of zero length
        for weight in model.encoder.parameters():
            weight.zero_()
    step = Step(model, (32, 32))
    image, *_, features1, depth1, features2, depth2 = step.example_inputs()
    # The principal point is a pixel's centre at level 1, and the previous depth equals t_z everywhere.
    camera = [torch.tensor(x, dtype=torch.float32) for x in (rotation, translation, (16, 16, 17, 17), (0,))]
    state = features1, depth1 + translation[2], features2, depth2 + translation[2]
    for _ in range(3):
        outputs = step(image, *camera, *state)
        assert all(output.isfinite().all() for output in outputs)
        state = outputs[3:]


def test_fp16_leaves_the_original_alone_and_keeps_the_state_in_fp32():
    step = Step(tiny_model(), (32, 32))
    half = step.to_fp16()
    assert {weight.dtype for weight in step.parameters()} == {torch.float32}
    assert half.model.encoder["1"].conv.weight.dtype == torch.float16
    assert [x.dtype for x in half(*half.example_inputs())] == [x.dtype for x in step(*step.example_inputs())]
