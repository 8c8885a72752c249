"""Kinds of ordinary programs that each need a mechanism of their own to be fast."""

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_same, check, compiled, counting, gradients, source_of

bf16, f64 = torch.bfloat16, torch.float64


def randn(*shape, **settings):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), **settings)


@pytest.mark.parametrize("dtype", [torch.float32, f64, torch.int64], ids=str)
def test_a_row_is_scanned_in_vectors(dtype):
    def function(x):
        return torch.cat([x[:, :5], -x], 1).cumsum(1)

    calls = [[(9 * randn(3, n)).round().to(dtype)] for n in (301, 517, 6)]
    check(function, *calls, dynamic=True)
    assert "scan(running0, where(first_lanes" in source_of(function, *calls[0])


@pytest.mark.parametrize("dim", [0, 1])
def test_elementwise_ops_share_the_kernel_of_a_scan(dim, target):
    def function(x):
        sums = x.cumsum(dim)
        return sums, (sums - x).relu()

    x = randn(40, 300).to(target.device)
    with counting() as spent:
        assert_same(compiled(function, dynamic=True)(x), function(x))
    assert spent["launches"] == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda sums: sums.triu(),
        lambda sums: F.pad(sums[:, 5:], (5, 0)),
        lambda sums: F.pad(sums[:, 3:4], (3, sums.shape[1] - 4)),
        lambda sums: torch.cat([sums[:, :9], torch.ones_like(sums[:, 9:30]), sums[:, 30:]], 1),
    ],
    ids=["masked", "overwritten", "one kept", "with a gap"],
)
def test_a_scan_takes_in_the_elements_that_its_user_drops(use, dynamic, target):
    x = (9 * randn(64, 70)).round().to(target.device)
    check(lambda x: use(x.cumsum(1)), [x], dynamic=dynamic)


def test_a_running_product_overflows_no_sooner_than_in_eager():
    x = torch.tensor([1e-30, 1, 1e30, 1e30, 1e-30, 1, 1, 1]).repeat(2, 5)
    check(lambda x: x.cumprod(1), [x])


@pytest.mark.parametrize(("width", "dtype"), [(2, torch.uint8), (3, torch.float32), (4, f64)])
def test_short_records_are_stored_in_whole_vectors(width, dtype):
    def function(x):
        return x.cumsum(1).to(dtype)

    x = (9 * randn(1001, width)).abs().round()
    check(function, [x], dynamic=True)
    assert "store_interleaved" in source_of(function, x)


@pytest.mark.parametrize("columns", [2, 3, 7])
@pytest.mark.parametrize(
    "function",
    [lambda x: x.sum(0), lambda x: x.softmax(0), lambda x: x.cumsum(0)],
    ids=["sum", "softmax", "cumsum"],
)
def test_lanes_run_down_a_few_columns(function, columns):
    check(function, *([randn(n, columns).round()] for n in (101, 1000)), dynamic=True)
    assert "load_strided" in source_of(function, randn(101, columns))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.adaptive_avg_pool2d(x, 6),
        lambda x: F.pad(x, (3, 2, 1, 4), "reflect"),
        lambda x: F.pad(x, (3, 2, 1, 4), "replicate"),
    ],
    ids=["adaptive", "reflect", "replicate"],
)
def test_a_loop_is_cut_where_an_index_is_clamped(function):
    check(function, [randn(2, 3, 50, 307)], [randn(2, 3, 7, 5)], dynamic=True)
    assert "make<" not in source_of(function, randn(2, 3, 50, 307))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("widths", [(3, 2, 0, 4), (4, 4, -1, 2), (-2, 4, 1, -3)], ids=str)
def test_the_gradient_of_padding_is_no_scatter(mode, widths, target):
    def function(x):
        return F.pad(x, widths, mode)

    x = randn(2, 3, 6, 5).to(target.device).requires_grad_()
    assert_same(gradients(compiled(function, dynamic=True), x), gradients(function, x))


@pytest.mark.parametrize(
    ("shape", "dtype", "settings"),
    [
        ((2, 3, 9, 11), torch.float32, {"scale_factor": 2.0}),
        ((2, 3, 9, 11), bf16, {"scale_factor": (0.7, 1.9)}),
        ((2, 3, 9, 11), f64, {"scale_factor": 1.3, "recompute_scale_factor": True}),
        ((2, 3, 9, 11), torch.float32, {"size": (1, 30), "align_corners": True}),
        ((2, 2, 4, 5, 6), torch.float32, {"size": 7}),
        ((2, 3, 4, 11), torch.float32, {"scale_factor": (1.2, 2.0)}),  # the height stays
        ((2, 3, 9), torch.float32, {"scale_factor": 1.05}),
    ],
)
def test_interpolation_takes_one_axis_at_a_time(shape, dtype, settings):
    def function(x):
        return F.interpolate(x, mode=["linear", "bilinear", "trilinear"][x.dim() - 3], **settings)

    x = randn(*shape).to(dtype)
    check(function, [x], [x.movedim(1, -1).contiguous().movedim(-1, 1)], dynamic=True)
    x = x.float().requires_grad_()
    assert_same(gradients(compiled(function), x), gradients(function, x))


def test_a_loop_of_assignments_to_slices_writes_each_once(target):
    def function(a, b):
        out = torch.zeros_like(b)
        for t in range(1, b.shape[1] - 2):
            out[:, t] = a[:, t] * out[:, t - 1] + b[:, t]
        out[:, 5:8] = 1
        return out

    a, b = randn(4, 32, 300).to(target.device), randn(4, 32, 300).exp().to(target.device)
    with counting() as spent:
        assert_same(compiled(function)(a, b), function(a, b))
    assert spent["temporary_bytes"] <= b.nbytes


@pytest.mark.parametrize("length", [16, 37])
def test_heads_are_split_in_tiles(length):
    def function(x):
        return x.unflatten(2, (-1, 32)).transpose(1, 2).contiguous()

    check(function, [randn(2, length, 160)], dynamic=True)
    assert "prefetch" in source_of(function, randn(2, length, 160))


def test_gathered_rows_are_prefetched_from_a_large_table():
    def function(table, chosen):
        return table[chosen]

    table, chosen = randn(20_000, 256), torch.arange(20_000) * 7919 % 20_000 - 9
    check(function, [table, chosen], dynamic=True)
    assert "prefetch" in source_of(function, table, chosen)


def test_many_points_times_a_tiny_matrix_need_no_tiles(target):
    points, rotation = randn(1001, 3).to(target.device), randn(3, 3).to(target.device)
    check(torch.mm, [points, rotation], device=target.device, dynamic=True)
    assert "matmul" not in source_of(torch.mm, points, rotation)


@pytest.mark.parametrize("stride", [2, 3])
def test_a_loop_that_divides_its_index_is_unrolled(stride):
    def function(x):
        return (x.repeat_interleave(stride, 1)[:, 1:] * 2, x)

    def pooled(x):
        return F.max_pool2d(x, stride + 1, stride, 1)

    check(function, *([randn(3, n)] for n in (301, 2, 3, 5000)), dynamic=True)
    assert "store_interleaved" in source_of(function, randn(3, 301))
    ours = compiled(pooled, dynamic=True)
    for width in (300, 301, 302, 3):
        x = randn(2, 3, 9, width).requires_grad_()
        assert_same(gradients(ours, x), gradients(pooled, x))


def test_upsampling_by_a_power_of_two_only_repeats():
    def function(x):
        return F.interpolate(F.interpolate(x, scale_factor=2), scale_factor=(1.0, 4.0))

    x = randn(2, 3, 9, 11)
    check(function, [x], [x.contiguous(memory_format=torch.channels_last)], dynamic=True)
    assert "bad_index, " not in source_of(function, x)
    assert_same(gradients(compiled(function), x.requires_grad_()), gradients(function, x))


def test_what_follows_an_expansion_is_computed_before_it(target):
    def function(x, y):
        return x * y.expand_as(x).lgamma().sin()

    x, y = randn(500, 300).to(target.device), randn(300).exp().to(target.device)
    with counting() as spent:
        assert_same(compiled(function, dynamic=True)(x, y), function(x, y))
    assert spent["temporary_bytes"] == y.nbytes


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_point_outside_an_image_reads_nothing_of_it(mode, padding):
    def function(x, grid):
        return F.grid_sample(x, grid, mode, padding, align_corners=False)

    x, grid = randn(2, 3, 9, 11), randn(2, 70, 71, 2)
    x[:, :, 0, 0] = torch.inf if padding == "zeros" and mode != "bicubic" else 7
    check(function, [x, grid], dynamic=True)


@pytest.mark.parametrize("width", [5, 7])
def test_lanes_run_across_short_rows_that_are_only_reduced(width):
    check(lambda x: (x.sum(1), x.amax(1)), [randn(1001, width)], dynamic=True)
    assert "load_fours" in source_of(lambda x: x.sum(1), randn(1001, width))


@pytest.mark.parametrize("shape", [(16, 16, 16), (13, 47, 48), (48, 5, 32), (17, 9, 8)], ids=str)
def test_a_batch_of_small_products_is_exact(shape):
    m, k, n = shape
    a, b = (9 * randn(5, m, k)).round(), (9 * randn(5, k, n)).round()
    ours = compiled(torch.bmm, dynamic=True)
    for left in (a, a.mT.contiguous().mT):
        assert ours(left, b).equal(a @ b)


def test_an_infinite_point_samples_zero():
    def function(x, grid):
        return F.grid_sample(x, grid, align_corners=True)

    grid = randn(2, 3, 4, 5, 3)
    grid[:, 0, :, :, 1], grid[:, 1, :, :, 2] = torch.inf, -torch.inf
    found = compiled(function)(randn(2, 3, 4, 5, 6), grid)
    assert not found[:, :, :2].any() and found[:, :, 2].any()
