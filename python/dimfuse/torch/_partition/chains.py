"""Finds attention that is written out, so that its two products are ours and its scores are never stored.

This only picks the candidates. The planner decides, and leaves to cuBLAS a pair that it cannot fuse.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.fx import Graph, Node

from .._sizes import hint, is_size

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.bmm.default, aten.baddbmm.default)
_SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
_KEEP_ORDER = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.expand.default,
    aten.unsqueeze.default,
    aten.alias.default,
    aten.detach.default,
    aten._to_copy.default,
    aten.masked_fill.Scalar,
    aten.masked_fill.Tensor,
    aten.where.self,
    torch.ops.prims.convert_element_type.default,
)
_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_MOST_WIDTH, _MOST_NODES = 256, 64


def chained_products(graph: Graph, is_ours: Callable[[Node], bool]) -> set[Node]:
    """With the nodes between them. `is_ours` says whether only its being a product keeps a node from a region."""
    found: set[Node] = set()
    for first in (node for node in graph.nodes if node.target in PRODUCTS and node not in found):
        members = _up_to_next_product(first)
        ends = [node for node in members if node.target in PRODUCTS]
        if len(ends) == 1 and _is_attention(first, ends[0], members) and all(map(is_ours, (first, *members))):
            found |= {first, *members}
    return found


def _readers(node: Node) -> list[Node]:
    return [user for user in node.users if not is_size(user.meta.get("val"))]


def _stays_within_rows(node: Node) -> bool:
    if node.target is aten.permute.default:  # as einsum makes, in pairs that cancel
        shape = node.args[0].meta["val"].shape
        moved = [axis % len(shape) for axis in node.args[1] if hint(shape[axis]) != 1]
        return moved[-1:] == sorted(moved)[-1:]
    is_pointwise = isinstance(node.target, torch._ops.OpOverload) and torch.Tag.pointwise in node.target.tags
    return is_pointwise or node.target in _KEEP_ORDER + _SOFTMAXES


def _up_to_next_product(first: Node) -> list[Node]:
    """All that comes of it on the way; none unless each of those stays within a row. A saved value is an output."""
    members = _readers(first)
    for node in members:
        if node.target in PRODUCTS:
            continue
        if not _stays_within_rows(node) or len(members) > _MOST_NODES:
            return []
        members += [user for user in _readers(node) if user not in members]
    return members


def _is_attention(first: Node, second: Node, members: list[Node]) -> bool:
    softmaxes = [node for node in members if node.target in _SOFTMAXES]
    if len(softmaxes) != 1 or second.target is aten.baddbmm.default or second.args[1] in members:
        return False
    queries, values = first.args[-2].meta["val"], second.args[1].meta["val"]
    return (
        softmaxes[0].args[1] in (-1, softmaxes[0].meta["val"].ndim - 1)
        and queries.dtype == values.dtype
        and values.dtype in _TYPES
        and max(hint(queries.shape[-1]), hint(values.shape[-1])) <= _MOST_WIDTH
    )
