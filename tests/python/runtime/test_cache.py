"""Whatever happens to the kernel cache, results are right."""

import gc
import os
import shutil
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from processes import check_scaling, finish, run, scaling, start

import fusile
from fusile._core import Builder, DType, Op, Program

COUNTED = "check_scaling(); print(fusile.stats()['compiles'])"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a b" / "кэш 缓存 'é' $HOME"
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(folder))
    gc.collect()  # a kernel that any program still holds is not looked for on disk
    return folder


def compiles(factor=7):
    """How many kernels a new program needs built."""
    before = fusile.stats()["compiles"]
    check_scaling(factor)
    return fusile.stats()["compiles"] - before


def command(*words):
    return subprocess.run([sys.executable, "-m", "fusile", *words], capture_output=True, text=True)


def test_a_new_process_compiles_nothing(cache):
    assert [run(COUNTED), run(COUNTED)] == ["1", "0"]


def test_start_up_imports_neither_of_the_slow_libraries():
    assert run("check_scaling(); print({'torch', 'ml_dtypes'} & set(sys.modules))") == "set()"


def test_it_is_private(cache):
    compiles()
    (entry,) = cache.iterdir()
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    entry.chmod(0o666)
    assert compiles() == 1, "an entry that others could have written is not run"


def test_the_default_folder_follows_xdg(tmp_path):
    run(COUNTED, FUSILE_CACHE_DIR="", XDG_CACHE_HOME=tmp_path)
    assert len(list((tmp_path / "fusile").iterdir())) == 1


def test_source_flags_and_compiler_are_all_in_the_key(cache, monkeypatch, tmp_path):
    assert [compiles(7), compiles(7), compiles(8)] == [1, 0, 1]
    monkeypatch.setenv("CXX", "c++ -O1")
    assert [compiles(), compiles()] == [1, 0]

    upgraded = tmp_path / "the compiler"
    upgraded.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "$RELEASE" || exec c++ "$@"\n')
    upgraded.chmod(0o700)
    assert [run(COUNTED, CXX=upgraded, RELEASE=release) for release in "121"] == ["1", "1", "0"]


def test_damaged_entries_are_rebuilt(cache):
    compiles(8)
    (other,) = cache.iterdir()
    compiles()
    (entry,) = set(cache.iterdir()) - {other}
    good = entry.read_bytes()
    middle = len(good) // 2
    flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
    for damaged in [b"", good[:middle], flipped, other.read_bytes()]:
        entry.write_bytes(damaged)
        assert [compiles(), compiles()] == [1, 0]


def test_it_can_be_deleted_or_overwritten_under_a_running_program(cache):
    program = scaling(7)
    check_scaling(7, program=program)
    for entry in cache.iterdir():
        entry.write_bytes(b"")
    shutil.rmtree(cache)
    check_scaling(7, program=program)
    assert [compiles(8), compiles(8)] == [1, 0]


def test_it_drops_the_least_recently_used_entries_and_nothing_else(cache, monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_MB", "1")
    cache.mkdir(parents=True)
    (cache / "notes.txt").write_bytes(bytes(2 << 20))
    entries = [cache / f"{age:064x}.kernel" for age in range(8)]
    for age, entry in enumerate(entries):
        entry.write_bytes(bytes(256 << 10))
        os.utime(entry, (0, 1000 - age))

    assert [compiles(), compiles()] == [1, 0]
    assert [entry.exists() for entry in entries] == [True] * 3 + [False] * 5
    assert (cache / "notes.txt").exists()


def test_a_process_killed_while_it_compiles_does_no_harm(cache, gated_compiler, tmp_path):
    victim = start(COUNTED, CXX=gated_compiler.path, TMPDIR=tmp_path)
    compiler = gated_compiler.wait_for_build()
    victim.kill()
    os.killpg(compiler, signal.SIGKILL)
    victim.communicate()
    gated_compiler.let_through()
    assert run(COUNTED, CXX=gated_compiler.path) == "1"


def test_eight_processes_race(cache, gated_compiler):
    script = "print('ready', flush=True)\n" + COUNTED
    racers = [start(script, CXX=gated_compiler.path) for _ in range(8)]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 8
    gated_compiler.let_through()
    for racer in racers:
        finish(racer)
    assert len(list(cache.iterdir())) == 1
    assert run(COUNTED, CXX=gated_compiler.path) == "0"


def test_a_folder_that_cannot_be_made_only_costs_time(cache):
    cache.parent.touch()
    assert [compiles(), compiles()] == [1, 1]


@pytest.mark.parametrize("options", ["size=4k", "ro"], ids=["full", "read-only"])
def test_a_bad_disk_under_both_the_cache_and_temporary_files(tmp_path, options):
    mount = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(tmp_path)]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system does not let a process mount a file system of its own")
    script = "check_scaling(); check_scaling(); print(fusile._core.cache_usage().entries)"
    assert run(script, launcher=launcher, FUSILE_CACHE_DIR=tmp_path, TMPDIR=tmp_path) == "0"


def test_the_command_describes_the_machine_and_clears_the_cache(cache):
    compiles()
    (cache / "notes.txt").touch()
    shown = command().stdout
    for part in ["-bit vectors", "compiler: ", "cuda", str(cache), "1 kernels"]:
        assert part in shown
    assert "0 kernels" in command("clear-cache").stdout
    assert [entry.name for entry in cache.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CXX", "no-such-c++", r"need a C\+\+ compiler.*no-such-c\+\+.*Install g\+\+"),
        ("CXX", "true", r"`true` did not build kernel.*Check that CXX"),
        ("FUSILE_CACHE_MB", "lots", "FUSILE_CACHE_MB is 'lots'. Set it to a whole number"),
        ("FUSILE_CPU_ISA", "mmx", "FUSILE_CPU_ISA is 'mmx'.*portable"),
        ("FUSILE_TARGET", "tpu", "FUSILE_TARGET is 'tpu'.*cuda-sim"),
    ],
)
def test_a_bad_setting_is_named_and_can_be_put_right(cache, monkeypatch, name, value, message):
    program = scaling(7)
    with monkeypatch.context() as changed:
        changed.setenv(name, value)
        with pytest.raises(fusile.Error, match=message):
            check_scaling(7, program=program)
    check_scaling(7, program=program)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_fast_math_in_cxx_is_undone(compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", f"{compiler} -ffast-math")
    b = Builder()
    x = b.input(DType.F32, [None])
    b.output(b.map(Op.Ne, [x, x]))
    b.output(b.map(Op.Sub, [b.map(Op.Add, [x, big := b.constant(DType.F32, 1e20)]), big]))
    is_nan, absorbed = Program(b)([np.array([np.nan, 1], np.float32)])
    assert (is_nan.tolist(), absorbed[1]) == ([True, False], 0)


def test_a_compiler_that_insists_on_fast_math_is_refused(monkeypatch, tmp_path):
    wrapper = tmp_path / "c++"
    wrapper.write_text('#!/bin/sh\nexec c++ "$@" -ffast-math\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CXX", str(wrapper))
    with pytest.raises(fusile.Error, match="insists on fast or inexact arithmetic"):
        check_scaling()
