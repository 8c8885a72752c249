"""The activations that models use most, and their gradients. PyTorch decomposes the others."""

import math

from fusile._core import Builder, Op
from fusile._torch.lowering.registry import Site, aten, lowers
from fusile._torch.tensor import Operand, Tensor, where

# GELU's approximation is x * (1 + tanh(u)) / 2 with u = sqrt(2 / pi) * (x + 0.044715 * x**3).
# That equals x * sigmoid(2 * u), which is cheaper; these are the coefficients of 2 * u.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


@lowers(aten.relu)
def relu(site: Site, x: Tensor) -> Tensor:
    return where(x < 0, 0, x)


@lowers(aten.threshold_backward)
def threshold_backward(site: Site, grad: Tensor, x: Tensor, threshold: Operand) -> Tensor:
    return where(x <= threshold, 0, grad)


@lowers(aten.sigmoid)
def sigmoid(site: Site, x: Tensor) -> Tensor:
    return site.operand(x).apply(Builder.sigmoid)


@lowers(aten.sigmoid_backward)
def sigmoid_backward(site: Site, grad: Tensor, result: Tensor) -> Tensor:
    y = site.operand(result)
    return site.operand(grad) * (1 - y) * y


@lowers(aten.tanh_backward)
def tanh_backward(site: Site, grad: Tensor, result: Tensor) -> Tensor:
    y = site.operand(result)
    return site.operand(grad) * (1 - y * y)


@lowers(aten.silu)
def silu(site: Site, x: Tensor) -> Tensor:
    x = x.wide()
    return x / (1 + (-x).map(Op.Exp))


@lowers(aten.silu_backward)
def silu_backward(site: Site, grad: Tensor, x: Tensor) -> Tensor:
    x = site.operand(x)
    gate = x.apply(Builder.sigmoid)
    return site.operand(grad) * gate * (1 + x * (1 - gate))


def _normal_cdf(x: Tensor) -> Tensor:
    return 0.5 * (1 + (x * math.sqrt(0.5)).map(Op.Erf))


@lowers(aten.gelu)
def gelu(site: Site, x: Tensor, approximate: str = "none") -> Tensor:
    x = x.wide()
    if approximate == "none":
        return x * _normal_cdf(x)
    return x / (1 + (x * (x * x).map(Op.Fma, -_CUBIC, -_LINEAR)).map(Op.Exp))


@lowers(aten.gelu_backward)
def gelu_backward(site: Site, grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    x = site.operand(x)
    square = x * x
    if approximate == "none":
        gate = _normal_cdf(x)
        slope = (square * -0.5).map(Op.Exp) * (1 / math.sqrt(2 * math.pi))
    else:
        gate = (x * square.map(Op.Fma, _CUBIC, _LINEAR)).apply(Builder.sigmoid)
        slope = gate * (1 - gate) * square.map(Op.Fma, 3 * _CUBIC, _LINEAR)
    return site.operand(grad) * (gate + x * slope)
