"""Fusile's own op for attention, and PyTorch's for the CPU, which its layers may call directly."""

import math
from typing import Any

import torch

from fusile._core import Attention
from fusile._torch.lowering.products import allows_tf32, why_not_ours
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.tensor import Tensor, lift, where

_SETTINGS = "Tensor? bias, Tensor? seed, float dropout_p, bool is_causal, float? scale"
_LIBRARY: Any = torch.library.Library("fusile", "DEF")  # type: ignore[no-untyped-call]
_LIBRARY.define(
    f"attention(Tensor query, Tensor key, Tensor value, {_SETTINGS}, int[] order) "
    "-> (Tensor, Tensor, Tensor)"
)
_LIBRARY.define(
    "attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor output, "
    f"Tensor maximum, Tensor log_sum, {_SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor)"
)


def _settings(
    site: Site,
    bias: Tensor | None,
    seed: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Attention:
    def number(value: float) -> int:
        return lift(site.b, value, torch.float64).value

    return Attention(
        None if scale is None else number(scale),
        None if bias is None else bias.value,
        0 if is_causal else None,
        None if seed is None else (number(dropout_p), seed.value, seed.like(0).value),
        allows_tf32(),
    )


@lowers(torch.ops.fusile.attention)
def attention(site: Site, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> list[Tensor]:
    made = site.b.attention(query.value, key.value, value.value, _settings(site, *rest[:5]))
    return [Tensor(site.b, each) for each in made]


@lowers(torch.ops.fusile.attention_backward)
def attention_backward(site: Site, *args: Any) -> list[Tensor]:
    grad, query, key, value, output, maximum, log_sum = (tensor.value for tensor in args[:7])
    settings = _settings(site, *args[7:])
    made = site.b.attention_backward(grad, query, key, value, output, maximum, log_sum, settings)
    return [Tensor(site.b, each) for each in made]


def _on_the_cpu(
    site: Site,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if reason := why_not_ours(site.dtype, site.device, site.options):
        raise Unsupported(reason)
    if dropout_p:
        raise Unsupported("PyTorch's op for the CPU has no dropout")
    return attn_mask, None, 0.0, is_causal, scale


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def flash_attention(site: Site, *args: Any, **kwargs: Any) -> list[Tensor]:
    output, maximum, log_sum = attention(site, *args[:3], *_on_the_cpu(site, *args[3:], **kwargs))
    return [output, where(maximum.eq(-math.inf), 0, maximum + log_sum)]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def flash_attention_backward(site: Site, *args: Any, **kwargs: Any) -> list[Tensor]:
    logsumexp, settings = args[5], _on_the_cpu(site, *args[6:], **kwargs)
    return attention_backward(site, *args[:5], logsumexp, logsumexp.like(0), *settings)[:3]
