"""The board and its software, and the ways in which they are commonly set up wrong."""

import importlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import cast

from cosem_bench.errors import InputError
from cosem_bench.runtime import sysfs
from cosem_bench.runtime.cuda import CUDA_APIS, Gpu, open_device
from cosem_bench.runtime.cuda.device import CudaApi
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.runtime.jetson import Jetson, find_jetson
from cosem_bench.runtime.telemetry.nvml import NvmlSensors, driver_cuda_version, driver_version
from cosem_bench.runtime.telemetry.tegra import TegraSensors
from cosem_bench.runtime.tensorrt_library import find_tensorrt
from cosem_bench.workflows.doctor.finding import Finding

CUDA_PROVIDER = "CUDAExecutionProvider"
LOCK_CLOCKS = "Lock them with `sudo jetson_clocks` (until the next boot), and compare `run --fps` both ways."

_OLDEST_L4T = (36, 4)  # JetPack 6.1, the first with TensorRT 10
_JETPACK_6_WHEELS = "https://pypi.jetson-ai-lab.io/jp6/cu126"
_NEWER_JETPACK = "Install JetPack 6.1 or later, which needs an Orin or a Thor. Older ones lack TensorRT 10."
_NUMPY_1 = "pip install 'numpy<2'"


@dataclass
class Machine:
    """What was found to work."""

    jetson: Jetson | None
    gpu: Gpu | None
    cuda_apis: list[CudaApi]
    has_tensorrt: bool = False
    providers: tuple[str, ...] = ()

    @property
    def l4t(self) -> tuple[int, ...]:
        return _numbers(self.jetson.l4t if self.jetson else None)

    @property
    def on_jetpack_6(self) -> bool:
        return self.l4t[:1] == (36,)


def examine_machine() -> tuple[Machine, list[Finding]]:
    machine = Machine(find_jetson(), None, [])
    examinations = (_board, _cuda, _cuda_bindings, _tensorrt, _numpy, _onnxruntime, _pytorch, _sensors)
    return machine, [finding for examine in examinations for finding in examine(machine)]


def _board(machine: Machine) -> Iterator[Finding]:
    here = describe_environment(None)
    yield Finding("Board", "ok", f"{here.board}, {here.cores} cores, {here.system}")
    yield Finding("Python", "ok", f"{here.python} at {sys.executable}")
    if machine.jetson is None:
        return
    release = f"{here.jetpack or 'unknown release'} (L4T {here.l4t or 'unknown'})"
    if machine.l4t and machine.l4t < _OLDEST_L4T:
        yield Finding("JetPack", "problem", release, _NEWER_JETPACK)
    else:
        yield Finding("JetPack", "ok", release)
    yield Finding("Power mode", "ok" if here.power_mode else "absent", here.power_mode or "not readable")


def _cuda(machine: Machine) -> Iterator[Finding]:
    causes = []
    for api in CUDA_APIS:
        try:
            device = open_device(api)
        except InputError as error:
            causes.append(str(error))
        else:
            device.close()
            machine.gpu = device.gpu
            machine.cuda_apis.append(cast(CudaApi, api))
    driver = driver_version()
    if gpu := machine.gpu:
        about = f"compute capability {gpu.compute_capability}, {gpu.multiprocessors} multiprocessors"
        yield Finding("GPU", "ok", f"{gpu.name}, {about}, through {' and '.join(machine.cuda_apis)}")
    elif machine.jetson:
        fix = (
            "Run jetson/setup.sh. Be in the groups video and render (`sudo usermod -aG video,render $USER`, "
            "then log in again). Start a container with `--runtime nvidia`."
        )
        yield Finding("GPU", "problem", causes[0], fix)
    elif driver:
        fix = "pip install '.[gpu]', and check that CUDA_VISIBLE_DEVICES does not hide the GPU."
        yield Finding("GPU", "problem", f"A driver is installed, but: {causes[0]}", fix)
    else:
        yield Finding("GPU", "absent", "no NVIDIA driver, so no .plan file can run here")

    toolkit = re.search(
        r'"cuda"\s*:[^}]*"version"\s*:\s*"([\d.]+)', sysfs.read_text("usr/local/cuda/version.json")
    )
    versions = [f"driver {driver} for CUDA {driver_cuda_version() or 'unknown'}"] if driver else []
    versions += [f"toolkit {toolkit[1]}"] if toolkit else []
    yield Finding("CUDA", "ok" if versions else "absent", ", ".join(versions) or "no version found")


def _cuda_bindings(machine: Machine) -> Iterator[Finding]:
    version = _installed("cuda-bindings")
    wanted = _numbers(driver_cuda_version())[:1] or ((12,) if machine.on_jetpack_6 else ())
    install = f"pip install 'cuda-bindings=={wanted[0]}.*'" if wanted else "pip install cuda-bindings"
    if version and wanted and _numbers(version)[:1] > wanted:
        yield Finding("cuda-bindings", "problem", f"{version} is newer than this CUDA {wanted[0]}", install)
    elif machine.cuda_apis == ["pycuda"]:
        found = "not usable. PyCUDA has no CUDA graphs, so `--cuda pycuda` is slower than trtexec's best"
        yield Finding("cuda-bindings", "warning", found, install)
    else:
        yield Finding("cuda-bindings", "ok" if version else "absent", version or "not installed")


def _tensorrt(machine: Machine) -> Iterator[Finding]:
    try:
        trt = find_tensorrt()
    except InputError as error:
        cause = f"installed, but does not load ({error.__cause__})" if error.__cause__ else str(error)
        reinstall = _tensorrt_from_apt() if machine.jetson else "pip install --upgrade '.[gpu]'"
        too_old = machine.jetson and not error.__cause__
        yield Finding("TensorRT", "problem", cause, _NEWER_JETPACK if too_old else reinstall)
        return
    if machine.jetson and (trt is None or trt.__name__ != "tensorrt"):
        yield Finding("TensorRT", "problem", "cannot be imported", _tensorrt_from_apt())
    elif trt is None:
        yield Finding(
            "TensorRT", "warning" if machine.gpu else "absent", "not installed", "pip install '.[gpu]'"
        )
    else:
        machine.has_tensorrt = True
        yield Finding("TensorRT", "ok", f"{trt.__name__} {trt.__version__}")


def _tensorrt_from_apt() -> str:
    """pip has no TensorRT for a Jetson, and apt's serves the system's interpreter alone."""
    pythons = [path.parts[-3] for path in sysfs.find("usr/lib/python3.*/dist-packages/tensorrt")]
    if not pythons:
        return "sudo apt install nvidia-jetpack, then run jetson/setup.sh. pip has no TensorRT for a Jetson."
    if f"python3.{sys.version_info.minor}" not in pythons:
        return f"apt's TensorRT is for /usr/bin/{pythons[0]}, not this Python. jetson/setup.sh uses that one."
    return (
        "apt's TensorRT is installed. Make the environment with --system-site-packages, as jetson/setup.sh "
        "does, and remove any copy from pip: pip uninstall tensorrt"
    )


def _numpy(machine: Machine) -> Iterator[Finding]:
    version = metadata.version("numpy")
    if machine.on_jetpack_6 and _numbers(version) >= (2,):
        found = (
            f"{version}. JetPack 6's ONNX Runtime and PyTorch wheels are built for NumPy 1 and fail with 2"
        )
        yield Finding("NumPy", "warning", found, _NUMPY_1)
    else:
        yield Finding("NumPy", "ok", version)


def _onnxruntime(machine: Machine) -> Iterator[Finding]:
    packages = [name for name in ("onnxruntime", "onnxruntime-gpu") if _installed(name)]
    install = "pip install onnxruntime-gpu" if machine.gpu else "pip install '.[cpu]'"
    if machine.gpu and machine.on_jetpack_6:
        install += f" --no-deps --index-url {_JETPACK_6_WHEELS}"
    reinstall = f"pip uninstall -y onnxruntime onnxruntime-gpu; {install}"
    if not packages:
        yield Finding("ONNX Runtime", "absent", "not installed, so no .onnx file can run here", install)
        return
    if len(packages) > 1:
        found = (
            "onnxruntime and onnxruntime-gpu are both installed. They overwrite each other, and CUDA is lost"
        )
        yield Finding("ONNX Runtime", "problem", found, reinstall)
        return
    try:
        ort = importlib.import_module("onnxruntime")
    except Exception as error:  # a wheel built for another NumPy raises several kinds
        numpy_2 = machine.on_jetpack_6 and _numbers(metadata.version("numpy")) >= (2,)
        yield Finding(
            "ONNX Runtime", "problem", f"does not load ({error!r})", _NUMPY_1 if numpy_2 else reinstall
        )
        return
    machine.providers = tuple(ort.get_available_providers())
    found = f"{ort.__version__} with {', '.join(machine.providers)}"
    if machine.gpu and CUDA_PROVIDER not in machine.providers:
        yield Finding("ONNX Runtime", "warning", f"{found}. It runs .onnx files on the CPU only", reinstall)
    else:
        yield Finding("ONNX Runtime", "ok", found)


def _pytorch(machine: Machine) -> Iterator[Finding]:
    version = _installed("torch")
    if version is None:
        yield Finding("PyTorch", "absent", "not installed; only `export` and runs of weights need it")
        return
    install = "Install a CUDA build of PyTorch, if you want to time it on the GPU."
    if machine.on_jetpack_6:
        install = f"{_NUMPY_1}; pip install --force-reinstall --no-deps torch --index-url {_JETPACK_6_WHEELS}"
    try:  # importing takes seconds, so only where there is a GPU to miss
        misses_gpu = machine.gpu is not None and not importlib.import_module("torch").cuda.is_available()
    except Exception as error:
        yield Finding("PyTorch", "warning", f"{version} does not load ({error!r})", install)
        return
    if misses_gpu:
        yield Finding(
            "PyTorch", "warning", f"{version} does not see the GPU, and runs on the CPU only", install
        )
    else:
        yield Finding("PyTorch", "ok", version)


def _sensors(machine: Machine) -> Iterator[Finding]:
    sensors: TegraSensors | NvmlSensors | None = None
    if machine.jetson:
        sensors = TegraSensors(machine.jetson)
    elif machine.gpu:
        sensors = NvmlSensors.open(machine.gpu.name)
    if sensors is None:
        yield Finding("Power", "absent", "no sensor, so results will have no watts or energy")
        return
    now = sensors.read()
    if now.power_w is None:
        fix = "Let this user read /sys/class/hwmon/*/in*_input and curr*_input." if machine.jetson else None
        yield Finding("Power", "warning", "not readable, so results will have no watts or energy", fix)
    else:
        yield Finding("Power", "ok", f"{now.power_w:.1f} W on {' + '.join(sensors.rails)}")
    if now.throttle_causes:
        fix = "Let it cool, and check the fan, the heat sink and the power supply."
        yield Finding("Throttling", "warning", "; ".join(now.throttle_causes), fix)
    if sensors.clocks_locked:
        yield Finding("Clocks", "ok", f"locked, the GPU at {sensors.gpu_max_clock_mhz:.0f} MHz")
    elif sensors.clocks_locked is False:
        found = "not locked. They drop between frames, so latency at camera rate is above a tight loop's"
        yield Finding("Clocks", "warning", found, LOCK_CLOCKS)


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _numbers(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version or "")))
