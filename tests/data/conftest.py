from dataclasses import replace

import pytest

from cosem_bench.data.frames import Flight, FrameRef
from cosem_bench.data.synthetic import synthetic_dataset
from tests.writers import flights_of


def rendered(dataset):
    """The same dataset, rendered once and kept."""
    flights = [
        Flight(frames[0].flight, [FrameRef(frame.name, lambda frame=frame: frame) for frame in frames])
        for frames in flights_of(dataset)
    ]
    return replace(dataset, flights=flights)


@pytest.fixture(scope="session")
def small_flights():
    """Two flights of four 48x48 frames."""
    return rendered(synthetic_dataset([3, 4], 4, (48, 48), hover=False))


@pytest.fixture(scope="session")
def textured_flight():
    """Six frames that are large enough to match features in."""
    return rendered(synthetic_dataset([1], 6, (160, 120), hover=False))


@pytest.fixture(scope="session")
def camera_sized_flight():
    return rendered(synthetic_dataset([201], 8, (512, 512), hover=False))
