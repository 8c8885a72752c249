"""Trains a small transformer to sort digits, in eager PyTorch and through Fusile, side by side."""

import argparse
import copy

import torch
import torch.nn.functional as F
from torch import nn

DIGITS, WIDTH, LONGEST = 10, 64, 12


class Sorter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.digits = nn.Embedding(DIGITS, WIDTH)
        self.places = nn.Parameter(torch.randn(LONGEST, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(WIDTH, DIGITS)

    def forward(self, digits: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        hidden = self.encoder(self.digits(digits) + self.places[: digits.shape[1]])
        return F.cross_entropy(self.head(hidden).flatten(0, 1), answers.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    eager = Sorter().to(options.device)
    fused = copy.deepcopy(eager)
    fused.compile(backend="fusile", dynamic=True)  # the only change
    runs = [(model, torch.optim.AdamW(model.parameters(), lr=1e-3)) for model in (eager, fused)]

    print("step   eager  fusile")
    for step in range(1, options.steps + 1):
        length = 6 + step % (LONGEST - 6)  # one trace serves every length
        digits = torch.randint(DIGITS, (32, length), device=options.device)
        losses = []
        for model, optimiser in runs:
            loss = model(digits, digits.sort().values)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        if step == 1 or step % 10 == 0:
            print(f"{step:4}  {losses[0]:.4f}  {losses[1]:.4f}")
        if not abs(losses[0] - losses[1]) < 1e-3:
            raise SystemExit(f"The losses parted at step {step}: {losses}")


if __name__ == "__main__":
    main()
