"""The `fusile` command."""

import os
import pty
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from exporting import HOST, assert_like_eager, program_of
from torch.export import Dim

import fusile
from fusile._command import main

CLEARS_THE_SCREEN = "\x1b[2J"


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(10, 32)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, tokens):
        self.calls += 1
        return {f"scores{CLEARS_THE_SCREEN}": self.embed(tokens).softmax(-1)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("command") / "scorer.pt2"
    length = {0: Dim("length", min=1, max=64)}
    torch.export.save(program_of(Scorer(), [torch.tensor([1, 2, 3])], (length,)), path)
    return path


@pytest.fixture(scope="module")
def exported(saved):
    assert main(["export", str(saved), "--cpu", *HOST, "--cuda", "90"]) == 0
    return str(saved.with_suffix(".fusile"))


def test_a_saved_program_is_exported(exported):
    model = Scorer()
    assert_like_eager(fusile.load(exported), lambda x: (*model(x).values(),), torch.tensor([9]))


def test_inspect_lists_ports_ranges_and_targets_as_text(exported, capsys):
    assert main(["inspect", exported, "--kernels"]) == 0
    printed = capsys.readouterr().out
    for pattern in [
        r"input +tokens +int64\[tokens.shape\[0\]\]",
        r"output +scores\\x1b\[2J +float32\[.*, 32\]",
        r"state +calls +int64\[\]",
        r"tokens.shape\[0\] +1 +64",
        rf"{HOST[0]} +\d+ +\d+ .*B +yes",
        r"\nsm_90 +\d+",
        r"fused_\w*exp",
    ]:
        assert re.search(pattern, printed), printed
    assert "\x1b" not in printed


def test_bench_times_each_kernel_at_the_given_sizes(exported, capsys):
    assert main(["bench", exported, "--repeats", "3", "--sizes", "tokens.shape[0]=40"]) == 0
    printed = capsys.readouterr().out
    assert "tokens.shape[0]=40" in printed and "the median of 3" in printed
    assert re.search(r"fused_\w*exp\w* +1 +[\d.]+ .?s +\d+%", printed)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export {folder}/missing.pt2", "there is no file"),
        ("export {exported} -o {folder}/m", "not a program from torch.export.save"),
        ("export {folder}/other.zip", "PyTorch cannot read"),
        ("export {saved} -o {saved}", "would replace"),
        ("export {saved} --cpu z80", "no CPU instruction set 'z80'"),
        ("export {saved} -o {folder}/nowhere/m", "nowhere"),
        ("inspect {saved}", "scorer.pt2"),
        ("inspect {folder}/\x1b[2J", r"\x1b[2J"),
        ("bench {exported} --sizes rows=3", "no size 'rows'"),
        ("bench {exported} --sizes tokens.shape[0]=65", "between 1 and 64"),
    ],
)
def test_an_error_is_one_message_and_status_1(saved, exported, tmp_path, capsys, words, message):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "nothing")
    assert main(words.format(saved=saved, exported=exported, folder=tmp_path).split()) == 1
    errors = capsys.readouterr().err
    assert errors.startswith("fusile: ") and message in errors
    assert "Traceback" not in errors and "\x1b" not in errors


@pytest.mark.parametrize(
    "words", ["polish", "export", "bench m --sizes rows", "bench m --threads 0"]
)
def test_wrong_usage_has_status_2(words, capsys):
    with pytest.raises(SystemExit) as raised:
        main(words.split())
    assert raised.value.code == 2 and "usage: fusile" in capsys.readouterr().err


def test_info_gives_the_prefix():
    command = [sys.executable, "-m", "fusile", "info", "--prefix"]
    prefix = Path(subprocess.check_output(command, text=True).rstrip("\n"))
    assert list(prefix.glob("_core.*.so"))


def test_progress_shows_only_on_a_terminal(saved, tmp_path, monkeypatch, capsys):
    words = ["export", str(saved), "-o", str(tmp_path / "m"), "--cpu", *HOST]
    monkeypatch.setattr("fusile._progress._SECONDS_BETWEEN_LINES", 0)
    assert main(words) == 0 and capsys.readouterr().err == ""
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        assert main(words) == 0
        stderr.flush()
        shown = os.read(screen, 4096).decode()
    os.close(screen)
    assert f"Fusile is exporting for {HOST[0]}" in shown
