import csv
import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from cosem_bench import InputError
from cosem_bench.model.config import Architecture
from cosem_bench.model.tensorflow_checkpoint import find_index
from cosem_bench.model.weights import load_model, save_model, weights_sha256
from tests.tiny import tiny_model


@pytest.mark.parametrize(
    "changes",
    [{}, {"classes": 0}, {"depth": False}, {"depth": False, "classes": 12, "self_correlation": True}],
)
def test_the_architecture_is_read_from_the_shapes(tmp_path, changes):
    model = tiny_model(**changes)
    save_model(model, tmp_path / "w.safetensors")
    loaded = load_model(tmp_path / "w.safetensors")
    assert loaded.architecture == model.architecture
    assert weights_sha256(loaded) == weights_sha256(model) != weights_sha256(tiny_model(1, **changes))


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda tensors: tensors,
        lambda tensors: {"epoch": 3, "state_dict": tensors},
        lambda tensors: {"model": {f"module.{name}": x for name, x in tensors.items()}},
    ],
)
def test_state_dicts_load_as_training_loops_save_them(tmp_path, wrapped):
    torch.save(wrapped(tiny_model().state_dict()), tmp_path / "w.pt")
    assert weights_sha256(load_model(tmp_path / "w.pt")) == weights_sha256(tiny_model())


def test_a_pickle_that_holds_code_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weights": MakesAFolder()}, tmp_path / "w.pt")
    with pytest.raises(InputError, match="more than tensors"):
        load_model(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda _: b"", lambda _: b"<html>"])
def test_a_damaged_file_is_named(tmp_path, name, damage):
    path = tmp_path / name
    (torch.save if name == "w.pt" else safetensors.torch.save_file)(tiny_model().state_dict(), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load_model(path)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("depth.2.refiner.convs.1.bias", None, "convs.1.bias is missing"),
        ("encoder.1.conv.weight", None, "does not hold Co-SemDepth"),
        ("encoder.1.conv.weight", torch.zeros(()), "does not hold Co-SemDepth"),
        ("encoder.2.down.weight", torch.zeros(16, 16, 5, 5), r"has shape \(16, 16, 5, 5\)"),
        ("encoder.2.down.bias", torch.full((16,), torch.nan), "NaN or infinity"),
        ("head.weight", torch.zeros(1), "belongs to no layer"),
    ],
)
def test_wrong_tensors_are_named(tmp_path, name, value, cause):
    tensors = tiny_model().state_dict() | {name: value}
    torch.save({name: x for name, x in tensors.items() if x is not None}, tmp_path / "w.pt")
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "w.pt")


def test_a_checkpoint_is_found_by_any_of_its_names(tmp_path):
    for name in ("best/cp-0002", "best/cp-0010", "train/cp-0011"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.ckpt.index").touch()
    prefix = tmp_path / "best/cp-0002.ckpt"
    with pytest.raises(InputError, match="several checkpoints"):
        find_index(tmp_path)
    (tmp_path / "best/checkpoint").write_text('model_checkpoint_path: "/elsewhere/best/cp-0002.ckpt"\n')
    index = prefix.with_suffix(".ckpt.index")
    for path in (tmp_path, prefix.parent, prefix, index, prefix.with_suffix(".ckpt.data-00000-of-00001")):
        assert find_index(path) == index


def test_a_real_m4depth_index_with_optimiser_slots_loads_as_m4depth(samples, tmp_path):
    tf = pytest.importorskip("tensorflow")
    with (samples / "m4depth-index/variables.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["dtype"] != "string"]
    rng = np.random.default_rng(0)
    arrays = {
        row["key"]: np.asarray(rng.normal(size=[int(n) for n in row["shape"].split("x") if n]), row["dtype"])
        for row in rows
    }
    names = list(arrays)
    prefix = str(tmp_path / "cp-0071.ckpt")
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=[*arrays.values()]
    )

    model = load_model(tmp_path)
    assert model.architecture == Architecture((16, 32, 64, 96, 128, 192), classes=0)
    assert model.architecture.name == "M4Depth"
    kernel = arrays["d_estimator/levels/5/disp_refiner/est_d_conv_layers/0/kernel/.ATTRIBUTES/VARIABLE_VALUE"]
    assert model.depth["6"].refiner.convs[3].weight[5, 7, 0, 2] == kernel[0, 2, 7, 5]


@pytest.mark.parametrize("part", ["*.index", "*.data-*"])
@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_cut_checkpoint_gives_one_message(samples, tmp_path, cli, tiny_data, part, kept):
    shutil.copytree(samples / "conformance/checkpoint/best", tmp_path / "best", copy_function=shutil.copyfile)
    (tmp_path / "best").chmod(0o755)
    [path] = (tmp_path / "best").glob(part)
    if kept is None:
        path.unlink()
    else:
        os.truncate(path, int(path.stat().st_size * kept))
    done = cli("export", "--weights", tmp_path, "--data", tiny_data, "--out", tmp_path / "out")
    assert done.code == 2
    assert done.err.splitlines()[-1].startswith("Error: ") and str(tmp_path) in done.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()
