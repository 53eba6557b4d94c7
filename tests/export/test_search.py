from math import hypot

import numpy as np
import pytest
import torch

from cosem_bench.export.calibrate import Observed
from cosem_bench.export.int8 import Layer
from cosem_bench.export.rounding import round_weights
from cosem_bench.export.search import HEADROOM, Flown, Search
from cosem_bench.formats.scores import Check, Parity
from cosem_bench.model.weights import save_model
from cosem_bench.progress import silent
from cosem_bench.workflows.export import export
from cosem_bench.workflows.recipe import Options
from tests.tiny import SIZE, tiny_model

NAMES = [f"{part}.1.refiner.convs.{n}" for part in ("depth", "semantic") for n in range(5)]


def searched(errors, work=None, easy_flight=0):
    """A search in a world where each layer's error, as a share of its limit, adds in squares."""
    work = dict.fromkeys(NAMES, 1000) | (work or {})
    trials = []

    def trial(chosen):
        trials.append(list(chosen))
        depth, labels = (
            hypot(*(errors.get(name, 0.05) for name in chosen if name.startswith("semantic") == semantic))
            for semantic in (False, True)
        )
        checks = [
            Check(limit=limit, status="passed" if used <= 1 else "failed", bound=bound, value=value)
            for limit, used, bound, value in (
                ("depth_rel_diff", depth, 0.03, 0.03 * depth),
                ("label_agreement", labels, 0.99, 1 - 0.01 * labels),
            )
        ]
        parity = Parity(passed=max(depth, labels) <= 1, precision="int8", frames=9, checks=checks)
        return Flown(parity, worst_flight=depth * easy_flight)

    layers = {name: Layer(name, amount, True, 32, None) for name, amount in work.items()}
    return Search(layers, trial, silent).choose(trial, lambda _: True), trials


def kept(quantisation):
    return {layer.name: layer.reason for layer in quantisation.kept}


def test_when_everything_passes_one_flight_is_enough():
    choice, trials = searched({})
    assert len(trials) == 1 and choice.quantisation.arithmetic_pct == pytest.approx(100)


@pytest.mark.parametrize("name", NAMES[::3])
def test_only_the_sensitive_layer_is_kept_and_its_limit_is_named(name):
    choice, _ = searched({name: 2.0})
    limit = "depth_rel_diff" if name.startswith("depth") else "label_agreement"
    assert kept(choice.quantisation) == {name: f"sensitive: alone in INT8 it uses 200% of {limit}"}
    assert choice.parity.passed and choice.quantisation.arithmetic_pct == pytest.approx(90)


def test_of_two_equally_sensitive_layers_the_cheaper_is_kept():
    choice, _ = searched(dict.fromkeys(NAMES[:2], HEADROOM * 0.9), {NAMES[1]: 100})
    assert list(kept(choice.quantisation)) == [NAMES[1]]


def test_no_semantic_layer_is_kept_when_only_depth_is_short_of_room():
    choice, _ = searched({NAMES[0]: 0.7, NAMES[-1]: 0.5}, {NAMES[-1]: 100})
    assert list(kept(choice.quantisation)) == [NAMES[0]]


def test_a_layer_is_kept_if_one_flight_alone_would_fail():
    assert not kept(searched({NAMES[0]: 0.4}, easy_flight=2)[0].quantisation)
    assert list(kept(searched({NAMES[0]: 0.4}, easy_flight=3)[0].quantisation)) == [NAMES[0]]


def test_headroom_is_given_up_before_int8_is():
    choice, _ = searched(dict.fromkeys(NAMES, 0.41))
    assert choice.parity.passed and choice.quantisation.arithmetic_pct == pytest.approx(100)


def test_when_nothing_worth_having_passes_the_failure_is_returned():
    choice, _ = searched(dict.fromkeys(NAMES, 1.5))
    assert not choice.parity.passed and choice.quantisation.arithmetic_pct == pytest.approx(50)


def test_coarse_depth_layers_and_tiny_ones_are_never_tried():
    coarse, tiny = "depth.4.refiner.convs.0", "semantic.5.refiner.convs.5"
    choice, trials = searched({}, {coarse: 1000, tiny: 1, "semantic.4.refiner.convs.0": 1000})
    assert list(kept(choice.quantisation)) == [coarse, tiny] and not {coarse, tiny} & set(trials[0])


def test_rounding_with_error_feedback_beats_rounding_to_nearest():
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(8, 8, 3, padding=1).requires_grad_(False)
    seen, unseen = torch.nn.functional.interpolate(torch.rand(2, 8, 8, 8), (64, 64), mode="bilinear").split(1)
    observed = Observed()
    observed.add(conv, seen, conv(seen))
    weight, bias = conv.weight.numpy(), conv.bias.numpy()
    integers, steps, corrected = round_weights(weight, bias, observed, np.ones(8), 64)
    steps = steps[:, None, None, None]

    def error(weight, bias):
        rounded = torch.conv2d(unseen, torch.tensor(weight).float(), torch.tensor(bias).float(), padding=1)
        return (rounded - conv(unseen)).square().mean().sqrt()

    assert np.abs(integers).max() <= 64
    assert error(integers * steps, corrected) < error(np.rint(weight / steps) * steps, bias) / 1.5


def test_a_layer_made_sensitive_on_purpose_is_found_in_the_closed_loop(tmp_path, tiny_data):
    model = tiny_model(classes=0, refiner_widths=(32,) * 8)
    # A large offset that the next layer takes away again leaves 8 bits nothing for the signal.
    before, layer = model.depth["1"].refiner.convs[1:3]
    before.bias += 300
    layer.weight[:] = layer.weight * 3 * torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
    layer.bias -= 300 * layer.weight.sum((1, 2, 3))
    save_model(model, tmp_path / "w.safetensors")
    options = Options(tmp_path / "w.safetensors", tiny_data, precisions=["int8"], full_size=SIZE)
    entry = export(tmp_path / "out", options, size=SIZE, plans=False).bundle.manifest.graphs["int8-cpu.onnx"]
    sensitive = {name for name, why in kept(entry.quantisation).items() if why.startswith("sensitive")}
    # On a CPU the layer before it rounds the same tensor, as its output.
    assert {"depth.1.refiner.convs.2"} <= sensitive <= {"depth.1.refiner.convs.1", "depth.1.refiner.convs.2"}
    assert entry.parity.passed
