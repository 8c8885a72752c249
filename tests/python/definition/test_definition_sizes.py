"""Sizes that are computed through floats, or by other ops that symbolic integers lack."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fusile
from fusile import DataType, Error, FusionDefinition

INT = DataType.Int


def scaled(fd, size, factor, dtype=DataType.Double):
    return fd.ops.cast(fd.ops.mul(fd.ops.cast(size, dtype), factor), INT)


def test_reshape_and_pad_take_sizes_from_floats(target):
    with FusionDefinition() as fd:
        x, factor = fd.define_tensor([-1], True), fd.define_scalar()
        halves = fd.ops.reshape(x, [2, scaled(fd, x.size(0), 0.5)])
        width = scaled(fd, halves.size(1), factor)  # it depends on the computed size before it
        fd.add_output(fd.ops.pad(halves, [width, width + 1], fd.define_scalar()))

    def check(length, factor):
        x, width = torch.randn(length, device=target.device), int(length // 2 * factor)
        expected = F.pad(x.view(2, -1), [width, width + 1], value=7.0)
        assert_close(fd.validate([x, factor, 7.0]), [expected])

    check(40, 0.3)
    check(36, 0.4)  # the innermost extent is compiled in until it changes
    plans = fusile.stats()["plans"]
    check(44, np.float64(0.26))
    assert fusile.stats()["plans"] == plans
    check(44, -0.1)


def test_every_op_that_takes_a_size_takes_a_computed_one():
    with FusionDefinition() as fd:
        ops, x = fd.ops, fd.define_tensor([-1])
        n = ops.cast(fd.define_scalar(), INT)
        row = ops.reshape(x, fd.define_vector([n - 2, n - 4]))  # 1 broadcasts, and -1 is inferred
        for output in [
            ops.slice(x, [n - 2], [n * 2], [n - 1]),
            ops.full([n], 1, INT),
            ops.iota(n),
            ops.topk(x, n)[0],
            ops.broadcast_in_dim(x, [n, -1], [1]),
            ops.select(x, n, 0),
            row + ops.expand(x, [n, -1]),
            fd.define_tensor([n]),
        ]:
            fd.add_output(output)
    x, y = torch.arange(8.0), torch.ones(3)
    expected = [x[1:6:2], y.long(), torch.arange(3), x.flip(0)[:3], x.expand(3, 8), x[3]]
    assert_close(fd.execute([x, 3.9, y]), [*expected, 2 * x.expand(3, 8), y])


FORMULAS = {
    "double": lambda fd, n: scaled(fd, n, 0.7),
    "float": lambda fd, n: scaled(fd, n, fd.define_scalar(0.7, DataType.Float), DataType.Float),
    "bfloat16": lambda fd, n: fd.ops.cast(fd.ops.cast(n * 9, DataType.BFloat16), DataType.Int32),
    "math": lambda fd, n: fd.ops.cast(fd.ops.exp(fd.ops.log(n)), INT),
    "ceil": lambda fd, n: fd.ops.cast(fd.ops.ceil(arg=fd.ops.truediv(n, 7)), INT),
    "integers": lambda fd, n: fd.ops.where(n > 9, fd.ops.gcd(n, 12), (n >> 1) ** 2),
    "constant": lambda fd, n: fd.define_scalar(3.5, INT),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_computed_size_is_exactly_what_the_ops_give_as_data(name):
    with FusionDefinition() as as_size:
        as_size.add_output(as_size.ops.iota(FORMULAS[name](as_size, as_size.define_scalar(INT))))
    with FusionDefinition() as as_data:
        as_data.add_output(FORMULAS[name](as_data, as_data.define_scalar(INT)))
    sizes = [len(as_size.execute([n], device="cpu")[0]) for n in range(1, 200)]
    assert sizes == [int(as_data.execute([n], device="cpu")[0]) for n in range(1, 200)]
    if name == "double":
        assert sizes[89] == int(90 * 0.7) == 62


def test_a_computed_size_survives_a_repro_script_and_names_bad_inputs():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        fd.add_output(fd.ops.full([scaled(fd, x.size(0), fd.define_scalar())], 1, INT))
        with pytest.raises(Error, match="cannot serve as a size, since it is a Tensor"):
            fd.ops.iota(fd.ops.cast(fd.ops.sum(x), INT))
    x, namespace = np.ones(10, np.float32), {}
    exec(fd.repro_script_for([x, 0.5]), namespace)
    assert namespace["outputs"][0].shape == (5,)
    for inputs, message in [
        ([x[None], 0.5], "input 0 must be a tensor of dtype float32 and rank 1"),
        ([x, x], "input 1 must be a number"),
        ([x, -0.5], "full.*-5 is negative"),
        ([x, float("nan")], "full.*is negative"),
    ]:
        with pytest.raises(Error, match=message):
            fd.execute(inputs)
