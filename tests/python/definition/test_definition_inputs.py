"""Unusual inputs of `execute` work, and bad ones get an error with their values and a remedy."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fusile
from fusile import DataType, Error, FusionCache, FusionDefinition


def centring():
    """An elementwise result and a reduction, on a matrix of any layout."""
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        total = fd.ops.sum(x, [1], keepdim=True)
        fd.add_output(x * 2 - total)
        fd.add_output(total)
    return fd


# Each is a view of a 40 by 70 matrix.
VIEWS = {
    "no rows": lambda x: x[:0],
    "no columns": lambda x: x[:, :0],
    "one element": lambda x: x[:1, :1],
    "one column": lambda x: x[:, 3:4],
    "strided": lambda x: x[::3, ::2],
    "transposed": lambda x: x.T,
    "expanded rows": lambda x: x[:1].expand(9, -1),
    "expanded columns": lambda x: x[:, :1].expand(-1, 33),
    "misaligned": lambda x: x.flatten()[1:2049].view(32, 64),
    "overlapping": lambda x: x.flatten()[:100].unfold(0, 20, 1),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_layouts(target, view):
    x = view(torch.randint(-9, 9, (40, 70), device=target.device).float())
    total = x.sum(1, keepdim=True)
    assert_close(centring().execute([x]), [x * 2 - total, total], rtol=0, atol=0)


def test_zero_dimensional_tensors(target):
    x = torch.tensor(3.0, device=target.device)
    with FusionDefinition() as fd:
        tensor = fd.from_pytorch(x)
        fd.add_output(fd.ops.sum(tensor) + 1)
        fd.add_output(fd.ops.reshape(tensor, [1, 1]))
    assert_close(fd.execute([x]), [x + 1, x.reshape(1, 1)])


def test_from_pytorch_takes_the_layout_of_its_example():
    for view in VIEWS.values():
        x = view(torch.randn(40, 70))
        for example in (x, x.numpy()):
            with FusionDefinition() as fd:
                fd.add_output(fd.from_pytorch(example))
            assert "guards:" in fd.fec.get_scheduled_ir([example])  # checked, but not compiled


class Foreign:
    """An array of some other library, known only by DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_numpy_and_dlpack_arrays_give_numpy_arrays():
    x = np.arange(40 * 70, dtype=np.float32).reshape(40, 70) % 9
    frozen = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    odd = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given, values in [(x[::-1, ::-2], x[::-1, ::-2]), (frozen, x), (odd, x), (Foreign(x), x)]:
        y, _ = centring().execute([given])
        assert type(y) is np.ndarray
        np.testing.assert_array_equal(y, values * 2 - values.sum(1, keepdims=True))


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_every_type_crosses_both_ways(library):
    types = [t for t in DataType if hasattr(torch, t.value)]
    types = [t for t in types if "e8m0" not in t.value and "float4" not in t.value]
    assert len(types) == 17
    if library == "torch":
        arrays = [torch.tensor([0, 1, 1]).to(getattr(torch, t.value)) for t in types]
    else:
        arrays = [np.array([0, 1, 1]).astype(t.value) for t in types]
    with FusionDefinition() as fd:
        for array in arrays:
            fd.add_output(fd.ops.pad(fd.from_pytorch(array), [1, 0]))
    for array, output in zip(arrays, fd.execute(arrays), strict=True):
        assert (output.dtype, output.tolist()) == (array.dtype, [0, 0, 1, 1])


def strict():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 6], contiguity=True)
        y = fd.define_tensor([-1, -1], contiguity=[None, False])
        fd.add_output(fd.ops.reshape(x + y, [-1, fd.define_scalar(DataType.Int)]))
        fd.add_output(x * 2, x)
    return fd


def expanded(rows, columns):
    return torch.ones(columns).expand(rows, columns)


X, Y = torch.ones(4, 6), expanded(4, 6)
READ_ONLY = np.broadcast_to(np.ones((4, 6), np.float32), (4, 6))

BAD_INPUTS = {
    "count": ([X, Y], "takes 3 inputs, but got 2. Pass one for each"),
    "no list": (X, "must be a list or a tuple.*Tensor"),
    "rank": ([X, Y[0], 2], r"input 1 must be .* rank 2, but is .* rank 1 \(shape \[6\]\). Convert"),
    "dtype": ([X.double(), Y, 2], "input 0 must be .*float32.* but is .*float64.* Convert"),
    "complex": ([X.cfloat(), Y, 2], "input 0.*complex"),
    "device": ([X, Y.to("meta"), 2], "input 1.*meta.*Pass"),
    "sparse": ([X.to_sparse(), Y, 2], "input 0.*sparse.*Pass a dense"),
    "no array": ([X, "y", 2], "input 1 is a str. Pass"),
    "number for a tensor": ([X, 1.0, 2], "input 1 must be a tensor.*but is a float"),
    "float for an integer": ([X, Y, 2.5], "input 2 must be an integer, but is a float"),
    "huge integer": ([X, Y, 2**70], f"input 2 is {2**70}, which does not fit 64 bits"),
    "fixed extent": (
        [torch.ones(4, 7), expanded(4, 7), 2],
        r"define_tensor\(\[-1, 6\].*7.*6.*dynamic",
    ),
    "contiguity": (
        [torch.ones(4, 9)[:, :6], Y, 2],
        r"define_tensor\(\[-1, 6\].*axis 0 is declared contiguous.*stride is 9, not 6. Pass",
    ),
    "not expanded": ([X, torch.ones(4, 6), 2], "axis 0 is declared expanded.*stride is 6.*Pass"),
    "extents": ([X, expanded(3, 6), 2], r"add\(T0, T1\).*\[4, 6\] and \[3, 6\].*Make them equal"),
    "undeclared broadcast": ([X, expanded(1, 6), 2], r"\[4, 6\] and \[1, 6\].*declare one as 1"),
    "reshape": ([X, Y, 5], r"reshape\(.*\[4, 6\] to \[-1, 5\].*24 elements"),
    "reshape by zero": ([X, Y, 0], r"reshape\(.*\[4, 6\] to \[-1, 0\]"),
    "read-only": ([READ_ONLY, Y, 2], "input 0 is written to, but it is read-only.*Pass"),
}


@pytest.mark.parametrize(("inputs", "message"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_inputs(inputs, message):
    FusionCache.reset()
    fd = strict()
    for _ in ("with no plan", "with a plan for good inputs"):
        with pytest.raises(Error, match=message):
            fd.execute(inputs)
        assert fd.execute([X.clone(), Y, 2])[0].tolist() == [[2, 2]] * 12
    assert X.eq(1).all()


def test_a_device_that_the_inputs_are_not_on():
    with pytest.raises(Error, match="input 0 is on device cpu, but the call asks for cuda:0"):
        centring().execute([X], device=0)
    with pytest.raises(Error, match="the device is 'mps'"):
        centring().execute([X], device=torch.device("mps"))


def test_a_vector_of_the_wrong_length():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.reshape(fd.define_tensor([-1, -1]), fd.define_vector(2)))
    with pytest.raises(Error, match="input 1 has 3 entries, but was declared as a vector of 2"):
        fd.execute([X, [2, 3, 4]])
    with pytest.raises(Error, match="holds -1 2 times"):
        fd.execute([X, [-1, -1]])


def test_an_index_out_of_range_raises():
    with FusionDefinition() as fd:
        x, index = fd.define_tensor([-1, -1]), fd.define_tensor([-1], dtype=DataType.Int)
        fd.add_output(fd.ops.index_select(x, index, 0))
    with pytest.raises(IndexError, match="out of range"):
        fd.execute([X, torch.tensor([0, 4])])


def test_a_missing_compiler(monkeypatch, tmp_path):
    FusionCache.reset()
    with monkeypatch.context() as patch:
        patch.setenv("CXX", str(tmp_path / "no-such-compiler"))
        with pytest.raises(Error, match=r"no-such-compiler.*CXX"):
            centring().execute([X])
    launches = fusile.stats()["launches"]
    assert centring().execute([X])[1].tolist() == [[6]] * 4
    assert fusile.stats()["launches"] == launches + 1
