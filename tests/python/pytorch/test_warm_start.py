"""A second process neither traces nor compiles, and never takes an entry that does not fit."""

import json
import shutil

import pytest
import torch
from processes import run
from torch_checks import check

from fusile._torch import caching

MODEL = """
import json, os, torch, torch.nn.functional as F
from torch._dynamo.utils import counters
from torch_checks import assert_same
torch.set_grad_enabled(False)
torch.manual_seed(int(os.environ.get("SEED", 0)))

class Model(torch.nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(depth))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        for layer in self.layers:
            x = layer(x).tanh() + x * 0.5
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        x = x[: int(x.shape[0] ** 0.5) + 1] * torch.tensor([1.0, 2.0]).repeat(4)
        return x.kthvalue(2).values, torch.fft.rfft(x).abs()

def check(ours, model, lengths=(20, 31)):
    for length in lengths:
        x, calls = torch.randn(length, 8), model.calls.item()
        assert_same(ours(x), model(x))
        assert model.calls == calls + 2

def report():
    found = {name: counters["aot_autograd"][f"autograd_cache_{name}"] for name in ("hit", "miss")}
    print(json.dumps(found | fusile.stats()))
"""
COMPILED = """
model = Model(70)
options = {"freezing": os.environ.get("FREEZING") != "0"}
check(torch.compile(model, backend="fusile", dynamic=True, options=options), model)
"""


def in_process(script, folder, **settings):
    caches = {"FUSILE_CACHE_DIR": folder / "kernels", "TORCHINDUCTOR_CACHE_DIR": folder / "traces"}
    return json.loads(run(f"{MODEL}{script}\nreport()", **caches, **settings).splitlines()[-1])


def test_a_second_process_needs_no_trace_and_no_compiler(tmp_path):
    first = in_process(COMPILED, tmp_path)
    assert (first["hit"], first["miss"]) == (0, 1)
    second = in_process(COMPILED, tmp_path, SEED=1, PATH="")
    assert (second["hit"], second["compiles"]) == (1, 0)
    assert second["frozen_bytes"] == first["frozen_bytes"] > 0


def test_a_stored_trace_keeps_its_guards_on_sizes(monkeypatch, tmp_path):
    def function(x, y):
        return x[: y.shape[0]].sum()

    monkeypatch.setattr(caching, "_FEWEST_NODES", 1)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    short, long = torch.arange(5.0), torch.arange(9.0)
    check(function, [short, long], [long, short], dynamic=True)


@pytest.mark.thorough
@pytest.mark.parametrize("where", ["cpu", "cuda-sim"])
def test_a_second_process_makes_no_plan(tmp_path, where):
    def entries():
        return {path: path.stat().st_ino for path in (tmp_path / "kernels").iterdir()}

    first, written = in_process(COMPILED, tmp_path, FUSILE_TARGET=where), entries()
    assert len(written) > first["compiles"]
    second = in_process(COMPILED, tmp_path, FUSILE_TARGET=where, SEED=1)
    assert entries() == written  # A plan that was made again would have been written again.
    assert second["launches"] == first["launches"]


@pytest.mark.thorough
def test_other_options_or_another_build_miss(tmp_path):
    in_process(COMPILED, tmp_path)
    assert in_process(COMPILED, tmp_path, FREEZING=0)["hit"] == 0
    rebuilt = "from fusile import _build; _build.digest = lambda: 'another'"
    assert in_process(rebuilt + COMPILED, tmp_path)["hit"] == 0


@pytest.mark.thorough
def test_cache_artifacts_carry_traces_and_kernels(tmp_path):
    path, caches = tmp_path / "artifacts", tmp_path / "caches"
    save = f"open({str(path)!r}, 'wb').write(torch.compiler.save_cache_artifacts()[0])"
    in_process(COMPILED + save, caches)
    shutil.rmtree(caches)
    load = f"torch.compiler.load_cache_artifacts(open({str(path)!r}, 'rb').read())"
    second = in_process(load + COMPILED, caches, PATH="")
    assert (second["hit"], second["compiles"]) == (1, 0)


@pytest.mark.thorough
def test_aot_compile(tmp_path):
    common = f"""
weight, x = torch.nn.Parameter(torch.randn(8, 8)), torch.randn(20, 8)
path = {str(tmp_path / "compiled")!r}
def function(x, weight):
    return (x @ weight.t()).tanh()
"""
    save = """
compiled = torch.compile(function, backend="fusile", fullgraph=True, options={"freezing": True})
compiled.aot_compile(((x, weight), {})).save_compiled_function(path)
"""
    load = """
loaded = torch.compiler.load_compiled_function(open(path, "rb"))
assert_same(loaded(x, weight), function(x, weight))
"""
    in_process(common + save, tmp_path)
    assert in_process(common + load, tmp_path, SEED=1)["frozen_bytes"] > 0
