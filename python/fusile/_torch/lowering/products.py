"""Matrix products, where ours are the better choice."""

import torch

from fusile._core import Builder
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.tensor import Operand, Tensor

_OURS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# Instructions that multiply a half type as it is, where we widen it first.
_NATIVE_PRODUCTS = {
    torch.bfloat16: lambda: (
        torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()
    ),
    torch.float16: torch.cpu._is_amx_fp16_supported,
}


def _product(site: Site, a: Tensor, b: Tensor) -> Tensor:
    if not a.dtype.is_floating_point:
        return (a.apply(Builder.unsqueeze, -1) * b.apply(Builder.unsqueeze, -3)).sum([-2])
    if a.dtype not in _OURS:
        raise Unsupported(f"Fusile has no matrix products of {a.dtype}")
    if site.options.matmul == "torch":
        raise Unsupported('of options={"matmul": "torch"}')
    if site.options.matmul == "auto" and site.options.fallback:
        if site.device.type == "cuda":
            raise Unsupported('cuBLAS is the default on a GPU (see the option "matmul")')
        if a.dtype in _NATIVE_PRODUCTS and _NATIVE_PRODUCTS[a.dtype]():
            raise Unsupported(f"PyTorch uses this CPU's own instructions for products of {a.dtype}")
    return a.apply(Builder.matmul, b.value)


@lowers(aten.mm, aten.bmm)
def mm(site: Site, a: Tensor, b: Tensor, out_dtype: object = None) -> Tensor:
    return _product(site, a, b)


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(
    site: Site, bias: Tensor, a: Tensor, b: Tensor, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    product = _product(site, a, b)
    if alpha != 1:
        product = product * alpha
    if beta == 0:  # even a NaN in the bias is then ignored
        return product
    return product + (bias if beta == 1 else bias.wide() * beta)
