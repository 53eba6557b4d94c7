"""CUDA from Python, with no knowledge of TensorRT: one small interface, its bindings and an executor."""

from cosem_bench.errors import InputError, MissingRequirement
from cosem_bench.runtime.cuda.device import CudaError, Device, Gpu

CUDA_APIS = ("cuda-bindings", "pycuda")


def open_device(cuda: str = "cuda-bindings") -> Device:
    """The first GPU that `CUDA_VISIBLE_DEVICES` shows, through one of `CUDA_APIS`."""
    from cosem_bench.runtime.cuda.with_bindings import BindingsDevice
    from cosem_bench.runtime.cuda.with_pycuda import PyCudaDevice

    if cuda not in CUDA_APIS:
        raise InputError(f"{cuda!r} is not a way to call CUDA. Choose {' or '.join(CUDA_APIS)}.")
    return BindingsDevice() if cuda == "cuda-bindings" else PyCudaDevice()


def find_gpu() -> Gpu | None:
    """That GPU, if either binding can reach it."""
    for cuda in CUDA_APIS:
        try:
            device = open_device(cuda)
        except MissingRequirement:
            continue
        device.close()
        return device.gpu
    return None


__all__ = ["CUDA_APIS", "CudaError", "Device", "Gpu", "find_gpu", "open_device"]
