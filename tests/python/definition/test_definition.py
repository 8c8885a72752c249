"""What a FusionDefinition takes and gives, in both of nvFuser's dialects."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fusile
from fusile import DataType, Error, FusionCache, FusionDefinition, pytorch_utils


def test_a_script_in_the_older_dialect(target):
    class Scaled(FusionDefinition):
        def definition(self):
            x = self.define_tensor([-1, -1], [True, True], DataType.BFloat16, stride_order=[1, 0])
            row = self.define_tensor(sizes=[5], strides=[1], dtype=DataType.Float)
            shape = self.define_vector([x.size(0), x.shape().at(1)], dtype=DataType.Int)
            wide = self.ops.broadcast_in_dim(row, shape=shape, broadcast_dims=[1])
            y = x * wide + self.define_constant(0.5) - self.define_scalar(None, DataType.Double)
            self.add_output(y, [0, 1])
            self.add_output(self.ops.sum(y, axes=[1], keepdim=False, dtype=DataType.Null))

    x, row = torch.randn(3, 5, device=target.device).bfloat16(), torch.randn(5).to(target.device)
    y, total = Scaled().execute((x, row, 2.0))
    assert_close(y, x * row + 0.5 - 2)
    assert_close(total, y.sum(1))
    assert y.stride() == (1, 3)


def test_a_script_in_the_newer_dialect(target):
    x = torch.randn(2, 3, 4, device=target.device)

    @fusile.LruFusionCache(max_fusions=2)
    def make():
        with FusionDefinition() as fd:
            tensor = fd.from_pytorch(x)
            assert isinstance(tensor, fusile.TensorView)
            assert (tensor.ndim, tensor.dtype()) == (3, DataType.Float)
            flat = fd.ops.reshape(fd.ops.mul(tensor, 3), fd.define_vector(2))
            fd.add_output(fd.ops.stride_order(flat, [0, 1]))
        return fd

    for shape, given in [((6, 4), [[6, 4]]), ((2, 12), [(2, -1)]), ((8, 3), [-1, 3])]:
        (y,) = make().execute([x, *given], _enable_options=["id_model"])
        assert_close(y, x.reshape(shape) * 3)
        assert y.stride() == (1, shape[0])
    assert make.num_fusions() == 1


def test_operators_and_their_reflections(target):
    def formulas(x, i):
        floats = [2 - x, 3 / x, 2**x, -abs(x) * 2, np.float32(2) + x, x // 0.75, x > 1, x <= 1]
        return [*floats, i == 2, i != 2, 7 % i, 7 // i, 1 << i, 99 >> i, ~i, (6 & i) | (5 ^ i)]

    x, i = torch.rand(9, device=target.device) + 0.5, torch.arange(1, 10, device=target.device)
    with FusionDefinition() as fd:
        for result in formulas(fd.from_pytorch(x), fd.from_pytorch(i)):
            fd.add_output(result)
    assert_close(fd.execute([x, i]), formulas(x, i))


def test_equality_of_two_tensors_compares_handles():
    with FusionDefinition() as fd:
        x, y = fd.define_tensor([-1]), fd.define_tensor([-1])
        assert [x, y].index(y) == 1


B, I32, I64 = DataType.Bool, DataType.Int32, DataType.Int
F16, BF16, F32, F64 = DataType.Half, DataType.BFloat16, DataType.Float, DataType.Double


# An operand is its type and its rank, None for a scalar. Each row ends in what `add` and then
# `where` make of the two.
@pytest.mark.parametrize(
    ("a", "b", "added", "chosen"),
    [
        ((F32, 1), (F64, None), F32, F32),
        ((I64, 1), (F64, None), F64, F64),
        ((I32, 1), (I64, None), I32, I32),
        ((B, 1), (I64, None), I64, I64),
        ((F32, 1), (F64, 0), F32, F32),
        ((I32, 1), (F16, 0), F32, F16),
        ((F32, 0), (F64, None), F32, F32),
        ((F32, 1), (F64, 1), F64, F64),
        ((F16, 1), (F16, 1), F32, F16),
        ((F16, 1), (BF16, 1), F32, F32),
        ((BF16, 1), (F64, None), F32, BF16),
        ((I64, 1), (F16, 1), F32, F16),
        ((DataType.UInt8, 1), (DataType.Int8, 1), DataType.Int16, DataType.Int16),
        ((DataType.Float8_e5m2, 1), (F64, None), F32, DataType.Float8_e5m2),
    ],
)
def test_type_promotion(a, b, added, chosen):
    with FusionDefinition() as fd:
        x, y = (
            fd.define_scalar(dtype=t) if rank is None else fd.define_tensor([-1] * rank, dtype=t)
            for t, rank in (a, b)
        )
        assert (x + y).dtype() == (y + x).dtype() == added
        assert fd.ops.where(True, x, y).dtype() == chosen


def test_a_fully_reduced_tensor_promotes_as_one_with_axes():
    with FusionDefinition() as fd:
        total = fd.ops.sum(fd.define_tensor([-1]))
        assert (total + fd.define_tensor([], dtype=F64)).dtype() == F32


def test_scalar_inputs_are_values_and_sizes_without_recompiling(target):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        start, width, flag, factor = (fd.define_scalar(dtype=t) for t in (I64, I64, B, F64))
        rows = fd.ops.slice(x, [start, 0], [x.size(0) - 1, x.size(1)])
        padded = fd.ops.pad(rows, [0, 0, width, 2 * width], factor)
        fd.add_output(fd.ops.where(flag, padded, padded * factor + start))

    def check(start, width, flag, factor):
        x = torch.randn(40, 8, device=target.device)
        padded = torch.nn.functional.pad(x[start:-1], [0, 0, width, 2 * width], value=factor)
        (y,) = fd.execute([x, start, width, flag, factor])
        assert_close(y, padded if flag else padded * factor + start)

    check(2, 3, False, 0.5)
    plans = fusile.stats()["plans"]
    check(3, 4, True, -1.5)
    check(np.int64(5), 2, False, 3)
    assert fusile.stats()["plans"] == plans
    check(-9, 0, False, 2.0)


def test_arithmetic_on_scalars_follows_that_on_tensors():
    names = ["div", "floordiv", "mod", "remainder", "mul", "minimum", "sub"]
    with FusionDefinition() as fd:
        scalars = [fd.define_scalar(dtype=I64) for _ in range(2)]
        tensors = [fd.define_tensor([], dtype=I64) for _ in range(2)]
        for name in names:
            for operands in (scalars, tensors):
                fd.add_output(fd.ops.full([], getattr(fd.ops, name)(*operands), I64))
    for a, b in [(7, 2), (-7, 2), (7, -2), (-7, -2), (0, 5), (6, -3)]:
        results = [int(r) for r in fd.execute([a, b, np.array(a), np.array(b)])]
        assert results[::2] == results[1::2]
        assert results[:8:2] == [math.trunc(a / b), a // b, math.fmod(a, b), a % b]
    with pytest.raises(Error, match=r"div\(S0, S1\).*7 by zero"):
        fd.execute([7, 0, np.array(1), np.array(1)])


def test_constants_take_the_value_of_their_type():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        fd.add_output(x ** fd.define_scalar(2, B))
        fd.add_output(x ** fd.define_scalar(3.5, I64))
        fd.add_output(x ** fd.define_scalar(258, DataType.Int8))
    x = np.array([2, 3], np.float32)
    np.testing.assert_allclose(fd.execute([x]), [x, x**3, x**2], rtol=1e-6)


def test_a_cpu_scalar_tensor_goes_with_tensors_anywhere(target):
    x, scale = torch.randn(7, device=target.device), torch.tensor(1.5, dtype=torch.float64)
    with FusionDefinition() as fd:
        fd.add_output(fd.from_pytorch(x) * fd.define_tensor([], [], F64, is_cpu=True))
    assert_close(fd.execute([x, scale]), [x * scale])


def test_outputs_follow_the_stride_order_of_inputs(target):
    x = torch.randn(2, 3, 4, 5, device=target.device).contiguous(memory_format=torch.channels_last)
    assert fusile.compute_tensor_descriptor(x.shape, x.stride()) == ([True] * 4, [3, 0, 2, 1])
    with FusionDefinition() as fd:
        y = fd.ops.relu(fd.from_pytorch(x))
        fd.add_output(y)
        fd.add_output(y, stride_order=[3, 2, 1, 0])
    like, dense = fd.execute([x])
    assert_close(like, x.relu(), check_stride=True)
    assert_close(dense, x.relu().contiguous(), check_stride=True)


def test_layout_helpers():
    assert fusile.compute_contiguity([2, 1, 3, 4], [24, 24, 4, 1]) == [False, None, True, True]
    assert fusile.compute_tensor_descriptor([3, 5, 2], [1, 0, 3]) == ([True, None, True], [0, 1, 2])
    assert pytorch_utils.torch_dtype_to_nvfuser_dtype(torch.bfloat16) == BF16
    assert pytorch_utils.torch_dtype_to_nvfuser_dtype(int) == I64
    assert [pytorch_utils.python_scalar_to_nvfuser_dtype(v) for v in (True, 1, 1.0)] == [
        B,
        I64,
        F64,
    ]
    assert fusile.version() >= "0.2.4"


def test_an_aliased_output_is_written_in_place_and_not_returned(target):
    with FusionDefinition() as fd:
        x, y = (fd.define_tensor([-1, -1]) for _ in range(2))
        fd.add_output(x * 2 + y, alias_input=x)
        fd.add_output(x - y)
    base, y = torch.randn(6, 40, device=target.device), torch.randn(6, 20, device=target.device)
    expected = base.clone()
    difference = expected[:, :20] - y
    expected[:, :20] = expected[:, :20] * 2 + y
    before = fusile.stats()
    assert_close(fd.execute([base[:, :20], y]), [difference])
    assert_close(base, expected)
    assert fusile.stats()["temporary_bytes"] == before["temporary_bytes"]


@pytest.mark.parametrize("update_first", [True, False])
def test_an_updated_input_and_its_new_value_are_returned_as_the_input(target, update_first):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        negated = fd.ops.neg(x)
        if update_first:
            fd.add_output(negated, x)
        for output in [x, fd.ops.set(x), negated]:
            fd.add_output(output)
        fd.add_output(x, stride_order=[0, 1])
        if not update_first:
            fd.add_output(negated, x)
    x = torch.randn(3, 8, device=target.device)[:, ::2]
    for run in (fd.execute, fd.execute, fd.validate):
        old = x.clone()
        own, copy, value, transposed = run([x])
        assert own is value is x
        assert_close([x, copy, transposed], [-old, old, -old])
        assert transposed.stride() == (1, 3)


def test_only_an_input_that_holds_an_output_is_returned_for_it():
    with FusionDefinition() as fd:
        a, b, c = (fd.define_tensor([-1]) for _ in range(3))
        narrow = fd.define_tensor([-1], dtype=F16)
        wide = narrow / 3
        for value, updated in [(b, a), (c, b), (wide, narrow)]:
            fd.add_output(value, updated)
        for output in [b, c, wide]:
            fd.add_output(output)
    a, b, c = (np.full(2, value, np.float32) for value in (1, 2, 3))
    own, copy, third = fd.execute([a, b, c, np.ones(2, np.float16)])
    assert own is b
    assert (a.tolist(), b.tolist(), copy.tolist()) == ([2, 2], [3, 3], [3, 3])
    assert not np.shares_memory(copy, b)
    np.testing.assert_array_equal(third, np.full(2, 1 / 3, np.float32), strict=True)


def test_an_input_is_written_only_after_it_has_been_read(target):
    with FusionDefinition() as fd:
        x, y = (fd.define_tensor([-1, -1]) for _ in range(2))
        fd.add_output(fd.ops.permute(x, [1, 0]) + y, x)
    base = torch.randn(71, 70, device=target.device)
    for y in (torch.ones_like(base[1:]), base[:-1]):  # the second overlaps x, a row behind it
        expected = base[1:].T + y
        assert fd.execute([base[1:], y]) == []
        assert_close(base[1:], expected)


def test_batch_norm_updates_its_running_statistics(target):
    x = torch.randn(4, 3, 9, device=target.device)
    mean, variance = torch.randn(3, device=target.device), torch.ones(3, device=target.device)
    with FusionDefinition() as fd:
        arg, *running = map(fd.from_pytorch, (x, mean, variance))
        fd.add_output(fd.ops.batch_norm(arg, None, None, *running, 0.1, 1e-5, True)[0])
    expected = [mean.clone(), variance.clone()]
    y = torch.nn.functional.batch_norm(x, *expected, training=True)
    assert_close([*fd.execute([x, mean, variance]), mean, variance], [y, *expected])


def test_segment_set_starts_a_new_kernel(target):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.segment_set(fd.define_tensor([-1]) + 1) * 2)
    x, launches = torch.randn(9, device=target.device), fusile.stats()["launches"]
    assert_close(fd.execute([x]), [(x + 1) * 2])
    assert fusile.stats()["launches"] == launches + 2


def test_a_definition_without_tensor_inputs_runs_on_the_given_device(target):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.iota(fd.define_scalar(I64), None, None))
    assert_close(fd.execute([5], device=target.device), [torch.arange(5, device=target.device)])


def doubling():
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1]) * 2)
    return fd


def test_equal_definitions_share_their_plans(tmp_path):
    FusionCache.reset()
    first, x = doubling(), np.ones(3, np.float32)
    first.execute([x])
    plans = fusile.stats()["plans"]
    for fd in (doubling(), FusionDefinition(id=first.id())):
        assert fd.execute([x])[0].tolist() == [2, 2, 2]
    assert (fusile.stats()["plans"], FusionCache.get().num_fusions()) == (plans, 1)

    FusionCache.get().serialize(tmp_path / "fusions")
    FusionCache.get().deserialize(tmp_path / "fusions")
    with FusionDefinition() as other:
        other.add_output(other.define_tensor([-1]))
    assert other.id() != doubling().id() == first.id()


def test_a_definition_runs_the_plans_that_are_assigned_to_it():
    cache, x = fusile.LRUCache(), np.ones(3, np.float32)
    first = doubling()
    first.fec = cache.cache_compile(first.fusion)
    first.execute([x])
    FusionCache.reset()
    second = doubling()
    assert not second.fec.is_compiled([x])
    second.fec = cache.cache_compile(second.fusion)
    assert second.fec.is_compiled([x])
    assert second.execute([x])[0].tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="cannot be a Fusion"):
        second.fec = first.fusion


def test_values_say_what_they_are():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        tensors = [x, fd.ops.sum(x), fd.ops.full([], 1, F32)]
        symbols = [fd.define_scalar(), fd.define_scalar(I64) + 1, x.size(0)]
        constants = [fd.define_scalar(0), fd.define_scalar(1.5), fd.define_scalar(1.5, I64)]
    answers = [(v.is_tensor(), v.is_symbolic()) for v in tensors + symbols + constants]
    assert answers == [(True, True)] * 3 + [(False, True)] * 3 + [(False, False)] * 3


def test_a_definition_with_a_refused_call_shares_no_graph_with_one_without():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        with pytest.raises(Error):
            fd.ops.pad(x, [-5, 0], x)
        fd.add_output(x * 2)
    assert fd.id() != doubling().id()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fd, x: fd.ops.cast(x, DataType.Float4_e2m1fn), "Float4"),
        (lambda fd, x: fd.ops.scaled_mm(x, x, x, x), "block-scaled"),
        (lambda fd, x: fd.ops.grouped_mm(x, x, x, scale1=x), "block-scaled"),
        (lambda fd, x: fd.ops.nv_block_quantize(x), "block-scaled"),
        (lambda fd, x: fd.sched.split(x, 0, 4), "Manual scheduling"),
        (lambda fd, x: fd.manual_execute([]), "Manual scheduling"),
        (lambda fd, x: x.split(0, 4), "Manual scheduling"),
        (lambda fd, x: fusile.ParallelType.block_x, "Manual scheduling"),
        (lambda fd, x: x.set_device_mesh(None), "Multi-device"),
        (lambda fd, x: fusile.multidevice.DeviceMesh([0, 1]), "Multi-device"),
        (lambda fd, x: fusile.execute_with_dtensors(fd, []), "Multi-device"),
    ],
)
def test_what_is_left_for_later_says_so(use, message):
    with FusionDefinition() as fd, pytest.raises(NotImplementedError) as caught:
        use(fd, fd.define_tensor([-1]))
    caught.match(f"{message}.* not supported yet")


def test_a_schedule_is_refused_unless_it_is_overridden():
    class Scheduled(FusionDefinition):
        def definition(self):
            self.add_output(self.define_tensor([-1]) * 2)

        def schedule(self):
            self.sched.split(0, 4)

    fd, x = Scheduled(), np.ones(3, np.float32)
    assert fd.execute([x], override_user_schedule=True)[0].tolist() == [2, 2, 2]
    with pytest.raises(NotImplementedError, match="Manual scheduling"):
        fd.execute([x])


def test_misuse_of_a_definition():
    finished = doubling()
    with pytest.raises(Error, match="the definition is complete"):
        finished.define_tensor([-1])
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        with pytest.raises(Error, match="T0 belongs to another FusionDefinition"):
            fd.ops.add(x, finished.fusion.inputs()[0])
        with pytest.raises(Error, match="only a tensor input can be written to, and T1"):
            fd.add_output(x, x + 1)
        with pytest.raises(Error, match="contiguity has 1 entries, but the tensor has 2 axes"):
            fd.define_tensor([-1, -1], [True])
        with pytest.raises(Error, match="below -1"):
            fd.define_tensor([-2])
    with pytest.raises(NotImplementedError, match="no outputs"):
        fd.execute([np.ones(1, np.float32)])
