"""Plants faults in a copy of the compiler, one at a time, and requires the fuzzer to find each."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = 1000

# What is wrong: the file, the right code and the code that replaces it.
FAULTS = {
    "the simplifier takes x % n for x without proving that x < n": (
        "src/sym/simplify.cpp",
        "proves({e}) && proves(less(e, end))",
        "proves({e})",
    ),
    "a guard that is an inequality admits one value too many": (
        "src/sym/oracle.cpp",
        "guard(answer);",
        "guard({answer.expr + (answer.relation == Cond::Relation::NonNegative), answer.relation});",
    ),
    "a tail of one element is skipped": ("src/cpu/inner_loop.cpp", "count > 0", "count > 1"),
    "a tail loads a whole vector, which changes no result": (
        "src/cpu/emitter.cpp",
        '"load_first<{}>({}, {})", width, address, lanes_.count',
        '"load<{}>({})", width, address',
    ),
}


def main():
    copy = ROOT / "build" / "planted"
    skipped = shutil.ignore_patterns("build", ".*", "*.so")
    shutil.copytree(ROOT, copy, ignore=skipped, dirs_exist_ok=True)
    configure = ["cmake", "-B", "build/dev", "-G", "Ninja", "-DFUSILE_PYTHON=ON"]
    subprocess.run([*configure, f"-DPython_EXECUTABLE={sys.executable}"], cwd=copy, check=True)
    environment = os.environ | {"PYTHONPATH": str(copy / "python")}

    missed = []
    for fault, (name, right, wrong) in FAULTS.items():
        print(f"\nPlanted: {fault}", flush=True)
        source = (ROOT / name).read_text()
        (copy / name).write_text(source.replace(right, wrong))
        subprocess.run(["ninja", "-C", "build/dev", "--quiet", "_core"], cwd=copy, check=True)
        fuzz = [sys.executable, "-m", "tests.fuzz", "0", str(PROGRAMS)]
        run = subprocess.run(fuzz, cwd=copy, env=environment, stdout=subprocess.PIPE, text=True)
        print(run.stdout)
        if "failures: 1" not in run.stdout:
            missed.append(fault)
        (copy / name).write_text(source)
    return f"Not found: {missed}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
