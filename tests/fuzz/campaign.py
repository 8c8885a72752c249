"""Checks the programs of a range of seeds, and shrinks each failure to a script."""

import argparse
import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tests.fuzz.runner import Failure, Runner


def _options(name):
    parser = argparse.ArgumentParser(prog=f"python -m tests.{name}", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--step", type=int, default=1, help="from one seed to the next")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("build", name), help="where scripts go")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="pass PyTorch tensors there")
    if name == "fuzz":
        parser.add_argument("--export", metavar="TARGET", help="run each from an exported file")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after so long")
    return parser.parse_args()


def _minimal(case, failure, run, shrink, deadline):
    def still_fails(candidate):
        outcome = run(candidate) if time.monotonic() < deadline else None
        return isinstance(outcome, Failure) and outcome.kind == failure.kind

    return shrink(case, still_fails)


def main(name, generate, shrink):
    """The command line of the fuzzer `tests.<name>`. Gives the exit status."""
    options = _options(name)
    deadline = time.monotonic() + options.seconds
    run, totals = Runner(), Counter()
    for seed in range(options.first, options.first + options.count * options.step, options.step):
        case = generate(seed)
        case = replace(case, device=options.device or case.device)
        if target := vars(options).get("export"):
            case = replace(case, target=target)
        outcome = run(case)
        totals["programs"] += 1
        if not isinstance(outcome, Failure):
            totals += outcome
        else:
            totals["failures"] += 1
            print(f"seed {seed}: {outcome.kind}: {outcome.message}", flush=True)
            options.out.mkdir(parents=True, exist_ok=True)
            path = options.out / f"seed_{seed}.py"
            path.write_text(case.script())  # in case the shrinking is cut short
            if not options.no_shrink:
                case = _minimal(case, outcome, run, shrink, deadline)
                path.write_text(case.script())
            print(f"  {len(case.steps)} steps in {path}", flush=True)
            if totals["failures"] == options.failures:
                break
        if totals["programs"] % 100 == 0:
            print(f"{totals['programs']} programs, {totals['failures']} failures", flush=True)
        if time.monotonic() >= deadline:
            print(f"The time is up after seed {seed}.")
            break
    print(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))
    return 1 if totals["failures"] else 0
