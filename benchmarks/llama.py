"""A Llama from `transformers` in llama.cpp, by way of a GGUF file."""

import importlib.util
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    r"self_attn.(\w)_proj": r"attn_\1",
    r"mlp.(\w+)_proj": r"ffn_\1",
}


def _write(model: Any, kind: str, path: Path) -> None:
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Its rotary embedding pairs neighbours, where transformers' pairs the halves of a head.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        for theirs, own in _NAMES.items():
            name = re.sub(theirs, own, name)
        stored = gguf.GGMLQuantizationType[kind if weight.dim() == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(weight.detach().numpy(), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def reader(model: Any, kind: str, length: int) -> Callable[[list[int], int], Any] | None:
    """Reads tokens that start at a position, and gives a view of the last logits. `kind` is a type
    of weight such as Q4_0. None unless `gguf` and `llama-cpp-python` are installed."""
    if not all(map(importlib.util.find_spec, ["gguf", "llama_cpp"])):
        return None
    import llama_cpp

    with tempfile.TemporaryDirectory() as folder:
        _write(model, kind, path := Path(folder, "model.gguf"))
        threads = dict.fromkeys(["n_threads", "n_threads_batch"], torch.get_num_threads())
        settings = {"n_ctx": length, "use_mmap": False, "flash_attn": True, "verbose": False}
        llama = llama_cpp.Llama(str(path), **threads, **settings)
    shape = (llama.n_vocab(),)

    def read(tokens: list[int], position: int) -> Any:
        llama.n_tokens = position
        llama.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), shape)

    return read


def decoder(
    model: Any, kind: str, prompt: list[int], length: int
) -> Callable[[list[int]], torch.Tensor] | None:
    """Feeds tokens one at a time after the prompt, and gives the last logits."""
    if not (read := reader(model, kind, length)):
        return None
    read(prompt, 0)

    def decode(tokens: list[int]) -> torch.Tensor:
        for position, token in enumerate(tokens, len(prompt)):
            logits = read([token], position)
        return torch.tensor(logits)

    return decode
