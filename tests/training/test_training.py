import numpy as np
import pytest
import torch

from cosem_bench.data.synthetic import SyntheticFlight
from cosem_bench.model.config import Architecture
from cosem_bench.model.geometry import Geometry
from cosem_bench.model.weights import load_model
from training import clips, train
from training.loss import log_depth, next_frame_losses
from training.parameters import plain_model, trainable_model

NARROW = Architecture(encoder_widths=(8, 8, 8, 8), refiner_widths=(16, 8))


def total_loss(model, seed=0):
    flight = SyntheticFlight(seed)
    clip = clips.Clip(flight, (32, 32), 1, flight.frame(0, (32, 32)))
    with torch.no_grad():
        return sum(next_frame_losses(model, clip, exit_level=1, with_labels=True).values()).item()


def test_the_saved_form_computes_what_the_trained_form_does():
    torch.manual_seed(0)
    model = trainable_model(NARROW)
    assert total_loss(plain_model(model)) == pytest.approx(total_loss(model), rel=1e-3)


def test_depth_beyond_the_clip_has_the_papers_value_and_still_a_gradient():
    motion = torch.tensor([1.0, 0, 0, 0]), torch.tensor([0.3, 0, 2]), torch.tensor([8.0, 8, 3, 1])
    rays = Geometry({1: (1, 3)})(*motion)[1]
    log_parallax = (rays.gain / (torch.tensor([-1.0, 20, 500]) + 2)).log().requires_grad_()
    value = log_depth(rays.depth_m(log_parallax.exp()), rays)
    value.sum().backward()
    np.testing.assert_allclose(value.detach().flatten(), np.log([0.01, 20, 200]), rtol=1e-5)
    np.testing.assert_allclose(log_parallax.grad.flatten(), -1, rtol=1e-4)


def test_a_short_run_through_every_stage_lowers_the_loss(monkeypatch, tmp_path):
    ticks = iter(range(10_000))
    monkeypatch.setattr(train, "monotonic", lambda: next(ticks))  # a second a step
    monkeypatch.setattr(train, "Architecture", lambda classes: NARROW)
    monkeypatch.setattr(train, "REPORTS", 2)
    monkeypatch.setattr(clips, "SIZES", {(32, 32): 1.0})
    monkeypatch.setattr(torch, "set_flush_denormal", lambda on: None)  # it would outlast the test
    losses = []
    for minutes in (0, 1):
        train.train(tmp_path / "weights.safetensors", minutes, threads=torch.get_num_threads())
        losses.append(total_loss(load_model(tmp_path / "weights.safetensors")))
    assert losses[1] < 0.7 * losses[0]
