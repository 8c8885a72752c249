"""The kinds of fault that users report against fusing compilers."""

import pytest
from fault_cases import CASES
from torch_checks import check


@pytest.mark.parametrize("case", CASES)
def test_case_matches_eager(case, target):
    function, calls = CASES[case]()
    check(function, *calls, device=target.device)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_case_matches_eager_with_every_extent_symbolic(case, target):
    function, calls = CASES[case]()
    check(function, *calls, device=target.device, dynamic=True)
