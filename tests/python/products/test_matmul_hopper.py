"""The tensor-core kernel, on the simulator and on a Hopper GPU if there is one."""

import re

import pytest
import torch
from conftest import has_gpu
from simulator import read_counters
from test_matmul import LAYOUTS, check, check_layer, check_product, define, exact, numbers, operands

import fusile
from fusile import DataType

pytestmark = pytest.mark.parametrize(
    "target", ["cuda-sim", "cuda"] if has_gpu() else ["cuda-sim"], indirect=True
)

HALF = torch.float16
LARGE = "rows=128,columns=256"


@pytest.fixture
def hopper(target, own_plans):
    if target == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    return target


@pytest.fixture
def tiling(monkeypatch):
    return lambda settings: monkeypatch.setenv("FUSILE_HOPPER_TILING", settings)


def assert_assembled_well(source):
    """The source starts with what ptxas said of it."""
    assert re.search(r"sm_90a: .*\b0 bytes spill stores, 0 bytes spill loads", source)
    assert "Performance Loss" not in source  # as when it serialises wgmma, or ignores setmaxnreg


def assert_on_tensor_cores(fd, copied_results=1):
    source = fd.last_cuda_code()
    assert "wgmma.mma_async" in source
    assert source.count("block.store(") == copied_results
    assert_assembled_well(source)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_ragged_with_more_tiles_than_blocks(hopper, tiling, layout):
    tiling(f"{LARGE},blocks=2")
    dtype = HALF if layout[0] == "n" else torch.bfloat16
    # The ring has four stages of 64: it is never filled, and then goes round in mid-tile.
    for k in (8, 264, 456):
        assert_on_tensor_cores(check_product(*operands(hopper, layout, 264, 328, k, dtype)))


@pytest.mark.parametrize(
    "settings",
    ["rows=64,columns=64", "rows=64,columns=256,stages=2", "rows=128,columns=128,elect=0"],
)
def test_other_tilings(hopper, tiling, settings):
    tiling(f"{settings},blocks=3")
    assert_on_tensor_cores(check_product(*operands(hopper, "nt", 259, 264, 600, HALF)))


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        (f"{LARGE},multicast=2,blocks=2", "nt"),
        ("columns=256,turns=1,blocks=2", "tn"),
        ("columns=128,turns=1,multicast=2,stages=3,blocks=4", "nn"),
        ("splits=2", "nt"),
        ("columns=256,splits=4,stages=2", "tn"),
    ],
)
def test_blocks_and_consumers_that_work_together(hopper, tiling, settings, layout):
    """The last block of a cluster has no rows, or at the lesser depth no terms."""
    tiling(settings)
    for k in (8, 328):
        fd = check_product(*operands(hopper, layout, 264, 264, k, HALF))
        assert_on_tensor_cores(fd)
    assert ("__cluster_dims__" in fd.last_cuda_code()) == bool(re.search("cast|split", settings))


def test_multicast_reads_b_once_for_two_blocks(hopper, tiling):
    if hopper != "cuda-sim":
        pytest.skip("counts the simulator's traffic")
    tiling("rows=64,columns=128,multicast=2")
    a, b = operands(hopper, "nt", 128, 128, 128, HALF)
    before = read_counters()["bytes_loaded"]
    check_product(a, b)
    assert read_counters()["bytes_loaded"] - before == a.nbytes + b.nbytes


@pytest.mark.parametrize(
    ("sizes", "choices"),
    [
        ((40, 72, 1096), "kMulticast = 1, kSplits = 2"),
        ((40, 72, 2056), "kMulticast = 1, kSplits = 4"),
        ((17100, 72, 8), "kMulticast = 2, kSplits = 1;\n  static constexpr bool kPingPong = 1"),
    ],
)
def test_sharing_follows_the_shape(hopper, sizes, choices):
    fd = check_product(*operands(hopper, "nt", *sizes, HALF))
    assert_on_tensor_cores(fd)
    assert choices in fd.last_cuda_code()


@pytest.mark.parametrize(
    ("m", "n", "tile"), [(300, 264, (64, 64)), (2200, 520, (128, 128)), (2200, 1032, (128, 256))]
)
def test_tile_follows_the_shape(hopper, m, n, tile):
    fd = check_product(*operands(hopper, "nt", m, n, 16, HALF))
    assert_on_tensor_cores(fd)
    assert "kRows = {}, kColumns = {}".format(*tile) in fd.last_cuda_code()


def test_one_row_and_one_column(hopper):
    matrix, vector = numbers(hopper, 264, 264, dtype=HALF), numbers(hopper, 264, dtype=HALF)
    assert_on_tensor_cores(check_product(vector, matrix))
    assert_on_tensor_cores(check_product(matrix, vector))


def test_batches(hopper):
    q, k = numbers(hopper, 2, 72, 2, 3, 24, dtype=HALF).permute(2, 0, 3, 1, 4)
    assert_on_tensor_cores(check_product(q, k.mT))
    # Both batch axes join the sides, along which the result is then no matrix.
    assert_on_tensor_cores(check_product(q[:, :1], k[0].mT), copied_results=0)


def test_results_of_each_width(hopper):
    """16 and 32 bits leave through the copy engine, and the mask directly."""
    assert_on_tensor_cores(check_layer(hopper, 259, 328, 72, HALF), copied_results=2)


def test_result_with_odd_rows_is_stored_directly(hopper, tiling):
    tiling(LARGE)
    fd = check_product(*operands(hopper, "nt", 259, 261, 72, HALF))
    assert_on_tensor_cores(fd, copied_results=0)


@pytest.mark.parametrize("settings", [LARGE, "columns=256,turns=1,multicast=2,blocks=2"])
def test_linear_gelu_with_a_residual_fits_the_largest_tile(hopper, tiling, settings):
    def block(ops, x, weight, bias, residual):
        y = ops.linear(x, weight, bias)
        gelu = 0.5 * y * (1 + ops.tanh(0.7978846 * (y + 0.044715 * y * y * y)))
        return ops.cast(gelu + residual, DataType.Half)

    tiling(settings)
    torch.manual_seed(0)
    shapes = [(259, 40), (264, 40), (264,), (259, 264)]
    inputs = [torch.randn(shape, dtype=HALF, device=hopper.device) for shape in shapes]
    fd = define(block, inputs)
    fd.validate(inputs)
    assert_on_tensor_cores(fd)
    assert "load<1>" not in fd.last_cuda_code()


def test_checks_ignore_what_lies_past_the_edge(hopper):
    def divide(ops, a, b):
        return ops.div(100, ops.cast(ops.matmul(a, b), DataType.Int32))

    a, b = (torch.ones(shape, dtype=HALF, device=hopper.device) for shape in [(9, 8), (8, 24)])
    assert_on_tensor_cores(check(divide, [a, b], (100 // exact(a, b)).int()))


def test_operands_that_the_copy_engine_cannot_take(hopper):
    a, b = operands(hopper, "nn", 20, 24, 272, HALF)
    for x, y in [(a[:, 1:], b[1:]), (a[:, :271].contiguous(), b[:271])]:
        assert "wgmma" not in check_product(x, y).last_cuda_code()


@pytest.mark.parametrize("settings", ["", "multicast=2"])
def test_products_of_one_operand_share_their_instructions(hopper, tiling, settings):
    def gated(ops, x, gate, up):
        return ops.mul(ops.relu(ops.matmul(x, gate)), ops.matmul(x, up))

    tiling(settings)
    for layout in ("nt", "nn"):
        x, gate = operands(hopper, layout, 264, 136, 72, HALF)
        up = torch.empty_like(gate).copy_(gate.flip(1))
        expected = exact(x, gate).relu().float() * exact(x, up)
        assert_on_tensor_cores(check(gated, [x, gate, up], expected))


@pytest.mark.parametrize("settings", ["", "splits=2"])
def test_bytes(hopper, tiling, settings):
    def product(a, b):
        return torch._int_mm(a, b)

    tiling(settings)
    a, b = operands(hopper, "nt", 264, 136, 272, torch.int8)
    options = {"fallback": False, "matmul": "fusile"}
    assert "k32.s32.s8.s8" in fusile.explain(product, a, b, options=options).kernels[0].source
    got = torch.compile(product, backend="fusile", options=options)(a, b)
    assert torch.equal(got, exact(a.int(), b))


@pytest.mark.parametrize("settings", [f"{LARGE},multicast=2", "splits=2"])
def test_float8_from_a_cast_and_transpose(hopper, tiling, settings):
    def quantised(x, weight, rows, columns):
        a, b = x.to(torch.float8_e5m2), weight.mT.contiguous().to(torch.float8_e4m3fn).mT
        return torch._scaled_mm(a, b, rows, columns, out_dtype=torch.bfloat16)

    tiling(settings)
    x, weight = operands(hopper, "nn", 272, 272, 400, torch.bfloat16)
    scales = 2 ** numbers(hopper, 272, 1), 2 ** numbers(hopper, 1, 272)
    options = {"fallback": False, "matmul": "fusile"}
    got = torch.compile(quantised, backend="fusile", options=options)(x, weight, *scales)
    assert torch.equal(got, (x.float() @ weight.float() * scales[0] * scales[1]).bfloat16())
    *casts, product = fusile.explain(quantised, x, weight, *scales, options=options).kernels
    assert "transpose" in [kernel.schedule for kernel in casts]
    assert "k32.f32.e5m2.e4m3" in product.source
    assert_assembled_well(product.source)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("rows=96", "rows must be 64 or 128"),
        (f"{LARGE},stages=5", "2 to 4 stages"),
        ("rows=128,turns=1", "turns need rows=64"),
        ("splits=2,multicast=2", "splits need rows=64, turns=0 and multicast=1"),
        ("multicast=2,blocks=1", "at least multicast"),
        ("stages=many", "holds `stages=many`"),
        ("depth=32", "holds `depth=32`"),
    ],
)
def test_bad_tilings_are_named(hopper, tiling, settings, complaint):
    tiling(settings)
    with pytest.raises(fusile.Error, match=f"FUSILE_HOPPER_TILING.*{complaint}"):
        check_product(*operands(hopper, "nt", 16, 16, 16, HALF))
