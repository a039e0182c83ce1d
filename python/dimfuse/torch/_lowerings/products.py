"""Lowerings of matrix products. Only some pairs are ours: see chains.py and fused_attention.py in _partition."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import Value
from .site import Kind, Site, lowers, own_op, wide

lowers("mm bmm", Kind.STEP)(lambda at, a, b: a @ b)


@lowers("baddbmm", Kind.STEP)
def baddbmm(at: Site, addend: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    """Where beta is 0, the addend is not read."""
    product = wide(a @ b) * at.operand(alpha)
    return product if beta == 0 else product + at.operand(addend) * at.operand(beta)


@lowers("addmm", Kind.STEP)
def addmm(at: Site, addend: Value, a: Value, b: Value, **factors: Any) -> Value:
    """A plain sum may become the product's epilogue."""
    return baddbmm(at, addend, a, b, **factors) if factors else a @ b + addend


@own_op
def corner(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A dense copy of the start of each axis. Traced as a slice, it would add a guard on whether that is the whole."""
    return x[tuple(map(slice, shape))].clone(memory_format=torch.contiguous_format)


corner.register_fake(lambda x, shape: x.new_empty(shape))


@lowers("dimfuse::corner")
def crop(at: Site, x: Value, _shape: Any) -> Value:
    for axis, size in enumerate(at.shape):
        x = x.narrow(axis, 0, size)
    return x


@own_op
def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    order: list[int],
) -> torch.Tensor:
    """PyTorch's fused attention, with the result's axes in memory in that order."""
    if is_causal and bias is not None:
        seen = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool, device=bias.device).tril()
        bias, is_causal = bias.where(seen, -math.inf), False
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, bias, is_causal=is_causal, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    )
    return torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device).copy_(result)


@lowers("dimfuse::attention", Kind.STEP)
def attend(
    at: Site, query: Value, key: Value, value: Value, bias: Value | None, is_causal: bool, scale: Any, _order: Any
) -> Value:
    """A query that sees no key gives zeros."""
    _, heads, queries, width = query.shape

    def for_each_head(x: Value) -> Value:
        batch, shared, *matrix = x.shape
        repeated = x.reshape([batch, shared, 1, *matrix]).broadcast([batch, shared, heads // shared, *matrix])
        return repeated.reshape([batch, heads, *matrix])

    factor = at.graph.constant(width, "f32").rsqrt() if scale is None else at.operand(scale)
    scores = wide(query @ for_each_head(key).transpose([0, 1, 3, 2])) * factor
    if bias is not None:
        scores += wide(bias)
    if is_causal:
        scores = (at.graph.iota(key.shape[2]) <= at.graph.iota(queries).reshape([queries, 1])).where(scores, -math.inf)
    weights = (scores.max(3, keep=True) == -math.inf).where(0, scores.softmax(3))
    return weights.cast(value.dtype) @ for_each_head(value)
