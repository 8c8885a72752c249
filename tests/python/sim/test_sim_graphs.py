"""The simulator captures and replays graphs, and refuses what the driver refuses."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from simulator import (
    GLOBAL,
    RELAXED,
    THREAD_LOCAL,
    Fault,
    Graph,
    Module,
    address,
    call,
    create,
    instantiate,
    library,
    make_context_current,
    to_ptx,
    zeros,
)

LEGACY_STREAM = ctypes.c_void_p(1)
INVALIDATED = 2  # of CUstreamCaptureStatus


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("geometry", ctypes.c_uint * 7),
        ("parameters", ctypes.POINTER(ctypes.c_void_p)),
        ("unused", ctypes.c_void_p * 3),
    )


@pytest.fixture(scope="module")
def module():
    return Module(
        to_ptx("KERNEL append(int* number, int digit) { *number = *number * 10 + digit; }")
    )


@pytest.fixture
def number():
    number = zeros(1, np.int32)
    library().fusile_sim_declare(address(number), ctypes.c_size_t(4))
    yield number
    library().fusile_sim_undeclare(address(number), ctypes.c_size_t(4))


@pytest.fixture
def append(module, number):
    """Gives the node that appends a digit. All share their parameters' storage."""
    values = np.array([number.ctypes.data, 0], np.uint64)
    pointers = (ctypes.c_void_p * 2)(address(values), address(values[1:]))

    def node(digit, threads=1):
        values[1] = digit
        geometry = (1, 1, 1, threads, 1, 1, 0)
        return ctypes.byref(KernelNode(module.function("append"), geometry, pointers))

    return node


def add(graph, node, *dependencies):
    handles = (ctypes.c_void_p * len(dependencies))(*dependencies)
    return create("cuGraphAddKernelNode_v2", graph, handles, ctypes.c_size_t(len(handles)), node)


def on_another_thread(work):
    with ThreadPoolExecutor(1, initializer=make_context_current) as pool:
        pool.submit(work).result()


def capture_status(stream):
    call("cuStreamIsCapturing", stream, ctypes.byref(status := ctypes.c_int()))
    return status.value


def allocate():
    call("cuMemFree_v2", create("cuMemAlloc_v2", ctypes.c_size_t(4)))


@contextlib.contextmanager
def spoiled_capture(**settings):
    with pytest.raises(Fault, match="CAPTURE_INVALIDATED"), Graph(**settings) as graph:
        yield graph
    assert graph.handle.value is None


def test_captured_work_runs_only_when_replayed(module, number):
    with Graph() as graph:
        call("cuMemsetD32Async", address(number), 7, ctypes.c_size_t(1), None)
        module.run("append", number, 1, block=1)
        module.run("append", number, 2, block=1)
    assert number == 0
    graph.replay()
    assert number == 712


def test_nodes_copy_their_parameters_and_keep_only_the_order_that_is_stated(append, number):
    graph = create("cuGraphCreate", 0)
    first = add(graph, append(1))
    add(graph, append(2), first)
    add(graph, append(3))
    call("cuGraphLaunch", instantiate(graph), None)
    assert number == 312


def test_an_update_changes_one_instance_and_needs_the_graph(append, number):
    graph = create("cuGraphCreate", 0)
    node = add(graph, append(1))
    updated, untouched = instantiate(graph), instantiate(graph)
    call("cuGraphExecKernelNodeSetParams_v2", updated, node, append(2))
    with pytest.raises(Fault, match="was not in the graph"):
        call("cuGraphExecKernelNodeSetParams_v2", updated, add(graph, append(3)), append(4))
    call("cuGraphDestroy", graph)
    with pytest.raises(Fault, match="destroyed with its graph"):
        call("cuGraphExecKernelNodeSetParams_v2", updated, node, append(5))
    for instance in (updated, untouched):
        call("cuGraphLaunch", instance, None)
        call("cuGraphExecDestroy", instance)
    assert number == 21
    with pytest.raises(Fault, match="does not exist"):
        call("cuGraphLaunch", updated, None)


def test_a_bad_node_is_refused_when_it_is_added(append):
    graph = create("cuGraphCreate", 0)
    with pytest.raises(Fault, match="illegal launch"):
        add(graph, append(1, threads=2000))
    node = add(graph, append(1))
    for owner, dependencies in [(graph, [node, node]), (create("cuGraphCreate", 0), [node])]:
        with pytest.raises(Fault, match="distinct nodes of its graph"):
            add(owner, append(2), *dependencies)


@pytest.mark.parametrize(
    "illegal",
    [
        lambda _: call("cuStreamSynchronize", None),
        lambda _: call("cuCtxSynchronize"),
        lambda _: allocate(),
        lambda other: other.replay(),
        lambda other: instantiate(other.handle),
        lambda other: call("cuGraphExecDestroy", other.instance),
    ],
)
def test_an_illegal_call_spoils_the_capture(module, number, illegal):
    with Graph() as other:
        pass
    with spoiled_capture():
        with pytest.raises(Fault, match="CAPTURE_UNSUPPORTED"):
            illegal(other)
        assert capture_status(None) == INVALIDATED
        with pytest.raises(Fault, match="CAPTURE_INVALIDATED"):
            module.run("append", number, 1)


def test_the_mode_says_which_threads_may_make_unsafe_calls():
    with spoiled_capture(mode=GLOBAL), pytest.raises(Fault, match="is unsafe"):
        on_another_thread(allocate)
    with spoiled_capture(mode=THREAD_LOCAL):
        on_another_thread(allocate)
        with pytest.raises(Fault, match="is unsafe"):
            allocate()
    with Graph(RELAXED):
        allocate()


def test_a_blocking_capture_keeps_the_legacy_stream_out_of_use(number):
    def fill():
        call("cuMemsetD32Async", address(number), 7, ctypes.c_size_t(1), LEGACY_STREAM)

    with spoiled_capture(blocking=True), pytest.raises(Fault, match="CAPTURE_IMPLICIT"):
        fill()
    with Graph(blocking=True), pytest.raises(Fault, match="CAPTURE_IMPLICIT"):
        capture_status(LEGACY_STREAM)
    with Graph(blocking=False):
        fill()
    assert number == 7


def test_a_capture_begins_once_and_ends_on_its_own_thread():
    ended = ctypes.byref(ctypes.c_void_p())
    with Graph() as graph:
        with pytest.raises(Fault, match="ILLEGAL_STATE"):
            call("cuStreamBeginCapture_v2", graph.stream, GLOBAL)
        with pytest.raises(Fault, match="WRONG_THREAD"):
            on_another_thread(lambda: call("cuStreamEndCapture", graph.stream, ended))
    with pytest.raises(Fault, match="legacy stream cannot be captured"):
        call("cuStreamBeginCapture_v2", None, GLOBAL)
