"""Ops that address the storage behind a tensor. Regions keep no storage, so these are lowered only
where the tensor is the whole of its storage (`nodes.fills_storage`)."""

import torch

from fusile._core import Builder, Cond, Size, axis, indirect
from fusile._torch.lowering.patches import Patch
from fusile._torch.lowering.registry import Site, aten, lowers, lowers_view
from fusile._torch.tensor import SizeLike, Sizes, Tensor, memory_order, positions


def _order(site: Site) -> list[int]:
    example: torch.Tensor = site.node.all_input_nodes[0].meta["val"]
    order = memory_order(example)
    assert order is not None
    return order


def _address(strides: Sizes, offset: SizeLike | None) -> Size:
    return sum((axis(dim) * stride for dim, stride in enumerate(strides)), Size(0) + (offset or 0))


@lowers(aten.as_strided_copy)
@lowers_view(aten.as_strided)
def as_strided(
    site: Site, x: Tensor, shape: Sizes, strides: Sizes, offset: SizeLike | None = None
) -> Tensor:
    if 0 in site.shape:
        return site.lift(0)
    storage = x.apply(Builder.permute, _order(site)).reshape([-1])
    last = sum((e - 1) * s for e, s in zip(shape, strides, strict=True)) + (offset or 0)
    message = "element {} lies outside a storage of {} elements."
    site.b.require(Cond.less(last, storage.shape[0]), message, [last, storage.shape[0]])
    return storage.view(site.shape, [_address(strides, offset)])


@lowers(aten.as_strided_scatter)
def as_strided_scatter(
    site: Site,
    x: Tensor,
    part: Tensor,
    shape: Sizes,
    strides: Sizes,
    offset: SizeLike | None = None,
) -> Tensor:
    """Puts the addresses in an index tensor, which a scatter needs if two of them may be equal."""
    order = _order(site)
    laid_out = x.apply(Builder.permute, order)
    addresses = positions(site.b, part.shape, _address(strides, offset))
    storage = Patch(laid_out.reshape([-1]), part, [indirect(0)], (addresses,)).scatter()
    undone = [order.index(dim) for dim in range(x.rank)]
    return storage.reshape(laid_out.shape).apply(Builder.permute, undone)
