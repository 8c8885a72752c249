"""The simulator gets the right product from Triton's PTX, so its reading of TMA, swizzles and wgmma
descriptors is not merely the same as our generator's."""

from itertools import chain

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from simulator import Module, TensorMap, aligned, zeros
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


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
