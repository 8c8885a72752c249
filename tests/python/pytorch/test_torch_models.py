"""Small models from `transformers`, and the benchmark's workloads, against eager."""

import copy
from dataclasses import replace

import pytest
import torch
from torch._dynamo.utils import counters
from torch_checks import assert_same, check, compiled, counting

from benchmarks import networks
from benchmarks.workloads import WORKLOADS

TINY = networks.Size(layers=2, width=32, heads=4, vocabulary=101, batch=7, length=48)


def marked(mark, names, but=()):
    return [pytest.param(name, marks=[] if name in but else mark) for name in names]


def results_of(forward, model, inputs, labels):
    model.zero_grad()
    output = forward(inputs, labels=labels)
    output.loss.backward()
    return output.loss, output.logits, [p.grad for p in model.parameters()], list(model.buffers())


@pytest.mark.parametrize("name", marked(pytest.mark.thorough, networks.NETWORKS))
def test_outputs_and_gradients_at_several_sizes_from_one_trace(name, target):
    eagers = networks.build(name, TINY, target.device)
    ours = copy.deepcopy(eagers)
    forward = compiled(ours, dynamic=True)
    counters.clear()
    for batch, length in [(7, 48), (2, 37), (5, 64)]:
        size = replace(TINY, batch=batch, length=TINY.length if name == "vit" else length)
        data = networks.batch_for(eagers, size)
        got, want = results_of(forward, ours, *data), results_of(eagers, eagers, *data)
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3 if name == "resnet" else 1e-5)
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("name", marked(pytest.mark.slow, networks.NETWORKS))
@torch.no_grad()
def test_inference(name, target):
    model = networks.build(name, TINY, target.device).eval()
    inputs, _ = networks.batch_for(model, TINY)
    assert_same(compiled(model, fallback=True)(inputs).logits, model(inputs).logits)


@pytest.mark.parametrize("name", marked(pytest.mark.slow, networks.DECODERS, but=["llama"]))
@torch.no_grad()
def test_decoding_with_a_static_cache(name, target):
    model = networks.build(name, TINY, target.device).eval()
    runs = [(f, networks.cache_for(model, 8)) for f in (compiled(model, fallback=True), model)]
    for token in torch.arange(5, device=target.device).reshape(-1, 1, 1):
        assert_same(*(f(token, cache=cache, use_cache=True).logits for f, cache in runs))


@pytest.mark.thorough
def test_generate_with_a_compile_config(target):
    from transformers import CompileConfig

    model = networks.build("llama", TINY, target.device).eval()
    prompt = torch.arange(3, 9, device=target.device)[None]
    settings = {"cache_implementation": "static", "use_cache": True, "max_new_tokens": 6}
    expected = model.generate(prompt, disable_compile=True, **settings)

    config = CompileConfig(backend="fusile")
    config._compile_all_devices = True  # or only a model on a GPU would be compiled
    torch.compiler.reset()
    with counting() as gained:
        assert_same(model.generate(prompt, compile_config=config, **settings), expected)
    assert gained["launches"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_identical_layers_add_no_compiles(name, target):
    for layers in (3, 6):
        model = networks.build(name, replace(TINY, layers=layers), target.device)
        with counting() as gained:
            results_of(compiled(model, fallback=True), model, *networks.batch_for(model, TINY))
    assert gained["launches"] > 0
    assert gained["compiles"] == 0


@pytest.mark.parametrize("dynamic", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, dynamic, target):
    torch.manual_seed(0)
    function, first = WORKLOADS[name](3)
    check(function, first, WORKLOADS[name](5)[1], dynamic=dynamic)
