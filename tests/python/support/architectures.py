"""Runs products on the simulated GPU of FUSILE_SIM_ARCH, and checks their kernels."""

import re

import simulator

from fusile._core import Attention, Builder, Convolution, DType, Op, Program
from fusile._reference import Expectation
from tests.fuzz.data import Arguments, Data


def plain(b, x, w):
    return b.matmul(x, w)


def tf32(b, x, w):
    return b.matmul(x, w, True)


def gated(b, x, w):
    return b.map(Op.Mul, [b.map(Op.Tanh, [b.matmul(x, w)]), b.matmul(x, b.flip(w, [1]))])


def normalised(b, x, w):
    return b.softmax(b.matmul(x, w), 1)


def dequantised(b, x, w):
    wide = b.cast(w, b.dtype(x))
    return b.matmul(x, b.map(Op.Mul, [wide, b.select(wide, 0, 0)]))


def nested(b, x, w):
    inner = b.cast(b.map(Op.Tanh, [b.matmul(x, w)]), b.dtype(x))
    return b.matmul(inner, b.permute(w, [1, 0]))


def attended(b, x, w):
    keys = b.permute(w, [1, 0])
    return b.attention(x, keys, keys, Attention(diagonal=0))[0]


def convolved(b, x, w):
    image = b.unsqueeze(b.permute(x, [1, 0]), 0)
    weight = b.permute(b.reshape(w, [b.shape(w)[0], b.shape(w)[1] // 3, 3]), [1, 0, 2])
    return b.convolution(image, weight, Convolution([1], [1], [1], [1]))


# The body, the operands' types, the sides of the product, and whether tensor cores take it.
LARGE = (130, 144, 32)
CASES = [
    (plain, DType.F32, DType.F32, LARGE, False),
    (tf32, DType.F32, DType.F32, LARGE, True),
    *((plain, t, t, LARGE, True) for t in (DType.F64, DType.F16, DType.BF16)),
    (plain, DType.U8, DType.I8, LARGE, True),
    (plain, DType.F8E4M3, DType.F8E5M2, LARGE, True),
    (gated, DType.BF16, DType.BF16, LARGE, True),
    (gated, DType.F32, DType.F32, LARGE, False),
    (normalised, DType.F16, DType.F16, (70, 32, 32), True),
    (dequantised, DType.BF16, DType.I8, LARGE, True),
    (nested, DType.BF16, DType.BF16, (70, 1104, 136), True),
    (nested, DType.F32, DType.F32, (70, 1104, 136), False),
    (attended, DType.BF16, DType.BF16, (130, 150, 64), True),
    (attended, DType.F16, DType.F16, (70, 90, 128), True),
    (attended, DType.F32, DType.F32, (130, 150, 64), False),
    (convolved, DType.F16, DType.F16, LARGE, True),
]


def check(body, left, right, sides, is_on_tensor_cores, order):
    m, n, k = sides
    b = Builder()
    b.output(body(b, b.input(left, [None, None]), b.input(right, [None, None])))
    recipes = [Data(left.spelling, (m, k)), Data(right.spelling, (k, n), seed=1, order=order)]
    arguments, program = Arguments(recipes).values, Program(b)
    simulator.library().fusile_sim_reset_counters()
    Expectation(b, arguments, []).check(program(arguments))
    return check_kernels(program.last_report().steps, is_on_tensor_cores, (body, left, order))


def check_kernels(steps, is_on_tensor_cores, name):
    """Gives the heading of the last, which names the architecture."""
    counters = simulator.read_counters()
    assert (counters["mmas"] + counters["wgmmas"] > 0) == is_on_tensor_cores, name
    for step in steps:
        spills = re.search(r"\d+ bytes spill stores, \d+ bytes spill loads", step.source)[0]
        assert spills == "0 bytes spill stores, 0 bytes spill loads", (name, spills)
    return step.source.split(":")[0]


def check_all():
    return {check(*case, order) for case in CASES for order in [(0, 1), (1, 0)]}


def check_benchmark(name):
    """One of benchmarks/fused_products.py at a small size, in float32 and in bfloat16."""
    import torch
    from torch_checks import compiled

    import fusile
    from benchmarks.fused_products import PROGRAMS

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    program = PROGRAMS[name](70 if name.endswith("attention") else 1)
    first, *others = program.arguments
    if not name.endswith("attention"):
        first = first[..., :7, :9]
    for dtype, tolerance in [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)]:
        given = [x.to(dtype) if x.is_floating_point() else x for x in (first, *others)]
        want = program.function(*(x.double() if x.is_floating_point() else x for x in given))
        simulator.library().fusile_sim_reset_counters()
        assert (compiled(program.function)(*given) - want).norm() <= tolerance * want.norm()
        steps = fusile.explain(program.function, *given, options={"fallback": False}).steps
        heading = check_kernels(steps, dtype == torch.bfloat16, (name, dtype))
    return heading
