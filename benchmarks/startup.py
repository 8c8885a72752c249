"""The first call in a new process, with empty caches and then with warm ones. Imports are untimed.

Run as a module, this file is that process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import torch

import fusile
from benchmarks import contenders
from benchmarks.report import Row, progress
from benchmarks.tensors import check
from benchmarks.workloads import WORKLOADS

DEFAULT_WORKLOADS = ("rope", "split_qkv", "softmax", "cast_transpose")
WAYS = ("definition", "compile", "inductor")
# Few rows, so that the time is the compiler's and not the kernel's.
DEFAULT_ROWS = 64


def first_call(way: str, workload: str, n: int, device: str) -> Row:
    import torch._dynamo  # or its import would be timed

    function, arguments = WORKLOADS[workload](n, device)
    expected = function(*arguments)
    start = time.perf_counter()
    if way == "definition":
        results = contenders.fusile_definition(workload, arguments)()
    elif way == "compile":
        results = contenders.fusile_compiled(function, arguments)()
    else:
        results = contenders.inductor(function, arguments)()
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    check(f"{workload}: {way}", results, expected)
    if way == "inductor" and device == "cpu":
        contenders.require_vectorised_inductor()
    return {"seconds": seconds, "compiles": fusile.stats()["compiles"]}


def in_new_process(module: str, job: list[object], caches: Path) -> Row:
    """Runs a module, which takes the job and prints a row, both as JSON."""
    # Inductor keeps its precompiled headers under TMPDIR, whatever its cache is.
    folders = ("FUSILE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR")
    for name in folders:
        (caches / name).mkdir(mode=0o700, exist_ok=True)
    output = subprocess.check_output(
        [sys.executable, "-m", module, json.dumps(job)],
        env=os.environ | {name: str(caches / name) for name in folders},
        text=True,
    )
    result: Row = json.loads(output.splitlines()[-1])
    return result


def run(options: Namespace) -> list[Row]:
    names = options.workloads or DEFAULT_WORKLOADS
    rows = []
    for done, name in enumerate(names):
        cold: Row = {"workload": name, "caches": "empty"}
        warm: Row = {"workload": name, "caches": "warm"}
        for way in WAYS:
            progress(done, len(names), f"{name}: {way}")
            job = [way, name, options.n or DEFAULT_ROWS, options.device]
            with tempfile.TemporaryDirectory() as caches:
                for row in (cold, warm):
                    result = in_new_process(__name__, job, Path(caches))
                    row[f"{way} s"] = result["seconds"]
                    row["compiles"] = row.get("compiles", 0) + result["compiles"]
        for row in (cold, warm):
            row["compiles"] = row.pop("compiles")  # Fusile's, by both of its ways
            row |= {f"inductor / {way}": row["inductor s"] / row[f"{way} s"] for way in WAYS[:2]}
        warm["definition, empty / warm"] = cold["definition s"] / warm["definition s"]
        rows += [cold, warm]
    return rows


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(first_call(*json.loads(sys.argv[1]))))
