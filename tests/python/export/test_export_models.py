"""Whole networks from exported files, and the examples and benchmarks that use them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from exporting import HOST, loaded  # noqa: F401

from benchmarks import exported, networks, published
from examples.chat import export_smollm2

# ruff: noqa: F811

ROOT = Path(__file__).parents[3]
TINY = networks.Size(layers=2, width=64, heads=4, vocabulary=1000, batch=2, length=32)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def python(*words, **settings):
    return subprocess.check_output([sys.executable, *words], cwd=ROOT, text=True, **settings)


@pytest.mark.thorough
def test_the_chat_examples_step_follows_transformers(loaded):
    llama, tokens = networks.build("llama", TINY, "cpu").eval(), torch.randint(1000, (24,))
    want = llama(tokens[None]).logits[0]
    ours = loaded(export_smollm2.traced(export_smollm2.Step(llama, context=24)))
    for start, end in [(0, 1), (1, 20), (20, 23), (23, 24)]:
        torch.testing.assert_close(ours(tokens[start:end], start)[0], want[end - 1])


@pytest.mark.thorough
def test_a_text_encoder_serves_any_batch_and_length(loaded):
    model = published.FirstOutput(networks.build("bert", TINY, "cpu")).eval()
    request = torch.randint(1000, (2, 9))
    ours = loaded(exported.traced(model, request))
    for each in exported.other_requests(request):
        torch.testing.assert_close(ours(each)[0], model(each), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", published.NETWORKS)
def test_published_networks_match_eager_at_several_sizes(loaded, name):
    model, request = published.build(name)
    ours = loaded(exported.traced(model, request))
    for each in [request, *exported.other_requests(request)]:
        want = model(each)
        assert (ours(each)[0] - want).norm() <= 1e-3 * want.norm()


@pytest.mark.slow
def test_smollm2_chats_without_pytorch(tmp_path):
    """Downloads the model."""
    python("examples/chat/export_smollm2.py", tmp_path, "--cpu", *HOST)
    script = "import runpy, sys; sys.modules['torch'] = None; "
    script += "runpy.run_path('examples/chat/chat.py', run_name='__main__')"
    assert "Paris" in python("-c", script, tmp_path, input="What is the capital of France?\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "column"),
    [
        ("exported -m minilm_query", "vs compiled"),
        ("exported-startup -m minilm_query", "onnxruntime MB"),
        ("exported-decoding --layers 1 --weights int4", "bandwidth GB/s"),
    ],
)
def test_benchmarks(command, column):
    if "startup" in command:
        pytest.importorskip("onnxruntime")
    assert column in python("-m", "benchmarks", *command.split(), "--repeats=1", "--cpu", *HOST)
