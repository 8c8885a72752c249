"""Ordinary small programs at realistic sizes. Each entry makes a function and its arguments.

Where an argument requires grad, the forward and the backward pass are timed together.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randint, randn

Tensors = list[Tensor]
M = 1 << 20
f64, bf16, f16 = torch.float64, torch.bfloat16, torch.float16


def leaf(*shape: int) -> Tensor:
    return randn(*shape, requires_grad=True)


def stencil(x: Tensor, steps: int = 10) -> Tensor:
    for _ in range(steps):
        p = F.pad(x, (1, 1, 1, 1))
        x = 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])
    return x


def rolled_stencil(x: Tensor, steps: int = 10) -> Tensor:
    for _ in range(steps):
        x = x + 0.1 * (x.roll(1, 0) + x.roll(-1, 0) + x.roll(1, 1) + x.roll(-1, 1) - 4 * x)
    return x


def jacobi_in_place(x: Tensor, steps: int = 10) -> Tensor:
    x = x.clone()
    for _ in range(steps):
        x[1:-1, 1:-1] = 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])
    return x


def recurrence(a: Tensor, b: Tensor) -> Tensor:
    out, h = torch.empty_like(b), torch.zeros_like(b[:, 0])
    for t in range(b.shape[1]):
        h = a[:, t] * h + b[:, t]
        out[:, t] = h
    return out


def hadamard(x: Tensor) -> Tensor:
    rows, n = x.shape
    for level in range(n.bit_length() - 1):
        a, b = x.view(rows, -1, 2, 1 << level).unbind(2)
        x = torch.stack([a + b, a - b], 2).view(rows, n)
    return x


def iou(a: Tensor, b: Tensor) -> Tensor:
    low, high = torch.max(a[:, None, :2], b[:, :2]), torch.min(a[:, None, 2:], b[:, 2:])
    both = (high - low).clamp(min=0).prod(-1)
    area_a, area_b = (a[:, 2:] - a[:, :2]).prod(-1), (b[:, 2:] - b[:, :2]).prod(-1)
    return both / (area_a[:, None] + area_b - both)


def adam(params: Tensors, grads: Tensors, means: Tensors, squares: Tensors) -> None:
    torch._foreach_lerp_(means, grads, 0.1)
    torch._foreach_mul_(squares, 0.999)
    torch._foreach_addcmul_(squares, grads, grads, 0.001)
    roots = torch._foreach_add(torch._foreach_sqrt(squares), 1e-8)
    torch._foreach_addcdiv_(params, means, roots, -1e-3)


def many_tensors() -> Tensors:
    return [rand(64 * (1 + i % 5), 64) if i % 2 else rand(256) for i in range(200)]


def image(requires_grad: bool = False) -> Tensor:
    return randn(8, 32, 112, 112, requires_grad=requires_grad)


def image_last() -> Tensor:
    return image().contiguous(memory_format=torch.channels_last)


PROGRAMS: dict[str, Callable[[], tuple[Callable[..., Any], tuple[Any, ...]]]] = {
    # Gathers and scatters
    "embedding": lambda: (F.embedding, (randint(30000, (16384,)), randn(30000, 256))),
    "embedding_train": lambda: (F.embedding, (randint(30000, (16384,)), leaf(30000, 256))),
    "gather_last": lambda: (
        lambda x, i: x.gather(1, i),
        (randn(2048, 2048), randint(2048, (2048, 2048))),
    ),
    "index_rows_train": lambda: (lambda x, i: x[i], (leaf(50000, 64), randint(50000, (100000,)))),
    "lookup_table": lambda: (
        lambda t, i: t[i.long()],
        (randn(256), randint(256, (4 * M,), dtype=torch.uint8)),
    ),
    "index_add_rows": lambda: (
        lambda x, i, s: x.index_add(0, i, s),
        (randn(20000, 128), randint(20000, (60000,)), randn(60000, 128)),
    ),
    "scatter_add_1d": lambda: (
        lambda x, i, s: x.scatter_add(0, i, s),
        (randn(1000), randint(1000, (4 * M,)), randn(4 * M)),
    ),
    "scatter_add_expanded": lambda: (
        lambda x, i, s: x.scatter_add(0, i[:, None].expand_as(s), s),
        (randn(20000, 64), randint(20000, (100000,)), randn(100000, 64)),
    ),
    "scatter_last": lambda: (
        lambda x, i: x.scatter(1, i, x),
        (randn(2048, 1024), rand(2048, 1024).argsort(1)),
    ),
    "one_hot": lambda: (lambda i: F.one_hot(i, 1000), (randint(1000, (4096,)),)),
    # Scans
    "cumsum_last": lambda: (lambda x: x.cumsum(1), (randn(2048, 2048),)),
    "cumsum_first": lambda: (lambda x: x.cumsum(0), (randn(2048, 2048),)),
    "cumsum_middle": lambda: (lambda x: x.cumsum(1), (randn(64, 1000, 64),)),
    "cumsum_flat_int": lambda: (lambda x: x.cumsum(0), (randint(9, (3 * M,)),)),
    "cumsum_short": lambda: (lambda x: x.cumsum(1), (randn(M, 3),)),
    # Reductions
    "argmax_last": lambda: (lambda x: x.argmax(1), (randn(128, 32000),)),
    "argmax_channels": lambda: (lambda x: x.argmax(1), (randn(4, 21, 256, 256),)),
    "sum_inner_5": lambda: (lambda x: x.sum(1), (randn(M, 5),)),
    "sum_outer_of_3": lambda: (lambda x: x.sum(0), (randn(2 * M, 3),)),
    "var_channels": lambda: (lambda x: x.var((0, 2, 3)), (image(),)),
    "softmax_first": lambda: (lambda x: x.softmax(0), (randn(2048, 2048),)),
    "norm_p3": lambda: (lambda x: x.norm(3, dim=1), (randn(2048, 1024),)),
    "cross_product": lambda: (torch.linalg.cross, (randn(M, 3), randn(M, 3))),
    # Layouts
    "strided_slice": lambda: (lambda x: x[::2, ::3] * 2, (randn(3000, 3000),)),
    "hwc_bytes_to_chw": lambda: (
        lambda x: x.permute(0, 3, 1, 2).contiguous() / 255,
        (randint(256, (16, 256, 256, 3), dtype=torch.uint8),),
    ),
    "pixel_shuffle": lambda: (lambda x: F.pixel_shuffle(x, 2), (image(),)),
    "repeat_interleave": lambda: (lambda x: x.repeat_interleave(7, 1), (randn(1024, 512),)),
    "pad_reflect_train": lambda: (
        lambda x: F.pad(x, (3,) * 4, "reflect"),
        (image(requires_grad=True),),
    ),
    "unfold_train": lambda: (lambda x: F.unfold(x, 3, padding=1), (leaf(4, 16, 96, 96),)),
    "split_heads": lambda: (
        lambda x: x.view(8, 512, 24, 32).transpose(1, 2).contiguous(),
        (randn(8, 512, 768),),
    ),
    "tril": lambda: (torch.tril, (randn(2048, 2048),)),
    "cat_100": lambda: (
        lambda xs: torch.cat(xs, 1),
        ([randn(4096, 4 + i % 13) for i in range(100)],),
    ),
    "stack_64_last": lambda: (lambda xs: torch.stack(xs, -1), ([randn(65536) for _ in range(64)],)),
    # Resampling and pooling
    "nearest": lambda: (lambda x: F.interpolate(x, scale_factor=2), (randn(4, 32, 112, 112),)),
    "bilinear": lambda: (
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        (randn(4, 32, 112, 112),),
    ),
    "bilinear_train": lambda: (
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        (leaf(4, 32, 96, 96),),
    ),
    "grid_sample_train": lambda: (
        lambda x, g: F.grid_sample(x, g, align_corners=False),
        (leaf(4, 16, 128, 128), rand(4, 128, 128, 2) * 2 - 1),
    ),
    "max_pool_train": lambda: (lambda x: F.max_pool2d(x, 3, 2, 1), (image(requires_grad=True),)),
    "max_pool_last": lambda: (lambda x: F.max_pool2d(x, 3, 2, 1), (image_last(),)),
    "adaptive_avg_pool": lambda: (lambda x: F.adaptive_avg_pool2d(x, 6), (image(),)),
    # Math functions
    "exp_f64": lambda: (torch.exp, (randn(2 * M, dtype=f64),)),
    "sin_log_f64": lambda: (lambda x: x.sin() * x.log(), (rand(2 * M, dtype=f64),)),
    "softmax_f64": lambda: (lambda x: x.softmax(1), (randn(2048, 1024, dtype=f64),)),
    "pow_2.2": lambda: (lambda x: x**2.2, (rand(4 * M),)),
    "pow_4": lambda: (lambda x: x**4, (randn(4 * M),)),
    "atan2": lambda: (torch.atan2, (randn(2 * M), randn(2 * M))),
    "tan": lambda: (torch.tan, (randn(2 * M),)),
    "log10": lambda: (lambda x: 10 * x.log10(), (rand(2 * M),)),
    "erfinv": lambda: (torch.erfinv, (rand(2 * M),)),
    "lgamma": lambda: (torch.lgamma, (rand(2 * M) * 9,)),
    "remainder_float": lambda: (lambda x: x % 6.28, (randn(2 * M) * 100,)),
    # Integers and masks
    "divmod_int64": lambda: (lambda x: (x // 7, x % 7), (randint(M, (2 * M,)),)),
    "unpack_int4": lambda: (
        lambda x: torch.stack([x & 15, x >> 4], -1),
        (randint(256, (4 * M,), dtype=torch.uint8),),
    ),
    "mask_logic": lambda: (lambda a, b: a & ~b, (rand(8 * M) > 0.5, rand(8 * M) > 0.5)),
    "mask_count": lambda: (lambda a: a.sum(), (rand(4 * M) > 0.5,)),
    "masked_scatter": lambda: (
        torch.masked_scatter,
        (randn(2048, 1024), rand(2048, 1) > 0.5, randn(2048, 1024)),
    ),
    # Pairs and products
    "pairwise_3d": lambda: (lambda x: (x[:, None] - x).square().sum(-1).sqrt(), (randn(1500, 3),)),
    "pairwise_iou": lambda: (iou, (rand(1500, 4), rand(1500, 4))),
    "bmm_16x16": lambda: (torch.bmm, (randn(8192, 16, 16), randn(8192, 16, 16))),
    "batched_matvec_4": lambda: (
        lambda a, v: torch.einsum("bij,bj->bi", a, v),
        (randn(200000, 4, 4), randn(200000, 4)),
    ),
    "tall_times_3x3": lambda: (torch.mm, (randn(M, 3), randn(3, 3))),
    "matvec": lambda: (torch.mv, (randn(2048, 4096), randn(4096))),
    "linear_to_1_train": lambda: (F.linear, (leaf(65536, 64), leaf(1, 64))),
    "mm_f64": lambda: (torch.mm, (randn(768, 768, dtype=f64), randn(768, 768, dtype=f64))),
    "linear_bf16": lambda: (
        F.linear,
        (randn(512, 1024, dtype=bf16), randn(1024, 1024, dtype=bf16)),
    ),
    "matvec_bf16": lambda: (F.linear, (randn(1, 2048, dtype=bf16), randn(4096, 2048, dtype=bf16))),
    "linear_f16": lambda: (F.linear, (randn(64, 1024, dtype=f16), randn(1024, 1024, dtype=f16))),
    # Random numbers and optimisers
    "dropout": lambda: (lambda x: F.dropout(x, 0.1), (randn(4 * M),)),
    "randn": lambda: (torch.randn_like, (randn(4 * M),)),
    "adam_200": lambda: (adam, tuple(many_tensors() for _ in range(4))),
    # Recomputation
    "stencil_10": lambda: (stencil, (randn(1024, 1024),)),
    "rolled_stencil_10": lambda: (rolled_stencil, (randn(1024, 1024),)),
    "jacobi_in_place_10": lambda: (jacobi_in_place, (randn(1024, 1024),)),
    "recurrence_32": lambda: (recurrence, (rand(64, 32, 1024), randn(64, 32, 1024))),
    "hadamard_1024": lambda: (hadamard, (randn(1024, 1024),)),
    "broadcast_of_costly": lambda: (
        lambda x, y: x * (y.exp().sin() ** 1.5),
        (randn(2048, 2048), rand(2048)),
    ),
    "gather_of_costly": lambda: (
        lambda t, i: t.lgamma().tanh()[i],
        (rand(1000, 64), randint(1000, (60000,))),
    ),
}
