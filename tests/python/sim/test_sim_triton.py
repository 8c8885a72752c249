"""The simulator gets the right product from Triton's PTX, so its reading of TMA, swizzles, wgmma
descriptors and mma fragments is not merely the same as our generator's."""

from itertools import chain

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from simulator import Module, TensorMap, aligned, device, zeros
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@triton.jit
def product(a, b, c, k, A_IS_MN: tl.constexpr, B_IS_MN: tl.constexpr, DEPTH: tl.constexpr):
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, DEPTH):
        left = a.load([start, row]).T if A_IS_MN else a.load([row, start])
        right = b.load([start, column]) if B_IS_MN else b.load([column, start]).T
        total = tl.dot(left, right, total)
    c.store([row, column], total.to(c.dtype))


def compile_product(dtype, a_is_mn, b_is_mn, depth):
    def descriptor(*box):
        return f"tensordesc<{'fp16' if dtype == np.float16 else 'bf16'}[{box[0]},{box[1]}]>"

    constants = {"A_IS_MN": a_is_mn, "B_IS_MN": b_is_mn, "DEPTH": depth}
    signature = {
        "a": descriptor(depth, 128) if a_is_mn else descriptor(128, depth),
        "b": descriptor(depth, 128) if b_is_mn else descriptor(128, depth),
        "c": descriptor(128, 128),
        "k": "i32",
        **dict.fromkeys(constants, "constexpr"),
    }
    source = ASTSource(product, signature, constants)
    options = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": False}
    return triton.compile(source, GPUTarget("cuda", 90, 32), options)


def descriptor_arguments(array, meta):
    """Triton passes a descriptor as its map, then its extents, then its strides."""
    tensor_map = TensorMap(array, meta["block_size"], [0, 32, 64, 128][meta["swizzle"]])
    return [tensor_map, *array.shape, *(np.int64(s // array.itemsize) for s in array.strides)]


# A K-major operand's depth sets its swizzle: 128, 64 and 32 bytes.
@pytest.mark.parametrize(
    ("dtype", "a_major", "b_major", "depth"),
    [
        (np.float16, "K", "K", 64),
        (ml_dtypes.bfloat16, "MN", "MN", 64),
        (np.float16, "K", "MN", 32),
        (ml_dtypes.bfloat16, "MN", "K", 16),
    ],
)
def test_triton_product(dtype, a_major, b_major, depth):
    m, n, k = 200, 136, 328
    kernel = compile_product(dtype, a_major == "MN", b_major == "MN", depth)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (rows, k)).astype(dtype) for rows in (m, n))
    c = zeros((m, n), dtype)
    arrays = [aligned(a.T if a_major == "MN" else a), aligned(b.T if b_major == "MN" else b), c]
    arguments = chain(*map(descriptor_arguments, arrays, kernel.metadata.tensordesc_meta))

    module = Module(kernel.asm["ptx"])
    module.allow_shared("product", kernel.metadata.shared)
    no_scratch = [np.uint64(0)] * 2
    counts = module.run(
        "product", *arguments, k, *no_scratch, grid=(2, 2), block=256, shared=kernel.metadata.shared
    )
    np.testing.assert_array_equal(c, (np.float32(a) @ np.float32(b).T).astype(dtype))
    assert counts["wgmmas"] > 0
    assert counts["load_requests"] == counts["store_requests"] == 0


@gluon.jit
def less_column_sums(x, y):
    """Each of four blocks has one row."""
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [1, 4], [1, 0], [[1, 0], [2, 0]])
    rows = gl.arange(0, 4, gl.SliceLayout(1, layout))[:, None]
    offsets = rows * 128 + gl.arange(0, 128, gl.SliceLayout(0, layout))[None, :]
    values = gl.load(x + offsets)
    gl.store(y + offsets, values - gl.sum(values, 0)[None, :])


def test_triton_sum_through_distributed_shared_memory():
    source = GluonASTSource(less_column_sums, {"x": "*fp32", "y": "*fp32"})
    options = {"num_ctas": 4, "enable_fp_fusion": False}
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32), options)
    assert "mapa.shared::cluster" in kernel.asm["ptx"]
    x, y = aligned(np.arange(512, dtype=np.float32).reshape(4, 128)), zeros((4, 128), np.float32)
    launch = {"grid": 4, "block": 128, "shared": kernel.metadata.shared}
    Module(kernel.asm["ptx"]).run(kernel.name, x, y, *[np.uint64(0)] * 2, **launch)
    np.testing.assert_array_equal(y, x - x.sum(0))


@gluon.jit
def repeat(source, out):
    """Both blocks get the whole tile, and each writes one copy of it."""
    tile = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    arrived = mbarrier.allocate_mbarrier()
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, source.nbytes_per_cta)
    tma.async_load(source, [0, 0], arrived, tile, multicast=True)
    mbarrier.wait(arrived, 0)
    layout: gl.constexpr = gl.BlockedLayout([1, 1, 8], [1, 4, 8], [1, 4, 1], [2, 1, 0], [[1, 0, 0]])
    values = tile.load(gl.SliceLayout(0, layout))[None, :, :]
    copies = gl.arange(0, 2, gl.SliceLayout(1, gl.SliceLayout(2, layout)))[:, None, None]
    rows = gl.arange(0, 64, gl.SliceLayout(0, gl.SliceLayout(2, layout)))[None, :, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, gl.SliceLayout(1, layout)))[None, None, :]
    gl.store(out + copies * 4096 + rows * 64 + columns, values)


def test_triton_multicast():
    layout = gl.NVMMASharedLayout(128, 16, rank=2, cga_layout=[[0, 0]])
    signature = {"source": f"tensordesc<fp16[64,64],{layout!r}>", "out": "*fp16"}
    options = {"num_ctas": 2, "enable_fp_fusion": False}
    kernel = triton.compile(GluonASTSource(repeat, signature), GPUTarget("cuda", 90, 32), options)
    assert "multicast::cluster" in kernel.asm["ptx"]
    x = aligned(np.random.default_rng(0).random((64, 64)).astype(np.float16))
    out = zeros((2, 64, 64), np.float16)
    arguments = descriptor_arguments(x, *kernel.metadata.tensordesc_meta)
    launch = {"grid": 2, "block": 128, "shared": kernel.metadata.shared}
    module = Module(kernel.asm["ptx"])
    counts = module.run(kernel.name, *arguments, out, *[np.uint64(0)] * 2, **launch)
    np.testing.assert_array_equal(out, [x, x])
    assert counts["bytes_loaded"] == x.nbytes


@triton.jit
def pointer_product(a, b, c, k, A_IS_MN: tl.constexpr, B_IS_MN: tl.constexpr, DEPTH: tl.constexpr):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), c.dtype.element_ty)
    for start in range(0, k, DEPTH):
        steps = start + tl.arange(0, DEPTH)
        across, down = steps[None, :], steps[:, None]
        left = tl.load(a + (across * 64 + rows if A_IS_MN else rows * k + across), across < k, 0.0)
        right = tl.load(b + (down * 64 + columns if B_IS_MN else columns * k + down), down < k, 0.0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * 64 + columns, total)


DTYPES = {
    "fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64,
    "i8": np.int8, "i32": np.int32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2,
}  # fmt: skip


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("capability", "types", "a_major", "b_major", "depth", "instruction"),
    [
        (80, "fp16 fp16 fp32", "K", "MN", 32, "ldmatrix.sync.aligned.m8n8.x4.trans"),
        (89, "fp8e4nv fp8e5 fp32", "K", "K", 64, "m16n8k32.row.col.f32.e4m3.e5m2"),
        (90, "fp32 fp32 fp32", "K", "K", 32, "m64n64k8.f32.tf32.tf32"),
        thorough(80, "bf16 bf16 fp32", "MN", "K", 64, "m16n8k16.row.col.f32.bf16.bf16"),
        thorough(80, "fp32 fp32 fp32", "K", "K", 16, "m16n8k8.row.col.f32.tf32.tf32"),
        thorough(80, "fp32 fp32 fp32", "MN", "MN", 32, "m16n8k8.row.col.f32.tf32.tf32"),
        thorough(80, "i8 i8 i32", "K", "K", 64, "m16n8k32.row.col.satfinite.s32.s8.s8"),
        thorough(80, "fp64 fp64 fp64", "K", "MN", 16, "m8n8k4.row.col.f64"),
        thorough(86, "i8 i8 i32", "K", "MN", 32, "m16n8k32.row.col.satfinite.s32.s8.s8"),
        thorough(89, "fp8e5 fp8e4nv fp32", "K", "K", 32, "m16n8k32.row.col.f32.e5m2.e4m3"),
        thorough(90, "fp32 fp32 fp32", "K", "K", 16, "m64n64k8.f32.tf32.tf32"),
        thorough(90, "i8 i8 i32", "K", "K", 128, "m64n64k32.s32.s8.s8"),
        thorough(90, "i8 i8 i32", "K", "K", 32, "m64n64k32.s32.s8.s8"),
        thorough(90, "fp8e4nv fp8e5 fp32", "K", "K", 64, "m64n64k32.f32.e4m3.e5m2"),
        thorough(120, "bf16 bf16 fp32", "K", "K", 32, "m16n8k16.row.col.f32.bf16.bf16"),
    ],
)
def test_triton_product_through_cp_async(capability, types, a_major, b_major, depth, instruction):
    k = 400  # The last step's copies are partly filled with zeros.
    constants = {"A_IS_MN": a_major == "MN", "B_IS_MN": b_major == "MN", "DEPTH": depth}
    signature = {name: f"*{element}" for name, element in zip("abc", types.split(), strict=True)}
    signature |= {"k": "i32", **dict.fromkeys(constants, "constexpr")}
    multiples_of_16 = {(i,): [["tt.divisibility", 16]] for i in range(4)}
    source = ASTSource(pointer_product, signature, constants, multiples_of_16)
    options = {"num_warps": 4, "num_stages": 3, "enable_fp_fusion": False}
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert instruction in kernel.asm["ptx"]
    assert "cp.async.wait_group" in kernel.asm["ptx"]

    a_type, b_type, c_type = (DTYPES[name] for name in types.split())
    a, b = np.random.default_rng(0).integers(-7, 8, (2, 64, k))
    c = zeros((64, 64), c_type)
    left = aligned((a.T if a_major == "MN" else a).astype(a_type))
    right = aligned((b.T if b_major == "MN" else b).astype(b_type))
    shared, no_scratch = kernel.metadata.shared, [np.uint64(0)] * 2
    with device(capability):
        module = Module(kernel.asm["ptx"])
        module.allow_shared(kernel.name, shared)
        counts = module.run(kernel.name, left, right, c, k, *no_scratch, block=128, shared=shared)
    np.testing.assert_array_equal(c, a @ b.T)
    assert counts["wgmmas" if capability == 90 else "mmas"] > 0
    assert counts["bytes_loaded"] == left.nbytes + right.nbytes
