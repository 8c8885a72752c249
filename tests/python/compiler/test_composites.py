"""The settings of composite ops that PyTorch's lowerings do not reach, on symbolic extents."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fusile import Error
from fusile._core import (
    Builder,
    Coordinates,
    DType,
    Interpolation,
    Pooling,
    Program,
    Resampling,
    Rounding,
    Window,
)
from fusile._torch.tensor import CORE_DTYPES

LINEAR, CUBIC = Interpolation.Linear, Interpolation.Cubic


def run(build, *tensors):
    """The list of values that `build` makes of the tensors."""
    b = Builder()
    inputs = [b.input(CORE_DTYPES[t.dtype], [None] * t.dim()) for t in tensors]
    for value in build(b, *inputs):
        b.output(value)
    return Program(b)(tensors)


def check(cases, *tensors, **tolerances):
    """Each case pairs a way to build a value with what it should be. One program holds them all."""
    results = run(lambda *inputs: [build(*inputs) for build, _ in cases], *tensors)
    assert_close(results, [expected for _, expected in cases], **tolerances)


def images(target, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(target.device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_activations(target, dtype):
    extremes = torch.tensor([-1e30, -100, -1e-10, 0, 1e-10, 100, 1e30, math.nan])
    x = torch.cat([extremes, torch.linspace(-8, 8, 56)]).reshape(16, 4).to(target.device, dtype)
    slopes = images(target, 4).to(dtype)
    cases = [
        (lambda b, x, s: b.leaky_relu(x, s), F.prelu(x, slopes)),
        (lambda b, x, s: b.elu(x, 0.5), F.elu(x, 0.5)),
        (lambda b, x, s: b.celu(x, 2), F.celu(x, 2)),
        (lambda b, x, s: b.selu(x), F.selu(x)),
        (lambda b, x, s: b.softplus(x), F.softplus(x)),
        (lambda b, x, s: b.mish(x), F.mish(x)),
        (lambda b, x, s: b.hardsigmoid(x), F.hardsigmoid(x)),
        (lambda b, x, s: b.hardsigmoid(x, 0.25, 0.75), (x / 4 + 0.75).clamp(0, 1)),
        (lambda b, x, s: b.hardswish(x), F.hardswish(x)),
    ]
    check(cases, x, slopes, equal_nan=True)


def test_norms(target):
    x, w = images(target, 2, 5, 3, 5), images(target, 5)
    x[0, :, 0, 0] = 0

    def eps(b):
        return b.constant(DType.F64, 1e-3)

    last = F.batch_norm(x.movedim(-1, 1), None, None, w, w, True, eps=1e-3).movedim(1, -1)
    cases = [
        (lambda b, x, w: b.rms_norm(x, [-1], w, w, eps(b)), F.rms_norm(x, [5], w, 1e-3) + w),
        (
            lambda b, x, w: b.layer_norm(x, [2, 3], w, None, eps(b))[0],
            F.layer_norm(x, [3, 5], w.expand(3, 5), eps=1e-3),
        ),
        (
            lambda b, x, w: b.instance_norm(x, w, w, eps(b))[0],
            F.instance_norm(x, weight=w, bias=w, eps=1e-3),
        ),
        (lambda b, x, w: b.batch_norm(x, -1, None, w, w, eps(b))[0], last),
        *(
            (lambda b, x, w, p=p: b.normalize(x, [1], p, 1e-12), F.normalize(x, p))
            for p in (1, 2, 3, math.inf)
        ),
    ]
    check(cases, x, w)


def test_pooling_with_uneven_padding_and_dilation(target):
    x = images(target, 3, 11)
    cases = []
    for size, dilation, ceil_mode in [(3, 1, False), (3, 2, True), (10, 1, True)]:
        windows = [Window(size, 2, 2, 1, dilation, ceil_mode)]

        def pooling(b, x, windows=windows):
            return Pooling(b.pooled_extents(x, windows), windows)

        def taps(padding, size=size, dilation=dilation, ceil_mode=ceil_mode):
            """NaN marks what does not count."""
            padded = F.pad(F.pad(x, (2, 1), value=padding), (0, int(ceil_mode)), value=math.nan)
            return padded.unfold(1, (size - 1) * dilation + 1, 2)[..., ::dilation]

        largest = taps(math.nan).nan_to_num(-math.inf).amax(-1)
        cases += [
            (lambda b, x, p=pooling: b.max_pool(x, p(b, x))[0], largest),
            (lambda b, x, p=pooling: b.avg_pool(x, p(b, x), True), taps(0).nanmean(-1)),
            (lambda b, x, p=pooling: b.avg_pool(x, p(b, x), False), taps(math.nan).nanmean(-1)),
        ]
    check(cases, x)


def test_windows_are_counted_as_in_pytorch():
    for n, size, stride, padding, ceil_mode in itertools.product(
        range(4, 9), (2, 3, 4), (1, 2, 3, 5), (0, 1), (False, True)
    ):
        b = Builder()
        window = Window(size, stride, padding, padding, ceil_mode=ceil_mode)
        pooled = F.max_pool1d(torch.zeros(1, n), size, stride, padding, ceil_mode=ceil_mode)
        assert b.pooled_extents(b.input(DType.F32, [n]), [window]) == [pooled.shape[1]]


AS_IN_PYTORCH = {
    "nearest": (
        Resampling(coordinates=Coordinates.Asymmetric, rounding=Rounding.Floor),
        {"mode": "nearest"},
    ),
    "nearest-exact": (Resampling(rounding=Rounding.HalfUp), {"mode": "nearest-exact"}),
    "bilinear": (Resampling(LINEAR), {"mode": "bilinear"}),
    "bicubic-corners": (
        Resampling(CUBIC, Coordinates.AlignCorners),
        {"mode": "bicubic", "align_corners": True},
    ),
    "bicubic-antialias": (
        Resampling(CUBIC, cubic_coefficient=-0.5, antialias=True, exclude_outside=True),
        {"mode": "bicubic", "antialias": True},
    ),
}


@pytest.mark.parametrize("name", AS_IN_PYTORCH)
def test_resize_agrees_with_pytorch(target, name):
    how, settings = AS_IN_PYTORCH[name]
    x = images(target, 1, 2, 7, 17)
    cases = [
        (lambda b, x, size=size: b.resize(x, size, how), F.interpolate(x, size, **settings))
        for size in [(16, 5), (3, 40)]
    ]
    check(cases, x, atol=2e-5, rtol=0)


def test_resize_places_its_samples(target):
    """Linear interpolation of 0, 1, 2... gives the position of each sample."""
    x = torch.arange(8.0, device=target.device)
    i = x[:4]
    scaled = {
        Coordinates.HalfPixel: (i + 0.5) / 0.6 - 0.5,
        Coordinates.HalfPixelSymmetric: (i - 1.5) / 0.6 + 3.5,
        Coordinates.AlignCorners: i * 7 / 3,
        Coordinates.Asymmetric: i / 0.6,
    }
    places = [(Resampling(LINEAR, mode, scales=[0.6]), at) for mode, at in scaled.items()] + [
        (Resampling(LINEAR), [3.5]),
        (Resampling(LINEAR, Coordinates.PyTorchHalfPixel), [0]),
        (Resampling(LINEAR, regions=[(0.2, 0.6)]), [2.8]),
        (Resampling(LINEAR, regions=[(0.5, 1.25)], fill=-9), [3.5, 5.25, 7, -9]),
        (Resampling(rounding=Rounding.HalfDown), [0, 2, 4, 6]),
        (Resampling(rounding=Rounding.HalfUp), [1, 3, 5, 7]),
        (Resampling(rounding=Rounding.Floor), [0, 3, 6]),
        (Resampling(rounding=Rounding.Ceil), [1, 4, 7]),
        (Resampling(LINEAR, antialias=True), []),
    ]
    cases = [
        (lambda b, x, how=how, at=at: b.resize(x, [len(at)], how), torch.as_tensor(at).to(x))
        for how, at in places
    ]
    check(cases, x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.celu(x, 0), "alpha is 0"),
        (lambda b, x: b.leaky_relu(b.cast(x, DType.I32), x), "slope is float32.*holds integers"),
        (lambda b, x: b.rms_norm(x, [1], None, None, x), "epsilon has rank 3"),
        (lambda b, x: b.normalize(x, [1], 0, 0), "p is 0"),
        (lambda b, x: b.pooled_extents(x, [Window(2, 0)]), "axis 2, .* the stride 0"),
        (lambda b, x: b.pooled_extents(x, [Window(2, 1, 0, 2)]), "padding is 2 .* 0 to 1"),
        (lambda b, x: b.max_pool(x, Pooling([1] * 4)), "cannot pool 4 axes .* rank 3"),
        (lambda b, x: b.max_pool(x, Pooling([1, 1], [Window(2, 2)])), "1 windows for 2 axes"),
        (lambda b, x: b.avg_pool(b.cast(x, DType.U8), Pooling([1])), "floats, but got uint8"),
        (lambda b, x: b.resize(x, [2, 2], Resampling(scales=[2])), "1 scales for 2 extents"),
        (lambda b, x: b.resize(x, [2], Resampling(scales=[math.nan])), "a scale is nan"),
        (lambda b, x: b.resize(x, [2], Resampling(antialias=True)), "needs a filter"),
        (lambda b, x: b.resize(x, [-2], Resampling()), "-2 is negative"),
        (lambda b, x: b.resize(b.narrow(x, 2, 0, 0), [2], Resampling()), "axis 2 is empty"),
    ],
)
def test_mistakes_are_explained(build, message):
    b = Builder()
    with pytest.raises(Error, match=message):
        build(b, b.input(DType.F32, [3, 4, 5]))
