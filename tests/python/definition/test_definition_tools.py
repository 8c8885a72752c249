"""Inspection, repro scripts and `validate`."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fusile import DataType, Error, FusionCache, FusionDefinition, _core, _reference


@pytest.fixture
def fd():
    FusionCache.reset()
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], dtype=DataType.BFloat16)
        rows = fd.ops.index_select(x, fd.define_tensor([-1], dtype=DataType.Int), 0)
        clipped = fd.ops.clamp(rows * fd.define_scalar(), -float("inf"), 2)
        fd.add_output(fd.ops.sum(fd.ops.exp(clipped), [1]))
    return fd


def inputs_on(device):
    x = torch.randn(9, 41, device=device).bfloat16()[:, 1:]
    return [x, torch.tensor([8, 0, 3], device=device), 0.5]


def expected(x, index, scale):
    return (x[index].float() * scale).clamp(max=2).exp().sum(1)


def test_generated_code_and_plans_are_shown(fd, target):
    inputs = inputs_on(target.device)
    with pytest.raises(Error, match="Execute it first"):
        fd.last_cuda_code()
    code, plan = fd.cuda_code_for(inputs), fd.scheduled_fusion_ir_for(inputs)
    assert ("__global__" in code) == (target != "cpu")
    assert "guards:" in plan
    assert "fd.ops.exp(T5)" in plan
    assert not fd.fec.is_compiled(inputs)

    fd.execute(inputs, capture_debug_output=True, profile=True)
    assert fd.fec.is_compiled(inputs)
    assert fd.last_cuda_code() == fd.fec.get_cuda_kernel(inputs)
    assert fd.last_cuda_code().endswith(code)  # after the compiler's remarks, if there are any
    assert fd.last_scheduled_fusion_ir() == fd.debug_output() == plan
    assert (fd.profile().segments, fd.profile().kernel_time_ms > 0) == (1, True)
    assert "exp" in fd.fusion_ir()
    assert (len(fd.fusion.inputs()), len(fd.fusion.outputs())) == (3, 1)


def test_profiling_updates_an_input_once():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        fd.add_output(x + 1, x)
    counter = np.zeros(3, np.float32)
    fd.execute([counter], profile=True)
    assert counter.tolist() == [1, 1, 1]


def run(script):
    namespace = {}
    exec(script, namespace)
    return namespace


def test_a_repro_script_makes_inputs_of_the_same_layout(fd):
    inputs = inputs_on("cpu")
    fd.execute(inputs, save_repro_inputs=True)
    assert fd.last_repro_script() == fd.repro_script_for(inputs)
    made = run(fd.last_repro_script())
    x, index, scale = made["inputs"]
    assert (x.shape, x.stride(), x.data_ptr() % 16) == ((9, 40), (41, 1), 2)
    assert (index.tolist(), scale) == ([8, 0, 3], 0.5)
    assert_close(made["outputs"], [expected(x, index, scale)])
    assert run(fd.repro_script_for())["fd"].id() == fd.id()


def test_a_repro_script_for_numpy_arrays(fd):
    x = np.ones((4, 6), "bfloat16")[::-1, ::2]
    script = fd.repro_script_for([x, np.arange(100) % 4, np.float64(2)])
    assert "torch" not in script
    made = run(script)
    assert (made["inputs"][0].strides, made["outputs"][0].shape) == (x.strides, (100,))


def test_an_internal_error_carries_a_script(fd, monkeypatch):
    def fail(*_):
        raise _core.InternalError("a planted fault")

    with monkeypatch.context() as patch:
        patch.setattr("fusile._definition.fusion.Call.run", fail)
        with pytest.raises(Error, match="a planted fault") as caught:
            fd.execute(inputs_on("cpu"))
    made = run(str(caught.value).partition("This script reproduces it:")[2])
    assert_close(made["outputs"], [expected(*made["inputs"])])


def test_validate_with_references(fd):
    inputs = inputs_on("cpu")
    right = expected(*inputs)
    assert_close(fd.validate(inputs, [right]), [right])
    for wrong, message in [([right * 1.001], "differs"), ([right[1:]], "shape"), ([], "0 ref")]:
        with pytest.raises(AssertionError, match=message):
            fd.validate(inputs, wrong)


def test_validate_without_references_catches_a_wrong_result(fd, target, monkeypatch):
    inputs = inputs_on(target.device)
    assert_close(fd.validate(inputs), [expected(*inputs)])
    monkeypatch.setattr(fd, "execute", lambda *_, **__: [expected(*inputs) * 1.001])
    with pytest.raises(AssertionError, match="output 0 differs from the reference"):
        fd.validate(inputs)


def test_validate_samples_what_exceeds_its_budget_and_says_so(monkeypatch):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(x - fd.ops.sum(x, [1], keepdim=True))
    data = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    (right,) = fd.validate([data])

    budget = _core.Budget(
        first_work=2**20, further_work=2**20, result_elements=512, cached_elements=512
    )
    monkeypatch.setattr(_reference, "_BUDGET", budget)
    with pytest.warns(UserWarning, match=r"sample was checked: \d+ of the 4096 elements"):
        fd.validate([data])
    for corner in (0, -1):  # where a wrong bound or tail shows, so every sample has both
        wrong = right.copy()
        wrong[corner, corner] *= 2
        monkeypatch.setattr(fd, "execute", lambda *_, wrong=wrong, **__: [wrong])
        with pytest.raises(AssertionError, match="output 0 differs"):
            fd.validate([data])
