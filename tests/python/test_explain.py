"""`fusile.explain`."""

import shutil
from xml.etree import ElementTree

import pytest
import torch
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
    explanation = fusile.explain(ranked, torch.randn(6, 40, device=target.device))
    softmax, sort, add = explanation.steps
    assert explanation.kernels == [softmax, add]
    assert (softmax.ops, softmax.bytes) == (["mul", "_softmax"], 2 * 6 * 40 * 4)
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


def texts_in(drawing):
    return [element.text for element in ElementTree.parse(drawing).findall(".//{*}text")]


@needs_graphviz
def test_the_drawing_groups_ops_by_step(tmp_path):
    explanation = fusile.explain(ranked, torch.randn(6, 40))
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
