"""Fourier transforms, as products with a matrix. That suits the short frames of speech."""

import numpy as np

from fusile._core import Builder, DType, Error, Size
from fusile._onnx.context import Context
from fusile._onnx.ops.products import product
from fusile._onnx.ops.registry import op
from fusile._onnx.tensor import Tensor

_LONGEST = 4096


def _transform(c: Context, x: Tensor, length: int, onesided: int, inverse: int = 0) -> Tensor:
    """`x` is [..., points, 1 or 2], with real parts first. Sums are in float64."""
    if not 0 < length <= _LONGEST:
        raise Error(f"it is supported for 1 to {_LONGEST} points, not {length}")
    is_to_real = inverse and onesided
    points = length // 2 + 1 if is_to_real else length
    x = x.apply(Builder.pad, -2, 0, points - x.shape[-2], x.like(0))
    # Each row is the transform of an impulse, in the real or in the imaginary part.
    impulses = np.eye(points)[:, None] * np.array([[1], [1j]])[: c.guards.pin(x.shape[-1])]
    if is_to_real:
        matrix = np.fft.irfft(impulses, length)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(impulses)
        spectra = spectra[..., : length // 2 + 1] if onesided else spectra
        matrix = np.stack([spectra.real, spectra.imag], -1)
    rows, columns = matrix.shape[0] * matrix.shape[1], matrix.shape[2:]
    flat = x.to(DType.F64).reshape([*x.shape[:-2], rows])
    sums = product(c, flat, c.array(matrix.reshape(rows, -1)))
    return sums.reshape([*x.shape[:-2], *columns]).to(x.dtype)


@op("DFT")
def dft(
    c: Context,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if isinstance(axis, Tensor):
        (axis,) = c.integers(axis)
    dim = x.axis((-2 if c.opset >= 20 else 1) if axis is None else axis)
    usual: Size = (x.shape[dim] - 1) * 2 if inverse and onesided else x.shape[dim]
    order = list(range(x.rank))
    order[dim], order[-2] = order[-2], order[dim]
    points = c.integers(length)[0] if length else c.guards.pin(usual)
    return _transform(c, x.permute(*order), points, onesided, inverse).permute(*order)


@op("STFT")
def stft(
    c: Context,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    usual = window.shape[0] if window else signal.shape[1]
    length = c.integers(frame_length)[0] if frame_length else c.guards.pin(usual)
    frames = signal.apply(Builder.windows, 1, length, c.integers(frame_step)[0]).swap_last_axes()
    return _transform(c, frames * window.unsqueeze(1) if window else frames, length, onesided)
