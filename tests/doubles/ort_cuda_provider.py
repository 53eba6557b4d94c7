"""ONNX Runtime's CUDA provider: a real CPU session that is bound to, and queued on, a `FakeGpu`."""

import os

import onnxruntime

from tests.doubles.gpu import Misuse, cpu_session, dtype_of

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class IOBinding:
    def __init__(self, session):
        self._tensors = {tensor.name: tensor for tensor in (*session.get_inputs(), *session.get_outputs())}
        self._addresses = {}

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        tensor = self._tensors[name]
        assert (device_type, device_id, element_type, list(shape)) == (
            "cuda",
            0,
            dtype_of(tensor),
            tensor.shape,
        )
        self._addresses[name] = buffer_ptr

    bind_output = bind_input


def install(monkeypatch, gpu, starts=True):
    """With `starts` false it falls back to the CPU, as the real one does when cuDNN is missing."""
    real = onnxruntime.InferenceSession

    class Session:
        def __init__(self, path, options, providers, enable_fallback=1):
            ((_, settings),) = providers
            assert all(isinstance(value, str) for value in settings.values())
            if settings.get("use_tf32") != "0" or enable_fallback:
                raise Misuse("the session may change precision or device")
            assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
            allowed = onnxruntime.SessionOptions()
            allowed.enable_profiling = options.enable_profiling
            allowed.profile_file_prefix = options.profile_file_prefix
            self._session = cpu_session(os.fspath(path), allowed)
            self._stream = int(settings["user_compute_stream"])

        def __getattr__(self, name):
            return getattr(self._session, name)

        def get_providers(self):
            return [CUDA, CPU] if starts else [CPU]

        def io_binding(self):
            return IOBinding(self._session)

        def run_with_iobinding(self, iobinding):
            gpu.compute(self._stream, self._session, iobinding._addresses)
            gpu.synchronize(self._stream)

    def open_session(*arguments, providers, **keywords):
        return (real if providers == [CPU] else Session)(*arguments, providers=providers, **keywords)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", open_session)
