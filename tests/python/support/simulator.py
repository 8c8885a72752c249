"""Runs CUDA C++ on the simulator through its C interface, with nothing of Fusile in between."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import sysconfig
from pathlib import Path

import numpy as np

COUNTERS = np.dtype(
    [
        (name, np.uint64, (5,) if name.endswith("by_width") else ())
        for name in (
            "launches", "graph_instantiations", "graph_node_updates",
            "warp_instructions", "load_requests", "store_requests", "load_sectors",
            "store_sectors", "least_load_sectors", "least_store_sectors", "bytes_loaded",
            "bytes_stored", "atomic_requests", "loads_by_width", "stores_by_width",
            "shared_requests", "bank_conflicts", "local_requests", "barriers", "tma_copies",
            "mmas", "wgmmas", "watched_bytes_loaded",
        )
    ]
)  # fmt: skip


class Fault(Exception):
    """An error from the simulator: the CUresult's name, then the details."""


@functools.cache
def nvrtc():
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    wheels = Path(sysconfig.get_path("platlib"), "nvidia")
    found = [*toolkit.glob("lib64/libnvrtc.so.*"), *wheels.glob("*/lib/libnvrtc.so.*")]
    assert found, "NVRTC is missing; pip install nvidia-cuda-nvrtc"
    for builtins in found[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(found[0]))


def to_ptx(source, arch="90a"):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    source = '#define KERNEL extern "C" __global__ void\n' + source
    nvrtc().nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"test.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--fmad=false", f"-arch=compute_{arch}".encode())
    failed = nvrtc().nvrtcCompileProgram(program, 2, options)
    product = "ProgramLog" if failed else "PTX"
    nvrtc()[f"nvrtcGet{product}Size"](program, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value)
    nvrtc()[f"nvrtcGet{product}"](program, output)
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, output.value.decode()
    return output.value.decode()


@functools.cache
def library():
    folders = importlib.util.find_spec("fusile").submodule_search_locations
    [path] = [path for folder in folders for path in Path(folder).glob("libfusile_sim.so")]
    return ctypes.CDLL(str(path))


def call(name, *arguments):
    if status := library()[name](*arguments):
        kind, details = ctypes.c_char_p(), ctypes.c_char_p()
        library().cuGetErrorName(status, ctypes.byref(kind))
        library().cuGetErrorString(status, ctypes.byref(details))
        raise Fault(f"{kind.value.decode()}: {details.value.decode()}")


def create(name, *arguments):
    """Calls an entry point whose first argument receives a handle."""
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


def make_context_current():
    call("cuInit", 0)
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", 0))


def attribute(number):
    """A property of the device, by its number in CUdevice_attribute."""
    make_context_current()
    return create("cuDeviceGetAttribute", number, 0).value or 0


@contextlib.contextmanager
def device(capability, sms=None):
    """Presents another GPU to the modules that are loaded meanwhile.

    Fusile asks about its device once, so to compile for another, start a process with
    FUSILE_SIM_ARCH set.
    """
    usual_capability, usual_sms = 10 * attribute(75) + attribute(76), attribute(16)
    call("fusile_sim_set_device", capability, sms or usual_sms)
    try:
        yield
    finally:
        call("fusile_sim_set_device", usual_capability, usual_sms)


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def read_counters():
    counters = np.zeros((), COUNTERS)
    library().fusile_sim_read_counters(address(counters))
    return {name: counters[name].tolist() for name in COUNTERS.names}


def aligned(array, alignment=256):
    """A copy that starts where a device allocation might."""
    array = np.asarray(array)
    storage = np.zeros(array.nbytes + alignment, np.uint8)
    copy = storage[-storage.ctypes.data % alignment :][: array.nbytes]
    copy = copy.view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def zeros(shape, dtype):
    return aligned(np.zeros(shape, dtype))


class TensorMap:
    """A tiled map of a 2-d array. `box` is in NumPy's order, and `swizzle` in bytes."""

    def __init__(self, array, box, swizzle=0, **overrides):
        make_context_current()
        self.array = array
        self.encoded = zeros(128, np.uint8)
        fields = {
            "data_type": {"float16": 6, "float32": 7, "bfloat16": 9}[array.dtype.name],
            "rank": 2,
            "base": address(array),
            "extents": (ctypes.c_uint64 * 2)(*array.shape[::-1]),
            "strides": (ctypes.c_uint64 * 1)(array.strides[0]),
            "box": (ctypes.c_uint32 * 2)(*box[::-1]),
            "element_strides": (ctypes.c_uint32 * 2)(1, 1),
            "interleave": 0,
            "swizzle": [0, 32, 64, 128].index(swizzle),
            "l2_promotion": 0,
            "fill": 0,
        }
        call("cuTensorMapEncodeTiled", address(self.encoded), *(fields | overrides).values())


class Module:
    def __init__(self, ptx):
        make_context_current()
        self.handle = create("cuModuleLoadData", ptx.encode())

    def function(self, name):
        return create("cuModuleGetFunction", self.handle, name.encode())

    def allow_shared(self, name, size):
        call("cuFuncSetAttribute", self.function(name), 8, size)

    def run(self, name, *arguments, grid=1, block=32, shared=0):
        """Launches a kernel and returns its counts.

        Arrays are passed as pointers, Python ints as int, and all else by value.
        """
        values, ranges = [], []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                values.append(np.array(argument.ctypes.data, np.uint64))
                ranges.append(argument)
            elif isinstance(argument, TensorMap):
                values.append(argument.encoded)
                ranges.append(argument.array)
            else:
                values.append(np.array(argument, np.int32 if type(argument) is int else None))
        pointers = (ctypes.c_void_p * len(values))(*map(address, values))
        shape = [n for dim in (grid, block) for n in [*np.atleast_1d(dim).tolist(), 1, 1][:3]]
        for array in ranges:
            library().fusile_sim_declare(address(array), ctypes.c_size_t(array.nbytes))
        library().fusile_sim_reset_counters()
        try:
            call("cuLaunchKernel", self.function(name), *shape, shared, None, pointers, None)
        finally:
            for array in ranges:
                library().fusile_sim_undeclare(address(array), ctypes.c_size_t(array.nbytes))
        return read_counters()


GLOBAL, THREAD_LOCAL, RELAXED = range(3)  # CUstreamCaptureMode


@contextlib.contextmanager
def own_stream(blocking=False):
    """A new stream, which the null stream stands for on this thread meanwhile."""
    make_context_current()
    stream = create("cuStreamCreate", int(not blocking))
    call("fusile_sim_use_stream", stream)
    try:
        yield stream
    finally:
        call("cuStreamDestroy_v2", stream)


class Graph:
    """What this thread queues within the `with` block, on a stream of its own."""

    def __init__(self, mode=GLOBAL, blocking=False):
        self.mode, self.handle = mode, ctypes.c_void_p()
        self._own_stream = own_stream(blocking)

    def __enter__(self):
        self.stream = self._own_stream.__enter__()
        call("cuStreamBeginCapture_v2", self.stream, self.mode)
        return self

    def __exit__(self, *_):
        try:
            call("cuStreamEndCapture", self.stream, ctypes.byref(self.handle))
        finally:
            self._own_stream.__exit__(None, None, None)
        self.instance = instantiate(self.handle)

    def replay(self):
        call("cuGraphLaunch", self.instance, None)


def instantiate(graph):
    return create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
