"""What only a real GPU can show: streams, graphs, threads and the workloads on hardware."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import has_gpu
from torch_checks import counting

from benchmarks import contenders
from benchmarks.tensors import check
from benchmarks.workloads import WORKLOADS
from fusile import FusionDefinition

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not has_gpu(), reason="needs a GPU"))
on_gpu = pytest.mark.parametrize("target", [GPU], indirect=True)


def busy_for_a_while():
    torch.cuda._sleep(500_000_000)  # clock cycles


@pytest.fixture
def x(target):
    return torch.randn(700, 40, device=target.device)


@pytest.fixture
def centre(x):
    """Several kernels with temporaries between them, compiled and loaded already."""
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(t - fd.ops.max(t, 0, keepdim=True))
    fd.execute([x])
    return lambda x: fd.execute([x])[0]


@pytest.mark.parametrize(
    "target", [GPU, pytest.param("cuda-sim", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(target, name):
    rows = contenders.default_rows(name) // (16 if target == "cuda" else 256) + 1
    function, arguments = WORKLOADS[name](rows, target.device)
    ours = contenders.fusile_compiled(function, arguments, matmul="fusile")
    with counting() as gained:
        check(name, ours(), function(*arguments))
    assert gained["fallbacks"] == 0


@on_gpu
def test_a_call_joins_the_current_stream_and_does_not_wait(x, centre):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        centre(x.mul_(1))  # so that this stream's allocator and both kernels are ready
        busy_for_a_while()
        result = centre(x.mul_(2))
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(result, x - x.amax(0))


@on_gpu
def test_a_call_can_be_captured(x, centre):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = centre(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(result, x - x.amax(0))


@on_gpu
def test_a_new_thread_needs_no_context(x, centre):
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(centre, x).result(), x - x.amax(0))


@on_gpu
def test_the_tensors_device_is_used_and_the_current_one_kept(x, centre):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    other = x.to("cuda:1")
    assert torch.equal(centre(other), other - other.amax(0))
    assert torch.cuda.current_device() == 0
