"""Numbers at the limits of their types, and other arguments that are easy to get wrong."""

import math
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fusile import DataType, FusionDefinition


def result_of(function, *inputs, scalars=DataType.Int):
    with FusionDefinition() as fd:
        declared = [
            fd.from_pytorch(x) if isinstance(x, torch.Tensor) else fd.define_scalar(dtype=scalars)
            for x in inputs
        ]
        fd.add_output(function(fd.ops, *declared))
    return fd.execute(list(inputs))[0]


def test_an_integer_beyond_int64_is_positive_beside_floats():
    x = torch.arange(3.0)
    assert_close(result_of(lambda ops, x: ops.div(x, 2**64 - 1), x), x / 2.0**64, rtol=0, atol=0)
    assert result_of(lambda ops, x: ops.mul(x, 2**64 - 1), x.long()).tolist() == [0, -1, -2]


@pytest.mark.parametrize(
    ("function", "scalars", "a", "b", "wanted"),
    [
        (lambda ops, a, b: ops.cast(a * b, DataType.Int), "Int32", 50000, 50000, -1794967296),
        (lambda ops, a, b: ops.maximum(a * b, a), "Int32", 50000, 50000, 50000),
        (lambda ops, a, b: ops.cast(a - b, DataType.Int), "UInt32", 1, 2, 2**32 - 1),
        (lambda ops, a, b: ops.minimum(a, b), "Int", sys.maxsize, -5, -5),
        (lambda ops, a, b: ops.div(a, b), "Int", -(2**63), 2, -(2**62)),
        (lambda ops, a, b: ops.remainder(a * 6364136223846793005 + b, 1000), "Int", 12345, 1, 182),
    ],
)
def test_arithmetic_on_scalars_wraps_in_their_type(function, scalars, a, b, wanted):
    def added(ops, x, a, b):
        return x + function(ops, a, b)

    zero = torch.zeros(1, dtype=torch.int64)
    assert result_of(added, zero, a, b, scalars=DataType[scalars]).item() == wanted


def test_a_float_bound_does_not_round_the_integers_within_it():
    x = torch.tensor([-3, 2**53 + 1, 2**63 - 1])
    assert result_of(lambda ops, x: ops.clamp(x, 0, math.inf), x).tolist() == [0, *x[1:].tolist()]


@pytest.mark.parametrize("power", [0.0, 3.0, math.inf, -math.inf])
def test_an_embedding_has_every_norm(power):
    def rows(ops, ids, weight, given=power):
        return ops.embedding_fwd(ids, weight, None, 1.0, given)

    ids, weight = torch.tensor([1, 0]), torch.tensor([[3.0, -4.0], [0.0, 2.0]])
    wanted = F.embedding(ids, weight.clone(), max_norm=1.0, norm_type=power)
    assert_close(result_of(rows, ids, weight), wanted)
    assert_close(result_of(rows, ids, weight, power, scalars=DataType.Double), wanted)


def test_axes_are_broadcast_in_the_order_that_is_given():
    x = torch.arange(4.0).view(2, 2)
    assert_close(result_of(lambda ops, x: ops.broadcast_in_dim(x, [2, 2], [1, 0]), x), x.T)


def test_a_slice_from_near_the_end_may_end_at_the_largest_integer():
    x = torch.arange(5.0)
    assert_close(result_of(lambda ops, x: ops.slice(x, [-3], [sys.maxsize]), x), x[-3:])
