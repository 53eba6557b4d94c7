"""`cuda.bindings.driver`, as far as it is used. Every call returns a status first, and none raises."""

from enum import IntEnum
from functools import wraps

from tests.doubles.gpu import Event, Misuse, Refusal


class CUresult(IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_INVALID_VALUE = 1
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_INVALID_HANDLE = 400
    CUDA_ERROR_ILLEGAL_STATE = 401
    CUDA_ERROR_NOT_READY = 600
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901


class Handle:
    """Like the binding's handles, it converts to an int without being one."""

    def __init__(self, value):
        self.value = value

    def __int__(self):
        return self.value


def gives(count):
    def decorate(function):
        @wraps(function)
        def call(*arguments):
            try:
                value = function(*arguments)
            except Refusal as refusal:
                return (CUresult[refusal.args[0]], *[None] * count)
            return (CUresult.CUDA_SUCCESS, *[value] * count)

        return call

    return decorate


class Driver:
    CUresult = CUresult
    CUstream_flags = IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
    CUstreamCaptureMode = IntEnum("CUstreamCaptureMode", {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1})
    CUevent_record_flags = IntEnum(
        "CUevent_record_flags", {"CU_EVENT_RECORD_DEFAULT": 0, "CU_EVENT_RECORD_EXTERNAL": 1}
    )
    CUdevice_attribute = IntEnum(
        "CUdevice_attribute",
        {
            "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
        },
    )

    def __init__(self, gpu):
        self._gpu, self._started = gpu, False

    @gives(0)
    def cuInit(self, Flags):
        if not self._gpu.present:
            raise Refusal("CUDA_ERROR_NO_DEVICE")
        self._started = True

    @gives(1)
    def cuDeviceGet(self, ordinal):
        if not self._started:
            raise Misuse("cuInit was not called")
        return Handle(ordinal)

    @gives(1)
    def cuDeviceGetAttribute(self, attrib, dev):
        major, minor = self._gpu.capability
        return {16: self._gpu.multiprocessors, 75: major, 76: minor}[attrib.value]

    @gives(1)
    def cuDeviceGetName(self, length, dev):
        return (self._gpu.name.encode() + b"\0").ljust(length)

    @gives(1)
    def cuDevicePrimaryCtxRetain(self, dev):
        return Handle(1)

    @gives(0)
    def cuCtxPushCurrent(self, ctx):
        self._gpu.push()

    @gives(1)
    def cuCtxPopCurrent(self):
        self._gpu.push(-1)

    @gives(1)
    def cuStreamCreate(self, Flags):
        return Handle(self._gpu.create_stream())

    @gives(0)
    def cuStreamSynchronize(self, hStream):
        self._gpu.synchronize(int(hStream))

    @gives(0)
    def cuStreamDestroy(self, hStream):
        self._gpu.destroy(int(hStream))

    @gives(1)
    def cuMemAlloc(self, bytesize):
        return Handle(self._gpu.allocate(bytesize))

    @gives(0)
    def cuMemFree(self, dptr):
        self._gpu.need_context()
        self._gpu.free(int(dptr))

    @gives(1)
    def cuMemHostAlloc(self, bytesize, Flags):
        return self._gpu.allocate(bytesize, pinned=True)

    @gives(0)
    def cuMemFreeHost(self, p):
        self._gpu.need_context()
        self._gpu.free(p, pinned=True)

    @gives(0)
    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        self._gpu.transfer(int(hStream), "upload", dstDevice, srcHost, ByteCount)

    @gives(0)
    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        self._gpu.transfer(int(hStream), "download", dstHost, srcDevice, ByteCount)

    @gives(0)
    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        self._gpu.transfer(int(hStream), "copy", dstDevice, srcDevice, ByteCount)

    @gives(0)
    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        self._gpu.fill(int(hStream), dstDevice, uc, N)

    @gives(1)
    def cuEventCreate(self, Flags):
        return Handle(self._gpu.create(Event()))

    @gives(0)
    def cuEventRecordWithFlags(self, hEvent, hStream, flags):
        self._gpu.record(int(hStream), int(hEvent), external=flags == 1)

    @gives(1)
    def cuEventElapsedTime(self, hStart, hEnd):
        return self._gpu.elapsed_ms(int(hStart), int(hEnd))

    @gives(0)
    def cuEventDestroy(self, hEvent):
        self._gpu.destroy(int(hEvent))

    @gives(0)
    def cuStreamBeginCapture(self, hStream, mode):
        self._gpu.begin_capture(int(hStream))

    @gives(1)
    def cuStreamEndCapture(self, hStream):
        return Handle(self._gpu.end_capture(int(hStream)))

    @gives(1)
    def cuGraphInstantiate(self, hGraph, flags):
        return Handle(self._gpu.create(tuple(self._gpu.get(int(hGraph)))))

    @gives(0)
    def cuGraphLaunch(self, hGraphExec, hStream):
        self._gpu.launch(int(hStream), int(hGraphExec))

    @gives(0)
    def cuGraphDestroy(self, hGraph):
        self._gpu.destroy(int(hGraph))

    @gives(0)
    def cuGraphExecDestroy(self, hGraphExec):
        self._gpu.destroy(int(hGraphExec))
