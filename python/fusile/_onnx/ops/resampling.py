"""Resizing, and sampling at given points."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from fusile._core import (
    Builder,
    Coordinates,
    DType,
    Error,
    Interpolation,
    Op,
    Padding,
    Resampling,
    Rounding,
    Size,
)
from fusile._onnx.context import Context
from fusile._onnx.ops.quantised import saturated
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.tensor import Tensor

T = TypeVar("T")
_INTERPOLATIONS = {
    "nearest": Interpolation.Nearest,
    "linear": Interpolation.Linear,
    "cubic": Interpolation.Cubic,
}
_PADDINGS = {"zeros": Padding.Zeros, "border": Padding.Border, "reflection": Padding.Reflection}
_COORDINATES = {
    "half_pixel": Coordinates.HalfPixel,
    "half_pixel_symmetric": Coordinates.HalfPixelSymmetric,
    "pytorch_half_pixel": Coordinates.PyTorchHalfPixel,
    "align_corners": Coordinates.AlignCorners,
    "asymmetric": Coordinates.Asymmetric,
    "tf_half_pixel_for_nn": Coordinates.HalfPixel,  # with another rounding
    "tf_crop_and_resize": Coordinates.HalfPixel,  # the regions override this
}
_ROUNDINGS = {
    "round_prefer_floor": Rounding.HalfDown,
    "round_prefer_ceil": Rounding.HalfUp,
    "floor": Rounding.Floor,
    "ceil": Rounding.Ceil,
}


def _is_given(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.shape != [0]


def _scaled(extent: Size, scale: float) -> Size:
    """A float32 such as 0.7 stands for the fraction that it was rounded from."""
    fraction = Fraction(scale).limit_denominator(10_000)
    fraction = fraction if math.isclose(fraction, scale, rel_tol=2**-23) else Fraction(scale)
    return extent * fraction.numerator // fraction.denominator


@op("Resize")
def resize(
    c: Context,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    dims = [x.axis(dim) for dim in axes] or list(range(x.rank))
    given = [x.shape[dim] for dim in dims]
    pick = choice(
        keep_aspect_ratio_policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    factors: list[float] = []
    if sizes is not None and _is_given(sizes):
        wanted = c.sizes(sizes)
        if pick:
            olds = [c.guards.pin(extent) for extent in given]
            ratio = pick(map(Fraction, c.integers(sizes), olds))
            wanted, factors = [Size(int(n * ratio + 0.5)) for n in olds], [float(ratio)] * len(dims)
    elif scales is not None and _is_given(scales):
        factors = c.reals(scales)
        wanted = [_scaled(n, factor) for n, factor in zip(given, factors, strict=True)]
    else:
        raise Error("it has neither scales nor sizes")

    regions: list[tuple[float, float]] = []
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        bounds = c.reals(roi)
        regions = list(zip(bounds[: len(dims)], bounds[len(dims) :], strict=True))

    def on_all_axes(own: Sequence[T], others: Sequence[T]) -> list[T]:
        chosen = dict(zip(dims, own, strict=True)) if own else {}
        return [chosen.get(dim, other) for dim, other in enumerate(others)] if own else []

    if nearest_mode == "simple":  # the rule before opset 11: up for axes that shrink, else down
        if mode == "nearest" and min(factors, default=1) < 1 < max(factors, default=1):
            shrinking = [min(factor, 1) for factor in factors]
            up = Resampling(Interpolation.Nearest, Coordinates.Asymmetric, Rounding.Ceil, shrinking)
            x = x.apply(Builder.resize, [*map(_scaled, given, shrinking)], up)
            factors = [max(factor, 1) for factor in factors]
        nearest_mode = "floor" if max(factors, default=1) > 1 else "ceil"
    if coordinate_transformation_mode == "tf_half_pixel_for_nn":  # half an element further on
        choice(mode, {"nearest": None})
        nearest_mode = choice(
            nearest_mode, {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
        )
    interpolation = choice(mode, _INTERPOLATIONS)
    how = Resampling(
        interpolation,
        choice(coordinate_transformation_mode, _COORDINATES),
        choice(nearest_mode, _ROUNDINGS),
        on_all_axes(factors, [1.0] * x.rank),
        cubic_coeff_a,
        bool(antialias) and mode != "nearest",
        bool(exclude_outside),
        on_all_axes(regions, [(0.0, 1.0)] * x.rank),
        extrapolation_value,
    )
    if x.is_float or mode == "nearest":
        return x.apply(Builder.resize, on_all_axes(wanted, x.shape), how)
    resized = x.to(DType.F32).apply(Builder.resize, on_all_axes(wanted, x.shape), how)
    return saturated(resized.map(Op.Round), x.dtype)


@op("GridSample")
def grid_sample(
    c: Context,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    interpolation = choice(mode.removeprefix("bi"), _INTERPOLATIONS)
    padding = choice(padding_mode, _PADDINGS)
    return x.apply(Builder.grid_sample, grid, interpolation, padding, bool(align_corners))
