"""Memory is reused, bounded and given back, and outputs are ordinary arrays all the same."""

import copy
import io
import os
import resource

import numpy as np
import pytest
import torch
from processes import run, scaling

import fusile
from fusile._core import Builder, DType, Op, Program

ELEMENTS = 1_000_003  # enough for an output to come from the pool

unsanitized = pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ, reason="AddressSanitizer keeps freed memory"
)


@pytest.fixture(scope="module")
def double():
    program = scaling()
    return lambda x: program([x])[0]


def test_a_large_tensor_is_an_ordinary_one(double):
    x = torch.randn(ELEMENTS)
    y = double(x)
    assert (y._base, y._version, y.storage_offset()) == (None, 0, 0)
    assert y.untyped_storage().nbytes() == y.nbytes

    saved = io.BytesIO()
    torch.save(y, saved)
    lazy = y._lazy_clone()
    lazy += 1
    assert torch.equal(lazy, 2 * x + 1)
    for same in [
        torch.load(io.BytesIO(saved.getvalue())),
        copy.deepcopy(y),
        y.resize_(2 * ELEMENTS)[:ELEMENTS],
        double(x).share_memory_(),
        torch.from_numpy(double(x).numpy()),
    ]:
        double(-x)
        assert torch.equal(same, 2 * x)

    y.untyped_storage().resize_(0)
    with torch.inference_mode():
        assert double(x).is_inference()
    assert not double(x).is_inference()


def test_a_large_array_is_an_ordinary_one(double):
    x = np.arange(ELEMENTS, dtype=np.float32)
    y = double(x)
    assert y.flags.owndata
    y.resize(3 * ELEMENTS, refcheck=False)
    assert np.array_equal(y, np.pad(2 * x, (0, 2 * ELEMENTS)))
    y.resize(5, refcheck=False)
    assert y.tolist() == [0, 2, 4, 6, 8]

    pooled = fusile.stats()["pooled_bytes"]
    np.empty(ELEMENTS)
    assert fusile.stats()["pooled_bytes"] == pooled, "NumPy's own arrays stay out of the pool"


@pytest.mark.parametrize("ones", [torch.ones, lambda n: np.ones(n, np.float32)])
def test_an_output_is_reused_when_its_last_view_dies_even_at_another_size(double, ones):
    x = ones(ELEMENTS)
    view = double(x)[5:]
    other = double(3 * x)
    assert (view == 2).all()

    before = fusile.stats()["pooled_bytes"]
    del view
    freed = fusile.stats()["pooled_bytes"]
    if before == freed and ones is torch.ones and torch.__version__ >= "2.17":
        pytest.skip("outputs are not pooled with this release of PyTorch")
    again = double(x[:-100])
    assert freed - fusile.stats()["pooled_bytes"] >= again.nbytes
    assert (other == 6).all()


def test_an_update_of_a_lazy_clone_leaves_its_source_alone():
    b = Builder()
    x = b.input(DType.F32, [None])
    b.update(x, b.map(Op.Add, [x, x]))
    source = torch.ones(10)
    clone = source._lazy_clone()
    Program(b)([clone])
    assert (source.tolist(), clone.tolist()) == ([1] * 10, [2] * 10)


def test_the_pool_has_a_cap():
    script = """
        program = scaling()
        for size in range(300_000, 6_000_000, 300_000):
            check_scaling(size=size, program=program)
            print(fusile.stats()["pooled_bytes"])
    """
    assert 8 << 20 < max(map(int, run(script, FUSILE_POOL_MB=16).split())) <= 16 << 20
    assert set(run(script, FUSILE_POOL_MB=0).split()) == {"0"}


def test_idle_blocks_give_way_to_blocks_of_other_sizes():
    script = """
        program, x = scaling(), np.ones(8 << 20, np.float32)
        for size in np.random.default_rng(0).integers(1 << 20, 8 << 20, 30):
            outputs = [program([x[:size]])[0] for _ in range(3)]
            assert all((y == 2).all() for y in outputs)
            del outputs
            print(fusile.stats()["pooled_bytes"])
    """
    most_in_use = 3 * (32 << 20)
    assert most_in_use / 2 < max(map(int, run(script).split())) < 1.1 * most_in_use


@pytest.mark.parametrize("is_output", [True, False])
@pytest.mark.parametrize("in_torch", [True, False])
def test_running_out_of_memory_raises(is_output, in_torch):
    b = Builder()
    value = b.copy(b.iota(b.integer_input()), boundary=True)
    b.output(value if is_output else b.reduce(Op.Add, value, [0]))
    program = Program(b, torch=in_torch)
    with pytest.raises((MemoryError, RuntimeError), match="allocate"):
        program([1 << 55])
    with pytest.raises(fusile.Error, match="no memory can hold"):
        program([1 << 62])
    assert program([4])[0].sum() == 6


@unsanitized
@pytest.mark.parametrize("library", [torch, np])
def test_a_million_calls_over_changing_shapes_leave_memory_flat(library):
    program = scaling(rank=2)
    whole = library.ones((40, 25 * 40), dtype=library.float32)
    inputs = [[whole[:rows, :columns]] for rows in range(40) for columns in range(25)]

    def resident_after(rounds):
        for _ in range(rounds):
            for arguments in inputs:
                program(arguments)
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize()

    start = resident_after(5)
    assert resident_after(1000) - start < 1 << 20
