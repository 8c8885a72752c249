"""Describes a GPU in nvFuser's terms."""

import ctypes
from typing import Any

from fusile._core import Error

# The driver's CUdevice_attribute for each. PyTorch does not report them all.
_ATTRIBUTES = {
    "gpu_max_threads_per_block": 1,
    "gpu_smem_bytes_per_block": 8,
    "gpu_regs_per_block": 12,
    "gpu_clock_rate_khz": 13,
    "gpu_mem_clock_khz": 36,
    "gpu_mem_bus_width": 37,  # in bits
    "gpu_l2_bytes": 38,
    "gpu_max_threads_per_sm": 39,
}


def _ask_driver(attribute: int, ordinal: int) -> int:
    driver, device, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    status = driver.cuDeviceGet(ctypes.pointer(device), ordinal)
    status = status or driver.cuDeviceGetAttribute(ctypes.pointer(value), attribute, device)
    if status:
        raise Error(f"the driver gave error {status} for attribute {attribute} of GPU {ordinal}.")
    return value.value


def current_properties() -> dict[str, Any] | None:
    """The properties of PyTorch's current GPU, or None if there is no GPU."""
    try:
        import torch
    except ImportError:
        return None
    if not torch.cuda.is_available():
        return None
    ordinal = torch.cuda.current_device()  # which also starts the driver
    known = torch.cuda.get_device_properties(ordinal)
    asked = {key: _ask_driver(attribute, ordinal) for key, attribute in _ATTRIBUTES.items()}
    transfers_per_second = 2 * 1000 * asked["gpu_mem_clock_khz"]  # one on each edge of the clock
    return {
        "gpu_name": known.name,
        "gpu_compute_capability_major": known.major,
        "gpu_compute_capability_minor": known.minor,
        "gpu_gmem_bytes": known.total_memory,
        "gpu_sm_count": known.multi_processor_count,
        **asked,
        "gpu_peak_bandwidth_gbps": transfers_per_second * asked["gpu_mem_bus_width"] / 8 / 1e9,
    }
