"""Each device that the simulator presents has its own limits, and its own instructions."""

import numpy as np
import pytest
from simulator import Fault, Module, aligned, attribute, device, to_ptx

SHARED_KILOBYTES = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
TARGETS = ["80", "86", "89", "90", "90a", "100", "100a", "120", "120a"]


def module_of(target, instruction=""):
    registers = ".reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 l;"
    return Module(f".target sm_{target}\n.entry f() {{ {registers}\n{instruction}; }}")


@pytest.mark.parametrize(("capability", "kilobytes"), SHARED_KILOBYTES.items())
def test_limit_on_shared_memory(capability, kilobytes):
    limit = kilobytes * 1024
    with device(capability):
        assert [attribute(number) for number in (75, 76, 97)] == [*divmod(capability, 10), limit]
        module = module_of(80)
        module.allow_shared("f", limit)
        with pytest.raises(Fault, match=f"the limit is {limit}"):
            module.allow_shared("f", limit + 1)


def test_unknown_device():
    with pytest.raises(Fault, match="cannot simulate compute capability 75"), device(75):
        pass


@pytest.mark.parametrize(("arch", "capability"), [("89", 86), ("90a", 100), ("100f", 120)])
def test_ptx_for_another_device(arch, capability):
    with device(capability), pytest.raises(Fault, match=f"cannot run on an sm_{capability} device"):
        module_of(arch)


def since(target):
    return TARGETS[TARGETS.index(target) :]


@pytest.mark.parametrize(
    ("instruction", "targets"),
    [
        (
            "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32"
            " {r, r, r, r}, {r, r, r, r}, {r, r}, {r, r, r, r}",
            since("89"),
        ),
        ("cvt.rn.satfinite.e4m3x2.f32 h, r, r", since("89")),
        ("cvt.rn.bf16.f64 h, l", since("90")),
        ("elect.sync _|p, -1", since("90")),
        ("stmatrix.sync.aligned.m8n8.x1.shared.b16 [r], {r}", since("90")),
        ("mbarrier.try_wait.parity.shared.b64 p, [r], 0", since("90")),
        ("fence.proxy.async", since("90")),
        ("fence.acq_rel.cluster", since("90")),
        ("ld.shared::cluster.b32 r, [r]", since("90")),
        ("cp.async.bulk.commit_group", since("90")),
        ("wgmma.fence.sync.aligned", ["90a"]),
        ("setmaxnreg.dec.sync.aligned.u32 40", ["90a", "100a", "120a"]),
        ("fma.rn.f32x2 l, l, l, l", since("100")),
        ("ld.global.v4.b64 {l, l, l, l}, [l]", since("100")),
    ],
)
def test_targets_of_an_instruction(instruction, targets):
    for target in TARGETS:
        with device(int(target.removesuffix("a"))):
            if target in targets:
                module_of(target, instruction)
                continue
            with pytest.raises(Fault, match=f"kernel f, PTX line 3: .* the target is sm_{target}$"):
                module_of(target, instruction)


SOURCE = r"""
struct alignas(32) Eight { float v[8]; };
KERNEL arithmetic(const Eight* __restrict__ x, Eight* y, float2* pairs) {
  Eight e = x[threadIdx.x];
  for (float& v : e.v) v = fmaf(v, v, (int)v) * 0.5f + fmaxf(fmaxf(v, 1), -v);
  y[threadIdx.x] = e;
  float2& p = pairs[threadIdx.x];
#if __CUDA_ARCH__ >= 1000
  asm("{.reg .b64 t; mul.rn.f32x2 t, %0, %0; fma.rn.f32x2 t, t, %0, t; sub.f32x2 %0, t, %0;"
      "add.rz.ftz.f32x2 %0, %0, %0;}" : "+l"((long long&)p));
#else
  for (float* v = &p.x; v <= &p.y; ++v) *v = 2 * (*v * *v * (*v + 1) - *v);
#endif
}
"""


@pytest.mark.parametrize("capability", [86, 89, 100, 120])
def test_what_nvrtc_emits(capability):
    x = aligned(np.arange(-128, 128, dtype=np.float32) / 4)
    y, p = aligned(x), x[:64]
    pairs = aligned(p)
    with device(capability):
        counts = Module(to_ptx(SOURCE, capability)).run("arithmetic", x, y, pairs)
    np.testing.assert_array_equal(y, (x * x + np.trunc(x)) / 2 + np.maximum(abs(x), 1))
    np.testing.assert_array_equal(pairs, 2 * (p * p * (p + 1) - p))
    assert counts["bytes_loaded"] == counts["bytes_stored"] == x.nbytes + pairs.nbytes
