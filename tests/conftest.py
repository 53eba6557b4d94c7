import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The folder of real sample files, whose licences keep them out of the repository."""
    folder = os.environ.get("COSEM_BENCH_TEST_DATA")
    if not folder:
        pytest.skip("COSEM_BENCH_TEST_DATA does not name the folder of sample files")
    return Path(folder).resolve()


@pytest.fixture
def cli(monkeypatch, capfd):
    """Run `cosem-bench` in this process. An exception that would be a traceback fails the test."""
    from cosem_bench.cli.app import main

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["cosem-bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    pytest.importorskip("torch")
    from cosem_bench.model.weights import save_model
    from tests.tiny import tiny_model

    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_model(tiny_model(), path)
    return path


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Synthetic flights in Mid-Air's encodings, with split/train and split/test."""
    pytest.importorskip("torch")
    from tests.tiny import write_tiny_data

    return write_tiny_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory, tiny_weights, tiny_data):
    """Every precision at 64x48, without plans. Copy it before changing it."""
    pytest.importorskip("onnxscript")
    from cosem_bench.workflows.export import export
    from cosem_bench.workflows.recipe import Options
    from tests.tiny import SIZE

    options = Options(weights=tiny_weights, data=tiny_data, full_size=SIZE)
    exported = export(tmp_path_factory.mktemp("bundle"), options, size=SIZE, plans=False)
    assert exported.passed
    return exported.bundle.folder
