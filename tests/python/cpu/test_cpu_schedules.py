"""Each way in which the CPU schedules cut up their work, at the sizes that choose it."""

from pathlib import Path

import pytest
import torch
from processes import finish, start
from torch_checks import assert_same, compiled, source_of

bf16, f32 = torch.bfloat16, torch.float32


def randn(*shape, dtype=f32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def check(function, *arguments, sign):
    """`sign` is in the generated code only if it takes the path that the test is about."""
    assert_same(compiled(function, dynamic=True)(*arguments), function(*arguments))
    assert sign in source_of(function, *arguments)


@pytest.mark.parametrize(
    ("shape", "sign"),
    [((4400, 1024), "kStreams2 = true"), ((4400, 1027), "kStreams2 = true"), ((10**6, 5), "false")],
)
def test_large_outputs_are_streamed_unless_their_rows_are_scraps(shape, sign):
    check(lambda x, y: x * y, randn(*shape), randn(shape[1]), sign=sign)


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda x: x.softmax(-1), (8300, 513), f32),
        (lambda x: (x + x[0], (x * x[1]).float()), (1100, 5001), bf16),
        (lambda x: x.tril(), (5, 1024, 1024), f32),
        (lambda x: torch.cat([x[:, :-20], -x[:, :27]], 1), (4400, 1044), f32),
        (lambda x: (x + 1).t().contiguous(), (2051, 2113), f32),
    ],
    ids=["rows", "blocks", "moving seam", "seam", "transpose"],
)
def test_rows_that_start_anywhere_are_streamed_in_whole_lines(function, shape, dtype):
    check(function, randn(*shape, dtype=dtype), sign="before_line")


def test_such_rows_are_not_streamed_beside_a_sum():
    def total_and_normed(x, y):
        total = x + y
        return total, total / total.square().sum(1, keepdim=True)

    check(total_and_normed, randn(4400, 1027), randn(1027), sign="kStreams2 = false")


def test_each_part_of_a_large_row_is_prefetched():
    def parts(x):
        return [part.contiguous() for part in x.split([80, 160], 1)]

    source = source_of(parts, randn(20000, 240))
    assert source.count("prefetch(") == source.count(" = load") > 0


@pytest.mark.parametrize("isa", ["", "portable"])
def test_a_piece_of_any_length_ends_on_a_whole_vector(isa):
    script = f"""
sys.path.append({str(Path(__file__).parents[3])!r})
import numpy as np
from benchmarks.definitions import PROGRAMS
definition = PROGRAMS["rope"]().define()
definition.execute([np.concatenate([x, x[..., :2]], -1) for x in PROGRAMS["rope"](3).arrays()])
for head in (144, 256, 272, 400, 160):
    program = PROGRAMS["rope"](3, head=head)
    arrays = program.arrays()
    np.testing.assert_array_equal(definition.execute(arrays)[0], program.reference(*arrays)[0])
print(definition.fec.get_cuda_kernel(arrays))
"""
    assert "load_first" not in finish(start(script, FUSILE_CPU_ISA=isa))


def test_a_piece_that_is_updated_in_place_takes_no_step_twice():
    def update(x, y):
        x.add_(torch.cat([y, -y], 1))

    ours = compiled(update, dynamic=True)
    for length in (3, 21, 22, 45):
        x, y = randn(5, 2 * length), randn(5, length)
        expected = x + torch.cat([y, -y], 1)
        ours(x, y)
        assert_same(x, expected)


def test_a_streamed_row_may_end_in_part_of_a_vector():
    def parts(x):
        return [part.contiguous() for part in x.reshape(-1, 3, 40).unbind(1)]

    check(parts, randn(80000, 120, dtype=bf16), sign="stream_if")


@pytest.mark.parametrize(("shape", "dtype"), [((67, 130), bf16), ((2051, 2113), f32)])
def test_tiles_at_the_edges_are_partial(shape, dtype):
    check(lambda x: (x + 1).t().contiguous(), randn(*shape, dtype=dtype), sign="transpose<")


@pytest.mark.parametrize(("channels", "groups"), [(30, 3), (1100, 100), (6, 3)])
def test_interleaved_rows_are_reduced_as_columns(channels, groups):
    def normalise(x):
        grouped = x.unflatten(2, (groups, -1))
        variance, mean = torch.var_mean(grouped, (1, 3), keepdim=True)
        return (grouped - mean) * variance.rsqrt(), mean, grouped.amax((1, 3))

    check(normalise, randn(2, 150, channels), sign="combine_groups")


@pytest.mark.parametrize("rows", [129, 1003])
def test_columns_are_summed_in_chunks_of_rows(rows):
    check(lambda x: (x.sum(0), x.amax(0)), randn(rows, 70), sign="first += 4")


@pytest.mark.parametrize(
    ("shape", "dim"), [((3 * 10**6,), 0), ((32, 10**5), 1), ((10**5, 20), 0), ((2, 1500, 4100), 1)]
)
def test_a_long_sum_loses_little_and_ignores_the_thread_count(shape, dim):
    x = torch.full(shape, 0.1) + randn(*shape) / 1000
    total = compiled(lambda x: x.sum(dim), dynamic=True)
    threads = torch.get_num_threads()
    try:
        results = [(torch.set_num_threads(count), total(x))[1] for count in (1, 3)]
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)
    torch.testing.assert_close(results[0].double(), x.double().sum(dim), rtol=2e-6, atol=0)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_threads_that_help_each_other_update_each_element_once(count):
    x = torch.zeros(20_000_003, dtype=torch.int32)
    increment = compiled(lambda x: x.add_(1), dynamic=True)
    threads = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        for _ in range(5):
            increment(x)
    finally:
        torch.set_num_threads(threads)
    assert x.min() == x.max() == 5


@pytest.mark.parametrize("length", [7, 101])
def test_a_seam_may_move_from_row_to_row(length):
    def causal(x):
        at = torch.arange(x.shape[-1])
        return x.masked_fill(at[None, :] > at[:, None], -torch.inf).softmax(-1)

    check(causal, randn(2, length, length), sign="exp(")


def test_a_short_last_axis_is_unrolled():
    def interleave(x, y):
        return torch.stack([x, -y], -1)

    check(interleave, randn(5, 301), randn(5, 301), sign="store_strided")


@pytest.mark.parametrize("shape", [(3, 2), (7, 3)])
def test_a_gather_sees_what_its_loop_has_stored(shape):
    def sums(y, s):
        return (y * s).sum(0), (y * s).sum((1, 2))

    arguments = randn(50, *shape), randn(shape[1])
    assert_same(compiled(sums)(*arguments), sums(*arguments))


def test_a_column_keeps_values_that_are_made_from_each_other():
    def shifted(x):
        scale = x.amax(0).exp()
        return x * scale + scale.tanh()

    check(shifted, randn(40, 300), sign="tanh(")
