"""Each benchmark and the tour run to their end. How fast is not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import contenders, tensors
from benchmarks.__main__ import main

ROOT = Path(__file__).parents[2]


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


def test_a_wrong_result_is_not_timed():
    right = torch.linspace(-1, 1, 100)
    for wrong in (right.roll(1), right.double(), right[1:], right.where(right < 1, torch.nan)):
        with pytest.raises(SystemExit, match="the contender"):
            tensors.check("the contender", wrong, right)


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
        ("overhead --repeats 1", "over eager's"),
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
    assert [line.split()[1] for line in lines.splitlines()[4:]] == ["1"] * 6
