"""Calls that skip PyTorch's wrappers must behave as those that do not."""

import torch
from torch_checks import assert_same, check, compiled


def test_sizes_are_read_from_the_tensors():
    def scaled(x, y):
        return x.reshape(-1) * x.shape[0] + y.shape[1], x.shape[1] * 2

    calls = [(torch.randn(a, b), torch.randn(2, c)) for a, b, c in [(3, 4, 5), (6, 7, 9)]]
    check(scaled, *calls, dynamic=True)


def test_a_wrapper_may_pass_the_inputs_that_the_graph_had():
    from fusile._torch import backend

    def on_a_copy(module, inputs):
        graph = torch.fx.Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        return backend(torch.fx.GraphModule(module, graph), inputs)

    torch.compiler.reset()
    function = torch.compile(lambda x: x * x.shape[0], backend=on_a_copy, dynamic=True)
    assert_same(function(torch.ones(3, 4)), torch.full((3, 4), 3.0))


def test_a_library_call_records_no_gradient_inside_no_grad():
    def frozen(x):
        with torch.no_grad():
            return torch.linalg.inv(x + 1)

    assert not compiled(frozen, fallback=True)(torch.eye(3, requires_grad=True)).requires_grad


def test_an_update_still_advances_the_version():
    x = torch.ones(4)
    compiled(lambda x: x.add_(1).sum())(x)
    assert x._version > 0
