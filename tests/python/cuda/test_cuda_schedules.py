"""Each way in which the CUDA schedules cut up their work, at the sizes that choose it."""

import pytest
import torch
from conftest import has_gpu

from fusile import DataType, FusionDefinition
from fusile.pytorch_utils import torch_dtype_to_nvfuser_dtype

GPUS = ["cuda-sim", "cuda"] if has_gpu() else ["cuda-sim"]
pytestmark = pytest.mark.parametrize("target", GPUS, indirect=True)
slow = pytest.mark.slow
fixed_or_not = pytest.mark.parametrize("fixed", [False, pytest.param(True, marks=slow)])
f8, bf16, f32, f64 = torch.float8_e4m3fn, torch.bfloat16, torch.float32, torch.float64


def case(*values, marks=()):
    return pytest.param(*values, marks=marks, id="-".join(map(str, values)).replace(" ", ""))


def randn(target, *shape, dtype=f32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(dtype).to(target.device)


def run(body, *inputs, fixed=False):
    """The outputs, and the source of their kernels. Unless `fixed`, no extent is compiled in."""
    with FusionDefinition() as fd:
        tensors = [
            fd.define_tensor(
                list(x.shape) if fixed else [-1] * x.ndim,
                dtype=torch_dtype_to_nvfuser_dtype(x.dtype),
            )
            for x in inputs
        ]
        for output in body(fd, *tensors):
            fd.add_output(output)
    if not fixed:
        fd.execute([x[(slice(2),) * x.ndim] for x in inputs])  # so that the next call changes them
    outputs = fd.execute(inputs)
    source = fd.fec.get_cuda_kernel(inputs)
    assert source.count(" 0 bytes spill stores") == source.count("__global__") > 0
    return outputs, source


def assert_near(outputs, expected):
    """Against float64, to within the outputs' own rounding and a float32 sum's."""
    for output, exact in zip(outputs, expected, strict=True):
        rtol = max(torch.finfo(output.dtype).eps, 1e-5)
        atol = 1e-5 * exact.abs().max().item()
        torch.testing.assert_close(output.double(), exact, rtol=rtol, atol=atol)


def softmax_and_peak(dim):
    def body(fd, x):
        wide = fd.ops.cast(x, DataType.Float)
        peak = fd.ops.max(wide, dim, keepdim=True)
        powers = fd.ops.exp(wide - peak)
        return [fd.ops.cast(powers / fd.ops.sum(powers, dim, keepdim=True), x.dtype()), peak]

    return body


@fixed_or_not
@pytest.mark.parametrize(
    ("shape", "dim", "dtype", "sign"),
    [
        case((70, 5), 1, f32, "reduce_in_warp"),
        case((9, 200), 1, bf16, "reduce_in_warp", marks=slow),
        case((9, 264), 1, bf16, "reduce_in_warp"),
        case((7, 515), 1, f32, "load_some"),
        case((3, 5000), 1, bf16, "publish"),
        case((3, 16384), 1, f32, "publish", marks=slow),
        case((2, 20001), 1, f32, "for ("),
        case((2, 60000), 1, f32, "for (", marks=slow),
        case((2, 70001), 1, bf16, "publish", marks=slow),
        case((3, 300), 0, f32, "exp"),
        case((100, 3), 0, f32, "publish", marks=slow),
        case((2, 50, 36), 1, f32, "publish"),
        case((400, 264), 0, bf16, "for ("),
        case((1500, 13), 0, f32, "publish", marks=slow),
    ],
)
def test_softmax(target, shape, dim, dtype, sign, fixed):
    x = randn(target, *shape, dtype=dtype)
    outputs, source = run(softmax_and_peak(dim), x, fixed=fixed)
    assert_near(outputs, [x.double().softmax(dim), x.double().amax(dim, keepdim=True)])
    assert sign in source


def has_clusters(target):
    return target != "cuda" or torch.cuda.get_device_capability() >= (9, 0)


@fixed_or_not
@pytest.mark.parametrize("length", [60001, pytest.param(65536, marks=slow)])
def test_a_cluster_holds_a_row_that_no_block_can(target, length, fixed):
    x = randn(target, 3, length)
    outputs, source = run(softmax_and_peak(1), x, fixed=fixed)
    assert_near(outputs, [x.double().softmax(1), x.double().amax(1, keepdim=True)])
    assert ("__cluster_dims__" in source) == has_clusters(target)


@pytest.mark.parametrize(
    ("shape", "dtype", "blocks"),
    [
        case((2, 70, 8, 10), f32, 1),
        case((1, 301, 6, 10), f32, 4),  # the second cluster has two rows to spare
        case((1, 500, 16, 10), bf16, 8),
        case((1, 3001, 4, 10), f32, 8, marks=slow),
        case((2, 2100, 3, 4), f32, 2, marks=slow),
        case((1, 403, 9, 3), f32, 8, marks=slow),
        case((1, 300, 4, 5), f64, 4, marks=slow),
    ],
)
def test_interleaved_rows_are_taken_together(target, shape, dtype, blocks):
    def body(fd, x):
        wide = x if dtype == f64 else fd.ops.cast(x, DataType.Float)
        centred = wide - fd.ops.sum(wide, [1, 3], keepdim=True) / (shape[1] * shape[3])
        spread = fd.ops.max(centred, [1, 3], keepdim=True) - fd.ops.min(wide, [1, 3], keepdim=True)
        return [fd.ops.cast(centred / spread, x.dtype()), spread]

    x = randn(target, *shape, dtype=dtype) + torch.arange(shape[2]).to(target.device)[:, None]
    outputs, source = run(body, x, fixed=True)
    x = x.double()
    centred = x - x.mean((1, 3), keepdim=True)
    spread = centred.amax((1, 3), keepdim=True) - x.amin((1, 3), keepdim=True)
    assert_near(outputs, [centred / spread, spread])
    if blocks == 1:
        assert "deal_out" in source
    elif has_clusters(target):
        assert f"__cluster_dims__({blocks}," in source


def test_a_cluster_reads_its_rows_before_it_updates_them(target):
    def centre(x):
        x.sub_(x.flip(1).sum((1, 3), keepdim=True))

    x = (randn(target, 2, 400, 4, 10) * 9).int()
    expected = x - x.sum((1, 3), keepdim=True, dtype=torch.int32)
    torch.compile(centre, backend="fusile", options={"fallback": False})(x)
    assert torch.equal(x, expected)


def test_alike_stages_of_a_cluster_share_their_tiling(target):
    def function(x, z, y, w):
        h = (x.float() + z) * w
        between = ((x[:, 0].float() - h.amax((1, 2))[:, None]) * y).sum(-1)
        return (h - between[:, None, None]).bfloat16()

    ours = torch.compile(function, backend="fusile", dynamic=True)
    for n in (21, 20):  # The first makes the extent a parameter.
        x, z = (randn(target, 2, 3100, n).round().to(bf16) * k for k in (1, 2))
        inputs = x, z, randn(target, 2, n).round(), randn(target, n).round().to(bf16)
        assert torch.equal(ours(*inputs), function(*inputs))


def test_arithmetic_on_joined_positions_keeps_its_64_bits(target):
    def function(x):
        positions = torch.arange(len(x), device=x.device)
        both = torch.stack([positions, positions + 1], -1)
        return x + both * both + (both * 100_000 > 2**30)

    x = torch.zeros(50_000, 2, dtype=torch.int64, device=target.device)
    assert torch.equal(torch.compile(function, backend="fusile")(x), function(x))


@pytest.mark.parametrize(("length", "dim"), [case(20001, 1), case(500, 0, marks=slow)])
def test_a_sum_of_exponentials_shares_the_pass_of_their_maximum(target, length, dim):
    def body(fd, x):
        return [fd.ops.sum(fd.ops.exp(x - fd.ops.max(x, dim, keepdim=True)), dim)]

    x = randn(target, 8, length) * 5
    x[0], x[1] = x[0].sort().values, x[1] - 1e4
    x[2, :-1] = x[3] = -torch.inf
    x[4, length // 2], x[5, length // 2] = torch.inf, torch.nan
    x[6] = torch.finfo(f32).min
    [sums], source = run(body, x.movedim(1, dim).contiguous())
    exact = (x.double() - x.amax(1, keepdim=True)).exp().sum(1)
    torch.testing.assert_close(sums.double(), exact, rtol=2e-6, atol=0, equal_nan=True)
    assert source.count("for (") == 1


@pytest.mark.parametrize(("rows", "kernels"), [(131, 2), (132, 1)])
def test_long_rows_are_split_until_each_multiprocessor_has_one(target, rows, kernels):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.sum(fd.define_tensor([-1, -1]), 1))
    x = torch.empty(rows, 70001, device=target.device)
    assert fd.fec.get_cuda_kernel([x]).count("__global__") == kernels


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        case((150001,), [0]),
        case((1100, 40), [0]),
        case((6, 7, 12), [0, 2]),
        case((5, 33, 301), [0, 2], marks=slow),
        case((3, 9, 5, 6), [1, 3], marks=slow),
    ],
)
def test_sums(target, shape, dims):
    x = randn(target, *shape) + 1
    outputs, _ = run(lambda fd, x: [fd.ops.sum(x, dims), fd.ops.max(x, dims)], x)
    assert_near(outputs, [x.double().sum(dims), x.double().amax(dims)])


@pytest.mark.parametrize(
    "shape", [case((37, 24)), case((35, 2052)), case((19, 301), marks=slow), case((18, 30000))]
)
def test_rows_and_columns_at_once(target, shape):
    def body(fd, x, y):
        return [x - fd.ops.sum(x * y, 1, keepdim=True), fd.ops.sum(x * y, 0), fd.ops.max(y, 0)]

    x, y = randn(target, *shape), randn(target, *shape).flip(0) - 3
    outputs, source = run(body, x, y)
    assert ("f32 q" in source) == (shape[1] < 30000)  # the next row, where registers hold rows
    x, y = x.double(), y.double()
    assert_near(outputs, [x - (x * y).sum(1, keepdim=True), (x * y).sum(0), y.amax(0)])


@pytest.mark.parametrize(
    ("shape", "dim"),
    [case((37, 12), 1), case((5, 301), 1, marks=slow), case((2, 20000), 1), case((21, 45), 0)],
)
def test_scans(target, shape, dim):
    x = randn(target, *shape)
    outputs, _ = run(lambda fd, x: [fd.ops.cumsum(x * 2, dim)], x)
    assert_near(outputs, [(x.double() * 2).cumsum(dim)])


@fixed_or_not
@pytest.mark.parametrize(
    ("shape", "dim"),
    [case((2, 70001), 1), case((81920,), 0, marks=slow), case((2, 1000, 5), 1)],
)
def test_a_few_long_scans_go_in_pieces(target, shape, dim, fixed):
    x = (randn(target, *shape) * 100).long()
    [output], source = run(lambda fd, x: [fd.ops.cumsum(x, dim)], x, fixed=fixed)
    assert torch.equal(output, x.cumsum(dim))
    assert source.count("__global__") > 1


@pytest.mark.parametrize(
    ("shape", "dtypes"),
    [
        case((2, 130, 72), (bf16,)),
        case((1, 67, 131), (torch.int8, f32)),
        case((1, 132, 66), (f8, bf16, torch.bool), marks=slow),
        case((3, 40, 70), (f64, torch.int16), marks=slow),
        case((2, 3, 50), (f32,), marks=slow),
    ],
)
def test_transposes(target, shape, dtypes):
    def body(fd, *tensors):
        return [fd.ops.stride_order(fd.ops.permute(x, [0, 2, 1]), [2, 1, 0]) for x in tensors]

    inputs = [(randn(target, *shape) * 30).relu().to(dtype) for dtype in dtypes]
    outputs, source = run(body, *inputs, fixed=len(inputs) > 1)
    for output, x in zip(outputs, inputs, strict=True):
        assert output.is_contiguous()
        assert torch.equal(output.double(), x.double().mT)
    assert source.count("__syncthreads") == (min(shape[1:]) >= 8)


@pytest.mark.parametrize(("length", "start"), [(1003, 0), (1004, 1), (1004, 2)])
def test_vectors_never_straddle_an_edge(target, length, start):
    def body(fd, x, bias):
        return [fd.ops.cast(x + bias, x.dtype())]

    x = randn(target, 3 * length + start, dtype=bf16)[start:].view(3, length)
    bias = randn(target, length, dtype=bf16)
    [output], _ = run(body, x, bias)
    assert torch.equal(output, x + bias)


def test_indices_widen_when_offsets_need_it(target):
    def body(fd, x):
        return [fd.ops.sum(x, 1), fd.ops.reshape(fd.ops.permute(x, [1, 0]), [-1]) * 2]

    # Only the pages that the three rows lie on are ever touched.
    stride = 2**30 + 8
    x = torch.empty(2 * stride + 300, dtype=torch.uint8, device=target.device)
    x = x.as_strided((3, 300), (stride, 1)).copy_(randn(target, 3, 300).abs() * 20)
    (sums, doubled), source = run(body, x)
    assert torch.equal(sums, x.sum(1))
    assert torch.equal(doubled, x.t().reshape(-1) * 2)
    assert "using I = i64" in source
    assert "using I = i64" not in run(body, x.contiguous())[1]


def test_a_bad_index_stops_the_kernel_before_it_is_used(target):
    if target == "cuda":
        pytest.skip("it would end the context that the other tests use")
    x = randn(target, 5, 8)
    for body in (
        lambda fd, x, index: [fd.ops.index_select(x, index, 0)],
        lambda fd, x, index: [fd.ops.sum(fd.ops.index_select(x, index, 0), 0)],
    ):
        run(body, x, torch.tensor([4, 0, 2]), fixed=True)
        for wrong in (5, -6, 2**32 + 1):
            with pytest.raises(IndexError, match="trap"):
                run(body, x, torch.tensor([4, wrong, 2]), fixed=True)


@pytest.mark.parametrize(("width", "dtype"), [(64, torch.float32), (3, torch.bfloat16)], ids=str)
def test_colliding_scatters_are_no_race(target, width, dtype):
    def put(x, rows, values):
        return x.index_put((rows,), values)

    x = torch.zeros(4, width, dtype=dtype, device=target.device)
    rows = torch.arange(3000, device=target.device) % 3
    values = (rows + 1)[:, None].repeat(1, width).to(dtype)
    ours = torch.compile(put, backend="fusile", options={"fallback": False})
    assert torch.equal(ours(x, rows, values), put(x, rows, values))
