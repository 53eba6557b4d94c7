"""TensorRT 10.3 or 11, as far as it is used. A plan holds the ONNX graph, which ONNX Runtime computes.

As in the real one, failures are return values with the cause in the log. Classes have slots, so that
setting a misspelt attribute is an error.
"""

import json
import weakref
import zlib
from enum import Enum, IntEnum

import numpy as np

from tests.doubles.gpu import ALIGNMENT, Misuse, Refusal, cpu_session, dtype_of

ACTIVATION_BYTES = 3_000_000
KERNELS = [  # name, milliseconds, ONNX nodes, types read, type written
    ("encoder/conv + encoder/relu", 1.5, [], ["Half"], "Half"),
    ("__myl_Tran_myl0_1", 0.25, [], ["Half"], "Float"),
    (
        "__myl_Grid_myl0_2",
        0.5,
        ["geometry/a", "depth1.sweep/b", "depth1.sweep/c"],
        ["Float", "Half"],
        "Float",
    ),
    ("depth1.refiner/conv_myl0_3", 1.75, ["depth1.refiner/conv"], ["Int8"], "Int8"),
]

_DTYPES = {"FLOAT": "f4", "HALF": "f2", "INT32": "i4", "INT64": "i8", "UINT8": "u1", "BOOL": "?"}
DataType = Enum("DataType", list(_DTYPES))
BuilderFlag = Enum("BuilderFlag", ["TF32"])
LayerInformationFormat = Enum("LayerInformationFormat", ["JSON"])
ProfilingVerbosity = Enum("ProfilingVerbosity", ["LAYER_NAMES_ONLY", "DETAILED", "NONE"])
TensorFormat = Enum("TensorFormat", ["LINEAR"])
TensorIOMode = Enum("TensorIOMode", ["INPUT", "OUTPUT"])


class ILogger:
    Severity = IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)


class IProfiler:
    pass


class IProgressMonitor:
    pass


class ParserError:
    def desc(self):
        return "Failed to parse the ONNX model."


class INetworkDefinition:
    __slots__ = ("_graph", "_strongly_typed", "num_layers")


class OnnxParser:
    __slots__ = ("_network", "num_errors")

    def __init__(self, network, logger):
        self._network, self.num_errors = network, 0

    def parse(self, model):
        try:
            cpu_session(model)
        except Exception:
            self.num_errors = 1
            return False
        self._network._graph, self._network.num_layers = model, len(KERNELS)
        return True

    def get_error(self, index):
        return [ParserError()][: self.num_errors][index]


class ITimingCache:
    def __init__(self, gpu_name, builds):
        self._gpu_name, self._builds = gpu_name, builds

    def serialize(self):
        return memoryview(json.dumps([self._gpu_name, self._builds]).encode())


class IBuilderConfig:
    __slots__ = ("_cache", "_flags", "_gpu", "profiling_verbosity", "progress_monitor")

    def __init__(self, gpu):
        self._gpu, self._flags, self._cache = gpu, {BuilderFlag.TF32}, None
        self.profiling_verbosity, self.progress_monitor = ProfilingVerbosity.LAYER_NAMES_ONLY, None

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def create_timing_cache(self, serialized_timing_cache):
        try:
            return ITimingCache(*json.loads(serialized_timing_cache or json.dumps([self._gpu.name, 0])))
        except ValueError:
            return None

    def set_timing_cache(self, cache, ignore_mismatch):
        if cache._gpu_name != self._gpu.name and not ignore_mismatch:
            return False
        self._cache = weakref.ref(cache)  # the caller must keep it alive
        return True

    def get_timing_cache(self):
        return self._cache()


class EngineInspector:
    def __init__(self, engine):
        self._engine = engine

    def get_engine_information(self, format):
        assert format is LayerInformationFormat.JSON
        key = "Format/Datatype" if self._engine._header["version"].startswith("10.") else "Datatype"
        layers = [
            {
                "Name": name,
                "Inputs": [{key: kind} for kind in read],
                "Outputs": [{key: written}],
                "Metadata": "\x1f".join(f"[ONNX Layer: {node}]" for node in nodes),
            }
            for name, _, nodes, read, written in KERNELS
        ]
        if not self._engine._header["detailed"]:
            layers = [layer["Name"] for layer in layers]
        return json.dumps({"Layers": layers}).replace("\\u001f", "\x1f")


class IExecutionContext:
    __slots__ = ("__weakref__", "_addresses", "_engine", "_has_run", "nvtx_verbosity", "profiler")

    def __init__(self, engine):
        self._engine, self._addresses, self._has_run, self.profiler = engine, {}, False, None
        engine._gpu.open_contexts += 1

    def __del__(self):
        self._engine._gpu.open_contexts -= 1

    def set_tensor_address(self, name, memory):
        if name not in self._engine._tensors or memory % ALIGNMENT:
            return False
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        gpu, logger = self._engine._gpu, self._engine._logger
        assert type(stream_handle) is int
        if set(self._addresses) != set(self._engine._tensors):
            logger.log(ILogger.Severity.ERROR, "Address is not set for a tensor")
            return False
        if gpu.capturing(stream_handle) and not self._has_run:
            raise Misuse("the first enqueue, which sets the context up, was captured")
        self._has_run, alive = True, weakref.ref(self)

        def check_alive():
            if alive() is None:
                raise Misuse("work ran after its execution context was destroyed")

        gpu.queue(stream_handle, "check", check_alive)
        gpu.calls.pop()
        gpu.compute(stream_handle, self._engine._session, self._addresses)
        try:
            if self.profiler is not None or not gpu.capturable:
                gpu.synchronize(stream_handle)
        except Refusal as refusal:
            logger.log(ILogger.Severity.ERROR, str(refusal))
            return False
        for name, time_ms, *_ in KERNELS if self.profiler is not None else ():
            self.profiler.report_layer_time(name, time_ms)
        return True


class ICudaEngine:
    __slots__ = (
        "_gpu",
        "_header",
        "_logger",
        "_session",
        "_tensors",
        "device_memory_size_v2",
        "num_io_tensors",
    )

    def __init__(self, gpu, logger, header, graph):
        self._gpu, self._logger, self._header, self._session = gpu, logger, header, cpu_session(graph)
        # Outputs in another order than inputs: nothing promises that state pairs line up.
        tensors = (*self._session.get_inputs(), *reversed(self._session.get_outputs()))
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self.num_io_tensors, self.device_memory_size_v2 = len(tensors), ACTIVATION_BYTES

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        is_input = any(tensor.name == name for tensor in self._session.get_inputs())
        return TensorIOMode.INPUT if is_input else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return [side if isinstance(side, int) else -1 for side in self._tensors[name].shape]

    def get_tensor_dtype(self, name):
        return next(kind for kind in DataType if nptype(kind) == dtype_of(self._tensors[name]))

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def create_execution_context(self):
        self._gpu.need_context()
        return IExecutionContext(self)

    def create_engine_inspector(self):
        return EngineInspector(self)


def nptype(trt_type):
    return np.dtype(_DTYPES[trt_type.name]).type


def names(gpu, version):
    is_10 = version.startswith("10.")
    flags = IntEnum("Flags", {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1} if is_10 else {"STRONGLY_TYPED": 0})
    here = {"version": version, "capability": list(gpu.capability)}

    class Builder:
        def __init__(self, logger):
            if not gpu.present:
                logger.log(ILogger.Severity.ERROR, "CUDA initialization failure with error: 100")
                raise TypeError("pybind11::init(): factory function returned nullptr")
            self._logger = logger

        def create_network(self, flags):
            if not is_10 and flags > 1:
                raise Misuse("in TensorRT 11 that bit is not strong typing")
            network = INetworkDefinition()
            network._strongly_typed = not is_10 or bool(flags & 2)
            return network

        def create_builder_config(self):
            return IBuilderConfig(gpu)

        def build_serialized_network(self, network, config):
            if not network._strongly_typed or BuilderFlag.TF32 in config._flags:
                raise Misuse("the plan would not have the graph's precision")
            config.progress_monitor.phase_start("Building engine", None, 2)
            if not all(config.progress_monitor.step_complete("Building engine", step) for step in range(2)):
                return None
            config.progress_monitor.phase_finish("Building engine")
            if gpu.allocations_left <= 0:
                self._logger.log(ILogger.Severity.ERROR, "Error Code 2: OutOfMemory")
                return None
            self._logger.log(ILogger.Severity.INFO, f"Total Activation Memory: {ACTIVATION_BYTES}")
            cache = config.get_timing_cache()
            gpu.builds.append({"cached_builds": cache._builds})
            cache._builds += 1
            detailed = config.profiling_verbosity is ProfilingVerbosity.DETAILED
            header = here | {"detailed": detailed, "crc": zlib.crc32(network._graph)}
            return memoryview(json.dumps(header).encode() + b"\n" + network._graph)

    class Runtime:
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            line, _, graph = serialized_engine.partition(b"\n")
            try:
                header = json.loads(line)
            except ValueError:
                header = {}
            if header.get("crc") != zlib.crc32(graph):
                cause = "Serialization assertion failed. Magic tag does not match"
            elif any(header[key] != value for key, value in here.items()):
                cause = f"The engine plan file is not compatible: expecting {here}"
            else:
                return ICudaEngine(gpu, self._logger, header, graph)
            self._logger.log(ILogger.Severity.ERROR, cause)
            return None

    shared = {
        name: value
        for name, value in globals().items()
        if getattr(value, "__module__", None) == __name__ and name != "names"
    }
    own = {"Builder": Builder, "Runtime": Runtime, "NetworkDefinitionCreationFlag": flags}
    return shared | own | {"__version__": version}
