"""Random ops, and how they follow the generators of PyTorch and NumPy."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import has_gpu

from fusile import DataType, Error, FusionDefinition
from fusile._definition import seeds


def test_random_numbers_have_their_distributions_and_follow_the_seed(target):
    x = torch.empty(40, 250, device=target.device)
    with FusionDefinition() as fd:
        like = fd.from_pytorch(x)
        fd.add_output(fd.ops.uniform(2, 6, like.shape()))
        fd.add_output(fd.ops.normal(1, 3, like.shape(), dtype=DataType.Double))
        fd.add_output(fd.ops.rand_like(like))
        fd.add_output(fd.ops.randn_like(like))
        fd.add_output(fd.ops.uniform(0, 1, like.shape(), dtype=DataType.BFloat16))
        fd.add_output(fd.ops.rand_like(like, rng_seed=7, rng_offset=fd.define_scalar(DataType.Int)))

    torch.manual_seed(0)
    first, second = fd.execute([x, 0]), fd.execute([x, 0])
    torch.manual_seed(0)
    again = fd.validate([x, 1])
    assert [a.equal(b) for a, b in zip(first, second, strict=True)] == [False] * 5 + [True]
    assert [a.equal(b) for a, b in zip(first, again, strict=True)] == [True] * 5 + [False]

    unit = (0.5, 12**-0.5)
    moments = [(4, 4 * unit[1]), (1, 3), unit, (0, 1), unit, unit]
    for values, (mean, deviation) in zip(first, moments, strict=True):
        standard = (values.double() - mean) / deviation  # 10,000 of them, so 0.05 is five sigma
        assert abs(standard.mean()) < 0.05
        assert abs(standard.std() - 1) < 0.05
    assert 2 <= first[0].min() < first[0].max() < 6
    assert first[4].max() < 1
    correlations = torch.stack([values.double().flatten() for values in first]).corrcoef()
    assert correlations.fill_diagonal_(0).abs().max() < 0.05


def noise(x, ops=1):
    with FusionDefinition() as fd:
        shape = fd.from_pytorch(x).shape()
        for _ in range(ops):
            fd.add_output(fd.ops.uniform(0, 1, shape))
    return fd


def stream(x, seed, offset):
    with FusionDefinition() as fd:
        shape = fd.from_pytorch(x).shape()
        given = {name: fd.define_scalar(DataType.Int) for name in ("rng_seed", "rng_offset")}
        fd.add_output(fd.ops.uniform(0, 1, shape, **given))
    return fd.execute([x, seed, offset])[0].tolist()


def draws(fd, x, calls):
    return [output.tolist() for _ in range(calls) for output in fd.execute([x])]


@pytest.mark.parametrize("ops", [1, 3])
def test_random_ops_count_their_offsets_from_the_seed(target, ops):
    x = torch.empty(8, device=target.device)
    fd = noise(x, ops)
    for seed in (5, 5, 2**40 + 5, -1):
        torch.manual_seed(seed)
        fd.cuda_code_for([x])  # looking draws nothing
        assert draws(fd, x, 4) == [stream(x, seed, k) for k in range(4 * ops)]


def test_offsets_go_on_past_a_refill_of_the_cpus_generator():
    x = torch.empty(8)
    torch.manual_seed(1)
    assert draws(noise(x), x, 1000)[-1] == stream(x, 1, 999)


@pytest.mark.parametrize("between", [0, 1, 2, 200_000])
def test_a_restored_generator_repeats_its_numbers_and_nothing_else_does(target, between):
    x = torch.empty(8, device=target.device)
    fd, library = noise(x, 2), torch.cuda if x.is_cuda else torch
    torch.manual_seed(3)
    earlier = draws(fd, x, 2)
    torch.rand(between, device=x.device)
    state = library.get_rng_state()
    later = draws(fd, x, 3)
    assert len(set(itertools.chain(*earlier, *later))) == 80

    torch.manual_seed(4)
    draws(fd, x, 1)
    seeds._first_words.cache_clear()  # as in a new process
    library.set_rng_state(state)
    assert draws(fd, x, 3) == later


def test_numpy_inputs_follow_numpys_seed_without_pytorch():
    script = """
import sys
import numpy as np
from fusile import FusionDefinition
with FusionDefinition() as fd:
    fd.add_output(fd.ops.rand_like(fd.define_tensor([-1])))
def draws():
    np.random.seed(0)
    return [fd.execute([np.empty(8, np.float32)])[0].tolist() for _ in range(2)]
first, second = draws()
assert first != second and draws() == [first, second] and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_numpy_inputs_leave_pytorchs_generator_alone():
    x, state = np.empty(8, np.float32), torch.get_rng_state()
    assert isinstance(noise(x).execute([x])[0], np.ndarray)
    assert torch.get_rng_state().equal(state)


def test_a_bad_device_is_named_in_the_error():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.uniform(0, 1, [2]))
    with pytest.raises(Error, match="the device is 'cuda:x'"):
        fd.execute([], device="cuda:x")


class OlderMockGenerator:
    """A CUDA generator as PyTorch documents it, in host memory."""

    device, offset = "cpu", 8

    def initial_seed(self):
        return 2**64 - 7

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset


class MockGenerator(OlderMockGenerator):
    def philox_state(self, increment):
        self.offset += increment
        if torch.cuda.is_current_stream_capturing():  # 8 in the graph's memory, and the rest within
            return (
                torch.tensor([-7]),
                torch.tensor([8]),
                torch.tensor([self.offset - increment - 8]),
            )
        return torch.tensor([-7]), torch.tensor([self.offset - increment]), torch.tensor([0])


@pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)
@pytest.mark.parametrize("capturing", [False, True])
@pytest.mark.parametrize("kind", [MockGenerator, OlderMockGenerator])
def test_seeds_from_a_mock_cuda_generator(target, monkeypatch, kind, capturing):
    x, generator = torch.empty(8), kind()
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
    monkeypatch.setattr(seeds, "reserve", lambda n, *_: seeds.from_gpu(torch, generator, n))
    found = draws(noise(x, 2), x, 2)
    if capturing and kind is OlderMockGenerator:
        assert (len(set(map(tuple, found))), generator.offset) == (4, 8)
    else:
        assert found == [stream(x, -7, k) for k in range(2, 6)]


@pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)
def test_kernels_load_the_seed_and_offset_from_memory(target):
    """As in the replay of a CUDA graph, the arguments stay and only their contents change."""
    x = torch.empty(8)
    call = noise(x).fusion._prepare([x])
    _, seed, offset = call.arguments
    for seed[...], offset[...] in [(1, 0), (1, 1), (2, 1)]:
        assert call.run()[0].tolist() == stream(x, seed, offset)


@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_each_replay_of_a_cuda_graph_draws_new_numbers(target):
    x = torch.empty(8, device=target.device)
    fd = noise(x, 2)
    fd.execute([x])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = fd.execute([x]) + fd.execute([x])

    def replays(seed):
        torch.cuda.manual_seed(seed)
        found = []
        for _ in range(3):
            graph.replay()
            found += [output.tolist() for output in outputs]
        return found

    found = replays(9)
    assert len(set(map(tuple, found))) == 12
    assert replays(9) == found != replays(10)
    if hasattr(torch.Generator, "philox_state"):
        assert found == [stream(x, 9, k) for k in range(12)]
