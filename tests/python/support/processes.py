"""Tiny programs, and new interpreters to run them in, for tests of the runtime."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

from fusile._core import Builder, DType, Op, Program

# Generous: it only turns a hang into a failure.
PATIENCE_SECONDS = 120


def scaling(factor=2, rank=1):
    """`x * factor` in float32. Each factor makes a kernel of its own."""
    b = Builder()
    b.output(b.map(Op.Mul, [b.input(DType.F32, [None] * rank), b.constant(DType.F32, factor)]))
    return Program(b)


def check_scaling(factor=2, size=100, program=None):
    x = np.arange(size, dtype=np.float32)
    (y,) = (program or scaling(factor))([x])
    assert np.array_equal(y, x * factor)


def start(script, *, launcher=(), **settings):
    """Runs `script` with this module's names, and `settings` in its environment."""
    preamble = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
    preamble += "import fusile; from processes import *\n"
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", preamble + textwrap.dedent(script)],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed. It must succeed."""
    try:
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run(script, **settings):
    return finish(start(script, **settings))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class GatedCompiler:
    """A C++ compiler that stops at the start of each build until it is let through."""

    def __init__(self, folder):
        self.path, self._arrived, self._open = (folder / name for name in ["c++", "pid", "open"])
        self.path.write_text(f"""#!/bin/sh
if [ "$1" != --version ]; then
  echo $$ > "{self._arrived}.part" && mv "{self._arrived}.part" "{self._arrived}"
  while [ ! -e "{self._open}" ] && [ -e "$0" ]; do sleep 0.01; done
fi
exec c++ "$@"
""")
        self.path.chmod(0o700)

    def wait_for_build(self):
        """The process id of the compiler that waits."""
        wait_until(self._arrived.exists)
        return int(self._arrived.read_text())

    def let_through(self):
        self._open.touch()
