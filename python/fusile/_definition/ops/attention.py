"""Scaled dot-product attention."""

import math
from typing import Any

from fusile import _core
from fusile._core import DType, Op, Size
from fusile._definition.datatype import DataType
from fusile._definition.ops.library import Library
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Tensor, Val


class Attention(Library):
    def _attention_shape(self, query: Val, key: Val, value: Val) -> list[Size]:
        self._one_type(query, key, value)
        if not 2 <= query.ndim == key.ndim == value.ndim:
            raise self._error(
                f"the ranks are {query.ndim}, {key.ndim} and {value.ndim}. Query, key and value "
                "must all be [..., length, head size]."
            )
        q, k, v = query._shape, key._shape, value._shape
        for dim in range(query.ndim - 2):
            for other in (k, v):
                self._require_equal(q[dim], other[dim], f"extents of axis {dim}")
        self._require_equal(q[-1], k[-1], "head sizes of query and key")
        self._require_equal(k[-2], v[-2], "lengths of key and value")
        return [*q[:-1], v[-1]]

    def _drops(self, dropout_p: Operand | None) -> bool:
        known = 0 if dropout_p is None else self._single(dropout_p)._constant
        if isinstance(known, int | float) and not 0 <= known <= 1:
            raise self._error(f"dropout_p is {known}, which is not between 0 and 1.")
        return known != 0

    def _attention_settings(
        self,
        scores: list[Size],
        bias: Val | None,
        seed: Val,
        dropout_p: Operand | None,
        is_causal: Operand | None,
        scale: Operand | None,
    ) -> _core.Attention:
        """`scores` is the shape of the scores."""
        builder = self._builder

        def number(operand: Operand) -> _core.Value:
            return self._node(self._single(operand), DType.F64)

        causal = self._single(False if is_causal is None else is_causal)
        if causal._constant is None:
            ahead = self._tensor(builder.index(scores[-2:], _core.axis(1) - _core.axis(0)))
            ops = self._recording.ops
            is_hidden = ops.logical_and(ops.gt(ahead, 0), causal)
            bias = ops.where(is_hidden, -math.inf, 0.0 if bias is None else bias)
        dropout = None
        if dropout_p is not None and self._drops(dropout_p):
            first = builder.view(self._node(seed, DType.I64), [], [Size(0)] * seed.ndim)
            dropout = number(dropout_p), first, builder.constant(DType.I64, 0)
        return _core.Attention(
            None if scale is None else number(scale),
            None if bias is None else builder.expand(bias._node, scores),
            0 if causal._constant else None,
            dropout,
        )

    @recorded
    def sdpfa_fwd(
        self,
        query: Val,
        key: Val,
        value: Val,
        *options: Operand | None,
        bias: Val | None = None,
        mask: Val | None = None,
        dropout_p: Operand | None = None,
        is_causal: Operand | None = None,
        scale: Operand | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Attention's output, the logsumexp of its scores, and the seed and offset of its dropout.

        `bias` is added to the scores, and only those where the Bool `mask` holds count. `options`
        are the five keywords by position or, as in older versions of nvFuser, the last three.
        """
        named: dict[str, Any] = {"bias": bias, "mask": mask}
        named |= {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
        older = len(options) <= 3 and not any(isinstance(option, Tensor) for option in options)
        older = older and all(named[name] is None for name in list(named)[2 : 2 + len(options)])
        names = list(named)[2 if older else 0 :]
        if len(options) > len(names):
            raise self._error(f"{len(options)} options follow the tensors, of at most five.")
        named |= zip(names, options, strict=False)

        ops, shape = self._recording.ops, self._attention_shape(query, key, value)
        bias, mask = named.pop("bias"), named.pop("mask")
        if mask is not None:
            bias = ops.where(mask, 0.0 if bias is None else bias, -math.inf)
        if bias is not None:
            bias = self._tensor(self._node(bias, query._dtype))

        number: Operand = 0
        if self._drops(named["dropout_p"]):  # a fresh random seed needs no offset
            number = self._tensor(self._builder.uniform([], DType.F64, *self._new_stream())) * 2**53
        seed = ops.full([2], number, DataType.UInt64)

        settings = self._attention_settings([*shape[:-1], key._shape[-2]], bias, seed, **named)
        result, *terms = self._builder.attention(query._node, key._node, value._node, settings)
        output, logsumexp = self._tensor(result), self._tensor(self._builder.map(Op.Add, terms))
        return output, logsumexp, seed, self._tensor(self._node(0, DType.U64))

    @recorded
    def sdpfa_bwd(
        self,
        grad_output: Val,
        query: Val,
        key: Val,
        value: Val,
        output: Val,
        logsumexp: Val,
        dropout_p: Operand | None,
        is_causal: Operand | None,
        philox_seed: Val,
        philox_offset: Val,
        scale: Operand | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of query, key and value. With dropout, the seed must be `sdpfa_fwd`'s.

        The forward pass is run again, so `output`, `logsumexp` and `philox_offset` are not read.
        """
        shape = self._attention_shape(query, key, value)
        self._one_type(grad_output, query)
        builder, operands = self._builder, (query._node, key._node, value._node)
        scores = [*shape[:-1], key._shape[-2]]
        settings = self._attention_settings(scores, None, philox_seed, dropout_p, is_causal, scale)
        forward = builder.attention(*operands, settings)
        grad = builder.expand(grad_output._node, shape)
        made = builder.attention_backward(grad, *operands, *forward, settings)
        of_query, of_key, of_value = map(self._tensor, made[:3])
        return of_query, of_key, of_value
