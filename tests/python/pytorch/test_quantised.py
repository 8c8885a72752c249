"""torchao's quantised models, frozen."""

import math

import pytest
import torch
from test_freezing import FREEZING, frozen, frozen_bytes, without_gradients  # noqa: F401
from torch import nn
from torch_checks import assert_same, counting
from torchao import quantization

import fusile

pytestmark = pytest.mark.usefixtures("without_gradients")
GROUPS = quantization.PerGroup(32)
# With the bytes that freezing may hold for each weight.
CONFIGS = {
    "int8": (quantization.Int8WeightOnlyConfig(), 1.1),
    "int8_groups": (quantization.IntxWeightOnlyConfig(torch.int8, GROUPS), 1.2),
    "int4": (quantization.IntxWeightOnlyConfig(torch.int4), 0.6),
    "int4_groups": (quantization.IntxWeightOnlyConfig(torch.int4, GROUPS), 0.7),
    "float8": (quantization.Float8WeightOnlyConfig(), 0.1),
    "dynamic_int8": (quantization.Int8DynamicActivationInt8WeightConfig(), 2.1),
    "dynamic_int4": (quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS), 0.7),
}


def quantised(name, device="cpu"):
    model = nn.Sequential(nn.Linear(256, 192, device=device), nn.GELU())
    quantization.quantize_(model, CONFIGS[name][0])
    return model


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_weights_stay_narrow(target, name):
    torch.compiler.reset()
    model, before = quantised(name, target.device), frozen_bytes()
    ours = frozen(model, dynamic=True)
    for rows in (1, 3, 70):
        x = torch.randn(rows, 256, device=target.device)
        with counting() as spent:
            assert_close(ours(x), model(x))
        assert spent["temporary_bytes"] <= 2 * x.nbytes
    held = (frozen_bytes() - before) / (256 * 192)
    assert held <= CONFIGS[name][1]
    assert held >= 0.5 or "int4" not in name


@pytest.mark.parametrize("name", ["int4_groups", "dynamic_int8"])
def test_loaded_weights_are_noticed(name):
    model, x = quantised(name), torch.randn(70, 256)
    ours = frozen(model)
    before = ours(x)
    model.load_state_dict(quantised(name).state_dict())
    assert not model(x).allclose(before, atol=1e-2)
    assert_close(ours(x), model(x))


def test_updates_are_noticed_in_models_that_share_their_first_weight():
    def linear():
        layer = nn.Linear(64, 64, bias=False)
        quantization.quantize_(layer, quantization.Int8WeightOnlyConfig())
        return layer

    shared, x = linear(), torch.randn(32, 64)
    models = [nn.Sequential(shared, linear()) for _ in range(2)]
    ours = [torch.compile(model, backend="fusile", options=FREEZING) for model in models]
    for each in ours:
        each(x)
    for model in models:
        old, new = model[1].weight, linear().weight
        # The first bytes stay, so that only the version shows the update.
        new.qdata[:1], new.scale[:16] = old.qdata[:1], old.scale[:16]
        old.copy_(new)
    for each, model in zip(ours, models, strict=True):
        assert_close(each(x), model(x))


class Dequantising(nn.Module):
    """As GPTQ's files have it: eight codes in an int32, and integer zero points."""

    def __init__(self, depth, columns, bits, group, dtype):
        super().__init__()
        self.bits, self.group = bits, group
        words = torch.randint(-(2**31), 2**31, (columns, depth * bits // 32), dtype=torch.int32)
        self.register_buffer("words", words)
        self.register_buffer("zero", torch.randint(2**bits, (columns, depth // group, 1)).byte())
        self.register_buffer("scale", torch.rand(columns, depth // group, 1).to(dtype) / 2**bits)

    def weight(self):
        shifts = torch.arange(0, 32, self.bits, dtype=torch.int32)
        codes = (self.words[..., None] >> shifts) & (2**self.bits - 1)
        centred = codes.view(len(codes), -1, self.group) - self.zero
        return (centred.to(self.scale.dtype) * self.scale).flatten(1)

    def forward(self, x):
        return x @ self.weight().T


def uses_packed_codes(model, *inputs):
    explained = fusile.explain(model, *inputs, options=FREEZING)
    return any("QuantisedProduct" in (step.source or "") for step in explained.steps)


@pytest.fixture(params=["", "1"], ids=["usual", "miniature"])
def any_tuning(request, monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", request.param)


@pytest.mark.parametrize(
    ("bits", "group", "dtype"),
    [(4, 32, torch.float32), (8, 96, torch.float32), (4, 288, torch.bfloat16), (4, 16, torch.half)],
    ids=str,
)
def test_written_out_dequantisation_is_as_accurate_as_eager(bits, group, dtype, any_tuning):
    model = Dequantising(864, 75, bits, group, dtype)
    ours = frozen(model, dynamic=True)
    for rows in (2, 7, 13, 200):
        x = torch.randn(rows, 864).to(dtype)
        want = x.double() @ model.weight().double().T
        assert (ours(x) - want).norm() <= 2 * (model(x) - want).norm()
    assert uses_packed_codes(model, x) == (group % 32 == 0)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("codes", [torch.int8, torch.uint8], ids=str)
def test_quantised_activations_are_multiplied_as_bytes(bits, codes, any_tuning):
    layer, limits = Dequantising(2112, 75, bits, 64, torch.float32), torch.iinfo(codes)
    layer.words[:9] = -1  # the largest codes, so that the sums would saturate if they could

    def model(x, zero, scale):
        return layer((x.clamp(limits.min, limits.max).to(codes).float() - zero) * scale)

    ours = frozen(model, dynamic=True)
    for rows in (2, 5, 197):
        x = torch.randint(-300, 300, (rows, 2112))
        x[0], x[1] = -300, 300
        inputs = x, torch.randint(-9, 9, (rows, 1)).float(), torch.rand(rows, 1)
        want = model(*inputs)
        assert (ours(*inputs) - want).norm() <= 1e-5 * want.norm()
    explained = fusile.explain(model, *inputs, options=FREEZING)
    assert "row_zeros" in explained.steps[-1].source


@pytest.mark.parametrize(("bits", "dtype"), [(4, torch.float32), (8, torch.bfloat16)], ids=str)
@pytest.mark.parametrize("huge", [math.inf, 1e37])
def test_huge_activations_give_no_nan_of_their_own(bits, dtype, huge):
    model, x = Dequantising(128, 75, bits, 32, dtype), torch.randn(3, 128).to(dtype)
    x[0, 5], x[1, 127] = huge, -huge
    want = (x.double() @ model.weight().double().T).to(dtype)
    assert_same(frozen(model)(x), want)


def test_layers_that_differ_only_in_their_bits_keep_their_own_routines():
    codes = nn.Parameter(torch.randint(256, (256, 256), dtype=torch.uint8), False)
    scale = nn.Parameter(torch.rand(256, 1), False)

    def model(x):
        for largest in (127, 15):
            x = x @ ((codes & largest).float() * scale).T
        return x

    x = torch.rand(4, 256)
    assert uses_packed_codes(model, x)
    assert_close(frozen(model)(x), model(x))


def test_a_difference_that_wraps_is_no_zero_point():
    codes, zero = (nn.Parameter(torch.randint(256, (40, n)).byte(), False) for n in (64, 1))

    def model(x):
        return x @ ((codes - zero).float() * 0.01).T

    x = torch.randn(3, 64)
    assert_close(frozen(model)(x), model(x))


def test_an_int4_weight_out_of_range_is_refused():
    model = quantised("int4")
    model[0].weight.qdata[5, 7] = 8
    with pytest.raises(fusile.Error, match=r"outside \[-8, 7\]"):
        frozen(model)(torch.randn(3, 256))
