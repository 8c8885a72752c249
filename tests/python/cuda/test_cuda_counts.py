"""What the workloads' kernels do, by the simulator's counts and the assembler's report."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import sass
import simulator
import torch

import fusile
from benchmarks import contenders
from benchmarks.definitions import PROGRAMS
from benchmarks.tensors import check, to_torch
from benchmarks.workloads import WORKLOADS
from fusile import FusionDefinition

pytestmark = [
    pytest.mark.parametrize("target", ["cuda-sim"], indirect=True),
    pytest.mark.usefixtures("target"),
]

# For each workload: the row count, the launches, and which of its arguments are large.
REDUCED = {
    "rope": (64, 1, [0]),
    "split_qkv": (8, 1, [0]),
    "softmax": (3, 1, [0]),
    "cast_transpose": (128, 1, [0, 1]),
    "rope_llama": (12, 1, [0, 1]),
    "add_rms_norm": (8, 1, [0, 1]),
    "layer_norm": (32, 1, [0]),
    "layer_norm_backward": (64, 2, [0, 1]),
    "swiglu": (4, 1, [0]),
    "causal_softmax": (513, 1, [0]),
    "cross_entropy": (2, 2, [0]),
    "column_sum": (1024, 2, [0]),
    "group_norm_silu": (1, 1, [0]),
}


def reduced(name):
    function, arguments = WORKLOADS[name](REDUCED[name][0])
    if name == "causal_softmax":  # the rows must stay long, so it has fewer heads instead
        arguments = (arguments[0][:1, :2].clone(),)
    return function, arguments


def count(call, watched):
    library = simulator.library()
    library.fusile_sim_watch(ctypes.c_void_p(watched.data_ptr()), ctypes.c_size_t(watched.nbytes))
    library.fusile_sim_reset_counters()
    results = call()
    return SimpleNamespace(results=results, **simulator.read_counters())


def check_counts(name, dynamic, fixed, large, expected, launches=1):
    for tensor in large:
        counts = count(dynamic, tensor)
        assert counts.watched_bytes_loaded == pytest.approx(tensor.nbytes, rel=1e-3)
    check(name, counts.results, expected)
    assert counts.launches == launches
    least = counts.least_load_sectors + counts.least_store_sectors
    sectors = (counts.load_sectors + counts.store_sectors) / least
    assert sectors <= 1.1
    assert counts.bank_conflicts == 0
    ratio = counts.warp_instructions / count(fixed, large[0]).warp_instructions
    print(f"\n{name}: {sectors:.2f} times the least sectors, {ratio:.2f} times the instructions")
    assert ratio <= 1.1


def assert_assembled(source, architecture):
    """Each kernel's source starts with what ptxas said of it."""
    reports = [line for line in source.splitlines() if line.startswith("// sm_")]
    assert len(reports) == source.count("__global__") > 0
    for report in reports:
        assert report.startswith(f"// sm_{architecture}")
        assert " 0 bytes spill stores, 0 bytes spill loads" in report


@pytest.mark.parametrize("name", REDUCED)
def test_workloads(name):
    function, arguments = reduced(name)
    _, launches, large = REDUCED[name]
    dynamic = contenders.fusile_compiled(function, arguments)
    fixed = contenders.fusile_compiled(function, arguments, dynamic=False)
    large = [arguments[i] for i in large]
    check_counts(name, dynamic, fixed, large, function(*arguments), launches)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rope", {"n": 64}),
        ("rope_padded", {"n": 64}),
        ("rope_padded_literal", {"n": 64}),
        ("rope", {"n": 8, "head": 256}),
        ("rope_padded", {"n": 8, "head": 256}),
        ("split_qkv", {"n": 8}),
        ("softmax", {"n": 3}),
        ("cast_transpose", {"n": 128}),
    ],
)
def test_definitions(name, options):
    fusile.FusionCache.reset()  # so that no extent has been seen to change
    program = PROGRAMS[name](**options)
    # PyTorch's memory starts at a sector, as a GPU's does. NumPy's need not.
    inputs = [to_torch(array).clone() for array in program.arrays()]
    dynamic, fixed = (
        functools.partial(program.define(fixed=fixed).execute, inputs) for fixed in (False, True)
    )
    check_counts(name, dynamic, fixed, inputs[:1], program.reference(*program.arrays()))
    assert_assembled(program.define().fec.get_cuda_kernel(inputs), 90)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "cross_entropy" else pytest.mark.slow) for n in REDUCED],
)
def test_machine_code(name):
    """Of the kernel that does the work, at fixed shapes. The simulator runs PTX, so what it counts
    is scaled by the ratio of the two listings' lengths."""
    function, arguments = reduced(name)
    with contextlib.redirect_stdout(None):
        report = fusile.explain(function, *arguments, source=False, dynamic=False)
    kernel = sass.assemble(report.kernels[0].source)
    counts = count(contenders.fusile_compiled(function, arguments, dynamic=False), arguments[0])
    results = counts.results if isinstance(counts.results, tuple) else [counts.results]
    executed = 32 * counts.warp_instructions * kernel.sass_instructions / kernel.ptx_instructions
    per_byte = executed / sum(x.nbytes for x in [*arguments, *results])
    print(f"\n{name}: {per_byte:.1f} SASS instructions per byte", end=", ")
    print(f"{kernel.registers} registers, occupancy {kernel.occupancy:.0%}")
    # An H100 issues 128 threads' instructions in each clock of each of 132 multiprocessors, at
    # 1.98 GHz, while its memory moves 3.35 TB/s.
    assert per_byte < 128 * 132 * 1.98e9 / 3.35e12
    assert kernel.blocks >= 2


@pytest.mark.parametrize(
    ("name", "head"),
    [
        pytest.param(name, head, marks=() if head == 256 else pytest.mark.slow)
        for name in ("rope", "rope_padded")
        for head in (32, 64, 80, 96, 128, 256)
    ],
)
def test_a_head_size_that_has_changed(name, head):
    assert cost_of_symbolic_extents(name, n=16, head=head) <= 1.25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n", "limit"), [("softmax", 3, 1.1), ("cast_transpose", 128, 1.2)]
)
def test_an_innermost_extent_that_has_changed(name, n, limit):
    assert cost_of_symbolic_extents(name, n=n) <= limit


def cost_of_symbolic_extents(name, **options):
    """The instructions executed once the innermost extents have changed, over those if fixed."""
    fusile.FusionCache.reset()
    program = PROGRAMS[name](**options)
    inputs = [to_torch(array).clone() for array in program.arrays()]
    dynamic = program.define()
    dynamic.execute([torch.cat([x, x[..., :2]], -1) if x.ndim else x for x in inputs])
    counts = count(lambda: dynamic.execute(inputs), inputs[0])
    check(name, counts.results, program.reference(*program.arrays()))
    fixed = count(lambda: program.define(fixed=True).execute(inputs), inputs[0])
    ratio = counts.warp_instructions / fixed.warp_instructions
    print(f"\n{name} {options}: {ratio:.2f} times the instructions")
    return ratio


def test_transposes_share_a_barrier_and_move_whole_words():
    def counts_for(tensors):
        with FusionDefinition() as fd:
            for x in tensors:
                turned = fd.ops.permute(fd.from_pytorch(x, static_sizes=True), [1, 0])
                fd.add_output(fd.ops.stride_order(turned, [1, 0]))
        return count(lambda: fd.execute(tensors), tensors[0])

    x = torch.randint(256, (256, 192), dtype=torch.uint8)
    one, two = counts_for([x]), counts_for([x, x + 1])
    assert one.barriers == two.barriers == x.numel() // (64 * 128)
    assert one.bank_conflicts == two.bank_conflicts == 0
    # A warp puts 32 words in at a time, and takes 32 vectors of 16 bytes out.
    assert one.shared_requests == x.nbytes // 128 + x.nbytes // 512


@pytest.mark.parametrize("length", [40, 1000, 4099, 16384, 50001])
def test_a_row_of_changing_length_is_read_once(length):
    execute = PROGRAMS["softmax"]().define().execute
    for extent in (8, 15, length):
        x = torch.randn(1, 1, 3, extent).bfloat16()
        counts = count(functools.partial(execute, [x]), x)
    check("softmax", counts.results, x.softmax(-1))
    assert counts.watched_bytes_loaded == x.nbytes


@pytest.mark.parametrize("name", ["rope", "split_qkv", "softmax", "cast_transpose"])
def test_few_kernels_serve_every_row_count(name):
    fusile.FusionCache.reset()
    definition, sources = PROGRAMS[name]().define(), set()
    dtypes = [to_torch(array).dtype for array in PROGRAMS[name](1).arrays()]
    for n in range(1, 201):
        shapes = [i.shape for i in PROGRAMS[name](n).inputs]
        inputs = [torch.empty(s, dtype=dtype) for s, dtype in zip(shapes, dtypes, strict=True)]
        if not definition.fec.is_compiled(inputs):
            definition.execute(inputs)
            sources.add(definition.fec.get_cuda_kernel(inputs))
    assert len(sources) <= 4


@pytest.mark.parametrize("architecture", [80, pytest.param(90, marks=pytest.mark.slow)])
def test_workloads_assemble_without_spills(architecture):
    """In a process of its own, as a device's architecture is read once."""
    settings = {"FUSILE_SIM_ARCH": str(architecture), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, str(architecture)]
    subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    for name in REDUCED:
        function, arguments = reduced(name)
        report = fusile.explain(function, *arguments, source=False, dynamic=True)
        assert_assembled("\n".join(step.source for step in report.kernels), sys.argv[1])
