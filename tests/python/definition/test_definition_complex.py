"""Complex types in a FusionDefinition, against PyTorch and NumPy."""

import inspect
import itertools
import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fusile import DataType, Error, FusionCache, FusionDefinition
from fusile._definition.ops import Operators

CFLOAT, CDOUBLE = DataType.ComplexFloat, DataType.ComplexDouble


def randn(*shape, dtype=torch.cfloat):
    return torch.randn(shape, dtype=dtype)


def define(record, inputs):
    """A definition of `record(fd.ops, *inputs)`, made again from its source alone."""
    with FusionDefinition() as fd:
        declared = [
            fd.define_scalar(CDOUBLE) if type(given) is complex else fd.from_pytorch(given)
            for given in inputs
        ]
        for result in record(fd.ops, *declared):
            fd.add_output(result)
    FusionCache.reset()
    namespace = {}
    exec(repr(fd), namespace)
    with FusionDefinition() as rebuilt:
        namespace["nvfuser_fusion"](rebuilt)
    assert rebuilt.fusion_ir() == fd.fusion_ir()
    return rebuilt


def check(target, cases, *inputs):
    """Each case is a function of `fd.ops` and the inputs, and PyTorch's code for the same."""
    fd = define(lambda ops, *values: [record(ops, *values) for record, _ in cases], inputs)
    outputs = fd.execute([v.to(target.device) if torch.is_tensor(v) else v for v in inputs])
    for number, (got, (_, reference)) in enumerate(zip(outputs, cases, strict=True)):
        torch.testing.assert_close(
            got.cpu(), reference(*inputs), msg=lambda text, n=number: f"case {n}: {text}"
        )


def same(function):
    """A case that is written alike for both."""
    return lambda _, *values: function(*values), function


def test_arithmetic(target):
    cases = [
        same(lambda z, w, x, s: (z + w) * (x - z) / w),
        same(lambda z, w, x, s: -z * s + 2j / w - x * (1 - 2j)),
        same(lambda z, w, x, s: abs(z) + z**2 + w**3),
        same(lambda z, w, x, s: z**w + 2**z + z**0),
        (lambda o, z, w, x, s: o.truediv(x, w), lambda z, w, x, s: x / w),
        (lambda o, z, w, x, s: o.real(z) - o.imag(w), lambda z, w, x, s: z.real - w.imag),
        (lambda o, z, w, x, s: o.complex(o.imag(w), x), lambda z, w, x, s: w.imag + 1j * x),
        (lambda o, z, w, x, s: o.where(x > 0, w, s), lambda z, w, x, s: w.where(x > 0, s)),
        (lambda o, z, w, x, s: o.add_alpha(x, w, s), lambda z, w, x, s: x + w * s),
        (lambda o, z, w, x, s: o.sub_alpha(z, w, 2), lambda z, w, x, s: z - w * 2),
        (lambda o, z, w, x, s: o.addcmul(z, w, x, s), lambda z, w, x, s: z + w * x * s),
        (lambda o, z, w, x, s: o.lerp(z, w, s), lambda z, w, x, s: z.lerp(w, s)),
        (lambda o, z, w, x, s: o.rsqrt(z), lambda z, w, x, s: z.rsqrt()),
        (lambda o, z, w, x, s: o.sigmoid(z), lambda z, w, x, s: z.sigmoid()),
        (lambda o, z, w, x, s: o.log2(z) + o.log10(w), lambda z, w, x, s: z.log2() + w.log10()),
    ]
    torch.manual_seed(0)
    check(target, cases, randn(5, 19), randn(19), torch.randn(5, 19), 0.5 - 2j)


def test_ops_that_move_elements(target):
    cases = [
        (lambda o, z, i: o.broadcast(z, [False, True, False]), lambda z, i: z[:, None]),
        (lambda o, z, i: o.expand(z, [2, -1, -1]), lambda z, i: z.expand(2, -1, -1)),
        (lambda o, z, i: o.reshape(o.permute(z, [1, 0]), [-1]), lambda z, i: z.T.flatten()),
        (lambda o, z, i: o.squeeze(o.slice(z, [1, 0], [2, 5]), [0]), lambda z, i: z[1, :5]),
        (lambda o, z, i: o.select(z, -1, 1), lambda z, i: z[:, -1]),
        (lambda o, z, i: o.cat([z, o.neg(z)], -1), lambda z, i: torch.cat([z, -z], -1)),
        (lambda o, z, i: o.pad(z, [1, 2]), lambda z, i: F.pad(z, [1, 2])),
        (lambda o, z, i: o.pad(z, [1, 0], 2j), lambda z, i: F.pad(z - 2j, [1, 0]) + 2j),
        (lambda o, z, i: o.gather(z, i, 1), lambda z, i: z.gather(1, i)),
        (lambda o, z, i: o.take_along_axis(z, i, 1), lambda z, i: z.gather(1, i)),
        (lambda o, z, i: o.index_select(z, o.select(i, 0, 0), 1), lambda z, i: z[:, i[0]]),
        (lambda o, z, i: o.scatter(z, i, 1j, 1), lambda z, i: z.scatter(1, i, 1j)),
        (lambda o, z, i: o.embedding_fwd(i, z), lambda z, i: z[i]),
        (lambda o, z, i: o.segment_set(o.triu(z, 1)), lambda z, i: z.triu(1)),
        (lambda o, z, i: o.full(z.shape(), 1j, CFLOAT), lambda z, i: torch.full_like(z, 1j)),
        (
            lambda o, z, i: o.index_put_accumulate(z, o.select(i, 0, 1), z),
            lambda z, i: z.index_add(0, i[:, 0], z),
        ),
    ]
    check(target, cases, randn(4, 6), torch.randint(4, (4, 3)))


def test_sums_and_products(target):
    cases = [
        (lambda o, z, w, b: o.sum(z, [1], keepdim=True), lambda z, w, b: z.sum(1, keepdim=True)),
        (lambda o, z, w, b: o.sum(z), lambda z, w, b: z.sum()),
        (lambda o, z, w, b: o.sum(z, DataType.Double), lambda z, w, b: z.real.sum()),
        (lambda o, z, w, b: o.sum(abs(b), dtype=CDOUBLE), lambda z, w, b: b.abs().sum() + 0j),
        (lambda o, z, w, b: o.cumsum(z, 1, 1j), lambda z, w, b: z.cumsum(1) + 1j),
        (lambda o, z, w, b: o.var(z, [1]), lambda z, w, b: z.var(1)),
        (lambda o, z, w, b: o.var_mean(z, [0])[1], lambda z, w, b: z.mean(0)),
        same(lambda z, w, b: b @ w),
        (lambda o, z, w, b: o.linear(z, w, b), F.linear),
    ]
    check(target, cases, *(randn(*shape, dtype=torch.cdouble) for shape in [(5, 9), (7, 9), (7,)]))


def test_casts_and_tests(target):
    values = [0, 1, 1j, -2.5 + 1j, complex(math.inf, 0), complex(1, math.nan), complex(0, math.inf)]
    cases = [
        *(
            (lambda o, z, name=name: getattr(o, name)(z), getattr(torch, name))
            for name in ["isfinite", "isinf", "isnan", "isreal"]
        ),
        same(lambda z: z == 1j),
        same(lambda z: z != 1),
        (lambda o, z: o.cast(z, DataType.Bool), lambda z: z != 0),
        (lambda o, z: o.cast(z, DataType.Half), lambda z: z.real.half()),
        (lambda o, z: o.cast(o.isinf(z), CDOUBLE), lambda z: z.isinf().cdouble()),
        (lambda o, z: o.cast(o.slice(z, [0], [4]), CDOUBLE), lambda z: z[:4].cdouble()),
    ]
    check(target, cases, torch.tensor(values))


def test_promotion_is_pytorchs_but_for_nvfusers_wider_types():
    types = [torch.bool, torch.int32, torch.bfloat16, torch.float32, torch.float64]
    types += [torch.cfloat, torch.cdouble]
    operands = [torch.ones(shape, dtype=dtype) for dtype in types for shape in [(), (2,)]]
    for a, b in itertools.product(operands, [*operands, 2, 2.0, 2j]):
        want = torch.result_type(a, b)
        if type(b) is complex and a.dtype in (torch.bool, torch.int32):
            want = torch.cdouble
        elif want.is_complex and want.itemsize < 8:
            want = torch.cfloat
        if want.is_complex:
            with FusionDefinition() as fd:
                x, y = fd.from_pytorch(a), fd.from_pytorch(b) if torch.is_tensor(b) else b
                results = [y + x, x * y, x / y, fd.ops.where(True, x, y)]
            assert {f"torch.{result.dtype().value}" for result in results} == {str(want)}, (a, b)


def edges(dtype, special):
    limits = np.finfo(dtype)
    sizes = [0, 7 * limits.smallest_subnormal, limits.tiny, 1e-20, 1e-4, 0.6, 1, 3, 30, 1e20]
    sizes += [math.log(limits.max) + 0.2, limits.max, *special]
    parts = np.array([sign * size for size in sizes for sign in (1, -1)], limits.dtype)
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def assert_near(name, got, want, operands):
    """To a few units of the larger part. Parts that are not finite must be the same."""
    limits = np.finfo(got.dtype)
    got, want = (np.stack([v.real, v.imag]) for v in (got, want.astype(got.dtype)))
    size = np.where(np.isfinite(want), abs(want), 0).max(0)
    near = abs(got - want) <= 8 * limits.eps * size + limits.tiny
    right = (near | (got == want) | (np.isnan(got) & np.isnan(want))).all(0)
    assert right.all(), (name, operands[~right][:5], got.T[~right][:5], want.T[~right][:5])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_functions_of_large_tiny_and_special_values(dtype):
    names = ["abs", "sqrt", "log", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    z = edges(dtype, [math.inf, math.nan])
    outputs = define(lambda o, z: [getattr(o, name)(z) for name in names], [z]).execute([z])
    for name, got in zip(names, outputs, strict=True):
        want = getattr(np, name)(z.astype(np.clongdouble))
        if name != "abs":  # C leaves the sign open where the other part is NaN
            got, want = (v.copy() for v in (got, want))
            for v in (got, want):
                v.real[np.isnan(v.imag)] = abs(v.real[np.isnan(v.imag)])
                v.imag[np.isnan(v.real)] = abs(v.imag[np.isnan(v.real)])
        assert_near(name, got, want, z)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_division_of_large_tiny_and_special_values(dtype):
    values = edges(dtype, [math.inf, math.nan])
    z, w = (v.ravel() for v in np.meshgrid(values[::5], values))
    quotient, inverse = define(lambda o, z, w: [z / w, o.reciprocal(w)], [z, w]).execute([z, w])
    wide = w.astype(np.clongdouble)
    for got, dividend in [(quotient, z), (inverse, np.ones_like(z))]:
        want = dividend / wide
        # Beside an infinite part, the other has no digits to compare.
        rest = ~np.isinf(want.astype(dtype))
        assert not np.isfinite(got[~rest]).any()
        assert np.isinf(got[~rest & np.isfinite(dividend)]).all()
        assert_near("div", got[rest], want[rest], np.stack([z, w], 1)[rest])


def test_inputs_of_any_layout_and_library():
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1, -1], dtype=CFLOAT) * 2j)
    z = randn(6, 8)
    tensors = [z, z.T[1::2], z[:1].expand(3, 8), z.conj(), z._neg_view(), z[:0], z[:, :0]]
    for given in [*tensors, z.clone().requires_grad_()]:
        torch.testing.assert_close(fd.execute([given])[0], given * 2j)
    for given in [z.numpy(), z.numpy()[::-1, ::2], z.numpy()[:0]]:
        np.testing.assert_array_equal(fd.execute([given])[0], given * 2j, strict=True)


def test_outputs_keep_or_take_a_stride_order(target):
    z = randn(3, 4).to(target.device).T
    outputs = define(lambda o, z: [z * z, o.stride_order(z, [1, 0])], [z]).execute([z])
    assert [output.stride() for output in outputs] == [(1, 4), (3, 1)]
    torch.testing.assert_close(outputs, [z * z, z])


def test_scalars_and_host_tensors_go_with_any_device(target):
    with FusionDefinition() as fd:
        s, host = fd.define_scalar(CFLOAT), fd.define_tensor([], dtype=CFLOAT, is_cpu=True)
        x, c = fd.define_tensor([-1]), fd.define_scalar(2, CFLOAT)
        fd.add_output(x * s + host)
        fd.add_output(s * c)
        fd.add_output(fd.ops.iota(fd.ops.cast(abs(s * c * 1j), DataType.Int)))
    assert (s.dtype(), s.is_symbolic(), c.is_symbolic()) == (CFLOAT, True, False)
    x = torch.randn(5, device=target.device)
    for s in [3 + 4j, 2, np.complex64(1j)]:
        y, doubled, counted = fd.execute([s, torch.tensor(1 - 1j), x])
        torch.testing.assert_close(y, x * complex(s) + (1 - 1j))
        assert (doubled.item(), len(counted)) == (2 * s, 2 * abs(s))


@pytest.mark.parametrize("shape", [(), (3, 5)], ids=["0-d", "2-d"])
@pytest.mark.parametrize("convert", [torch.clone, np.array], ids=["torch", "numpy"])
@pytest.mark.filterwarnings("ignore:__array__")
def test_inputs_are_updated_in_place(shape, convert):
    old = randn(*shape)
    z, w = convert(old), convert(old)
    with FusionDefinition() as fd:
        a, b = fd.from_pytorch(z), fd.from_pytorch(w)
        square, size = a * a, abs(a)
        fd.add_output(square, a)
        fd.add_output(size, b)
        for value in (square, size, fd.ops.set(b)):
            fd.add_output(value)
    outputs = fd.validate([z, w], profile=True)
    assert outputs[0] is z
    got = [torch.as_tensor(array) for array in (*outputs, w)]
    torch.testing.assert_close(got, [old * old, old.abs(), old, old.abs() + 0j])
    with pytest.raises(Error, match=r"input 0 is written to.*conjugate"):
        fd.execute([old.conj(), old.clone()])


def test_validate_sees_imaginary_parts():
    z = randn(7, dtype=torch.cdouble)
    fd = define(lambda o, z: [z * z], [z])
    fd.validate([z], [z * z])
    with pytest.raises(AssertionError, match="output 0 differs"):
        fd.validate([z], [(z * z).conj()])


@pytest.mark.parametrize("z", [randn(4, 6)[:, ::2], randn(5).numpy()[::-1]], ids=["torch", "numpy"])
def test_repro_scripts_and_saved_ids(z, tmp_path):
    def record(o, z, s):
        return [z * s, o.full([], complex(-0.0, -math.inf), CDOUBLE)]

    fd, namespace = define(record, [z, 1j]), {}
    exec(fd.repro_script_for([z, 2 - 1j]), namespace)
    (like, s), (product, constant) = namespace["inputs"], namespace["outputs"]
    assert (type(like), like.dtype, like.shape, s) == (type(z), z.dtype, z.shape, 2 - 1j)
    assert like.imag.all()
    np.testing.assert_allclose(product.tolist(), (like * s).tolist(), 1e-6)
    assert repr(constant.item()) == "(-0-infj)"

    path = tmp_path / "ids"
    FusionCache.get().serialize(path)
    path.write_text(json.dumps(dict.fromkeys(json.loads(path.read_text()), 7)))
    FusionCache.get().deserialize(path)
    with FusionDefinition() as again:
        namespace["nvfuser_fusion"](again)
    assert again.id() == 7


WITHOUT_PYTORCH = """
import sys
sys.modules["torch"] = None
import numpy as np
from fusile import DataType, FusionDefinition
with FusionDefinition() as fd:
    fd.add_output(fd.define_tensor([-1, -1], dtype=DataType.ComplexFloat) * 2j)
print(fd.execute([np.full((6, 8), 1 + 2j, np.complex64)])[0][0, 0])
"""


def test_pytorch_is_not_needed():
    result = subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH], capture_output=True, text=True)
    assert result.stdout == "(-4+2j)\n", result.stderr


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([torch.ones(3, 2), 1j], r"input 0 must be .*complex64 and rank 1.*float32.*\[3, 2\]"),
        ([randn(3, dtype=torch.cdouble), 1j], "input 0 must be .*complex64.*complex128"),
        ([1j, 1j], "input 0 must be a tensor.*but is a complex"),
        ([randn(3), "1j"], "input 1 must be a number, but is a str"),
        ([randn(9)[::3], 1j], "axis 0 is declared contiguous, but its stride is 3, not 1"),
    ],
)
def test_bad_inputs(inputs, message):
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1], True, CFLOAT) * fd.define_scalar(CDOUBLE))
    with pytest.raises(Error, match=message):
        fd.execute(inputs)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fd, z, x: x < 1j, r"lt\(T1, complex\(0.0, 1.0\)\): this op takes no complex"),
        (lambda fd, z, x: fd.ops.iota(3, dtype=CFLOAT), "iota.*no complex"),
        (lambda fd, z, x: fd.ops.where(z, x, x), "where.*`condition` takes no complex"),
        (lambda fd, z, x: fd.ops.pad(x, [1, 1], 1j), "pad.*`arg` is real"),
        (lambda fd, z, x: fd.ops.pad(z, [1, 1], z), "pad.*T0 has 1 axes"),
        (lambda fd, z, x: fd.ops.embedding_fwd(z, z), "embedding_fwd"),
        (lambda fd, z, x: z @ x, "matmul.*ComplexFloat and Float"),
        (lambda fd, z, x: fd.add_output(z, x), "T1 is real, and cannot hold"),
        (lambda fd, z, x: fd.define_scalar(1j, DataType.Float), "cannot hold a complex"),
        (lambda fd, z, x: fd.define_vector(2, CFLOAT), "define_vector.*real type"),
    ],
)
def test_bad_calls(use, message):
    with FusionDefinition() as fd, pytest.raises(Error, match=message):
        use(fd, fd.define_tensor([-1], dtype=CFLOAT), fd.define_tensor([-1]))


def test_ops_that_the_manual_does_not_list_refuse_complex_values(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "nvfuser.md").read_text()
    rows = page.split("## Complex numbers")[1].split("\n## ")[0].split("| Complex ops |")[1]
    listed = set(rows.split("\n\n")[0].replace("`", " ").split())
    for name, op in inspect.getmembers(Operators, inspect.isfunction):
        if name[0] == "_" or name in listed:
            continue
        parameters = list(inspect.signature(op).parameters.values())[1:]
        count = sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        with FusionDefinition() as fd, pytest.raises(Error, match=rf"^{name}\(.*op takes no compl"):
            op(fd.ops, *[fd.define_tensor([-1, -1], dtype=CFLOAT)] * count)
