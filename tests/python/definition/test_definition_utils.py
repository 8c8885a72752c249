"""The helpers of `pytorch_utils` that concern a GPU."""

import os
import subprocess
import sys
import weakref
from types import SimpleNamespace

import pytest
import torch
from conftest import has_gpu

from fusile import pytorch_utils


def test_the_helpers_need_neither_pytorch_to_import_nor_a_gpu():
    script = """
import sys
from fusile import Error
from fusile.pytorch_utils import get_device_properties, retry_on_oom_or_skip_test
retry_on_oom_or_skip_test(print)
assert "torch" not in sys.modules
from fusile.pytorch_utils import DEVICE_PROPERTIES
assert DEVICE_PROPERTIES is None
try:
    get_device_properties()
except Error as error:
    print(error)
"""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert "there is no GPU" in said


def test_device_properties_from_a_mock_driver(monkeypatch):
    def get_attribute(value, attribute, device):
        value[0] = {12: 65536, 36: 2_619_000, 37: 5120}.get(attribute, 1)
        return 0

    driver = SimpleNamespace(cuDeviceGet=lambda *_: 0, cuDeviceGetAttribute=get_attribute)
    known = SimpleNamespace(name="H", major=9, minor=0, total_memory=8, multi_processor_count=132)
    monkeypatch.setattr("ctypes.CDLL", lambda _: driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: known)
    properties = pytorch_utils.get_device_properties()
    assert (properties["gpu_sm_count"], properties["gpu_regs_per_block"]) == (132, 65536)
    assert properties["gpu_peak_bandwidth_gbps"] == pytest.approx(3352.32)


@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_device_properties_agree_with_pytorch(target):
    properties, known = pytorch_utils.DEVICE_PROPERTIES, torch.cuda.get_device_properties()
    assert properties == pytorch_utils.get_device_properties()
    assert properties["gpu_l2_bytes"] == known.L2_cache_size
    assert properties["gpu_max_threads_per_sm"] == known.max_threads_per_multi_processor


def test_a_test_that_runs_out_of_memory_is_retried_and_then_skipped():
    tries = []

    @pytorch_utils.retry_on_oom_or_skip_test
    def greedy(failures, error=torch.OutOfMemoryError):
        assert all(earlier() is None for earlier in tries)
        tensor = torch.ones(1)
        tries.append(weakref.ref(tensor))
        if len(tries) <= failures:
            raise error("no room")
        return len(tries)

    assert (greedy(1), greedy.__name__) == (2, "greedy")
    tries.clear()
    with pytest.raises(pytest.skip.Exception, match="no room"):
        greedy(2)
    tries.clear()
    with pytest.raises(KeyError):
        greedy(1, KeyError)
