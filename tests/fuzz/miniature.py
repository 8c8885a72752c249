"""Fuzzes a copy of the compiler that takes small tensors for large ones.

Random programs are too small to reach streaming stores, and seldom reach threads, blocks, split
reductions or the limits of a kernel's size. The arguments are those of `python -m tests.fuzz`.
"""

import sys

from tests.fuzz import variant
from tests.fuzz.variant import Edit

THRESHOLDS = [
    Edit("src/cpu/traffic.cpp", "kLeast = 8 << 20, kMost = 32 << 20", "kLeast = 64, kMost = 64"),
    Edit("src/cpu/executable.cpp", "kOperationsPerThread = 16384", "kOperationsPerThread = 1"),
    Edit("src/cpu/emitter.cpp", "kLongRun = 1024", "kLongRun = 64"),
    Edit("src/cpu/schedules.h", "kShortColumn = 128", "kShortColumn = 8"),
    Edit("src/cpu/schedule_columns.cpp", "kMapBlock = 4096", "kMapBlock = 64"),
    Edit("src/cpu/schedule_columns.cpp", "kNarrowestBlock = 64", "kNarrowestBlock = 16"),
    Edit("src/cpu/target.cpp", ".short_row = 65536", ".short_row = 60"),
    Edit("src/cpu/target.cpp", ".shortest_chunk = 64", ".shortest_chunk = 5"),
    Edit("src/cpu/target.cpp", ".max_ops = 256", ".max_ops = 24"),
    Edit("src/cuda/schedules.cpp", ".pinned_extent = 65536", ".pinned_extent = 4"),
    Edit("src/cuda/schedules.cpp", ".short_row = 65536", ".short_row = 600"),
    Edit("src/cuda/schedules.cpp", ".short_column = 512", ".short_column = 24"),
    Edit("src/cuda/schedules.cpp", ".shortest_chunk = 16", ".shortest_chunk = 3"),
    Edit("src/cuda/rows.cpp", "kRowRegisters = 48", "kRowRegisters = 8"),
]

if __name__ == "__main__":
    variant.build(THRESHOLDS)
    sys.exit(variant.fuzz(sys.argv[1:]).returncode)
