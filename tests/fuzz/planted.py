"""Plants faults in a copy of the compiler, one at a time, and requires the fuzzer to find each."""

import subprocess
import sys

from tests.fuzz import variant
from tests.fuzz.variant import Edit

PROGRAMS = 1000

FAULTS = {
    "the simplifier takes x % n for x without proving that x < n": Edit(
        "src/sym/simplify.cpp", "facts_.proves_within(e, end)", "facts_.proves({e})"
    ),
    "a guard that is an inequality admits one value too many": Edit(
        "src/sym/oracle.cpp",
        "{expand(found.expr), ",
        "{expand(found.expr) + (found.relation == Cond::Relation::NonNegative), ",
    ),
    "a tail of one element is skipped": Edit("src/cpu/inner_loop.cpp", "count > 0", "count > 1"),
    "a tail loads a whole vector, which changes no result": Edit(
        "src/cpu/emitter.cpp",
        '"load_first<{}>({}, {})", width, address, lanes_.count',
        '"load<{}>({})", width, address',
    ),
}


def main():
    missed = []
    for fault, edit in FAULTS.items():
        print(f"\nPlanted: {fault}", flush=True)
        variant.build([edit])
        output = variant.fuzz(["0", str(PROGRAMS)], stdout=subprocess.PIPE).stdout
        print(output)
        if "failures: 1" not in output:
            missed.append(fault)
    return f"Not found: {missed}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
