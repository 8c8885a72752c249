"""Continues a prompt with pretrained distilgpt2, in eager PyTorch and through Fusile.

Needs `transformers`, and downloads the model (350 MB) from Hugging Face on the first run.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

import fusile


@torch.no_grad()
def generate(model: Any, step: Callable[..., Any], prompt: torch.Tensor, count: int) -> list[int]:
    """Greedy decoding. The model reads the prompt, and `step` each token after it."""
    cache = StaticCache(config=model.config, max_cache_len=prompt.shape[1] + count)
    tokens = [model(prompt, cache=cache).logits[:, -1:].argmax(-1)]
    while len(tokens) < count:
        tokens.append(step(tokens[-1], cache=cache).logits.argmax(-1))
    return [int(token) for token in tokens]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper opened the door and")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).to(options.device).eval()
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids.to(options.device)

    results = []
    for name, step in [("eager", model), ("fusile", torch.compile(model, backend="fusile"))]:
        generate(model, step, prompt, options.tokens)  # compiles
        start = time.perf_counter()
        results.append(generate(model, step, prompt, options.tokens))
        milliseconds = (time.perf_counter() - start) * 1000 / options.tokens
        print(f"{name}, {milliseconds:.1f} ms a token:")
        print(f"{options.prompt}{tokenizer.decode(results[-1])}\n")

    if results[0] != results[1]:
        raise SystemExit("The tokens differ.")
    print(f"The tokens are the same. {fusile.stats()['launches']} kernels ran.")


if __name__ == "__main__":
    main()
