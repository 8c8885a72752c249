"""Writes a definition as a function, and a call of it as a script."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._definition import arrays
from fusile._definition.recording import spell

# Integer tensors of up to this many elements are written out in full, since they may be offsets or
# indices whose order matters.
_MAX_LISTED = 64
_ALIGNMENT = 16  # plans depend on an address modulo this


def function_source(body: str, id: int) -> str:
    """The function has a name for each of nvFuser's dialects."""
    if all(line.startswith("#") for line in body.splitlines()):
        body = "pass"
    return (
        "from fusile import DataType, FusionDefinition\n"
        f"def nvfuser_fusion_id{id}(fd: FusionDefinition) -> None:\n"
        f"{textwrap.indent(body, '    ')}\n"
        f"nvfuser_fusion = nvfuser_fusion_id{id}\n"
    )


def _storage(host: Any, strides: list[int], offset: int, in_torch: bool) -> str:
    """Source for the storage behind a view: random elements in the same range as `host`'s."""
    count = (
        offset
        + 1
        + sum(max(n - 1, 0) * max(s, 0) for n, s in zip(host.shape, strides, strict=True))
    )
    if host.dtype.kind == "c":
        if in_torch:
            return f"torch.randn({count}, dtype=torch.{host.dtype})"
        return f"random.standard_normal({2 * count}).view(complex)"
    if host.dtype.kind not in "biu":
        return f"torch.randn({count})" if in_torch else f"random.standard_normal({count})"
    if count <= _MAX_LISTED:
        storage = np.zeros(count, host.dtype)
        steps = [stride * host.itemsize for stride in strides]
        np.lib.stride_tricks.as_strided(storage[offset:], host.shape, steps)[...] = host
        if in_torch:
            return f"torch.tensor({storage.tolist()}, dtype=torch.{host.dtype})"
        return f"np.array({storage.tolist()}, {host.dtype.name!r})"
    low, high = (
        (min(int(bound), 2**63 - 2) for bound in (host.min(), host.max())) if host.size else (0, 0)
    )
    return f"{'torch.randint' if in_torch else 'random.integers'}({low}, {high + 1}, [{count}])"


def _array_source(array: Any) -> str:
    """An array of the same library, device, type, shape, strides and alignment."""
    in_torch, host, strides = (
        arrays.is_torch(array),
        arrays.to_numpy(array),
        arrays.strides_of(array),
    )
    shape, width = list(host.shape), host.itemsize
    below = sum(max(n - 1, 0) * max(-s, 0) for n, s in zip(shape, strides, strict=True))
    address = array.data_ptr() if in_torch else array.ctypes.data
    offset = below + (address - below * width) % _ALIGNMENT // width
    storage = _storage(host, strides, offset, in_torch)
    if in_torch:
        placed = f"{storage}.to({str(array.device)!r}, {array.dtype})"
        return f"{placed}.as_strided({shape}, {strides}, {offset})"
    steps = [stride * width for stride in strides]
    name = host.dtype.name
    return f"np.ndarray({shape}, {name!r}, {storage}.astype({name!r}), {offset * width}, {steps})"


def _input_source(value: Any) -> str:
    if arrays.is_array(value):
        return _array_source(arrays.known(value))
    return spell(np.asarray(value).tolist())


def script(function: str, inputs: Sequence[Any] | None, device: object = None) -> str:
    """A script that defines the fusion and, given `inputs`, executes it on similar ones."""
    lines = [function, "with FusionDefinition() as fd:", "    nvfuser_fusion(fd)", ""]
    if inputs is None:
        return "\n".join(lines)
    given = [arrays.known(value) for value in inputs if arrays.is_array(value)]
    if any(map(arrays.is_torch, given)):
        lines = ["import torch", *lines, "torch.manual_seed(0)"]
    if not all(map(arrays.is_torch, given)):
        lines = [
            "import ml_dtypes",
            "import numpy as np",
            *lines,
            "random = np.random.default_rng(0)",
        ]
    lines += ["inputs = [", *(f"    {_input_source(value)}," for value in inputs), "]"]
    place = "" if device is None else f", device={device if type(device) is int else str(device)!r}"
    return "\n".join([*lines, f"outputs = fd.execute(inputs{place})", ""])
