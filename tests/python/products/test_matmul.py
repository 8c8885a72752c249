"""Matrix products on every target.

Operands hold small whole numbers, so that every sum is exact in whatever order it is taken, and
results can be compared bit for bit.
"""

import pytest
import torch

import fusile
from fusile import DataType, FusionDefinition
from tests.fuzz.data import fenced_bytes

pytestmark = pytest.mark.usefixtures("own_plans")

LAYOUTS = ["nn", "nt", "tn", "tt"]


def numbers(target, *shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=generator).to(target.device, dtype)


def operands(target, layout, m, n, k, dtype=torch.float32):
    """In `layout`, a t marks an operand that is stored transposed."""
    a, b = numbers(target, m, k, dtype=dtype), numbers(target, k, n, dtype=dtype)
    return [x.mT.contiguous().mT if c == "t" else x for c, x in zip(layout, (a, b), strict=True)]


def exact(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def define(body, tensors):
    """With symbolic extents, and the tensors' layouts."""
    with FusionDefinition() as fd:
        results = body(fd.ops, *map(fd.from_pytorch, tensors))
        for result in results if isinstance(results, list) else [results]:
            fd.add_output(result)
    return fd


def check(body, tensors, *expected, launches=1):
    fd = define(body, tensors)
    before = fusile.stats()["launches"]
    results = fd.execute(tensors)
    assert fusile.stats()["launches"] - before == launches
    torch.testing.assert_close(results, list(expected), rtol=0, atol=0, equal_nan=True)
    return fd


def check_product(a, b):
    return check(lambda ops, a, b: ops.matmul(a, b), [a, b], exact(a, b))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_at_ragged_sizes(target, layout):
    for sizes in [(67, 259, 261), (259, 261, 17 + 256)]:
        check_product(*operands(target, layout, *sizes))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_types(target, dtype):
    for layout, m in [("nt", 3), ("nt", 37), ("tn", 3), ("tn", 37)]:
        check_product(*operands(target, layout, m, 259, 257, dtype))


def test_vectors(target):
    matrix, row, column = numbers(target, 70, 33), numbers(target, 70), numbers(target, 33)
    check_product(row, matrix)
    check_product(matrix, column)
    check_product(row, row)
    check_product(row[:, None], column[None])


def test_batches_broadcast(target):
    check_product(numbers(target, 2, 1, 9, 20), numbers(target, 3, 20, 17))
    check_product(numbers(target, 3, 2, 9, 20), numbers(target, 20, 17))


def test_heads_are_multiplied_where_they_lie(target):
    q, k = numbers(target, 2, 19, 2, 3, 8).permute(2, 0, 3, 1, 4)
    check_product(q, k.mT)


def test_operands_with_no_contiguous_axis(target):
    check_product(numbers(target, 40, 70)[::2, 1::2], numbers(target, 35, 201)[:, ::3])
    check_product(numbers(target, 1, 35).expand(20, 35), numbers(target, 35, 1).expand(35, 67))


def test_empty_depth_gives_zeros_and_keeps_the_epilogue(target):
    x, weight, bias = numbers(target, 5, 0), numbers(target, 7, 0), numbers(target, 7)
    check(lambda ops, *inputs: ops.linear(*inputs), [x, weight, bias], bias.expand(5, 7))


def test_no_rows(target):
    a, b = operands(target, "nn", 0, 7, 5)
    check(lambda ops, a, b: ops.matmul(a, b), [a, b], exact(a, b), launches=0)


def test_special_values_stay_in_their_rows_and_columns(target):
    a, b = operands(target, "nn", 67, 259, 261)
    a[66, 260], a[5, 0], b[260, 258] = torch.inf, torch.nan, -torch.inf
    check_product(a, b)


def layer(ops, x, weight, bias, residual, scale):
    hidden = ops.linear(x, weight, bias)
    result = ops.relu(hidden) * ops.broadcast(scale, [False, True]) + residual
    return [hidden, ops.cast(result, DataType.Float), ops.gt(result, 0)]


def check_layer(target, m, n, k, dtype):
    shapes = [(m, k), (n, k), (n,), (m, n), (m,)]
    x, weight, bias, residual, scale = inputs = [numbers(target, *s, dtype=dtype) for s in shapes]
    hidden = (x.double() @ weight.double().T + bias).to(dtype)
    result = hidden.float().relu() * scale[:, None] + residual
    return check(layer, inputs, hidden, result, result > 0)


def test_epilogue_with_several_inputs_and_outputs(target):
    for m in (3, 70):
        check_layer(target, m, 259, 300, torch.float32)


def test_epilogue_that_reshapes(target):
    def split_heads(ops, x, weight):
        heads = ops.permute(ops.reshape(ops.linear(x, weight), [2, 9, 3, 8]), [0, 2, 1, 3])
        return ops.stride_order(heads, [3, 2, 1, 0])

    x, weight = numbers(target, 2, 9, 20), numbers(target, 24, 20)
    expected = exact(x, weight.T).view(2, 9, 3, 8).transpose(1, 2)
    torch.testing.assert_close(define(split_heads, [x, weight]).execute([x, weight]), [expected])


def test_transposed_result(target):
    a, b = operands(target, "nn", 37, 70, 20)
    fd = define(lambda ops, a, b: ops.stride_order(ops.matmul(a, b), [0, 1]), [a, b])
    torch.testing.assert_close(fd.execute([a, b])[0].T, exact(b.T, a.T), check_stride=True)


def test_accumulates_in_place(target):
    a, b = operands(target, "tn", 37, 70, 900)
    total = numbers(target, 37, 70)
    expected = total + exact(a, b)
    with FusionDefinition() as fd:
        x, y, old = map(fd.from_pytorch, (a, b, total))
        fd.add_output(old + fd.ops.matmul(x, y), alias_input=old)
    fd.execute([a, b, total])
    assert torch.equal(total, expected)


def test_rounding_errors_are_within_the_evaluators_bound(target):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=target.device) for shape in [(20, 1000), (70, 1000), (70,)]]
    define(lambda ops, *inputs: ops.tanh(ops.linear(*inputs) / 32), inputs).validate(inputs)


def test_mismatches_are_named(target):
    a, b = operands(target, "nn", 4, 5, 6)
    fd = define(lambda ops, a, b: ops.matmul(a, b), [a, b])
    with pytest.raises(fusile.Error, match=r"matmul.*\[4, 6\].*\[3, 5\].*inner extents"):
        fd.execute([a, b[:3]])
    with pytest.raises(fusile.Error, match=r"(?i)matmul.*float.*(half|float16)"):
        define(lambda ops, a, b: ops.matmul(a, b), [a, b.half()])


on_the_cpu = pytest.mark.parametrize("target", ["cpu"], indirect=True)

# Around each threshold: streaming, register tiles, bands, blocks of depth, and stretches.
CPU_SIZES = [
    *((m, 300, 290) for m in (1, 2, 4, 5, 12, 13, 15, 16, 47, 48, 49)),
    *((20, n, 290) for n in (2, 15, 16, 17, 33, 49, 64, 65)),
    *((20, 300, k) for k in (2, 15, 16, 17, 768, 769, 1700)),
    (3, 8300, 40),
    (3, 1100, 16500),
    (2300, 70, 800),
    (60, 2300, 800),
    (1100, 1100, 260),
]


def fenced(x):
    """A copy that ends where a page begins that cannot be read."""
    memory = torch.from_numpy(fenced_bytes(x.nbytes)).view(x.dtype)
    return memory.as_strided(x.shape, x.stride()).copy_(x)


@on_the_cpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_blocking_stays_inside_its_operands(target, layout):
    for sizes in CPU_SIZES:
        check_product(*map(fenced, operands(target, layout, *sizes)))


@on_the_cpu
@pytest.mark.parametrize(
    ("isa", "compiler"),
    [("avx2", "c++"), ("portable", "c++"), pytest.param("", "clang++", marks=pytest.mark.slow)],
)
def test_other_vectors_and_compilers(target, isa, compiler, monkeypatch):
    if isa == "avx2" and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs AVX2")
    monkeypatch.setenv("FUSILE_CPU_ISA", isa)
    monkeypatch.setenv("CXX", compiler)
    for layout in ("nt", "tn"):
        for sizes in [(1, 300, 290), (3, 300, 290), (20, 300, 1700), (301, 259, 290)]:
            check_product(*map(fenced, operands(target, layout, *sizes)))


@on_the_cpu
@pytest.mark.parametrize("layout", ["nn", "nt"])
def test_result_does_not_depend_on_the_thread_count(target, layout):
    torch.manual_seed(0)
    inputs = [x.normal_() for x in operands(target, layout, 150, 400, 1700)]
    fd = define(lambda ops, a, b: ops.matmul(a, b), inputs)
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results += fd.execute(inputs)
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)


@on_the_cpu
def test_a_fault_in_the_epilogue_raises(target):
    def divide(ops, a, b):
        return ops.div(7, ops.cast(ops.matmul(a, b), DataType.Int))

    inputs = [torch.ones(20, 9), torch.ones(9, 70)]
    fd = define(divide, inputs)
    assert not fd.execute(inputs)[0].any()
    inputs[0][13] = 0
    with pytest.raises(fusile.Error, match="divides an integer by zero"):
        fd.execute(inputs)


def test_pytorch_products_take_their_epilogues(target):
    def model(x, weight, bias, other):
        hidden = torch.addmm(bias, x, weight.T, beta=2, alpha=0.5).relu()
        return torch.bmm(hidden.view(2, 9, 24), other) - 1

    inputs = [numbers(target, *shape) for shape in [(18, 20), (24, 20), (24,), (2, 24, 5)]]
    compiled = torch.compile(model, backend="fusile", dynamic=True, options={"fallback": False})
    before = fusile.stats()["launches"]
    assert torch.equal(compiled(*inputs), model(*inputs))
    assert fusile.stats()["launches"] - before == 2


@on_the_cpu
@pytest.mark.parametrize("is_native", [False, True])
def test_pytorch_keeps_what_it_has_a_matrix_unit_for(target, is_native, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: is_native)
    torch.compiler.reset()
    a, b = operands(target, "nn", 9, 24, 20, torch.bfloat16)
    before = fusile.stats()["fallbacks"]
    assert torch.equal(torch.compile(lambda a, b: a @ b, backend="fusile")(a, b), exact(a, b))
    assert (fusile.stats()["fallbacks"] > before) == is_native
