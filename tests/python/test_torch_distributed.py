"""DistributedDataParallel, and collectives inside a graph, on two gloo ranks."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_reduce
from torch_checks import assert_same, compiled, counting


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 600), nn.LayerNorm(600), nn.Linear(600, 600)

    def forward(self, x):
        return self.last(self.norm(self.first(x).tanh()))


def train_on(rank, meeting_place):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    torch.manual_seed(0)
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
    dist.destroy_process_group()


def test_two_ranks_get_the_gradients_of_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_on, (tmp_path / "store",), nprocs=2)
