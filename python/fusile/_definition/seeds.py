"""Takes the seed and offset of a call's random ops from the generator of PyTorch or NumPy.

Each random op uses one offset. Seed and offset are 0-d int64 arrays, which kernels load, so that a
CUDA graph can be replayed with other values.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusile._definition import arrays

_WORD_LIMIT = 2**62
_PHILOX_STEP = 4  # a CUDA generator's offset counts values, of which Philox makes four at a time
_COUNTED_WORDS = 2**16  # of the CPU's generator. Listing them takes about a millisecond per seed.


def on_host(*numbers: int) -> list[NDArray[np.int64]]:
    """PyTorch's seeds and offsets are unsigned, so they are reinterpreted as int64."""
    return [np.array(number % 2**64, np.uint64).view(np.int64) for number in numbers]


def reserve(count: int, arguments: Sequence[Any], device: str | None) -> list[Any]:
    """A seed and the first of `count` offsets that no other call gets, for `Program`'s call."""
    ordinal = _gpu_of(arguments, device)
    if ordinal is not None:
        torch = arrays.import_torch("A call on a GPU")
        with torch.cuda.device(ordinal):
            return from_gpu(torch, torch.cuda.default_generators[ordinal], count)
    torch = arrays.loaded_torch()
    if torch is None or any(isinstance(value, np.ndarray) for value in arguments):
        return on_host(int(np.random.randint(_WORD_LIMIT, dtype=np.int64)), 0)
    return _from_cpu(torch, count)


def _gpu_of(arguments: Sequence[Any], device: str | None) -> int | None:
    """The GPU that the call runs on, or None. A missing GPU gives None; `Program` reports it."""
    first = next((value for value in arguments if arrays.any_on_gpu([value])), None)
    if first is not None:
        device = str(arrays.known(first).device)
    if device is None or not device.startswith("cuda"):
        return None
    cuda = arrays.import_torch("A call on a GPU").cuda
    if not cuda.is_available():
        return None
    current = cuda.current_device()  # this also creates the generators
    return ({f"cuda:{i}": i for i in range(cuda.device_count())} | {"cuda": current}).get(device)


def from_gpu(torch: Any, generator: Any, count: int) -> list[Any]:
    """Advances a CUDA generator as PyTorch's own kernels do."""
    if hasattr(generator, "philox_state"):
        seed, offset, within_graph = generator.philox_state(_PHILOX_STEP * count)
        if not torch.cuda.is_current_stream_capturing():
            return on_host(seed.item(), offset.item() % 2**64 // _PHILOX_STEP)
        # Both values are in device memory, and each replay of the graph refills them.
        return [seed[0].clone(), (offset[0] + within_graph.item()) // _PHILOX_STEP]

    # In older versions of PyTorch, only its own kernels can read a generator during capture.
    if torch.cuda.is_current_stream_capturing():
        return [torch.randint(_WORD_LIMIT, (), device=generator.device), *on_host(0)]
    offset = generator.get_offset()
    generator.set_offset(offset + _PHILOX_STEP * count)
    return on_host(generator.initial_seed(), offset // _PHILOX_STEP)


def _from_cpu(torch: Any, count: int) -> list[Any]:
    """Derives an offset from the CPU's generator, which does not keep one.

    One word is drawn for each op. The offset is the first word's position in the seed's sequence
    or, if the word is not near the start of that sequence, the word itself. Either way it depends
    only on the generator's state.
    """
    seed, word = torch.initial_seed(), _words(torch, count, None)[0]
    words, positions = _first_words(torch, seed)
    found = min(int(words.searchsorted(word)), len(words) - 1)
    return on_host(seed, int(positions[found] if words[found] == word else word))


def _words(torch: Any, count: int, generator: Any) -> NDArray[np.int64]:
    words = torch.randint(_WORD_LIMIT, (count,), generator=generator, device="cpu")
    return np.asarray(words.numpy(), np.int64)


@functools.lru_cache(maxsize=4)
def _first_words(torch: Any, seed: int) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The first words of the seed's sequence, sorted, and the position of each."""
    words = _words(torch, _COUNTED_WORDS, torch.Generator("cpu").manual_seed(seed))
    positions = words.argsort()
    return words[positions], positions
