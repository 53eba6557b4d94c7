import shutil
import threading
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.frames import Dataset, Flight, Frame, FrameRef
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.sampling import calibration_and_check, fingerprint, sample
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.errors import InputError
from tests.writers import save_image, write_ddos, write_midair_split, write_own_flight


def numbered(lengths, on_load=lambda name: None):
    def ref(name):
        return FrameRef(name, lambda: on_load(name) or Frame(name, "", 0, np.zeros((1, 1, 3), np.uint8)))

    flights = [Flight(f"f{n}", [ref(f"{n}/{i}") for i in range(length)]) for n, length in enumerate(lengths)]
    return Dataset("numbered", flights, (1, 1), has_motion=True)


def names(dataset):
    return [ref.name for flight in dataset.flights for ref in flight.frames]


@pytest.mark.parametrize("ahead", [0, 1, 8])
def test_frames_come_in_order_with_their_flight_and_index(ahead):
    read = [(frame.name, frame.flight, frame.index) for frame in read_frames(numbered([3, 20]), ahead)]
    assert read == [(f"{n}/{i}", f"f{n}", i) for n, length in enumerate([3, 20]) for i in range(length)]


def test_reading_stays_a_bounded_way_ahead_and_stops_its_threads():
    loaded, before = [], set(threading.enumerate())
    frames = read_frames(numbered([1000], loaded.append), ahead=4)
    assert len(list(islice(frames, 10))) == 10
    frames.close()
    assert len(loaded) <= 14 and set(threading.enumerate()) <= before


def test_an_unreadable_frame_raises_in_its_turn():
    def fail(name):
        if name == "0/3":
            raise InputError(name)

    frames = read_frames(numbered([9], fail))
    assert [frame.index for frame in islice(frames, 3)] == [0, 1, 2]
    with pytest.raises(InputError, match="0/3"):
        next(frames)


@given(st.lists(st.integers(2, 60), min_size=1, max_size=8), st.integers(2, 100), st.integers(2, 20))
def test_a_sample_is_runs_of_consecutive_frames_within_its_budget(lengths, frames, stretch):
    dataset = numbered(lengths)
    chosen = sample(dataset, frames, stretch)
    if sum(lengths) <= frames:
        assert chosen is dataset
        return
    assert frames / 2 <= len(set(names(chosen))) == chosen.frame_count <= frames
    assert len({flight.name for flight in chosen.flights}) == len(chosen.flights)
    for flight in chosen.flights:
        run = [ref.name for ref in flight.frames]
        start = names(dataset).index(run[0])
        assert len(run) <= stretch and run == names(dataset)[start : start + len(run)]
        assert len({name.split("/")[0] for name in run}) == 1


def test_a_sample_spreads_over_the_data():
    assert [flight.name for flight in sample(numbered([100] * 4), 40, 10).flights] == [
        f"f{n} [50-59]" for n in range(4)
    ]


@pytest.mark.parametrize(
    ("present", "asked", "expected"),
    [
        (("train", "val", "test"), (None, None), ("train", "val")),
        (("train", "test"), (None, None), ("train", "test")),
        (("val", "test"), (None, None), ("test", "val")),
        (("train", "val", "test"), (None, "test"), ("train", "test")),
        (("train", "val", "test"), ("val", None), ("val", "test")),
        (("train", "val"), (None, "train"), ("val", "train")),
    ],
)
def test_calibration_and_check_take_different_splits(tmp_path, small_flights, present, asked, expected):
    for split in present:
        write_midair_split(small_flights, tmp_path, split)
    chosen = calibration_and_check(tmp_path, *asked)
    assert [names(part) for part in chosen] == [names(open_dataset(tmp_path, split)) for split in expected]


def test_data_without_splits_is_divided_by_flight_and_one_flight_in_two(tmp_path, small_flights):
    root = write_own_flight(small_flights, tmp_path)
    whole = names(open_dataset(root))
    assert [names(part) for part in calibration_and_check(root, None, None)] == [whole[:4], whole[4:]]
    assert [names(part) for part in calibration_and_check(root, None, "flight0")] == [whole[4:], whole[:4]]
    assert [names(part) for part in calibration_and_check(root, "flight1", None)] == [whole[4:], whole[:4]]
    one = names(open_dataset(root / "flight0"))
    assert [names(part) for part in calibration_and_check(root / "flight0", None, None)] == [one[:2], one[2:]]


def test_splits_that_overlap_are_refused(tmp_path, small_flights):
    root = write_midair_split(small_flights, tmp_path)
    with pytest.raises(InputError, match="share 4 frames"):
        calibration_and_check(root, "split/test/traj_0000.csv", "test")
    with pytest.raises(InputError, match="leaves no frames"):
        calibration_and_check(root, "test", None)


def test_one_image_can_be_checked_on_but_not_also_calibrated_on(tmp_path):
    save_image(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    parts = calibration_and_check(tmp_path, None, None, need_motion=False, calibrate=False)
    assert [part.frame_count for part in parts] == [0, 1]
    with pytest.raises(InputError, match="too few"):
        calibration_and_check(tmp_path, None, None, need_motion=False)


def test_a_fingerprint_follows_the_frames_and_not_their_place(tmp_path, small_flights):
    first = open_dataset(write_ddos(small_flights, tmp_path / "a"))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert fingerprint(first) == fingerprint(open_dataset(copy, need_motion=False))
    assert fingerprint(first) != fingerprint(replace(first, flights=first.flights[:1]))
    save_image(copy / "data/test/park/1/depth/3.png", np.ones((48, 48), np.uint16))
    assert fingerprint(first) != fingerprint(open_dataset(copy, need_motion=False))


def test_rendered_frames_with_equal_names_are_told_apart():
    one, other = (synthetic_dataset([seed], 2, (32, 32)) for seed in (1, 2))
    renamed = [replace(ref, name=name) for ref, name in zip(other.flights[0].frames, names(one), strict=True)]
    assert fingerprint(one) != fingerprint(replace(one, flights=[Flight("f", renamed)]))
