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
