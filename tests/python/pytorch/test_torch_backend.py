"""The backend's behaviour around the ops: sizes, fallbacks, mutation, errors and modes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint
from torch_checks import assert_same, check, compiled, counting, gradients

import fusile
from fusile._torch.lowering import LOWERINGS

on_cpu = pytest.mark.parametrize("target", ["cpu"], indirect=True)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


# Sizes and numbers


def test_sizes_and_python_numbers_are_run_time_arguments(target):
    def function(x, scale, shift):
        return x[:, shift:] * scale + x.shape[0], x.shape[1] // 2

    ours = compiled(function, dynamic=True)
    calls = [(torch.randn(n, 300 + n, device=target.device), n / 7, n + 2) for n in (3, 5, 9, 11)]
    counters.clear()
    for arguments in calls:
        assert_same(ours(*arguments), function(*arguments))
    assert counters["stats"]["unique_graphs"] == 1


def test_a_run_time_number_may_be_rounded_to_a_size():
    def function(x, p):
        return x + int(p), x * math.floor(p), x - round(p), x[: math.ceil(len(x) / 3)] * 2

    check(function, (torch.randn(7), 2.5), (torch.randn(11), -1.75), dynamic=True)


def test_a_long_running_sum_does_not_drift():
    check(lambda x: x.cumsum(0), (torch.full((300_000,), 0.1),))


def test_half_arithmetic_equals_eager_bit_for_bit(target):
    def function(a, b):
        return (a * b + 0.37 - a) / b * 0.37

    for dtype in (torch.float16, torch.bfloat16):
        a, b = torch.randn(2, 1000, device=target.device).to(dtype)
        assert torch.equal(compiled(function)(a, b), function(a, b))


def test_a_size_that_depends_on_data_reaches_later_kernels():
    def function(x):
        return (x[x > 0] * 2).sum(), (x > 0).nonzero() + 1

    check(function, (torch.randn(40),), (-torch.ones(40),), fallback=True)


# Fallbacks


@torch.library.custom_op("fusile_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


@torch.library.custom_op("fusile_test::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x += 1


def around_increment(x):
    y = x.sin()
    increment(y[1])
    increment(x)
    return y * x


FALLBACKS = {
    "kthvalue": (lambda x: x.sin().kthvalue(2).values.cos(), 1),
    "sort": (lambda x: x.repeat(1, 1, 20).sin().sort().values + 1, 1),
    "twice": (lambda x: twice(x.sin()).cos(), 1),
    "increment": (around_increment, 2),
    "_fft_r2c": (lambda x: torch.fft.rfft(x.sin()).abs().cos(), 2),
}


@pytest.mark.parametrize("op", FALLBACKS)
def test_other_ops_run_in_pytorch_and_are_counted(op, target):
    function, count = FALLBACKS[op]
    with counting() as gained:
        check(function, (torch.randn(2, 4, 8),), device=target.device, fallback=True)
    assert gained["fallbacks"] == count
    assert gained["launches"] >= 2
    with pytest.raises(BackendCompilerFailed, match=f"{op} would run in PyTorch, because"):
        compiled(function)(torch.randn(2, 4, 8))


def test_sparse_tensors_run_in_pytorch():
    def function(sparse, x):
        return torch.sparse.mm(sparse, x.sin()).cos()

    arguments = torch.eye(4).to_sparse(), torch.randn(4, 3)
    assert_same(
        compiled(function, fallback=True, fullgraph=False)(*arguments), function(*arguments)
    )


def test_library_calls_stay_inside_one_plan():
    with counting() as gained:
        function = lambda x: x.sin().sort().values.cos().topk(30).values * 2  # noqa: E731
        check(function, (torch.randn(4, 140),), fallback=True)
    assert (gained["plans"], gained["fallbacks"]) == (1, 2)


def test_a_failure_of_the_compiler_is_not_a_fallback(monkeypatch):
    def fail(*_):
        raise fusile.Error("planted")

    monkeypatch.setitem(LOWERINGS, torch.ops.aten.sin, fail)
    with pytest.raises(BackendCompilerFailed, match="planted"):
        compiled(lambda x: x.sin(), fallback=True)(torch.ones(3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"fastmath": True}}, "no option 'fastmath'"),
        ({"options": {"matmul": "cublas"}}, "option 'matmul' is 'cublas'"),
        ({"options": None, "mode": "fastest"}, "no mode 'fastest'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        compiled(lambda x: x + 1, **settings)(torch.ones(3))


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_inductors_modes_are_accepted(mode):
    check(lambda x: x + 1, (torch.ones(3),), options=None, mode=mode)


# Mutation and aliasing


def test_a_cache_update_writes_only_what_changes(target):
    def step(keys, values, at, new):
        keys.index_copy_(1, at, new)
        values[1][:, 5:6] = new * 2
        return keys

    keys, values = torch.zeros(2, 3, 4096, 8, device=target.device).unbind()
    keys, values = keys.clone(), torch.stack([values, values])
    arguments = keys, values, torch.tensor([7]).to(keys.device), torch.randn_like(keys[:, :1])
    check(step, arguments, device=target.device)
    assert compiled(step)(*arguments) is keys
    assert sum(kernel.bytes for kernel in fusile.explain(step, *arguments).kernels) < 1000


@pytest.mark.parametrize("foreach", [None, True])
def test_an_optimiser_step_follows_eager(foreach, target):
    def trained(wrap):
        torch.manual_seed(0)
        parameters = [torch.randn(n, device=target.device, requires_grad=True) for n in (5, 33)]
        step = wrap(torch.optim.AdamW(parameters, lr=0.1, foreach=foreach).step)
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = parameter.detach().cos()
            step()
        return parameters

    with counting() as gained:
        assert_same(trained(lambda step: compiled(step, fullgraph=False)), trained(lambda s: s))
    assert gained["launches"] > 0


def test_foreach_norm_takes_a_type():
    def function(x):
        return torch._foreach_norm([x, x[1:]], 2, dtype=torch.float32), torch._foreach_norm([x], 1)

    check(function, (torch.randn(9).half(),))


@pytest.mark.parametrize("dim", [-1, None])
def test_an_update_waits_for_another_that_reads_the_old_value(dim, target):
    def step(momentum, weight, grad):
        momentum.mul_(0.9).add_(grad)
        weight.sub_(momentum / momentum.norm(dim=dim, keepdim=True))

    check(step, [torch.randn(40, 50) for _ in range(3)], device=target.device)


def test_an_input_can_be_read_between_two_scatters_into_it(target):
    def at_other_positions(x, i, j):
        x[i] = 1.0
        between = x.flip(0)
        x[j] = 2.0
        return x - between

    def after_the_update(x, i, j, change):
        x[i] = 1.0
        between = x.clone()
        x[j] = 2.0
        change.copy_((x - between)[:4])

    inputs = [torch.zeros(32), torch.tensor([0]), torch.tensor([1])]
    check(at_other_positions, inputs, device=target.device)
    check(after_the_update, [*inputs, torch.zeros(4)], device=target.device)


def test_two_gathered_offsets_do_not_cancel(target):
    def shifted(y, a, b):
        windows = F.pad(y, (2, 2)).unfold(0, 3, 1).unfold(0, 3, 1).flip(-1)
        return windows[:, a, b][:, 0]  # y[i + a - b]

    a, b = torch.tensor([0]), torch.tensor([2])
    x = torch.randn(100, 32).round()
    check(lambda x, a, b: shifted(x.sum(1), a, b), [x, a, b], device=target.device)
    y = torch.randn(100)
    check(lambda y, a, b: y.copy_(shifted(y, a, b) * 2), [y, a, b], device=target.device)


def test_an_assertion_sees_its_input_before_the_update():
    def function(flag):
        torch._assert_async(flag, "it is false")
        flag.logical_not_()

    ours, flag = compiled(function), torch.tensor(True)
    ours(flag)
    with pytest.raises(RuntimeError, match="it is false"):
        ours(flag)


def test_an_integer_that_fills_a_tensor_is_not_rounded_by_a_float_template():
    def function(x, n):
        return x.new_full((1,), n, dtype=torch.int64), torch.full_like(x, n, dtype=torch.int64)

    check(function, [torch.ones(3), 5], [torch.ones(3), 2**53 + 1], dynamic=True)


def test_a_shuffle_of_one_group_is_still_a_copy():
    x = torch.ones(1, 4, 3, 3)
    compiled(lambda x: F.channel_shuffle(x, 1))(x).zero_()
    assert x.all()


def test_an_updated_slice_keeps_its_place_in_its_storage():
    def function(x):
        x[1:3] = 7
        return x.as_strided((5,), (1,), 0) + 1

    check(function, (torch.arange(12.0)[2:8],), fallback=True)


def test_index_fill_takes_negative_indices(target):
    def function(x, index):
        return x.index_fill(-1, index, 2.0), x.index_fill(0, index[1], x.sum())

    check(function, (torch.randn(3, 5), torch.tensor([0, -1, -4])), device=target.device)


def test_outputs_alias_as_in_eager(target):
    def function(x):
        y = x * 2
        return x[1], y, y.t(), y.clone(), x.clone()

    x = torch.randn(3, 4, device=target.device)
    results = compiled(function)(x)
    assert_same(results, function(x))
    storages = [tensor.untyped_storage().data_ptr() for tensor in (x, *results)]
    assert [storages.index(storage) for storage in storages] == [0, 0, 2, 2, 4, 5]
    results[3].resize_(100)


def test_arguments_that_overlap_see_each_others_updates(target):
    def function(a, b):
        a.mul_(2)
        return a + b

    ours = compiled(function, fallback=True)
    mine = torch.randn(20, device=target.device)
    theirs = mine.clone()
    assert_same(ours(mine[:-3], mine[3:]), function(theirs[:-3], theirs[3:]))
    assert_same(mine, theirs)


def test_autograd_notices_an_update():
    x = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * x).sum()
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


# Errors at run time


@on_cpu
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i] + 1,
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.index_add(0, i, x[:3]),
        lambda x, i: F.cross_entropy(x[:3], i),
    ],
)
def test_an_index_out_of_range_raises(function, target):
    ours, x = compiled(function), torch.randn(4, 4)
    for wrong in (4, -5, 2**40):
        line = rf"test_torch_backend.py:{function.__code__.co_firstlineno} .*"
        with pytest.raises(IndexError, match=f"{line}{wrong} is out of bounds .* of size 4"):
            ours(x, torch.tensor([0, wrong, 1]))
    assert_same(ours(x, torch.tensor([0, 3, 1])), function(x, torch.tensor([0, 3, 1])))


@on_cpu
def test_integer_division_by_zero_raises(target):
    with pytest.raises(RuntimeError, match=r"(?i)zero"):
        compiled(lambda a, b: a // b)(torch.arange(40), torch.arange(40) - 17)


# Random numbers


def test_dropout_follows_the_seed_and_its_gradient_follows_its_mask(target):
    ours = compiled(lambda x: F.dropout(x, 0.25) + 10 * F.dropout(x, 0.25))
    x = torch.ones(4000, device=target.device, requires_grad=True)
    torch.manual_seed(1)
    first, second = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x), first)
    assert not torch.equal(first, second)
    _, counts = first.unique(return_counts=True)
    assert (counts / 4000).tolist() == pytest.approx([1 / 16, 3 / 16, 3 / 16, 9 / 16], abs=0.03)
    assert_same(torch.autograd.grad(first.sum(), x)[0], first.detach())


def test_random_tensors_have_their_distributions(target):
    def function(x):
        drawn = torch.rand_like(x), torch.randn_like(x), torch.bernoulli(x + 0.2)
        return torch.stack([*drawn, x.clone().uniform_(2, 4), x.clone().normal_(1, 2)])

    deviations, means = torch.std_mean(
        compiled(function)(torch.zeros(4000, device=target.device)), 1
    )
    assert means.tolist() == pytest.approx([0.5, 0, 0.2, 3, 1], abs=0.1)
    assert deviations.tolist() == pytest.approx([12**-0.5, 1, 0.4, 3**-0.5, 2], rel=0.06)


# Modes


def block(x, weight):
    return F.layer_norm(F.gelu(x @ weight), weight.shape[1:]).softmax(-1)


def block_inputs(device):
    return [torch.randn(size, device=device, requires_grad=True) for size in ((5, 8), (8, 16))]


def test_autocast(target):
    inputs = block_inputs(target.device)
    with torch.autocast(target.device, torch.bfloat16):
        results = [function(*inputs) for function in (compiled(block), block)]
    assert_same(*results)
    ours, eagers = (torch.autograd.grad(result[:, 0].sum(), inputs) for result in results)
    torch.testing.assert_close(ours, eagers, rtol=2e-2, atol=2e-2)


def test_inference_mode(target):
    def function(x, total):
        return total.add_(x.sum(0)) * 2

    with torch.inference_mode():
        check(function, (torch.randn(3, 4), torch.randn(4)), device=target.device)


def test_activation_checkpointing(target):
    ours = compiled(lambda *inputs: checkpoint(block, *inputs, use_reentrant=False))
    inputs = block_inputs(target.device)
    assert_same(gradients(ours, *inputs), gradients(block, *inputs))


def test_batch_norm_updates_its_statistics(target):
    ours, eagers = (nn.BatchNorm1d(4, device=target.device) for _ in range(2))
    x = torch.randn(6, 4, 5, device=target.device, requires_grad=True)
    assert_same(gradients(compiled(ours), x), gradients(eagers, x))
    assert_same(ours.state_dict(), eagers.state_dict())


def test_the_layout_chosen_for_convolutions_does_not_show():
    def function(x, weight):
        hidden = F.conv2d(x, weight / 36, padding=1).relu()
        return F.conv2d(hidden, weight).sin().flatten(1).sort().values

    inputs = [torch.randn(size, requires_grad=True) for size in ((2, 4, 6, 7), (4, 4, 3, 3))]
    ours = compiled(function, fallback=True)
    assert_same(gradients(ours, *inputs), gradients(function, *inputs))


def test_kernels_show_in_the_profiler_by_name():
    def function(x):
        return x.softmax(-1)

    ours, x = compiled(function), torch.randn(4, 8)
    ours(x)
    with torch.profiler.profile() as profile:
        ours(x)
    (kernel,) = fusile.explain(function, x).kernels
    assert f"fusile::{kernel.name}" in {event.name for event in profile.events()}
