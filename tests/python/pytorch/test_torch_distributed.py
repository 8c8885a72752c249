"""DistributedDataParallel, FSDP2, tensor parallelism and collectives, on two gloo ranks."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_checks import assert_same, compiled, counting


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 600), nn.LayerNorm(600), nn.Linear(600, 600)

    def forward(self, x):
        return self.last(self.norm(self.first(x).tanh()))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(8), nn.Linear(8, 32), nn.Linear(32, 8)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def data_parallel(rank):
    model = Model()
    alone, batches = copy.deepcopy(model), torch.randn(2, 2, 5, 8)
    # The last layer fills a bucket, so Dynamo cuts the graph there to send gradients early.
    ours = compiled(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), fullgraph=False)
    with counting() as gained:
        for batch in batches:
            ours(batch[rank]).square().mean().backward()
            alone(batch).square().mean().backward()
    assert gained["plans"] == 4  # two parts, forward and backward
    assert_same(*([p.grad for p in m.parameters()] for m in (model, alone)))

    with torch.no_grad():
        assert_same(ours(batches[0]), alone(batches[0]))

    total = compiled(lambda x: all_reduce(x * 2, "sum", dist.group.WORLD) + 1, fallback=True)
    assert_same(total(batches[0, rank]) + 0, batches[0].sum(0) * 2 + 1)


def check_training(model, alone, own_part):
    """After a few steps, the shards of `model` must make up the weights of `alone`."""
    optimisers = [torch.optim.SGD(m.parameters(), lr=0.5, foreach=False) for m in (model, alone)]
    with counting() as gained:
        for length in (5, 7, 9):
            batch = torch.randn(2, length, 8)
            model(own_part(batch)).square().mean().backward()
            alone(batch).square().mean().backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
    assert gained["launches"] > 0
    whole = [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]
    assert_same(whole, list(alone.parameters()), strides=False)


def fully_sharded(rank):
    model, mesh = nn.Sequential(Block(), Block()), init_device_mesh("cpu", (2,))
    alone = copy.deepcopy(model)
    for block in model:
        block.compile(backend="fusile", options={"fallback": False})
        fully_shard(block, mesh=mesh)
    check_training(fully_shard(model, mesh=mesh), alone, lambda batch: batch[rank])


def tensor_parallel(rank):
    model, mesh = Block(), init_device_mesh("cpu", (2,))
    alone = copy.deepcopy(model)
    parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    model.compile(backend="fusile", fullgraph=True)
    check_training(model, alone, lambda batch: batch)


def run_on(rank, meeting_place, work):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    torch.manual_seed(0)
    work(rank)
    dist.destroy_process_group()


@pytest.mark.parametrize(
    "work",
    [
        data_parallel,
        pytest.param(fully_sharded, marks=pytest.mark.thorough),
        pytest.param(tensor_parallel, marks=pytest.mark.thorough),
    ],
)
def test_two_ranks_train_as_one_would(work, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_on, (tmp_path / "store", work), nprocs=2)
