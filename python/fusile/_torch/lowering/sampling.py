"""Sampling an image at given points."""

from fusile._core import Builder, Interpolation, Padding
from fusile._torch.lowering.registry import Site, aten, lowers
from fusile._torch.tensor import Tensor

# In the order of PyTorch's numbers for them.
_INTERPOLATIONS = Interpolation.Linear, Interpolation.Nearest, Interpolation.Cubic
_PADDINGS = Padding.Zeros, Padding.Border, Padding.Reflection


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def _grid_sample(
    site: Site, x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool
) -> Tensor:
    settings = _INTERPOLATIONS[interpolation], _PADDINGS[padding], align_corners
    return x.apply(Builder.grid_sample, grid.value, *settings)
