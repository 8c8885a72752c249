"""Sums of products inside kernels: what fuses into them, what follows them, and their types."""

import pytest
import simulator
import torch
import torch.nn.functional as F
from test_matmul import LAYOUTS, fenced, numbers, on_the_cpu, operands
from torch_checks import compiled, counting

import fusile
from benchmarks.fused_products import PROGRAMS

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@pytest.fixture
def miniature(monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", "1")


def randn(target, *shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(target.device)


def widened(arguments):
    return [x.double() if x.is_floating_point() else x for x in arguments]


def run(function, *arguments, tolerance=1e-5):
    """At dynamic sizes, against float64. Gives what the call added to `fusile.stats()`."""
    with counting() as spent:
        results = compiled(function, dynamic=True)(*arguments)
    wanted = function(*widened(arguments))
    for got, want in zip(*map(torch.utils._pytree.tree_leaves, (results, wanted)), strict=True):
        allowed = tolerance * float(want.nan_to_num(0, 0, 0).abs().max())
        torch.testing.assert_close(got.to(want.dtype), want, rtol=0, atol=allowed, equal_nan=True)
    return spent


def is_one_kernel(spent):
    return (spent["launches"], spent["temporary_bytes"]) == (1, 0)


def gated(x, gate, up):
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def halves(x, gate, up):
    first, second = F.linear(x, gate).chunk(2, -1)
    return first.relu() * second


def different_depths(x, gate, up):
    return F.linear(x, gate) + F.linear(x[:, :24], up[:, :24])


@pytest.mark.parametrize("function", [gated, halves, different_depths])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_several_products_are_one_kernel(target, function, dtype):
    x, gate, up = (randn(target, rows, 72).to(dtype) for rows in (70, 272, 272))
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    assert is_one_kernel(run(function, x, gate, up.flip(0), tolerance=tolerance))


REDUCTIONS = {
    "layer_norm": lambda y: F.layer_norm(y + 100, y.shape[-1:]),
    "softmax": lambda y: y.softmax(-1),
    "norm_of_each_head": lambda y: F.normalize(y.unflatten(-1, (-1, 32)), dim=-1),
    "with_a_result_for_each_row": lambda y: (y.amax(-1), y / y.abs().sum(-1, keepdim=True)),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_rows_of_a_product_are_reduced_in_its_kernel(target, name):
    x, w = randn(target, 3, 23, 40), randn(target, 288, 40)
    assert is_one_kernel(run(lambda x, w: REDUCTIONS[name](F.linear(x, w)), x, w))


LONG_REDUCTIONS = {
    "logsumexp": lambda y: y.logsumexp(-1),
    "label_smoothing": lambda y: y.log_softmax(-1).mean(-1),
    "variance": lambda y: (y + 50).var(-1),
    "argmax": lambda y: y.argmax(-1),
    "down_the_columns": lambda y: y.mT.relu().mean(0),
    "everything": lambda y: y.square().sum(),
}


@pytest.mark.parametrize("name", LONG_REDUCTIONS)
def test_long_rows_are_reduced_without_being_stored(target, name):
    x, w = randn(target, 19, 16), randn(target, 4501, 16)
    spent = run(lambda x, w: LONG_REDUCTIONS[name](F.linear(x, w)), x, w)
    assert spent["temporary_bytes"] < 19 * 4501 * 4 / 10


@pytest.mark.parametrize("outlier", [10, 4000])
def test_a_sum_of_exponentials_overflows_wherever_its_outlier_is(target, outlier):
    def function(x, w):
        y = x @ w
        return (y - y.mean(-1, keepdim=True)).exp().sum(-1)

    x, w = torch.eye(8, device=target.device), torch.zeros(8, 4100, device=target.device)
    w[:, outlier] = 200
    assert compiled(function)(x, w).isposinf().all()


WHOLE_ROWS = {
    "entropy": lambda y, labels: -(y.softmax(-1) * y.log_softmax(-1)).sum(-1),
    "confidence": lambda y, labels: y.softmax(-1).amax(-1),
    "rank": lambda y, labels: (y > y.gather(1, labels[:, None])).sum(-1),
    "indexed_loss": lambda y, labels: y.logsumexp(-1) - y[torch.arange(len(y)), labels],
}


@on_the_cpu
@pytest.mark.parametrize("name", WHOLE_ROWS)
def test_any_reduction_of_many_long_rows_leaves_them_unstored(target, name):
    x, w = operands(target, "nt", 200, 4501, 16)
    labels = torch.arange(200) * 22
    spent = run(lambda x, w, labels: WHOLE_ROWS[name](x @ w / 64, labels), x, w, labels)
    assert spent["temporary_bytes"] < 200 * 4501 * 4 / 10


def test_an_index_that_counts_too_far_is_still_refused():
    ours = compiled(lambda y, labels: y[torch.arange(len(labels)), labels], dynamic=True)
    y, labels = torch.randn(5, 9), torch.arange(6)
    assert torch.equal(ours(y, labels[:4]), y.diagonal()[:4])
    with pytest.raises(IndexError, match="5 is out of bounds"):
        ours(y, labels)


def test_pieces_of_a_row_that_are_all_masked(target, miniature):
    def function(x, w, mask):
        return F.log_softmax(F.linear(x, w) + mask, -1)[:, 0], (
            F.linear(x, w.flip(0)) + mask
        ).logsumexp(-1)

    mask = torch.zeros(5, 200, device=target.device)
    mask[0, 30:], mask[1, 1:150], mask[2], mask[3, 70] = (
        -torch.inf,
        -torch.inf,
        -torch.inf,
        torch.nan,
    )
    run(function, randn(target, 5, 16), randn(target, 200, 16), mask)


def loss(x, w, labels):
    return F.cross_entropy(F.linear(x, w), labels, ignore_index=7)


def test_a_loss_is_trained_without_its_logits(target):
    rows, classes = 130, 8200
    x, w = randn(target, rows, 8).requires_grad_(), randn(target, classes, 8).requires_grad_()
    labels = torch.arange(rows, device=target.device) * 7
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    )
    with counting() as spent, hooks:
        got = torch.autograd.grad(compiled(loss, dynamic=True)(x, w, labels), (x, w))
    assert max(saved) == w.numel()
    assert spent["temporary_bytes"] < rows * classes * 4 / 10
    want = torch.autograd.grad(loss(x.double(), w.double(), labels), (x, w))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shape", [(8200,), (2, 4100)], ids=["itself", "a view"])
def test_logits_are_recomputed_from_a_bias_as_it_was_before_its_update(shape):
    def step(x, w, bias):
        loss = F.cross_entropy(x @ w + bias.view(-1), labels)
        bias.mul_(0.5)
        return loss

    labels, bias = torch.arange(130) * 7, 3 * torch.randn(shape)
    x, w = torch.randn(130, 8, requires_grad=True), torch.randn(8, 8200, requires_grad=True)
    got, want = (torch.autograd.grad(f(x, w, bias.clone()), (x, w)) for f in (compiled(step), step))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-6)


def test_a_bias_and_label_smoothing_need_no_logits_either(target):
    def smoothed(x, w, bias):
        return F.cross_entropy(F.linear(x, w, bias), labels, label_smoothing=0.1)

    labels = torch.arange(130, device=target.device) * 7
    inputs = [randn(target, *shape).requires_grad_() for shape in [(130, 8), (8200, 8), (8200,)]]
    with counting() as spent:
        got = torch.autograd.grad(compiled(smoothed)(*inputs), inputs)
    assert spent["temporary_bytes"] < 130 * 8200 * 4 / 10
    want = torch.autograd.grad(smoothed(*widened(inputs)), inputs)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-6)


def test_a_label_out_of_range_is_named():
    x, w = torch.ones(9, 8), torch.ones(5000, 8)
    with pytest.raises(IndexError, match="5000 is out of bounds"):
        compiled(loss)(x, w, torch.tensor([5000] + [0] * 8))


def nibbles(packed, scales):
    codes = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), -1, 32)
    return ((codes.to(scales.dtype) - 8) * scales[..., None]).flatten(1)


def split_nibbles(packed, scales):
    codes = torch.cat([packed & 15, packed >> 4], -1)
    return codes.to(scales.dtype) * scales[:, :1]


def by_division(packed, scales):
    return torch.stack([packed % 16, packed // 16], -1).flatten(1) * scales[:, :1]


def words(packed, scales):
    shifts = torch.arange(0, 8, 2, dtype=torch.uint8, device=packed.device)
    return (packed[:, :48, None] >> shifts & 3).flatten(1) * scales.repeat_interleave(32, 1)


def table(packed, scales):
    return scales.flatten()[packed.repeat_interleave(2, 1).long()]


@pytest.mark.parametrize("dequantise", [nibbles, split_nibbles, by_division, words, table])
def test_weights_are_dequantised_in_the_kernel(target, dequantise):
    packed = torch.randint(256, (131, 96), dtype=torch.uint8).to(target.device)
    for rows in (1, 3, 70):
        x, scales = randn(target, rows, 192), randn(target, 131, 6)
        assert is_one_kernel(run(lambda x, *w: F.linear(x, dequantise(*w)), x, packed, scales))


SPELLINGS = {
    "einsum": lambda x, w: torch.einsum("bhd,hde->be", x, w),
    "broadcast": lambda x, w: (x[..., None] * w).sum((1, 2)),
    "mean": lambda x, w: (w.permute(2, 0, 1) * x[:, None]).mean((2, 3)),
}


@pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_way_of_writing_a_product_reaches_the_tensor_cores(target, name):
    x, w = numbers(target, 40, 3, 24).half(), numbers(target, 3, 24, 56).half()
    simulator.library().fusile_sim_reset_counters()
    assert run(SPELLINGS[name], x, w, tolerance=1e-3)["launches"] == 1
    counters = simulator.read_counters()
    assert counters["mmas"] + counters["wgmmas"] > 0


def test_tiny_matrices_are_plain_reductions(target):
    program = PROGRAMS["tiny_matrices"](1001, target.device)
    assert is_one_kernel(run(program.function, *program.arguments))
    assert fusile.explain(program.function, *program.arguments).kernels[0].schedule != "matmul"


def test_a_long_sum_with_a_small_result_is_split(target):
    a, b = operands(target, "tn", 9, 20, 20011)
    assert run(lambda a, b: a @ b + 1, a, b, tolerance=0)["launches"] == 2


@on_the_cpu
def test_results_do_not_depend_on_the_thread_count(target):
    def function(a, b, x, w):
        decoded = F.linear(x, w[:900].char().float())
        return a @ b, F.linear(x, w).logsumexp(-1), decoded, F.linear(w, x)

    inputs = [randn(target, *s) for s in [(9, 70000), (70000, 20), (150, 300), (5000, 300)]]
    ours, before, results = compiled(function), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(ours(*inputs))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


@on_the_cpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_packed_copy_follows_the_batch_and_the_call(target, dtype):
    """With many rows, each thread packs B once and keeps it."""
    ours = compiled(lambda a, b: a @ b, dynamic=True)
    a, b = numbers(target, 3, 701, 131).to(dtype), numbers(target, 3, 131, 77).to(dtype)
    for _ in range(2):
        assert torch.equal(ours(a, b), (a.float() @ b.float()).to(dtype))
        b.neg_()


def extremes(target, dtype, *shape):
    limits = torch.iinfo(dtype)
    values = torch.tensor([limits.min, limits.max, limits.max, limits.min + 1, 3], dtype=dtype)
    return values[torch.randint(5, shape)].to(target.device)


@pytest.mark.parametrize("dots", ["", "1"], ids=["host", "dot_products"])
@pytest.mark.parametrize("left", [torch.int8, torch.uint8], ids=str)
def test_bytes_are_summed_exactly(target, left, dots, monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", dots)
    for layout in LAYOUTS:
        ours = compiled(lambda a, b: torch._int_mm(a, b), dynamic=True)
        for m, n, k in [(3, 70, 301), (53, 130, 304), (19, 70, 303), (411, 70, 203)]:
            a, b = extremes(target, left, m, k), extremes(target, torch.int8, k, n)
            a, b = (
                x.mT.contiguous().mT if c == "t" else x for c, x in zip(layout, (a, b), strict=True)
            )
            got = ours(*(map(fenced, (a, b)) if target == "cpu" else (a, b)))
            assert torch.equal(got, (a.double() @ b.double()).int())


@pytest.mark.parametrize(("left", "right"), [(E4M3, E4M3), (E5M2, E4M3)], ids=str)
def test_float8_with_scales(target, left, right):
    def function(a, b, rows, columns, bias):
        whole = torch._scaled_mm(a, b, rows[0, 0], columns[0, 0], out_dtype=torch.float32)
        return whole, torch._scaled_mm(a, b, rows, columns, bias, out_dtype=torch.bfloat16)

    a, b = operands(target, "nt", 48, 80, 96)
    rows, columns = 2 ** numbers(target, 48, 1), 2 ** numbers(target, 1, 80)
    bias = numbers(target, 80).bfloat16()
    got = compiled(function)(a.to(left), b.to(right), rows, columns, bias)
    assert torch.equal(got[0], a @ b * rows[0, 0] * columns[0, 0])
    assert torch.equal(got[1], (a @ b * rows * columns + bias).bfloat16())


@on_the_cpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiles_of_bfloat16_pairs(target, layout, miniature):
    ours = compiled(lambda a, b: a @ b, dynamic=True)
    for sizes in [(53, 130, 32), (19, 70, 31), (140, 17, 1603)]:
        a, b = operands(target, layout, *sizes, torch.bfloat16)
        assert torch.equal(ours(fenced(a), fenced(b)), (a.float() @ b.float()).bfloat16())


def test_tensorfloat32_follows_pytorchs_setting(target):
    a, b = (
        torch.full((32, 32), 1 + 2**-12 + 2**-11, device=target.device),
        torch.eye(32, device=target.device),
    )
    ours = compiled(lambda a, b: a @ b)
    assert torch.equal(ours(a, b), a)
    torch.set_float32_matmul_precision("high")
    try:
        assert torch.equal(ours(a, b), a if target == "cpu" else torch.full_like(a, 1 + 2**-10))
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "launches", "most_bytes"),
    [
        ("gated_projection", 1, 0),
        ("projection_norm", 1, 0),
        ("linear_cross_entropy", 3, 32000),
        ("int4_projection", 1, 0),
        ("int8_projection", 2, 772),
    ],
)
def test_the_benchmarks_programs(target, name, launches, most_bytes):
    """`most_bytes` of temporaries for each row."""
    torch.manual_seed(0)
    program = PROGRAMS[name](18, target.device)
    with counting() as spent:
        got = compiled(program.function, dynamic=True)(*program.arguments)
    want = program.function(*program.arguments)
    allowed = (2e-2 if want.dtype == torch.bfloat16 else 1e-4) * float(want.abs().max())
    torch.testing.assert_close(got, want, rtol=0, atol=allowed)
    assert spent["launches"] == launches
    assert spent["temporary_bytes"] <= 18 * most_bytes
