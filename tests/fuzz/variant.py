"""Builds a copy of the compiler with some of its code replaced, and fuzzes that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
COPY = ROOT / "build" / "variant"


class Edit(NamedTuple):
    file: str
    old: str
    new: str


def _copy_if_changed(source, target):
    """Leaves the other files' times alone, so that each build is incremental."""
    if not os.path.exists(target) or Path(source).read_bytes() != Path(target).read_bytes():
        shutil.copy(source, target)


def build(edits):
    skipped = shutil.ignore_patterns("build", ".*", "*.so", "__pycache__")
    shutil.copytree(ROOT, COPY, ignore=skipped, copy_function=_copy_if_changed, dirs_exist_ok=True)
    for file, old, new in edits:
        (COPY / file).write_text((COPY / file).read_text().replace(old, new))
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DFUSILE_PYTHON=ON"]
    options.append(f"-DPython_EXECUTABLE={sys.executable}")
    subprocess.run(["cmake", "-B", "build", "-G", "Ninja", *options], cwd=COPY, check=True)
    subprocess.run(["ninja", "-C", "build", "--quiet", "fusile_python"], cwd=COPY, check=True)


def fuzz(arguments, **options):
    """Runs the fuzzer's command line on the last build. The options are `subprocess.run`'s."""
    command = [sys.executable, "-m", "tests.fuzz", *arguments]
    environment = os.environ | {"PYTHONPATH": str(COPY / "python")}
    return subprocess.run(command, cwd=COPY, env=environment, text=True, **options)
