"""The values that arithmetic and conversions most often get wrong, by the preludes' type names."""

import math

import numpy as np
import torch

INTEGERS = {
    f"{s[0]}{n}": getattr(torch, f"{s}{n}") for s in ("int", "uint") for n in (8, 16, 32, 64)
}
FLOATS = {"f32": torch.float32, "f64": torch.float64}
NARROW = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
}
TYPES = {"bool": torch.bool} | INTEGERS | FLOATS | NARROW
NAMES = {dtype: name for name, dtype in TYPES.items()}


def bits(x):
    return x.view(INTEGERS[f"i{8 * x.itemsize}"])


def identical(a, b):
    """Equal bits, or both NaN."""
    same = bits(a) == bits(b)
    return same | (a.float().isnan() & b.float().isnan()) if a.is_floating_point() else same


def awkward(name):
    """64 values of a type, among them its extremes."""
    if name == "bool":
        return torch.arange(64) % 3 == 1
    if name in INTEGERS:
        top = 2 ** (8 * TYPES[name].itemsize - 1)
        values = [*range(-3, 10), 15, 16, 31, 32, 63, 64, 100, 257]
        values += [top - 1, -top, 1 - top, 2**24 + 1]
        values += np.random.default_rng(0).integers(-top, top, 64 - len(values)).tolist()
        return torch.tensor(values).to(TYPES[name])
    values = [0, 0.5, 1, 1.5, 2.5, 0.49999997, 127.9, 128, 255.5, 256, 300.7, 40000.5, 70000]
    values += [2**23 + 1]
    values += [2**31, 2**31 - 128, 3e9, 2**32 + 2**9, 2**52 + 1, 2**63, 1e19, 3e38, 1e300, 1e-40]
    values += [1e-310, 1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 0.1, 7, 1 / 3, math.inf, math.nan]
    magnitudes = torch.tensor(values, dtype=torch.float64)
    return torch.cat([magnitudes, -magnitudes]).to(TYPES[name])


def every_value(name):
    size = TYPES[name].itemsize
    return torch.arange(256**size).to(INTEGERS[f"i{8 * size}"]).view(TYPES[name])


def rounding_boundaries(name):
    """Each value of a narrow float and each midpoint, with their float32 neighbours."""
    values = every_value(name).double()
    values = values[values.isfinite() & (values >= 0)].unique()
    values = torch.cat([values, (2 * values[-1] - values[-2])[None]])
    points = torch.cat([values, (values[1:] + values[:-1]) / 2, awkward("f64")]).float()
    near = torch.cat([bits(points) + step for step in (-1, 0, 1)]).view(torch.float32)
    # Rounding must turn none of these into infinity or zero.
    nans = torch.tensor([0x7F800001, 0x7F808000, 0x7FBFFFFF, 0x7FFF8000, 0x7FFFFFFF]).int()
    near = torch.cat([near, nans.view(torch.float32)])
    both = torch.cat([near, -near])
    return torch.cat([both, torch.zeros(-len(both) % 64)])


def to_narrow(x, dtype):
    """PyTorch's conversion. Its older versions make NaN of what is too large for e4m3."""
    return (x.clamp(-448, 448) if dtype == torch.float8_e4m3fn else x).to(dtype)
