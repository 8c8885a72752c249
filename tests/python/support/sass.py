"""What ptxas makes of a generated kernel for an H100. It needs only NVRTC, and no disassembler."""

import ctypes
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simulator

PRELUDE = Path(__file__).parents[3] / "src/cuda/prelude"
# As src/cuda/nvrtc.cpp has them, less those that only save time.
OPTIONS = [
    "--gpu-architecture=sm_90",
    "--std=c++17",
    "--fmad=false",
    "--device-as-default-execution-space",
    "--ptxas-options=--verbose",
    f"--include-path={PRELUDE}",
]


@dataclass(frozen=True)
class Assembled:
    ptx_instructions: int
    sass_instructions: int
    registers: int
    threads: int
    shared_bytes: int

    @property
    def blocks(self):
        """How many fit on a multiprocessor at once.

        Each of its four partitions has 16,384 registers, which warps take 256 at a time. It has
        228 KB of shared memory, of which a block takes 1 KB more than it asks for.
        """
        warps = 4 * min(16, 16384 // round_up(32 * self.registers, 256))
        by_memory = 228 * 1024 // round_up(self.shared_bytes + 1024, 128)
        return min(32, warps // (self.threads // 32), by_memory)

    @property
    def occupancy(self):
        return self.blocks * self.threads / 2048


def round_up(number, unit):
    return -(-number // unit) * unit


def compile_products(source, *products):
    nvrtc, program, size = simulator.nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    headers = "".join(f'#include "{name}.cuh"\n' for name in ("indices", "memory", "team"))
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), (headers + source).encode(), b"k.cu", 0, None, None
    )
    options = (ctypes.c_char_p * len(OPTIONS))(*map(str.encode, OPTIONS))
    failed = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options)
    results = []
    for product in ["ProgramLog"] if failed else products:
        nvrtc[f"nvrtcGet{product}Size"](program, ctypes.byref(size))
        results.append(ctypes.create_string_buffer(size.value))
        nvrtc[f"nvrtcGet{product}"](program, results[-1])
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, results[0].value.decode()
    return [result.raw for result in results]


def machine_code(cubin):
    """The one executable section of an ELF file."""
    [table] = struct.unpack_from("<Q", cubin, 0x28)
    size, count = struct.unpack_from("<HH", cubin, 0x3A)
    sections = [struct.unpack_from("<8xQ8xQQ", cubin, table + i * size) for i in range(count)]
    [code] = [cubin[start : start + length] for flags, start, length in sections if flags & 4]
    return code


def assemble(source):
    """`source` is one kernel's, at fixed shapes and with no matrix product."""
    ptx, cubin = compile_products(source, "PTX", "CUBIN")
    # An instruction has 16 bytes, and its lowest 12 bits say what it is. NOPs pad the section.
    opcodes = np.frombuffer(machine_code(cubin), "<u2")[::8] & 0xFFF
    [registers] = re.findall(r"Used (\d+) registers", source)
    [(threads, shared)] = re.findall(r"A block has (\d+) threads and (\d+) bytes", source)
    return Assembled(
        ptx_instructions=len(re.findall(rb"^[\s{]*[@a-z].*;", ptx, re.MULTILINE)),
        sass_instructions=int(np.count_nonzero(opcodes != 0x918)),
        registers=int(registers),
        threads=int(threads),
        shared_bytes=int(shared),
    )
