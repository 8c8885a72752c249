"""Matrix products, where Fusile's are chosen over PyTorch's."""

import torch

from fusile._core import Builder
from fusile._torch import internals
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.options import Options
from fusile._torch.tensor import Operand, Tensor, where

_BYTES = (torch.int8, torch.uint8)


def why_not_ours(dtype: torch.dtype, device: torch.device, options: Options) -> str | None:
    """The reason to leave products of this type to PyTorch, or None if Fusile runs them."""
    if options.matmul == "torch":
        return 'of options={"matmul": "torch"}'
    if options.matmul == "auto" and options.fallback:
        if device.type == "cuda":
            return 'cuBLAS is the default on a GPU (see the option "matmul")'
        if internals.has_matrix_unit(dtype):
            return f"PyTorch uses this CPU's matrix unit (AMX) for products of {dtype}"
    return None


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def _product(site: Site, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.bool:
        raise Unsupported("PyTorch has no matrix products of bools")
    if not a.dtype.is_floating_point and a.dtype not in _BYTES:
        return (a.apply(Builder.unsqueeze, -1) * b.apply(Builder.unsqueeze, -3)).sum([-2])
    if reason := why_not_ours(a.dtype, site.device, site.options):
        raise Unsupported(reason)
    return a.apply(Builder.matmul, b.value, allows_tf32())


@lowers(aten.mm, aten.bmm, aten._int_mm)
def mm(site: Site, a: Tensor, b: Tensor, out_dtype: object = None) -> Tensor:
    return _product(site, a, b)


# transformers calls an op of its own in place of PyTorch's, for types other than bfloat16.
@lowers(aten._grouped_mm.default, "transformers::grouped_mm_fallback")
def grouped_mm(
    site: Site,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: object = None,
) -> Tensor:
    if bias is not None or b.rank != 3 or (a.rank == 2) == (offs is None):
        raise Unsupported("Fusile takes only groups of rows, each with a matrix, and no bias")
    if offs is None:
        return _product(site, a, b)
    if reason := why_not_ours(a.dtype, site.device, site.options):
        raise Unsupported(reason)
    return a.apply(Builder.grouped_matmul, b.value, offs.value, allows_tf32())


@lowers(aten._scaled_mm.default)
def scaled_mm(
    site: Site,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: object = None,
    use_fast_accum: bool = False,
) -> Tensor:
    if scale_result is not None:
        raise Unsupported("PyTorch's devices disagree on what `scale_result` does")
    for scale, depth in ((scale_a, -1), (scale_b, 0)):
        if scale.dtype != torch.float32 or (scale.shape and scale.shape[depth].constant != 1):
            raise Unsupported("Fusile takes one scale for a tensor, a row or a column")
    product = _product(site, a, b) * scale_a * scale_b
    return product if bias is None else product + bias.wide()


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(
    site: Site, bias: Tensor, a: Tensor, b: Tensor, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    product = _scaled(_product(site, a, b), alpha)
    return product if beta == 0 else product + _scaled(bias.wide(), beta)


@lowers(aten.addmv.default)
def addmv(site: Site, bias: Tensor, a: Tensor, vector: Tensor, **factors: Operand) -> Tensor:
    column = bias.expand(site.shape).apply(Builder.unsqueeze, 1)
    return addmm(site, column, a, vector.apply(Builder.unsqueeze, 1), **factors)


def _scaled(term: Tensor, factor: Operand) -> Tensor:
    """As in BLAS, a factor of 0 drops the term, even if that is NaN."""
    if isinstance(factor, int | float):
        return term if factor == 1 else term.like(0) if factor == 0 else term * factor
    return where(term.like(factor).eq(0), 0, term * factor)
