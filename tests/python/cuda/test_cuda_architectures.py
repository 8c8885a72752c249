"""Products on every supported GPU: right, on tensor cores, and with no register spilled."""

from pathlib import Path

import pytest
from processes import finish, start

SCRIPT = f"""
sys.path.append({str(Path(__file__).parents[3])!r})
import architectures
"""


def runs_on(architecture, statement):
    # In miniature, small products get the tiles of large ones.
    settings = {"FUSILE_TARGET": "cuda-sim", "FUSILE_TEST_MINIATURE": 1}
    printed = finish(start(SCRIPT + statement, FUSILE_SIM_ARCH=architecture, **settings))
    return f"sm_{architecture}" in printed.splitlines()[-1]


@pytest.mark.parametrize(
    "architecture",
    [80, *(pytest.param(number, marks=pytest.mark.thorough) for number in (86, 89, 90, 100, 120))],
)
def test_each_kind_of_product(architecture):
    assert runs_on(architecture, "print(*architectures.check_all())")


@pytest.mark.thorough
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    "names",
    [
        ["attention", "causal_attention", "windowed_attention", "decode_attention"],
        ["residual_convolution", "inverted_bottleneck"],
    ],
    ids=["attention", "convolutions"],
)
def test_the_benchmarks_programs(architecture, names):
    assert runs_on(architecture, f"print(*map(architectures.check_benchmark, {names}))")
