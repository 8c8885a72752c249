"""options={"verify": True}: right programs pass, and a planted fault is traced to its kernel."""

import re
import runpy
import stat

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_checks import assert_same, compiled, counting, gradients

import fusile
from fusile._torch.lowering import LOWERINGS

VERIFYING = {"verify": True}


@pytest.fixture(autouse=True)
def scripts_go_aside(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    torch.manual_seed(0)


def three_kernels(x, w):
    y = (x @ w).relu()
    z = y.t().contiguous().cos().cumsum(1)
    return z.amax(0)


def test_a_fault_is_traced_to_its_kernel_and_reproduced(target, monkeypatch, capsys):
    monkeypatch.setitem(LOWERINGS, torch.ops.aten.cos, LOWERINGS[torch.ops.aten.sin])
    x, w = (torch.randn(size, device=target.device) for size in [(40, 24), (24, 56)])
    ours = compiled(three_kernels, options=VERIFYING)
    for _ in range(2):
        with pytest.raises(fusile.Error, match="amax is not PyTorch's") as raised:
            ours(x, w)
    message = str(raised.value)
    assert re.search(r"differs is fused_\w*sin", message) and "z.amax" not in message
    assert "z = y.t().contiguous().cos().cumsum(1)" in message

    script = message.rpartition("python ")[2]
    with pytest.raises(fusile.Error, match="differs is fused_"):
        runpy.run_path(script)
    monkeypatch.undo()
    torch.compiler.reset()
    runpy.run_path(script)
    assert "The results agree." in capsys.readouterr().out


def test_a_compiler_that_gets_one_element_wrong_is_caught(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text(
        "#!/bin/sh\n"
        'for a; do case $a in *.cpp) sed -i "/^  return 0;$/ '
        's/^/((f32*)buffers[1])[77] += 1;/" "$a";; esac; done\n'
        'exec c++ "$@"\n'
    )
    compiler.chmod(stat.S_IRWXU)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(fusile.Error, match=r"1 of 1001 elements differ. The first, at \[77\]"):
        compiled(lambda x: x * 3 - 1, options=VERIFYING)(torch.randn(1001))


def test_only_the_first_call_of_a_plan_is_compared(monkeypatch):
    runs = []
    monkeypatch.setattr(
        "fusile._torch.verify.comparison.difference", lambda *args: runs.append(args[0].shape)
    )
    ours = compiled(lambda x: x.tanh() + 1, options=VERIFYING, dynamic=True)
    with counting() as spent:
        for rows in (5, 6, 5):
            ours(torch.randn(rows, 8))
    assert len(runs) == spent["plans"] == 1


def test_updates_and_random_numbers_are_those_of_a_plain_call(target):
    def step(cache, position, x):
        cache[position] = x * 2
        position += 1
        return F.dropout(cache.sum(0), 0.5), torch.poisson(x.abs()), cache.argmax(1)

    results = []
    for options in (VERIFYING, {}):
        torch.manual_seed(0)
        given = [
            x.to(target.device) for x in (torch.zeros(4, 9), torch.tensor([1]), torch.randn(9))
        ]
        results.append([*compiled(step, options=options)(*given), *given, torch.rand(2)])
    assert_same(*results)


@pytest.mark.parametrize(("dtype", "dropout"), [(torch.float32, 0.1), (torch.bfloat16, 0)], ids=str)
def test_a_right_model_passes_in_training_and_frozen(dtype, dropout):
    layer = nn.TransformerEncoderLayer(32, 2, 48, dropout, batch_first=True, dtype=dtype)
    x = torch.randn(2, 19, 32, dtype=dtype, requires_grad=True)
    assert gradients(compiled(layer, options=VERIFYING, dynamic=True), x)[1][0].isfinite().all()
    with torch.no_grad():
        got = compiled(layer.eval(), options=VERIFYING | {"freezing": True})(x)
        assert (got - layer(x)).norm() <= 0.02 * got.norm()


def test_cancellation_that_eager_suffers_too_is_no_fault():
    x = torch.randn(8, 5000)
    x = torch.cat([x * 1e4, -x * 1e4, x], 1)
    assert compiled(lambda x: x.sum(1), options=VERIFYING)(x).shape == (8,)
