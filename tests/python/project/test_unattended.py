"""A run on a GPU survives a test that hangs or faults, and ends when its time is up."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]

TROUBLE = """
import ctypes, sys, types

def lost():
    raise RuntimeError("an illegal memory access was encountered")

def test_faults():
    cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=lost)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)

def test_gets_a_new_context():
    assert "torch" not in sys.modules

def test_hangs():
    ctypes.PyDLL(None).sleep(1000)  # holds the GIL

def test_is_wrong():
    assert 2 + 2 == 5, "a wrong sum"
"""
THREE = "def test_1(): pass\ndef test_2(): pass\ndef test_3(): pass\n"


def run(folder, options, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-p", "tests.unattended", "--rootdir", folder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([*command, *options.split(), folder], cwd=ROOT, **pipes)


def test_a_fault_or_a_hang_costs_only_its_own_test(tmp_path):
    done = run(tmp_path, "--numprocesses 1 --test-seconds 3", test_trouble=TROUBLE)
    assert done.returncode == 1
    assert "test_faults left the CUDA context unusable: an illegal" in done.stdout
    assert "in test_hangs" in done.stdout
    assert "a wrong sum" in done.stdout
    failed = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")}
    names = {name.partition("::")[2] for name in failed}
    assert names == {"test_faults", "test_hangs", "test_is_wrong"}


def test_tests_that_were_not_reached_do_not_pass(tmp_path):
    done = run(tmp_path, "--numprocesses 1 --stop-in 0", test_a=THREE)
    assert done.returncode == 124
    assert "3 skipped" in done.stdout


def test_files_take_turns(tmp_path):
    done = run(tmp_path, "-v --tests-per-file 2", test_a=THREE, test_b=THREE)
    assert done.returncode == 0
    ran = [line.split()[0].rpartition("/")[2] for line in done.stdout.splitlines() if "::" in line]
    assert ran == [f"test_{file}.py::test_{i}" for i in (1, 2) for file in "ab"]
