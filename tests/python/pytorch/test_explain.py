"""`fusile.explain`."""

import re
import shutil
from xml.etree import ElementTree

import pytest
import torch
from torch import nn
from torch_checks import assert_same

import fusile

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(autouse=True)
def fresh_traces():
    torch.compiler.reset()


def ranked(scores):
    shares = (scores * 2).softmax(-1)
    return shares.sort().values + 1


def test_the_table_tells_of_kernels_and_fallbacks(target, capsys):
    explanation = fusile.explain(ranked, torch.randn(6, 140, device=target.device))
    softmax, sort, add = explanation.steps
    assert explanation.kernels == [softmax, add]
    assert (softmax.ops, softmax.bytes) == (["mul", "_softmax"], 2 * 6 * 140 * 4)
    assert (sort.name, sort.schedule) == ("aten.sort", "PyTorch")
    assert all(step.seconds > 0 for step in explanation.steps)
    assert add.reason
    assert explanation.guards

    printed = capsys.readouterr().out
    assert printed.startswith("2 kernels, 1 fallback")
    line = ranked.__code__.co_firstlineno + 1
    assert f"test_explain.py:{line}  shares = (scores * 2).softmax(-1)" in printed
    for text in (softmax.schedule, softmax.source, sort.reason, add.reason, *explanation.guards):
        assert text in printed


def test_the_function_takes_effect_once_for_each_call():
    x = torch.zeros(3)
    bump = lambda x: x.add_(1)  # noqa: E731
    for count in range(1, 12):  # more often than Dynamo would trace a function
        assert len(fusile.explain(bump, x).kernels) == 1
        assert_same(x, torch.full((3,), float(count)))


def test_a_backward_pass_is_included():
    def step(x):
        x.sin().sum().backward()

    explanation = fusile.explain(step, torch.ones(3, requires_grad=True), source=False)
    assert {"sin", "cos"} <= {op for kernel in explanation.kernels for op in kernel.ops}


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(140, 140) for _ in range(6))

    def forward(self, tokens, *, mask, scale=1.0):
        for layer in self.layers:
            tokens = layer(tokens).sort().values
        return tokens * mask * scale


@torch.no_grad()
def test_a_model_takes_keywords_and_its_layers_are_folded():
    explanation = fusile.explain(Stack(), torch.randn(3, 140), mask=torch.ones(3, 1), scale=2.0)
    assert (len(explanation.kernels), len(explanation.fallbacks)) == (7, 6)
    table = explanation.table()
    assert re.search(r"^fused_matmul_add +6 ", table, re.MULTILINE)
    assert re.search(r"^aten.sort +6 .* only short rows", table, re.MULTILINE)
    assert "steps 1 to 2, 6 times in all, up to step 12" in table
    assert len(table.splitlines()) < 35

    named = {guard.partition(".shape")[0] for guard in explanation.guards if ".shape" in guard}
    assert {"tokens", "mask", "layers.5.weight"} <= named
    assert "layers.5.weight" not in table


def test_graph_breaks_are_listed_with_their_reasons_on_every_call():
    def chatty(x):
        y = x.sin()
        print("halfway")
        return y.cos()

    for _ in range(2):
        explanation = fusile.explain(chatty, torch.ones(3), source=False)
        (found,) = explanation.graph_breaks
        assert found.line.endswith('print("halfway")')
        assert "print" in found.reason
        assert explanation.table().startswith("2 kernels, 0 fallbacks, 1 graph break")


def texts_in(drawing):
    return [element.text for element in ElementTree.parse(drawing).findall(".//{*}text")]


@needs_graphviz
def test_the_drawing_groups_ops_by_step(tmp_path):
    explanation = fusile.explain(ranked, torch.randn(6, 140))
    explanation.draw(tmp_path / "graph.svg")
    assert {"scores", "_softmax", "2: PyTorch", "sort"} <= set(texts_in(tmp_path / "graph.svg"))
    assert explanation.dot().count("subgraph") == 3
    with pytest.raises(fusile.Error, match="cannot draw"):
        explanation.draw(tmp_path / "graph.unknown")


@needs_graphviz
def test_users_names_stay_text(tmp_path):
    name = r'a" -> b; \N &amp; */ <é>'
    explanation = fusile.explain(lambda table: table[name].sin(), {name: torch.ones(3)})
    explanation.draw(tmp_path / "graph.svg")
    assert f"table[{name!r}]" in texts_in(tmp_path / "graph.svg")
    assert "*/ <" not in explanation.kernels[0].source
