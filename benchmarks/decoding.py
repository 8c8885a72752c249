"""SmolLM2-135M a token at a time with a static cache, against llama.cpp."""

import copy
import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks import llama, published
from benchmarks.inference import PAUSE_SECONDS
from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row
from benchmarks.timing import Contender, race

CACHE, PROMPT, TOKENS = 1024, 128, 32
# llama.cpp's name for each, and the error that it may make, as a share of the logits' norm.
KINDS = {"float32": ("F32", 0.01), "bfloat16": ("BF16", 0.1), "int8": ("Q8_0", 0.1)}
KINDS["int4"] = ("Q4_0", 0.8)


def converted(model: Any, kind: str) -> Any:
    """Integers have a scale for each 32 weights, as llama.cpp's do."""
    model = copy.deepcopy(model)
    if kind.startswith("int"):
        from torchao import quantization

        groups = quantization.PerGroup(32)
        quantization.quantize_(
            model, quantization.IntxWeightOnlyConfig(getattr(torch, kind), groups)
        )
        return model
    return model.to(getattr(torch, kind))


def decoder(
    model: Any, forward: Callable[..., Any], prompt: list[int]
) -> Callable[[list[int]], torch.Tensor]:
    """Feeds tokens one at a time after the prompt, and gives the last logits."""
    import transformers

    cache = transformers.StaticCache(config=model.config, max_cache_len=CACHE)
    model(torch.tensor([prompt]), cache=cache, use_cache=True)

    def decode(tokens: list[int]) -> torch.Tensor:
        for layer in cache.layers:
            layer.cumulative_length.fill_(len(prompt))
        for token in torch.tensor(tokens).view(-1, 1, 1):
            logits = forward(token, cache=cache, use_cache=True).logits
        return logits.flatten().float()

    return decode


def line_up(kind: str, layers: int, unguarded: bool = False) -> dict[str, Contender]:
    import transformers

    torch.manual_seed(0)
    wide = transformers.LlamaForCausalLM(published.smollm2(transformers, layers)).eval()
    prompt, tokens = (torch.randint(1000, (count,)).tolist() for count in (PROMPT, TOKENS))
    model, (theirs, tolerance) = converted(wide, kind), KINDS[kind]
    options: dict[str, Any] = {"freezing": True}
    if unguarded:
        options["guard_filter_fn"] = torch.compiler.skip_guard_on_all_nn_modules_unsafe
    ours = torch.compile(model, backend="fusile", options=options, fullgraph=True)
    decoders = {"fusile": decoder(model, ours, prompt)}
    if peer := llama.decoder(wide, theirs, prompt, CACHE):
        decoders["llama.cpp"] = peer
    expected = wide(torch.tensor([prompt + tokens]), logits_to_keep=1).logits.flatten()
    for name, decode in decoders.items():
        if not (error := float((decode(tokens) - expected).norm() / expected.norm())) <= tolerance:
            raise SystemExit(f"{kind}: {name} is wrong by {error:.3g} of its norm")
    return {name: Contender(decode, [tokens]) for name, decode in decoders.items()}


def measure(kind: str, options: Namespace) -> Row:
    torch.compiler.reset()
    field = line_up(kind, options.layers, options.unguarded)
    seconds = race(field, "cpu", options.repeats, pause=PAUSE_SECONDS)
    row: Row = {f"{name}, a token s": time / TOKENS for name, time in seconds.items()}
    ours = seconds.pop("fusile")
    return row | {f"vs {name}": time / ours for name, time in seconds.items()}


def run(options: Namespace) -> Iterator[Row]:
    jobs = [Job({"weights": k}, functools.partial(measure, k, options)) for k in options.weights]
    return measure_each(jobs, None)
