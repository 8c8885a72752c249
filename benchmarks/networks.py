"""Models from `transformers` with random weights, and batches for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

CLASSES = 1000
PATCH = 16
# Left unset, the problem type is filled in by the first call, and Dynamo then traces again.
_CLASSIFIER = {"num_labels": CLASSES, "problem_type": "single_label_classification"}


@dataclass(frozen=True)
class Size:
    layers: int  # for the ResNet, half as many blocks in each of its four stages
    width: int
    heads: int
    vocabulary: int
    batch: int
    length: int  # tokens in a text, and pixels along the side of an image


SIZES = {
    "small": Size(layers=4, width=512, heads=8, vocabulary=8192, batch=4, length=128),
    "base": Size(layers=12, width=768, heads=12, vocabulary=32768, batch=8, length=256),
}


def gpt2(library: Any, size: Size) -> Any:
    config = library.GPT2Config(
        vocab_size=size.vocabulary,
        n_embd=size.width,
        n_layer=size.layers,
        n_head=size.heads,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    model = library.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # or it logs that it chose this, which breaks the graph
    return model


def _layers(size: Size) -> dict[str, int]:
    return {
        "hidden_size": size.width,
        "num_hidden_layers": size.layers,
        "num_attention_heads": size.heads,
    }


def bert(library: Any, size: Size) -> Any:
    config = library.BertConfig(
        **_layers(size),
        vocab_size=size.vocabulary,
        intermediate_size=4 * size.width,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    return library.BertForMaskedLM(config)


def llama(library: Any, size: Size) -> Any:
    config = library.LlamaConfig(
        **_layers(size),
        vocab_size=size.vocabulary,
        intermediate_size=11 * size.width // 4,
        num_key_value_heads=size.heads // 2,
        use_cache=False,
    )
    return library.LlamaForCausalLM(config)


def vit(library: Any, size: Size) -> Any:
    config = library.ViTConfig(
        **_layers(size),
        intermediate_size=4 * size.width,
        image_size=size.length,
        patch_size=PATCH,
        **_CLASSIFIER,
    )
    return library.ViTForImageClassification(config)


def resnet(library: Any, size: Size) -> Any:
    """At the small size, this is ResNet-18."""
    config = library.ResNetConfig(
        embedding_size=size.width // 8,
        hidden_sizes=[size.width // shrink for shrink in (8, 4, 2, 1)],
        depths=[max(size.layers // 2, 1)] * 4,
        layer_type="basic",
        **_CLASSIFIER,
    )
    return library.ResNetForImageClassification(config)


NETWORKS: dict[str, Callable[[Any, Size], Any]] = {
    make.__name__: make for make in (gpt2, bert, llama, vit, resnet)
}
DECODERS = ("gpt2", "llama")


def build(name: str, size: Size, device: str) -> Any:
    """The same weights every time. There is no dropout, so that results can be compared."""
    import transformers

    torch.manual_seed(0)
    return NETWORKS[name](transformers, size).to(device)


def batch_for(model: Any, size: Size) -> tuple[torch.Tensor, torch.Tensor]:
    """Inputs and their labels."""
    if model.main_input_name == "input_ids":
        inputs, labels = (torch.randint(size.vocabulary, (size.batch, size.length)) for _ in "ab")
    else:
        inputs = torch.randn(size.batch, 3, size.length, size.length)
        labels = torch.randint(CLASSES, (size.batch,))
    return inputs.to(model.device), labels.to(model.device)


def cache_for(model: Any, length: int) -> Any:
    """An empty key-value cache for one sequence, whose tensors exist already."""
    import transformers

    cache = transformers.StaticCache(config=model.config, max_cache_len=length)
    with torch.no_grad():
        token = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
        model(token, cache=cache, use_cache=True)
    cache.reset()
    return cache
