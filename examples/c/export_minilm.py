"""Exports the pretrained all-MiniLM-L6-v2, for the C program beside this script.

python examples/c/export_minilm.py minilm.fusile
"""

import argparse
from pathlib import Path

import torch
import transformers
from torch.export import Dim

import fusile

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder(torch.nn.Module):
    """The mean over each text's tokens, at a length of 1, as sentence-transformers computes it."""

    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MODEL)

    def forward(self, input_ids, attention_mask):
        hidden = self.bert(input_ids, attention_mask=attention_mask).last_hidden_state
        counted = attention_mask[..., None].to(hidden.dtype)
        mean = (hidden * counted).sum(1) / counted.sum(1).clamp_min(1e-9)
        return {"embedding": torch.nn.functional.normalize(mean)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, nargs="?", default="minilm.fusile")
    parser.add_argument("--cpu", nargs="+", help="instruction sets, as `fusile info` lists them")
    options = parser.parse_args()

    model = Embedder().eval()
    texts = ["A file is all that it takes.", "No compiler."]
    given = transformers.AutoTokenizer.from_pretrained(MODEL)(
        texts, padding=True, return_tensors="pt"
    )
    inputs = given.input_ids, given.attention_mask
    shape = Dim("batch", min=1, max=1024), Dim("length", min=1, max=512)
    program = torch.export.export(model, inputs, dynamic_shapes=(shape, shape))
    fusile.export(program, options.path, cpu=options.cpu)

    (ours,) = fusile.load(options.path)(*inputs)
    with torch.no_grad():
        torch.testing.assert_close(ours, model(*inputs)["embedding"], rtol=0, atol=1e-4)
    print(f"{options.path}: {options.path.stat().st_size / 1e6:.0f} MB, with eager's embeddings")


if __name__ == "__main__":
    main()
