"""Convolutions: their settings, their gradients, their layouts, and what fuses into them."""

import pytest
import torch
import torch.nn.functional as F
from test_contractions import randn, run
from torch import nn
from torch_checks import assert_same, compiled, counting, gradients

LAYERS = {
    "1d": lambda: nn.Conv1d(6, 20, 5, 2, 3),
    "pointwise": lambda: nn.Conv2d(6, 20, 1, bias=False),
    "same": lambda: nn.Conv2d(6, 20, (3, 5), padding="same", dilation=2),
    "strided": lambda: nn.Conv2d(6, 20, 3, (2, 3), 1),
    "patches": lambda: nn.Conv2d(6, 20, 4, 4),
    "grouped": lambda: nn.Conv2d(6, 20, 3, 1, 1, groups=2),
    "depthwise": lambda: nn.Conv2d(6, 6, 3, 2, 1, groups=6),
    "depthwise_doubled": lambda: nn.Conv2d(6, 12, 3, groups=6, padding_mode="reflect", padding=1),
    "depthwise_wide": lambda: nn.Conv2d(6, 6, (5, 7), 1, (2, 3), groups=6),
    "narrow_groups": lambda: nn.Conv2d(6, 8, 3, (1, 2), 1, groups=2),
    "heavy": lambda: nn.Conv2d(6, 230, (3, 2), (2, 3), (2, 0), (1, 2)),
    "pointwise_strided": lambda: nn.Conv2d(6, 16, 1, 2),
    "3d": lambda: nn.Conv3d(6, 9, (2, 3, 1), (1, 2, 1), (1, 0, 1)),
    "transposed": lambda: nn.ConvTranspose2d(6, 20, 3, 2, 1, 1),
    "transposed_grouped": lambda: nn.ConvTranspose1d(6, 4, 3, 1, 2, 1, groups=2, dilation=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients(target, name):
    torch.manual_seed(0)
    layer = LAYERS[name]().to(target.device)
    ours = compiled(layer, dynamic=True)
    x = randn(target, 2, 6, *[13, 11, 4][: layer.weight.dim() - 2]).requires_grad_()
    got, want = (gradients(lambda x, *_, f=f: f(x), x, *layer.parameters()) for f in (ours, layer))
    assert_same(got, want, strides=False)
    assert got[0].stride() == want[0].stride()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_what_follows_is_fused_and_no_patches_are_stored(target, layout, dtype):
    def block(x, w, bias, mean, variance):
        y = F.batch_norm(F.conv2d(x, w, bias, padding=1), mean, variance)
        return (y + x).relu()

    x = randn(target, 2, 16, 21, 19).to(dtype, memory_format=layout)
    w, bias = randn(target, 16, 16, 3, 3).to(dtype), randn(target, 16).to(dtype)
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    spent = run(block, x, w, bias, -bias, bias.abs() + 1, tolerance=tolerance)
    assert spent["temporary_bytes"] < x.nbytes


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "window",
    [
        lambda x, w: F.conv2d(x, w[..., :3, :3], padding=1, groups=19).relu(),
        lambda x, w: F.conv2d(x, w, stride=2, padding=3, groups=19),
        lambda x, w: F.conv2d(x, w[..., :2, :5], padding=(0, 9), dilation=2, groups=19),
        lambda x, w: F.max_pool2d(x, 5, 1, 2),
    ],
    ids=["3x3", "strided", "dilated", "maximum"],
)
def test_neighbouring_windows_share_registers(window, dynamic):
    ours, w = compiled(window, dynamic=dynamic), torch.randn(19, 1, 7, 7)
    for width in (14, 9, 3):
        x = torch.randn(2, 19, 5, width).to(memory_format=torch.channels_last)
        x[0, 18, 0, 0] = torch.inf
        assert_same(ours(x, w), window(x, w), strides=False)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_an_infinity_stays_in_its_group(width):
    layer, x = nn.Conv2d(24, 24, 3, padding=1, groups=24 // width), torch.randn(1, 24, 9, 8)
    x[0, 0, 4, 4] = torch.inf
    x = x.to(memory_format=torch.channels_last)
    with torch.no_grad():
        assert_same(compiled(layer)(x)[:, width:], layer(x.nan_to_num(posinf=0))[:, width:])


def test_one_plan_serves_other_sizes_in_the_traced_layout(target):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 8, 3))
    ours = compiled(net.to(target.device), dynamic=True)
    with torch.no_grad():
        # The first width is compiled in. A GPU has a plan of its own for results of an even width.
        for shape in [(2, 3, 40, 44), (3, 3, 37, 41), (3, 3, 37, 45), (4, 3, 41, 53)]:
            x = randn(target, *shape)
            with counting() as spent:
                assert_same(ours(x), net(x))
    assert spent["plans"] == 0


def test_padding_is_zeros_even_beside_infinite_weights(target):
    x, w = torch.ones(1, 8, 6, 6, device=target.device), randn(target, 8, 8, 3, 3)
    w[0, 0, 0, 0] = torch.inf
    got = compiled(lambda x, w: F.conv2d(x, w, padding=1))(x, w)
    assert got[0, 0, 0].isnan().all()
    assert got[0, 0, 1:, 1:].isinf().all()
    assert got[0, 1:].isfinite().all()
