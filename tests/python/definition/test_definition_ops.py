"""Holds every op of `fd.ops` against PyTorch. A whole group of cases makes one definition."""

import inspect
import itertools
import re
from pathlib import Path

import pytest
import torch
from definition_cases import GROUPS, INPUTS, STORED

from fusile import DataType, Error, FusionCache, FusionDefinition
from fusile._definition.ops import Operators
from fusile.pytorch_utils import torch_dtype_to_nvfuser_dtype


def strided(tensor):
    """The same values with the axes reversed in memory, gaps between them and an odd offset."""
    backwards = tensor.permute(list(range(tensor.ndim))[::-1])
    wider = torch.stack([backwards, backwards], -1)[..., 1]
    return wider.permute(list(range(tensor.ndim))[::-1])


# The row counts that one definition meets in turn, and what is done to each input.
LAYOUTS = {"dense": ([5, 12], torch.clone), "strided": ([6], strided), "empty": ([0], torch.clone)}

QUICK = {
    *itertools.product(GROUPS, [torch.float32], ["dense", "empty"]),
    ("arithmetic", torch.int32, "dense"),
    ("arithmetic", torch.bfloat16, "strided"),
}

TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def cases_of(group, dtype, layout="dense"):
    return [c for c in GROUPS[group] if dtype in c.dtypes and (c.takes_empty or layout != "empty")]


def combinations():
    for group, dtype, layout in itertools.product(GROUPS, STORED, LAYOUTS):
        if cases_of(group, dtype, layout):
            marks = [] if (group, dtype, layout) in QUICK else [pytest.mark.slow]
            name = f"{group}-{str(dtype).removeprefix('torch.')}-{layout}"
            yield pytest.param(group, dtype, layout, marks=marks, id=name)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def make_inputs(cases, dtype, rows):
    names = dict.fromkeys(name for case in cases for name in case.inputs)
    return {name: INPUTS[name](dtype, rows) for name in names}


def define(cases, dtype):
    with FusionDefinition() as fd:
        declared = {
            name: fd.define_tensor([-1] * t.ndim, dtype=torch_dtype_to_nvfuser_dtype(t.dtype))
            for name, t in make_inputs(cases, dtype, 2).items()
        }
        for case in cases:
            for result in listed(case.record(fd.ops, *(declared[name] for name in case.inputs))):
                fd.add_output(result)
    return fd


def through_repr(fd):
    """A definition made from the source of `fd` alone."""
    FusionCache.reset()
    namespace = {}
    exec(repr(fd), namespace)
    with FusionDefinition() as rebuilt:
        namespace["nvfuser_fusion"](rebuilt)
    assert rebuilt.fusion is not fd.fusion
    assert rebuilt.fusion_ir() == fd.fusion_ir()
    return rebuilt


def fault(got, want):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
    tolerance = TOLERANCES.get(want.dtype, 0)
    if want.dtype.is_floating_point:
        got, want = got.double(), want.double()
    try:
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return str(error)
    return None


@pytest.mark.parametrize(("group", "dtype", "layout"), list(combinations()))
def test_ops_match_pytorch(target, group, dtype, layout):
    torch.manual_seed(0)
    cases = cases_of(group, dtype, layout)
    fd = through_repr(define(cases, dtype))
    row_counts, arrange = LAYOUTS[layout]
    for rows in row_counts:
        inputs = make_inputs(cases, dtype, rows)
        outputs = fd.execute([arrange(tensor.to(target.device)) for tensor in inputs.values()])
        expected = [
            (case.name, want)
            for case in cases
            for want in listed(case.reference(*(inputs[name] for name in case.inputs)))
        ]
        pairs = zip(expected, outputs, strict=True)
        faults = [f"{name}: {f}" for (name, want), got in pairs if (f := fault(got.cpu(), want))]
        assert not faults, "\n".join([f"at {rows} rows", *faults])


# Ops that have tests of their own in other files.
ELSEWHERE = {"uniform", "normal", "rand_like", "randn_like", "grouped_mm", "sdpfa_fwd", "sdpfa_bwd"}
ELSEWHERE |= {"complex", "imag"}


def test_every_op_has_a_case_and_a_docstring():
    ops = {n: f for n, f in inspect.getmembers(Operators, inspect.isfunction) if n[0] != "_"}
    assert [name for name, function in ops.items() if not function.__doc__] == []
    sources = [
        repr(define(cases, dtype))
        for group, dtype in itertools.product(GROUPS, [torch.float32, torch.int32])
        if (cases := cases_of(group, dtype))
    ]
    assert set(ops) - set(re.findall(r"fd\.ops\.(\w+)", "".join(sources))) == ELSEWHERE


# Each takes `fd.ops`, a float matrix of 4 by 6, an integer one and a float vector of 5.
# fmt: off
BAD_CALLS = [
    (lambda o, x, i, v: o.add(x, v), r"add\(T0, T2\).*6.*5"),
    (lambda o, x, i, v: o.bitwise_and(x, i), "bitwise_and.*float32"),
    (lambda o, x, i, v: o.bitwise_left_shift(x, 1), "bitwise_left_shift.*float32"),
    (lambda o, x, i, v: o.logical_right_shift(x, 1), "logical_right_shift.*integers, not float32"),
    (lambda o, x, i, v: o.gcd(x, x), "gcd.*float32"),
    (lambda o, x, i, v: o.where(x, x, x), "where.*must be Bool, not Float"),
    (lambda o, x, i, v: o.imag(x), "imag.*no imaginary part"),
    (lambda o, x, i, v: o.nextafter(o.cast(x, DataType.Half), 1), "nextafter.*float16"),
    (lambda o, x, i, v: o.cast(x, DataType.Null), "cast.*Null is no type"),
    (lambda o, x, i, v: o.add(i, 2**64), "does not fit 64 bits"),
    (lambda o, x, i, v: o.div(x.size(0), 0), "div.*division of 4 by zero"),
    (lambda o, x, i, v: o.sum(x, 2), "sum.*axis 2 is out of range.*from -2 to 1"),
    (lambda o, x, i, v: o.sum(x, [0, -2]), "sum.*repeat"),
    (lambda o, x, i, v: o.prod(x, []), "prod.*empty"),
    (lambda o, x, i, v: o.max(x, 0, dtype=DataType.Double), "max.*Leave out dtype"),
    (lambda o, x, i, v: o.var(x, [0], -1), "var.*correction.*-1"),
    (lambda o, x, i, v: o.cumsum(x, -3), "cumsum.*axis -3"),
    (lambda o, x, i, v: o.batch_norm(x, None, None, v, None, 0.1, 1e-5, True), "both running_mean"),
    (lambda o, x, i, v: o.reshape(x, [5, 5]), r"reshape.*\[4, 6\] to \[5, 5\].*24"),
    (lambda o, x, i, v: o.reshape(x, [-1, -1]), "reshape.*-1"),
    (lambda o, x, i, v: o.reshape(x, [o.sqrt(x.size(0)), 12]), "reshape.*cannot serve as a size"),
    (lambda o, x, i, v: o.permute(x, [0]), "permute.*1 entries.*2 axes"),
    (lambda o, x, i, v: o.stride_order(x, [0, 0]), "stride_order.*repeat"),
    (lambda o, x, i, v: o.squeeze(x, [1]), "squeeze.*extent 6"),
    (lambda o, x, i, v: o.broadcast(x, [True, False]), "broadcast.*1 entries.*2 axes"),
    (lambda o, x, i, v: o.broadcast_in_dim(v, [4, 6], [1]), "broadcast_in_dim.*5.*6"),
    (lambda o, x, i, v: o.expand(x, [6]), "expand.*rank 2 to rank 1"),
    (lambda o, x, i, v: o.slice(x, [0], [1, 1]), "slice.*start_indices has 1 entries"),
    (lambda o, x, i, v: o.slice(v, [0], [1], [0]), "slice.*step is 0"),
    (lambda o, x, i, v: o.select(x, 4, 0), "select.*position 4.*extent of 4"),
    (lambda o, x, i, v: o.pad(x, [1]), "pad.*1 pad widths"),
    (lambda o, x, i, v: o.pad(v, [-3, -3]), "pad.*crop more"),
    (lambda o, x, i, v: o.pad(i, [1, 1], 0.5), "pad.*cannot hold"),
    (lambda o, x, i, v: o.cat([x, i]), "cat.*Float, Int"),
    (lambda o, x, i, v: o.cat([x, v]), "cat.*rank"),
    (lambda o, x, i, v: o.cat([]), "cat.*none"),
    (lambda o, x, i, v: o.triu(v), "triu.*two axes"),
    (lambda o, x, i, v: o.size(v, 1), "size.*axis 1"),
    (lambda o, x, i, v: o.index_select(x, i, 0), "index_select.*2 axes"),
    (lambda o, x, i, v: o.gather(x, x, 0), "gather.*must be an integer"),
    (lambda o, x, i, v: o.take_along_axis(v, i, 0), "take_along_axis.*rank 2"),
    (lambda o, x, i, v: o.scatter(x, i, i, 0), "scatter.*int64"),
    (lambda o, x, i, v: o.index_put_accumulate(x, i, v), "index_put_accumulate.*ranks 2, 2 and 1"),
    (lambda o, x, i, v: o.embedding_fwd(i, v), "embedding_fwd.*1 axes"),
    (lambda o, x, i, v: o.full([-2], 1, DataType.Int), "full.*-2 is negative"),
    (lambda o, x, i, v: o.full([2], v, DataType.Int), "full.*one number"),
    (lambda o, x, i, v: o.iota(3, 0.5, 1), "iota.*Double"),
    (lambda o, x, i, v: o.iota(3, 0, 0), "iota.*step is 0"),
    (lambda o, x, i, v: o.uniform(0, 1, [2], rng_seed=1), "uniform.*both rng_seed and rng_offset"),
    (lambda o, x, i, v: o.randn_like(i), "randn_like.*floats, not int64"),
    (lambda o, x, i, v: o.topk(v, 6), "topk.*k is 6.*5"),
    (lambda o, x, i, v: o.argsort(v, 1), "argsort.*axis 1"),
    (lambda o, x, i, v: o.matmul(x, v), "matmul.*6.*5"),
    (lambda o, x, i, v: o.matmul(x, i), "matmul.*Float and Int"),
    (lambda o, x, i, v: o.linear(x, x, v), "linear.*4.*5"),
    (lambda o, x, i, v: o.linear(x, o.sum(x, 0, True), v), "linear.*bias.*1 and 5"),
    (lambda o, x, i, v: o.linear(v, v, v), "linear.*bias has 1 axes.*only 0"),
    (lambda o, x, i, v: o.grouped_mm(x, x, i), "grouped_mm.*ranks are 2, 2 and 2"),
    (lambda o, x, i, v: o.sdpfa_fwd(x, x, v), "sdpfa_fwd.*ranks are 2, 2 and 1"),
]
# fmt: on


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[message for _, message in BAD_CALLS])
def test_a_bad_call_names_the_op_and_the_values(call, message):
    with FusionDefinition() as fd:
        x, i = fd.define_tensor([4, 6]), fd.define_tensor([4, 6], dtype=DataType.Int)
        v = fd.define_tensor([5])
        with pytest.raises(Error, match=message):
            call(fd.ops, x, i, v)


def test_the_bias_of_linear_is_checked_in_every_call():
    with FusionDefinition() as fd:
        x, weight = fd.define_tensor([-1, 3]), fd.define_tensor([1, 3])
        fd.add_output(fd.ops.linear(x, weight, fd.define_tensor([-1])))
        fd.add_output(fd.ops.linear(x, x, fd.define_tensor([1])))
    x, weight, bias = torch.randn(4, 3), torch.randn(1, 3), torch.randn(1)
    expected = [x @ weight.T + bias, x @ x.T + bias]
    torch.testing.assert_close(fd.execute([x, weight, bias, bias]), expected)
    with pytest.raises(Error, match=r"linear.*the product and the bias.*1 and 4"):
        fd.execute([x, weight, torch.randn(4), bias])


@pytest.mark.parametrize("intruder", [torch.ones(2), None, [None]], ids=["array", "None", "list"])
def test_every_op_refuses_an_operand_that_is_no_value(intruder):
    for case in itertools.chain(*GROUPS.values()):
        name = case.name.split()[0]
        with FusionDefinition() as fd:
            op = getattr(fd.ops, name)
            needed = [p for p in inspect.signature(op).parameters.values() if p.default is p.empty]
            with pytest.raises(TypeError, match=name):
                op(*[intruder] * len(needed))


def test_the_manual_names_every_op_and_its_example_runs():
    page = (Path(__file__).parents[3] / "docs" / "nvfuser.md").read_text()
    assert {name for name in dir(Operators) if name[0] != "_"} <= set(re.findall(r"\w+", page))
    namespace = {}
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    torch.testing.assert_close(namespace["softmax"], namespace["inputs"][0].softmax(1))
