"""Finds the pairs of products that are ours, since what lies between them may need no kernel.

That is attention which is written out, whose scores are never stored, and GELU's tanh form, which cuBLASLt applies as
it stores. This only picks the candidates. The planner decides, and leaves to cuBLAS a pair that it cannot fuse.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch.fx import Graph, Node

from .._decompositions import products
from .._sizes import hint, is_size

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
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
        suits = len(ends) == 1 and (_is_attention(first, ends[0], members) or _has_epilogue(first, ends[0], members))
        if suits and all(map(is_ours, (first, *members))):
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


def _has_epilogue(first: Node, second: Node, members: list[Node]) -> bool:
    if first.target is not aten.addmm.default or second.target not in PRODUCTS[:2] or second.args[-1] in members:
        return False
    bias, a, b = (each.meta["val"] for each in first.args)
    is_large = math.prod(map(hint, (*a.shape, b.shape[1]))) >= products.LEAST_WORK
    squashes = any(node.target is aten.tanh.default or node.kwargs.get("approximate") == "tanh" for node in members)
    is_cubic = any(node.target in (aten.gelu.default, aten.mul.Tensor) for node in members)
    return is_large and squashes and is_cubic and bias.ndim == 1 and bias.dtype in _TYPES[:2] and not first.kwargs


def _is_attention(first: Node, second: Node, members: list[Node]) -> bool:
    softmaxes = [node for node in members if node.target in _SOFTMAXES]
    if len(softmaxes) != 1 or second.target in (aten.addmm.default, aten.baddbmm.default) or second.args[1] in members:
        return False
    queries, values = first.args[-2].meta["val"], second.args[1].meta["val"]
    return (
        softmaxes[0].args[1] in (-1, softmaxes[0].meta["val"].ndim - 1)
        and queries.dtype == values.dtype
        and values.dtype in _TYPES
        and max(hint(queries.shape[-1]), hint(values.shape[-1])) <= _MOST_WIDTH
    )
