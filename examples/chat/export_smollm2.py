"""Quantises the pretrained SmolLM2-135M-Instruct and exports it, once, for `chat.py`.

python examples/chat/export_smollm2.py smollm2
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.export import Dim

import fusile

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Cache(torch.nn.Module):
    """One layer's keys or values. Its buffer is updated, and so becomes state of the file."""

    def __init__(self, config, context, dtype):
        super().__init__()
        # PyTorch's trace holds only for slices that are shorter than the whole.
        shape = config.num_key_value_heads, context + 1, config.head_dim
        self.register_buffer("held", torch.zeros(shape, dtype=dtype), persistent=False)

    def forward(self, new, position):
        """Stores [heads, tokens, width] from `position` on, and gives all up to their end."""
        end = position + new.shape[1]
        self.held[:, position:end] = new
        return self.held[:, :end]


class Step(torch.nn.Module):
    """Reads tokens that start at `position`, and gives the logits of the one that follows them.

    The position is an integer and not a tensor, so attention reads only the filled part of the
    cache. The same step takes a whole prompt or a single token.
    """

    def __init__(self, llama, context):
        super().__init__()
        self.body, self.head, self.context = llama.model, llama.lm_head, context
        self.keys, self.values = (
            torch.nn.ModuleList(Cache(llama.config, context, llama.dtype) for _ in self.body.layers)
            for _ in range(2)
        )

    def forward(self, tokens, position):
        hidden, end = self.body.embed_tokens(tokens), position + tokens.shape[0]
        positions = torch.arange(position, end)
        cos, sin = self.body.rotary_emb(hidden, positions[None])
        is_past = torch.arange(end) <= positions[:, None]

        def turned(x):
            low, high = x.chunk(2, -1)
            return x * cos + torch.cat([-high, low], -1) * sin

        for layer, keys, values in zip(self.body.layers, self.keys, self.values, strict=True):
            own, normed = layer.self_attn, layer.input_layernorm(hidden)
            q, k, v = (
                project(normed).unflatten(1, (-1, own.head_dim)).transpose(0, 1)
                for project in (own.q_proj, own.k_proj, own.v_proj)
            )
            k, v = keys(turned(k), position), values(v, position)
            seen = F.scaled_dot_product_attention(turned(q), k, v, is_past, enable_gqa=True)
            hidden = hidden + own.o_proj(seen.transpose(0, 1).flatten(1))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return {"logits": self.head(self.body.norm(hidden[-1:]))[0].float()}


def quantise(llama, bits, activations=True):
    """With a scale for each 32 weights. Activations are then multiplied as int8."""
    from torchao import quantization as q

    settings = getattr(torch, f"int{bits}"), q.PerGroup(32)
    config = q.Int8DynamicActivationIntxWeightConfig if activations else q.IntxWeightOnlyConfig
    q.quantize_(llama, config(*settings))
    q.quantize_(
        llama, q.IntxWeightOnlyConfig(*settings), lambda m, _: isinstance(m, torch.nn.Embedding)
    )


def traced(step):
    sizes = {"tokens": {0: Dim("length", min=1, max=step.context)}, "position": Dim.DYNAMIC}
    return torch.export.export(step, (torch.zeros(8, dtype=torch.int64), 8), dynamic_shapes=sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for model.fusile and tokenizer.json")
    parser.add_argument("--bits", type=int, choices=[8, 4], default=8)
    parser.add_argument("--context", type=int, default=2048, help="tokens in a conversation")
    parser.add_argument("--cpu", nargs="+", help="instruction sets, as `fusile info` lists them")
    options = parser.parse_args()

    import transformers

    llama = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    quantise(llama, options.bits)
    options.folder.mkdir(parents=True, exist_ok=True)
    path = options.folder / "model.fusile"
    fusile.export(traced(Step(llama, options.context)), path, cpu=options.cpu)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.backend_tokenizer.save(str(options.folder / "tokenizer.json"))
    print(f"{path}: {path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
