"""A recurrent graph small enough to follow by hand, a bundle of it, and a flight to check a runner by."""

import numpy as np

from cosem_bench.files import sha256_of
from cosem_bench.formats.manifest import CLIP, MANIFEST, GraphEntry, Manifest, ModelInfo
from cosem_bench.formats.scores import Check, DataInfo, Parity

# depth = red + total + count. The total gathers the red, and the count is of steps.
TOY = """
<ir_version: 9, opset_import: ["" : 18]>
toy (uint8[1,5,7,3] image, float[4] rotation, float[3] translation, float[4] intrinsics, float[1] restart,
     float[1,1,5,7] state_in_total, float16[1] state_in_count)
 => (float[1,1,5,7] depth_m, bool[1,1,5,7] depth_mask,
     float[1,1,5,7] state_out_total, float16[1] state_out_count)
<int64[1] first = {0}, float[1] zero = {0}, float[1] one = {1}>
{
    pixels = Cast<to = 1>(image)
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    red = Gather<axis = 1>(planes, first)
    state_out_total = Add(red, state_in_total)
    count = Cast<to = 1>(state_in_count)
    depth_m = Add(state_out_total, count)
    depth_mask = Greater(red, zero)
    more = Add(count, one)
    state_out_count = Cast<to = 10>(more)
}
"""


def write_toy(path, text=TOY):
    import onnx

    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())
    return path


def write_toy_bundle(folder, failed=()):
    """The toy under each name. Its clip is empty, so it serves `build` and not `run`."""
    graphs = {}
    for name in ("fp32.onnx", "fp16.onnx", "int8.onnx", "int8-cpu.onnx"):
        write_toy(folder / name)
        check = Check(limit="depth_rel_diff", status="failed" if name in failed else "passed", bound=0.01)
        graphs[name] = GraphEntry(
            precision=name[:4],
            target="cpu" if "cpu" in name else "tensorrt",
            simulation=name if name in ("fp16.onnx", "int8.onnx") else None,
            parity=Parity(passed=name not in failed, precision=name[:4], frames=1, checks=[check]),
        )
    (folder / CLIP).touch()
    Manifest(
        model=ModelInfo(name="toy", weights_sha256="", size=(7, 5)),
        sha256={name: sha256_of(folder / name) for name in (CLIP, *graphs)},
        graphs=graphs,
        clip=DataInfo(name="none", fingerprint="", flights=1, frames=1, scoring_size=(7, 5), max_depth_m=80),
    ).write(folder / MANIFEST)
    return folder


def fly_toy(runner, moves=("step", "step", "hover", "hover", "step", "reset", "step", "step")):
    random = np.random.default_rng(0)
    total, count = 0.0, 0
    for move in moves:
        if move == "reset":
            runner.reset()
            total, count = 0.0, 0
            continue
        runner.inputs["image"][:] = image = random.integers(0, 4, (1, 5, 7, 3))
        runner.run(keep_state=move == "hover")
        red = image[None, :, :, :, 0]
        np.testing.assert_array_equal(runner.outputs["depth_m"], red + total + count)
        np.testing.assert_array_equal(runner.outputs["depth_mask"], red > 0)
        if move == "step":
            total, count = total + red, count + 1
