import pytest


@pytest.fixture
def saved(tmp_path):
    """Write results into a folder, and return it."""

    def save(*results, folder="results"):
        for number, result in enumerate(results):
            result.write(tmp_path / folder / f"{number}.json")
        return tmp_path / folder

    return save
