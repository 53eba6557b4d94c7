"""From calibration flights to the two INT8 graphs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx

from cosem_bench.data.frames import Dataset, Frame
from cosem_bench.errors import InputError
from cosem_bench.export.calibrate import Observer
from cosem_bench.export.int8 import Quantiser, Target, layers_of
from cosem_bench.export.search import Choice, Flown, Search
from cosem_bench.export.simulate import simulation
from cosem_bench.formats.scores import DataInfo
from cosem_bench.metrics import Gate
from cosem_bench.metrics.parity import MIN_FRAMES, worst_flight_share
from cosem_bench.model.step import Step
from cosem_bench.progress import Progress
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.runtime.pipeline import Output, Pipeline
from cosem_bench.runtime.replay import fly, restarted
from cosem_bench.runtime.torch_cpu import TorchCpuRunner
from cosem_bench.workflows.evaluate import check_frames, data_info, frames_of

_PROBE_FLIGHT_FRAMES = 4  # enough for an error to pass through the state twice

Pair = tuple[Frame, Output]
"""A frame at the engine's size, and what the reference made of it."""


@dataclass(frozen=True)
class Calibration:
    dataset: Dataset
    class_names: Sequence[str] | None
    restart_every: int | None
    min_baseline_m: float


def quantise(
    step: Step, graphs: dict[Target, onnx.ModelProto], calibration: Calibration, progress: Progress
) -> Iterator[tuple[Target, onnx.ModelProto, Choice]]:
    """For each target's float graph, the INT8 graph that the search chose."""
    layers, info = layers_of(graphs["cpu"]), data_info(calibration.dataset)

    def trial(target: Target, pairs: list[Pair], chosen: Collection[str]) -> Flown:
        return _fly(quantisers[target].graph(chosen), target, pairs, info, calibration)

    search = Search(layers, lambda chosen: trial("cpu", probes, chosen), progress)
    observer = Observer(step.model, search.candidates)
    pairs = _observe(step, observer, calibration, progress)
    probes = _probes(pairs)
    quantisers = {target: Quantiser(graph, observer.observed, target) for target, graph in graphs.items()}

    def announced(target: Target, chosen: Collection[str]) -> Flown:
        progress(f"Searching for INT8 layers ({target} form)", 0, 0)
        return trial(target, pairs, chosen)

    for target, quantiser in quantisers.items():
        choice = search.choose(partial(announced, target), quantiser.can_write)
        yield target, quantiser.graph(choice.layers), choice


def _observe(step: Step, observer: Observer, calibration: Calibration, progress: Progress) -> list[Pair]:
    reference = Pipeline.from_runner(TorchCpuRunner(step), calibration.min_baseline_m)
    pairs = []
    with observer.watching():
        for frame in frames_of(calibration.dataset, "Calibrating", progress):
            image, intrinsics = reference.prepare(frame.image, frame.intrinsics, frame.lens)
            frame = replace(
                restarted(frame, calibration.restart_every), image=image, intrinsics=intrinsics, lens=None
            )
            output = fly(reference, frame)
            observer.settle(output.depth_valid)
            pairs.append((frame, output))
    if any(output.non_finite for _, output in pairs):
        raise InputError(
            f"The weights give NaN or infinity on {calibration.dataset.name}. Use another checkpoint."
        )
    if reference.has_depth and not any(output.depth_valid for _, output in pairs):
        raise InputError(
            f"The camera never moves {calibration.min_baseline_m:g} m in {calibration.dataset.name}, so "
            "INT8 has no depth to calibrate on. Name other flights with --calibration-split."
        )
    return pairs


def _probes(pairs: list[Pair]) -> list[Pair]:
    """The starts of the first flights: the fewest frames on which the gate checks its subsets."""
    probes: list[Pair] = []
    for frame, output in pairs:
        counted = sum(seen.depth_valid or seen.depth_m is None for _, seen in probes)
        if counted > MIN_FRAMES:
            return probes
        if frame.index < _PROBE_FLIGHT_FRAMES:
            probes.append((replace(frame, depth_m=None, labels=None), output))
    if any(output.depth_valid for _, output in probes):
        return probes
    return pairs


def _fly(
    graph: onnx.ModelProto, target: Target, pairs: list[Pair], info: DataInfo, calibration: Calibration
) -> Flown:
    simulated = target == "tensorrt"
    runner = OrtCpuRunner(
        (simulation(graph) if simulated else graph).SerializeToString(), simulated=simulated
    )
    with Pipeline.from_runner(runner, calibration.min_baseline_m) as pipeline:
        names = calibration.class_names
        found = check_frames(pipeline, pairs, Gate("int8", names), info, names)
    return Flown(found.parity, worst_flight_share(found.accuracy, found.reference_accuracy, "int8"))
