"""What quantised kernels do to a pretrained model: SmolLM2-135M-Instruct on Python's own manual."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from pydoc_data.topics import topics
from typing import Any

import torch

from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 2048
# The bits of a weight, and whether the activations are quantised too.
KINDS = {"int8": (8, False), "int4": (4, False), "dynamic_int4": (4, True)}


def _perplexity(model: Any, forward: Callable[..., Any], tokens: torch.Tensor, step: int) -> float:
    """Feeds `step` tokens at a time, after the first."""
    import transformers

    cache = transformers.StaticCache(config=model.config, max_cache_len=tokens.shape[1])
    logits = [model(tokens[:, :1], cache=cache, use_cache=True).logits]
    for piece in tokens[:, 1:-1].split(step, 1):
        logits.append(forward(piece.clone(), cache=cache, use_cache=True).logits)
    return float(torch.nn.functional.cross_entropy(torch.cat(logits, 1)[0], tokens[0, 1:]).exp())


def measure(kind: str) -> Row:
    import transformers
    from torchao import quantization

    bits, is_dynamic = KINDS[kind]
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(
        topics["types"], return_tensors="pt", truncation=True, max_length=TOKENS
    )
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    make = (
        quantization.Int8DynamicActivationIntxWeightConfig
        if is_dynamic
        else quantization.IntxWeightOnlyConfig
    )
    quantization.quantize_(model, make(getattr(torch, f"int{bits}"), quantization.PerGroup(32)))
    torch.compiler.reset()
    ours = torch.compile(model, backend="fusile", options={"freezing": True}, dynamic=False)
    run = functools.partial(_perplexity, model, tokens=tokens.input_ids)
    ways = {
        "eager": (model, TOKENS),
        "fusile": (ours, TOKENS),
        "fusile, by tokens": (ours, 1),
    }
    return {name: f"{run(forward, step=step):.3f}" for name, (forward, step) in ways.items()}


def run(options: Namespace) -> Iterator[Row]:
    jobs = [Job({"weights": kind}, functools.partial(measure, kind)) for kind in options.weights]
    return measure_each(jobs, None)
