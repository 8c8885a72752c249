"""Each benchmark and the tour run to their end. How fast is not judged here."""

import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import simulator
import torch

from benchmarks import contenders, jobs, tensors
from benchmarks.__main__ import main
from benchmarks.worker import Worker
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[3]


def python(*words):
    return subprocess.check_output([sys.executable, *words], cwd=ROOT, text=True)


def test_speed_prints_a_table_and_writes_json(tmp_path, capsys):
    words = "-w rope split_qkv -n 32 --scale 1/16 1 --api definition --peers eager copy --repeats 1"
    main([*words.split(), "--json", str(tmp_path / "speed.json")])
    rows = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert [row.get("n") for row in rows] == [2, 2, None, 32, 32, None]
    assert rows[0]["vs best"] == rows[0]["eager s"] / rows[0]["fusile s"]
    assert rows[2]["vs copy"] == pytest.approx((rows[0]["vs copy"] * rows[1]["vs copy"]) ** 0.5)
    printed = capsys.readouterr()
    assert "| geometric mean" in printed.out
    assert "[4/4] split_qkv" in printed.err


@pytest.mark.thorough
@pytest.mark.parametrize(
    "words", ["inference -m minilm_query --peers", "decoding --weights int4 --layers 1"]
)
def test_frozen_networks_are_checked_and_timed(words, tmp_path):
    main([*words.split(), "--repeats", "1", "--json", str(tmp_path / "rows.json")])
    [row] = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert row.get("fusile s", row.get("fusile, a token s")) > 0


def test_everyday_programs_are_checked_and_timed(tmp_path):
    words = "everyday -p cumsum_short linear_to_1_train --peers eager --repeats 1 --json"
    main([*words.split(), str(tmp_path / "rows.json")])
    first, _, mean = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert first["dynamic vs eager"] == first["eager s"] / first["dynamic s"]
    assert mean["fixed vs eager"] > 0


def test_a_wrong_result_is_not_timed():
    right = torch.linspace(-1, 1, 100)
    for wrong in (right.roll(1), right.double(), right[1:], right.where(right < 1, torch.nan)):
        with pytest.raises(SystemExit, match="the contender"):
            tensors.check("the contender", wrong, right)


def test_the_rows_before_a_failure_are_kept(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(WORKLOADS, "split_qkv", lambda n, device: sys.exit("no such luck"))
    words = "-w rope split_qkv -n 2 --api definition --peers --repeats 1"
    with pytest.raises(SystemExit, match="no such luck"):
        main([*words.split(), "--json", str(tmp_path / "speed.json")])
    [row] = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert row["fusile s"] > 0
    assert "| rope" in capsys.readouterr().out


def test_with_a_time_limit_a_failure_costs_only_its_row():
    measures = [functools.partial(sys.exit, "wrong\nby much"), functools.partial(dict, n=1)]
    rows = list(jobs.measure_each([jobs.Job({"job": i}, m) for i, m in enumerate(measures)], 600))
    assert rows == [{"job": 0, "error": "SystemExit: wrong"}, {"job": 1, "n": 1}]
    assert jobs.exit_status(rows) == 1


def test_rows_that_were_not_reached_say_so():
    rows = list(jobs.measure_each([jobs.Job({}, functools.partial(time.sleep, 1000))] * 2, 1))
    assert rows == [{"error": "out of time"}] * 2
    assert jobs.exit_status(rows) == 124


def test_a_worker_is_replaced_after_a_crash_or_a_hang():
    worker = Worker()
    first = worker.run(os.getpid)
    assert worker.run(functools.partial(int, "x")).kind == "ValueError"
    assert worker.run(os.getpid) == first
    assert worker.run(os.abort).kind == "SIGABRT"
    assert worker.run(functools.partial(time.sleep, 1000), 0.1).kind == "timeout"
    assert worker.run(functools.partial(int, "7")) == 7
    worker.stop()


@pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)
def test_linear_gelu_reaches_the_tensor_cores_and_is_labelled_as_simulated(target, tmp_path):
    simulator.library().fusile_sim_reset_counters()
    words = "-w linear_gelu -n 2 --matmul fusile --peers --repeats 1"
    assert main([*words.split(), "--json", str(tmp_path / "speed.json")]) == 0
    assert simulator.read_counters()["wgmmas"] > 0
    assert "simulator" in json.loads((tmp_path / "speed.json").read_text())["note"]


@pytest.mark.parametrize("name", WORKLOADS)
def test_arguments_at_the_largest_scale_fit_any_gpu(name):
    _, arguments = WORKLOADS[name](16 * contenders.default_rows(name), "meta")
    assert sum(tensor.nbytes for tensor in arguments) < 2**31


def test_scalar_inductor_stops_the_run(monkeypatch):
    from torch._inductor import cpu_vec_isa

    monkeypatch.setattr(cpu_vec_isa, "pick_vec_isa", lambda: cpu_vec_isa.invalid_vec_isa)
    monkeypatch.setattr(contenders, "inductor", None)
    with pytest.raises(SystemExit, match="scalar code"):
        main(["-w", "rope"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "column"),
    [
        ("speed -w rope -n 8 --repeats 1 --threads 1", "vs inductor"),
        ("allocation -w rope -n 8 --repeats 1 --peers eager", "gain from allocation"),
        ("threads -w rope -n 8 --repeats 1", "vs 1 thread"),
        ("shapes -w rope_padded -n 8 --repeats 1", "dynamic / fixed"),
        ("startup -w rope", "definition, empty / warm"),
        ("contractions -w projection_norm -n 8 --repeats 1", "vs peak"),
        ("overhead --repeats 1", "over eager's"),
        ("launches --repeats 1", "each kernel"),
    ],
)
def test_commands(command, column):
    assert column in python("-m", "benchmarks", *command.split())


@pytest.mark.slow
def test_xla_and_the_chart(tmp_path):
    pytest.importorskip("jax")
    pytest.importorskip("matplotlib")
    words = "-m benchmarks -n 4 --api definition --peers eager xla --repeats 1 --chart"
    python(*words.split(), tmp_path / "chart.svg")
    assert "XLA" in (tmp_path / "chart.svg").read_text()


def test_the_tour_runs_each_program_as_one_kernel_without_pytorch():
    hide = "import runpy, sys; sys.modules['torch'] = None"
    lines = python("-c", f"{hide}; runpy.run_path('examples/numpy_tour.py', run_name='__main__')")
    assert [line.split()[1] for line in lines.splitlines()[4:10]] == ["1"] * 6
    assert "Exported, softmax is a file of" in lines
