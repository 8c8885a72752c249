"""Exports small programs, for the tests of exported files."""

import pytest
import torch
from torch import nn

import fusile
from fusile import _core

# One instruction set takes half the time of the default two.
HOST = _core.default_cpu_targets()[:1]


class Function(nn.Module):
    """`function` gets the buffers first, by position."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, *inputs):
        return self.function(*self.buffers(), *inputs)


def program_of(model, inputs, dims=None, **settings):
    if not isinstance(model, nn.Module):
        model = Function(model)
    if isinstance(model, Function) and dims is not None:
        dims = (tuple(dims),)
    return torch.export.export(model, tuple(inputs), dynamic_shapes=dims, **settings)


@pytest.fixture
def loaded(tmp_path):
    """Exports a source for this processor, and loads it."""

    def export_and_load(source, **targets):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.fusile"
        fusile.export(source, path, **(targets or {"cpu": HOST}))
        return fusile.load(path)

    return export_and_load


def assert_like_eager(ours, model, *inputs, tolerance=1e-4):
    with torch.no_grad():
        want = model(*inputs)
    want = [torch.as_tensor(x) for x in (want if isinstance(want, tuple) else [want])]
    torch.testing.assert_close(ours(*inputs), want, rtol=tolerance, atol=tolerance)
