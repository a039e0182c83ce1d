"""Tells PyTorch's fused attention where its mask hides all later keys, so that it skips that half of the scores.

A decoder with padded rows gives one mask for both, and the kernels read it as they would any bias.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from .._sizes import Expr, expression, is_size
from .editing import named_arguments
from .updates import has_barrier

aten = torch.ops.aten

_KERNELS = [
    getattr(aten, name.format(ending)).default
    for name in (
        "_scaled_dot_product_cudnn_attention{}",
        "_scaled_dot_product_efficient_attention{}",
        "_scaled_dot_product_flash_attention_for_cpu{}",
    )
    for ending in ("", "_backward")
]
_RESHAPES = (aten.view.default, aten.unsqueeze.default, aten.expand.default, aten.alias.default, aten.clone.default)
_MOST_DEPTH = 32


def _shape(node: Node) -> list[Expr]:
    return [expression(size) for size in node.meta["val"].shape]


def _starts_at_zero(node: Node) -> bool:
    """Of a slice, which then leaves each element at its index."""
    settings = named_arguments(node)
    return settings.get("start") in (None, 0) and settings.get("step", 1) == 1


def _counting(node: Any, depth: int) -> tuple[int, Expr] | None:
    """Where each element is its index plus a number: that axis, from the end, and the number."""
    if not isinstance(node, Node) or not depth or getattr(node.meta.get("val"), "dtype", None) != torch.int64:
        return None
    if node.target is aten.arange.default:
        return -1, expression(0)
    found = _counting(node.args[0], depth - 1) if node.args else None
    if not found:
        return None
    if node.target is aten.add.Tensor and not node.kwargs and len(node.args) == 2:
        number = node.args[1].meta.get("val") if isinstance(node.args[1], Node) else node.args[1]
        return (found[0], found[1] + expression(number)) if type(number) is int or is_size(number) else None
    if node.target is aten.expand.default or (node.target is aten.slice.Tensor and _starts_at_zero(node)):
        return found if _shape(node.args[0])[found[0]] != 1 else None
    before, after = _shape(node.args[0]), _shape(node)
    long = [axis for axis in range(-len(after), 0) if after[axis] != 1]
    is_same = node.target in _RESHAPES and len(long) == 1 and before[found[0]] == after[long[0]]
    return (long[0], found[1]) if is_same else None


def _is_at_most(key: Any, query: Any, depth: int) -> bool:
    keys, queries = _counting(key, depth), _counting(query, depth)
    if not keys or not queries or (keys[0], queries[0]) != (-1, -2):
        return False
    return 1 not in (_shape(key)[-1], _shape(query)[-2]) and keys[1] == queries[1]


def _is_minus_infinity(node: Node) -> bool:
    return node.target is aten.scalar_tensor.default and type(node.args[0]) is float and node.args[0] == -math.inf


def _hides_later_keys(node: Any, depth: int = _MOST_DEPTH) -> bool:
    """Whether it is false, or -inf, wherever the last index passes the one before."""
    if not isinstance(node, Node) or not depth or not isinstance(node.meta.get("val"), torch.Tensor):
        return False

    def inherits(operand: Any) -> bool:
        return _hides_later_keys(operand, depth - 1) and _shape(operand)[-2:] == _shape(node)[-2:]

    if node.target in (aten.le.Tensor, aten.ge.Tensor):
        key, query = node.args[:: 1 if node.target is aten.le.Tensor else -1]
        return _is_at_most(key, query, depth)
    if node.target is aten.tril.default:
        return node.meta["val"].dtype == torch.bool and node.args[1:] in ((), (0,)) and not node.kwargs
    if node.target is aten.bitwise_and.Tensor:
        return node.meta["val"].dtype == torch.bool and any(map(inherits, node.args))
    if node.target is aten.where.self:
        return _is_minus_infinity(node.args[2]) and inherits(node.args[0])
    if node.target is aten.slice.Tensor and _starts_at_zero(node):
        whole = node.args[0]
        is_aligned = whole.target is aten.constant_pad_nd.default and whole.args[1][::2] == [0]
        return inherits(whole.args[0] if is_aligned else whole)
    return node.target in _RESHAPES and inherits(node.args[0])


def mark_causal_attention(graph: Graph) -> None:
    for node in () if has_barrier(graph) else [node for node in graph.nodes if node.target in _KERNELS]:
        named = named_arguments(node)
        mask = named.get("attn_bias") or named.get("attn_mask")
        lengths = [_shape(named[x])[-2] for x in ("query", "key")]
        if mask and lengths[0] == lengths[1] and _shape(mask)[-2:] == lengths and _hides_later_keys(mask):
            named["is_causal"] = True
            given = list(named)[: len(node.args)]
            node.args, node.kwargs = tuple(map(named.pop, given)), named
