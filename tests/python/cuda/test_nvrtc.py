"""The oldest NVRTC that Fusile supports. The other tests use PyTorch's, which is newer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from processes import run

TESTS = Path(__file__).parents[1]
NVRTC_12 = os.environ.get("FUSILE_TEST_NVRTC")

# These check their results, and that ptxas reports no spills and no serialised wgmma.
SAMPLE = {
    "products/test_matmul_hopper.py": [
        "test_layouts_ragged_with_more_tiles_than_blocks[tn-cuda-sim]",
        "test_other_tilings",
        "test_blocks_and_consumers_that_work_together",
        "test_float8_from_a_cast_and_transpose",
        "test_results_of_each_width",
        "test_linear_gelu_with_a_residual_fits_the_largest_tile",
    ],
    "cuda/test_cuda_schedules.py": [
        "test_rows_and_columns_at_once",
        "test_sums",
        "test_scans",
        "test_transposes",
        "test_vectors_never_straddle_an_edge",
    ],
}


@pytest.mark.skipif(not NVRTC_12, reason="scripts/test sets FUSILE_TEST_NVRTC to an NVRTC 12")
def test_each_schedule_with_nvrtc_12():
    tests = [f"{TESTS / file}::{name}" for file, names in SAMPLE.items() for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cuda-sim"]
    subprocess.run([*command, *tests], env=os.environ | {"FUSILE_NVRTC": NVRTC_12}, check=True)


def test_no_other_nvrtc_stands_in_for_the_chosen_one(tmp_path):
    script = """
        try:
            check_scaling()
        except fusile.Error as error:
            print(error)
    """
    missing = tmp_path / "libnvrtc.so.12"
    complaint = run(script, FUSILE_TARGET="cuda-sim", FUSILE_NVRTC=missing)
    assert "cannot load NVRTC" in complaint
    assert str(missing) in complaint
