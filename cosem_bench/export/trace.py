"""From a `Step` to an ONNX graph whose nodes are named after the stage of the network they belong to."""

import ast
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch

from cosem_bench.errors import InputError
from cosem_bench.export.rewrite import attributes_of
from cosem_bench.model.step import Step

OPSET = 18
# From opset 20, TensorRT reads GridSample's renamed "linear" mode as nearest, and says nothing.
MAX_OPSET = 19

_FOLD_LIMIT = 1 << 26  # elements; pixel indices and grids are to be constants at any size


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """The exporter warns of optional packages and of its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def trace(step: Step) -> onnx.ModelProto:
    """Each convolution is named `STAGE/MODULE`, where MODULE is its name in the PyTorch model."""
    with quiet_exporter():
        program = torch.onnx.export(
            step,
            step.example_inputs(),
            input_names=step.input_names,
            output_names=step.output_names,
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        model = program.model
        onnxscript.optimizer.optimize_ir(model, input_size_limit=_FOLD_LIMIT, output_size_limit=_FOLD_LIMIT)
    _name_by_stage(model.graph)
    # The exporter's notes hold stack traces, and with them the paths of this machine.
    graph = model.graph
    noted: list[Any] = [model, graph, *graph, *graph.inputs, *graph.initializers.values()]
    for each in noted:
        each.metadata_props.clear()
    return ir.to_proto(model)


def _name_by_stage(graph: ir.Graph) -> None:
    stage, seen = "encoder", Counter[str]()
    for node in graph:
        module = ""
        if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
            module = ast.literal_eval(scopes)[-2].removeprefix("model.")
            stage = _stage_of(module) or ("encoder" if stage == "encoder" else "output")
        name = f"{stage}/{module if node.op_type == 'Conv' else node.op_type}"
        seen[name] += 1
        node.name = name if seen[name] == 1 else f"{name}_{seen[name]}"
        for index, value in enumerate(node.outputs):
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.name = f"{node.name}:{index}"


def _stage_of(module: str) -> str | None:
    if match := re.match(r"(depth|semantic)\.(\d+)(?:\.(sweep|neighbourhood|refiner))?", module):
        return f"{match[1]}{match[2]}.{match[3] or 'rest'}"
    return module.split(".")[0] or None


def check_for_tensorrt(model: onnx.ModelProto) -> None:
    """Stop at a graph that TensorRT would build without complaint and then compute wrongly."""
    opset = max(entry.version for entry in model.opset_import if not entry.domain)
    modes = {
        attributes_of(node).get("mode", b"bilinear")
        for node in model.graph.node
        if node.op_type == "GridSample"
    }
    if opset > MAX_OPSET or modes - {b"bilinear"}:
        raise InputError(
            f"PyTorch {torch.__version__} wrote opset {opset} with GridSample modes {sorted(modes)}, "
            "which TensorRT would sample by nearest neighbour. Install torch 2.13 and export again."
        )
