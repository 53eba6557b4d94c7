"""Flying recorded frames through an engine, for tests that compare two."""

import numpy as np

from cosem_bench import Pipeline
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.runtime.replay import fly
from cosem_bench.runtime.torch_cpu import TorchCpuRunner


def flight(size=(64, 48), frames=4, seed=5):
    return list(read_frames(synthetic_dataset([seed], frames, size, hover=False), ahead=0))


def flown(pipeline, frames):
    return [fly(pipeline, frame) for frame in frames]


def in_pytorch(step):
    return Pipeline.from_runner(TorchCpuRunner(step))


def in_onnxruntime(graph, simulated=False):
    return Pipeline.from_runner(OrtCpuRunner(graph.SerializeToString(), simulated=simulated))


def assert_same(outputs, expected, depth_rel_diff=1e-4, label_agreement=0.9999):
    """Frame by frame, with depth clipped as the authors score it."""
    assert len(outputs) == len(expected) > 1
    for output, wanted in zip(outputs, expected, strict=True):
        assert output.depth_valid == wanted.depth_valid
        if wanted.depth_valid:
            depth_m, wanted_m = (each.depth_m.clip(0.001, 80) for each in (output, wanted))
            assert np.mean(abs(depth_m - wanted_m) / wanted_m) <= depth_rel_diff
        if wanted.labels is not None:
            assert np.mean(output.labels == wanted.labels) >= label_agreement
