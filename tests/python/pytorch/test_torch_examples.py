"""The model examples, each of which exits with an error if it departs from eager."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
pytestmark = pytest.mark.thorough


def output_of(example):
    return subprocess.check_output([sys.executable, EXAMPLES / example], text=True)


def test_training_follows_eagers_loss_downwards():
    losses = [float(line.split()[-1]) for line in output_of("train.py").splitlines()[1:]]
    assert losses[-1] < losses[0] / 2


def test_distilgpt2_gives_eagers_tokens():
    """Downloads the model."""
    assert "The tokens are the same." in output_of("generate_text.py")


def test_distilgpt2_fine_tunes_with_eagers_losses():
    """Downloads the model."""
    assert "The losses are the same." in output_of("fine_tune.py")
