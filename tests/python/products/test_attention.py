"""Attention, however it is written: its values, its gradients, and that scores are never stored."""

import math

import pytest
import torch
import torch.nn.functional as F
from test_contractions import miniature, randn, run  # noqa: F401
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch_checks import assert_same, compiled, counting, gradients

import fusile
from benchmarks.fused_products import PROGRAMS


def heads(target, queries=70, keys=90, size=8, width=12, counts=(2, 2)):
    shapes = [(counts[0], queries, size), (counts[1], keys, size), (counts[1], keys, width)]
    return [randn(target, 2, *shape) for shape in shapes]


def attend(**options):
    return lambda *tensors: F.scaled_dot_product_attention(*tensors, **options)


def capped(q, k, v):
    distance = torch.arange(q.shape[-2], device=q.device)[:, None]
    distance = distance - torch.arange(k.shape[-2], device=q.device)
    scores = 5 * torch.tanh(q @ k.mT / 5) - 0.1 * distance.abs()
    return scores.masked_fill((distance < 0) | (distance > 20), -math.inf).softmax(-1) @ v


def spelt_out(q, k, v):
    scores = torch.einsum("bhqd,bhkd->bhqk", q, k)
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return torch.einsum("bhqk,bhkd->bhqd", weights / weights.sum(-1, keepdim=True), v)


def divided_last(q, k, v):
    scores = q @ k.mT
    scores = scores.where(scores > -5, torch.full_like(scores, -math.inf))
    weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
    return weights @ v / weights.sum(-1, keepdim=True)


FORMS = {
    "plain": attend(),
    "causal": attend(is_causal=True, scale=0.3),
    "capped": capped,
    "spelt_out": spelt_out,
    "divided_last": divided_last,
}


def stores_no_scores(spent, q, k):
    return spent["temporary_bytes"] < q[..., 0].numel() * k.shape[-2] * 4 / 2


@pytest.mark.parametrize("form", FORMS)
def test_the_scores_are_not_stored(target, miniature, form):  # noqa: F811
    q, k, v = heads(target)
    assert stores_no_scores(run(FORMS[form], q, k, v), q, k)


def trained(function, *inputs):
    """Against float64. Gives the size of the largest saved tensor, and what the step spent."""
    inputs, saved = [x.requires_grad_() for x in inputs], []
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    )
    with counting() as spent, hooks:
        got = gradients(compiled(function, dynamic=True), *inputs)
    want = gradients(function, *(x.double() for x in inputs))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-5, check_dtype=False)
    return max(saved), spent


@pytest.mark.parametrize("form", FORMS)
def test_training_stores_no_scores(target, form):
    q, k, v = heads(target, 520, 530)
    largest, spent = trained(FORMS[form], q, k, v)
    assert largest == v.numel()
    assert stores_no_scores(spent, q, k)


def test_a_maximum_with_a_gradient_is_computed_again_with_its_scores(target):
    def function(q, k, v):
        scores = q @ k.mT
        return (scores - scores.amax(-1, keepdim=True)).exp() @ v

    q, k, v = heads(target, 520, 530)
    assert trained(function, q, k, v)[0] == v.numel()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_one_pass_over_the_scores_gives_all_gradients(miniature, dtype):  # noqa: F811
    shapes = [(1, 4, 150, 8), (1, 2, 170, 8), (1, 2, 170, 12)]
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    function = attend(is_causal=True, enable_gqa=True)
    report = fusile.explain(lambda *inputs: function(*inputs).square().sum().backward(), *inputs)
    assert [step.schedule for step in report.kernels].count("matmul") == 2
    want = gradients(function, *(x.double() for x in inputs))
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(gradients(compiled(function, dynamic=True), *inputs))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    tolerance = 2e-5 if dtype == torch.float32 else 5e-2
    torch.testing.assert_close(results[0], want, rtol=tolerance, atol=tolerance, check_dtype=False)


def test_keys_that_are_repeated_by_hand_are_not_saved_so(target):
    def function(q, k, v):
        k, v = (x[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2) for x in (k, v))
        return (q @ k.mT).softmax(-1) @ v

    q, k, v = heads(target, 130, 1100, counts=(4, 1))
    largest, spent = trained(function, q, k, v)
    assert largest == v.numel()
    assert stores_no_scores(spent, q, k)


def test_grouped_queries_and_a_bias_that_is_trained(target, miniature):  # noqa: F811
    operands = heads(target, counts=(4, 2))
    trained(attend(enable_gqa=True), *operands, randn(target, 4, 1, 90))


def test_a_query_that_sees_nothing_gives_zeros(target, miniature):  # noqa: F811
    mask = randn(target, 70, 90) > 0
    mask[3], mask[:, 32:80], mask[5, :85] = False, False, False
    trained(lambda *operands: F.scaled_dot_product_attention(*operands, mask), *heads(target))


def test_heads_of_no_size_weigh_all_values_alike(target):
    run(attend(), *heads(target, 3, 5, size=0))


def test_a_softmax_of_nothing_gives_nan_as_in_eager(target, miniature):  # noqa: F811
    q, k, v = heads(target, 120, 60)
    assert capped(q, k, v).isnan().any()
    run(capped, q, k, v)


@pytest.mark.parametrize("whole_rows", [False, True])
def test_a_mask_after_the_softmax_hides_its_nans(target, whole_rows):
    def function(q, k, v):
        is_padding = torch.arange(q.shape[-2], device=q.device) >= 50
        mask = is_padding[:, None] | is_padding
        weights = (q @ k.mT).masked_fill(mask, -math.inf).softmax(-1)
        return weights.masked_fill(is_padding[:, None] if whole_rows else mask, 0) @ v

    q, k, v = heads(target, 64, 64)
    spent = run(function, q, k, v)
    assert stores_no_scores(spent, q, k) or not whole_rows


@pytest.mark.parametrize("scale", [1e-9, 1e5])
def test_weights_that_fit_float16_only_once_they_are_normalised(target, scale):
    def function(q, k, v, prior):
        scores = q @ k.mT
        weights = (scores - scores.amax(-1, keepdim=True)).exp() * prior
        return (weights / weights.sum(-1, keepdim=True)).to(v.dtype) @ v

    q, k, v = heads(target)
    prior = (randn(target, 90).abs() + 1) * scale
    run(function, q, k, v.half(), prior, tolerance=3e-3)


def test_a_huge_factor_of_a_masked_weight_does_not_overflow_float16(target):
    def function(q, k, v, padding):
        scores = q @ k.mT + padding
        return (scores.softmax(-1) * scores).to(v.dtype) @ v

    q, k, v = heads(target, 32, 1024)
    padding = (torch.arange(1024, device=target.device) < 600) * -1e9
    run(function, q, k, v.half(), padding, tolerance=3e-3)


@pytest.mark.parametrize(
    "function",
    [
        attend(dropout_p=0.1),
        lambda q, k, v: F.dropout((q @ k.mT).softmax(-1), 0.1) @ v,
        lambda q, k, v: F.dropout((q @ k.mT).float().softmax(-1), 0.1).half() @ v,
    ],
    ids=["composite", "by hand", "cast last"],
)
def test_float16_attention_with_dropout_stores_no_scores(target, function):
    q, k, v = (x.half() for x in heads(target, 256, 256))
    with counting() as spent:
        compiled(function)(q, k, v)
    assert spent["launches"] > 0 and stores_no_scores(spent, q, k)


def test_a_mask_that_float8_makes_finite_skips_nothing():
    def function(q, k, v):
        later = torch.ones(600, 600, dtype=torch.bool).triu(1)
        scores = (q @ k.mT).masked_fill(later, -math.inf).to(torch.float8_e4m3fn)
        return (scores.float() * 0.01).softmax(-1) @ v

    operands = [torch.randint(-2, 3, (1, 600, 16)).float() for _ in range(3)]
    assert_same(compiled(function)(*operands), function(*operands))


def test_rows_under_a_huge_finite_mask_have_the_gradient_of_an_average(target):
    mask = torch.zeros(70, 90, device=target.device)
    mask[:4] = torch.finfo(torch.float32).min
    # PyTorch's own backward pass gets this right only where the mask has a gradient.
    trained(attend(), *heads(target), mask)


def test_autocast_casts_the_mask_too():
    mask = torch.zeros(16, 16)
    mask[:4] = torch.finfo(torch.float32).min  # minus infinity in bfloat16
    operands = [*torch.randn(3, 1, 2, 16, 8), mask]
    with torch.autocast("cpu", torch.bfloat16):
        assert (compiled(attend())(*operands)[..., :4, :] == 0).all()
        assert (attend()(*operands)[..., :4, :] == 0).all()


def test_a_branch_that_pytorch_runs_keeps_its_dropout():
    def function(q):
        def dropping(q):
            return F.scaled_dot_product_attention(q, q, q, dropout_p=0.5).flatten()

        return torch.cond(q.isfinite().all(), dropping, lambda q: -q.flatten(), (q,))

    q = torch.randn(2, 2, 8, 8)
    dropped = compiled(function, fallback=True)(q)
    assert not dropped.allclose(attend()(q, q, q).flatten(), atol=1e-2)


def test_a_second_sum_over_the_scores_may_have_a_table_for_each_key():
    def function(q, k, v, table):
        weights = (q @ k.mT).tanh()
        return weights @ v, torch.einsum("bqk,qkd->bkd", weights, table)

    run(function, *torch.randn(3, 16, 256, 16), torch.randn(256, 256, 16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_one_query_over_a_long_cache(target, dtype):
    q, k, v = (x[:1].to(dtype) for x in heads(target, 1, 4200, 16, 16, (4, 1)))
    mask = torch.arange(4200, device=target.device)[None] < 2500
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    spent = run(attend(enable_gqa=True), q, k, v, mask, tolerance=tolerance)
    assert spent["temporary_bytes"] < k.nbytes


def test_dropout_drops_the_same_weights_in_both_directions(target, miniature):  # noqa: F811
    q, k, _ = heads(target, 70, 40)
    v = torch.eye(40, device=target.device).repeat(2, 2, 1, 1)
    inputs = [x.requires_grad_() for x in (q, k, v)]
    ours = compiled(attend(dropout_p=0.25))
    got = gradients(ours, *inputs)
    kept = got[0] != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert not kept.equal(ours(*inputs) != 0)
    want = gradients(lambda q, k, v: (q @ k.mT / 8**0.5).softmax(-1) * kept / 0.75 @ v, *inputs)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def with_dropout(q, k, v):
    return F.dropout((q @ k.mT).softmax(-1), 0.25) @ v


@pytest.mark.parametrize("function", [attend(dropout_p=0.1), with_dropout], ids=["sdpa", "by_hand"])
def test_no_gradient_stores_what_was_dropped(target, function):
    q, k, v = (x.requires_grad_() for x in heads(target, 520, 530))
    with counting() as spent:
        gradients(compiled(function), q, k, v)
    assert stores_no_scores(spent, q, k)


def test_an_encoder_layer_with_dropout_saves_no_scores():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    x, hidden = torch.randn(2, 600, 16), torch.arange(600).expand(2, -1) > 500
    result = compiled(layer)(x, src_key_padding_mask=hidden)
    assert max(t.numel() for t in result.grad_fn.saved_tensors) <= 3 * x.numel()
    with counting() as spent:
        result.sum().backward()
    assert spent["temporary_bytes"] < 4 * 600 * 600 * 4 / 2


def test_a_short_first_call_does_not_make_longer_ones_save_their_scores():
    ours = compiled(FORMS["capped"], dynamic=True)
    for length in (21, 300):
        q, k, v = (torch.randn(2, 3, length, 8, requires_grad=True) for _ in range(3))
        result = ours(q, k, v)
        assert max(t.numel() for t in result.grad_fn.saved_tensors) == v.numel()


def test_a_temperature_is_trained_without_the_scores(target):
    q, k, v = heads(target, 520, 530)
    function = lambda q, k, v, t: (q @ k.mT * t).softmax(-1) @ v / 100  # noqa: E731
    assert stores_no_scores(trained(function, q, k, v, randn(target, 2, 1, 1))[1], q, k)


def test_dropout_by_hand_drops_the_same_weights_again(target):
    q, k, _ = heads(target, 520, 530)
    v = torch.eye(530, 12, device=target.device).repeat(2, 2, 1, 1).requires_grad_()
    with counting() as spent:
        result = compiled(with_dropout)(q, k, v)
        assert max(t.numel() for t in result.grad_fn.saved_tensors) <= v.numel()
        (of_values,) = torch.autograd.grad(result.sum(), v)
    assert stores_no_scores(spent, q, k)
    assert (result != 0).float().mean().item() == pytest.approx(0.75, abs=0.02)
    # Both are the sums of the weights that were kept, for each of the first keys.
    torch.testing.assert_close(of_values[..., :12, 0], result.sum(-2))


def window(batch, head, query, key):
    return (key <= query) & (query - key < 16) & (query != 7)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention(target):
    q, k, v = heads(target, 520, 530, counts=(4, 2))
    slopes = randn(target, 4)
    mask = create_block_mask(window, None, None, 520, 530, target.device)

    def function(q, k, v):
        def sloped(score, batch, head, query, key):
            return score + slopes[head] * ((query - key) * 0.5)

        return flex_attention(q, k, v, sloped, mask, enable_gqa=True)

    with counting() as spent:
        got = compiled(function)(q, k, v)
    torch.testing.assert_close(got, function(q, k, v), rtol=1e-4, atol=1e-5)
    assert stores_no_scores(spent, q, k)


def test_flex_attention_sees_only_the_blocks_that_are_listed(target):
    q, k, v = heads(target, 40, 70)
    counts = torch.tensor([[[1, 2, 0], [2, 1, 1]]], dtype=torch.int32)
    indices = torch.tensor([[[4, 0, 1, 2, 3], [2, 0, 1, 3, 4], [1, 0, 2, 3, 4]]]).int()
    tables = counts.to(target.device), indices.repeat(1, 2, 1, 1).to(target.device)
    mask = BlockMask.from_kv_blocks(*tables, BLOCK_SIZE=16, seq_lengths=(40, 70))
    seen = mask.to_dense().repeat_interleave(16, 2).repeat_interleave(16, 3)[..., :40, :70]
    got = compiled(lambda q, k, v: flex_attention(q, k, v, block_mask=mask))(q, k, v)
    torch.testing.assert_close(got, F.scaled_dot_product_attention(q, k, v, seen.bool()))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_trained_without_its_scores(target, monkeypatch):
    # PyTorch allows these gradients only on a GPU, where the graph is the same.
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    q, k, v = heads(target, 520, 530, counts=(4, 2))
    mask = create_block_mask(window, None, None, 520, 530, target.device)

    def function(q, k, v):
        return flex_attention(q, k, v, lambda s, *_: 5 * (s / 5).tanh(), mask, enable_gqa=True)

    largest, spent = trained(function, q, k, v)
    assert largest < 2 * q.numel()
    assert stores_no_scores(spent, q, k)


def test_a_table_that_a_score_mod_reads_is_trained(monkeypatch):
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    q, k, v, table = (torch.randn(s, requires_grad=True) for s in [*[(1, 2, 9, 8)] * 3, (2, 17)])
    distance = torch.arange(9) - torch.arange(9)[:, None] + 8

    def function(q, k, v, table):
        return flex_attention(q, k, v, lambda s, b, h, i, j: s + table[h, j - i + 8])

    want = gradients(lambda q, k, v, t: attend()(q, k, v, t[:, distance]), q, k, v, table)
    assert_same(gradients(compiled(function), q, k, v, table), want, strides=False)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.endswith("attention")])
def test_the_error_is_about_that_of_eager(target, name):
    torch.manual_seed(0)
    program = PROGRAMS[name](520 if target == "cpu" else 40, target.device)
    arguments = program.arguments
    exact = program.function(*(x.double() if x.is_floating_point() else x for x in arguments))
    ours, eager = (f(*arguments) for f in (compiled(program.function), program.function))
    assert (ours - exact).norm() <= 1.5 * (eager - exact).norm()


def test_attention_is_trained_here_by_default():
    x = torch.randn(1, 2, 9, 8, requires_grad=True)
    with counting() as spent:
        got = gradients(compiled(lambda x: attend()(x, x, x), fallback=True), x)
    assert spent["fallbacks"] == 0
    assert_same(got, gradients(lambda x: attend()(x, x, x), x), strides=False)


def test_pytorch_keeps_attention_if_it_is_asked_to():
    x = torch.ones(1, 1, 4, 8)
    report = fusile.explain(attend(), x, x, x, options={"matmul": "torch"})
    assert not report.kernels
