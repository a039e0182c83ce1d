"""Joins the products of one matrix by several small weights, such as those for queries, keys and values.

One wide product fills the GPU better than several narrow ones, by more than it costs to copy their weights together.
Each result is then some columns of the whole, which only our kernels can read as it lies.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch.fx import Graph, Node

from .._decompositions import products
from .._lowerings.site import LOWERINGS
from .._sizes import expression, hint, is_size
from .chains import PRODUCTS
from .editing import insert, insert_like, replace
from .updates import aliases, has_barrier, has_effect

aten = torch.ops.aten

MOST_WEIGHT = 2**20  # elements


def _weight(product: Node) -> Node | None:
    """The input whose rows give the result's columns, as a linear layer's does."""
    turned = product.args[-1]
    weight = turned.args[0] if turned.target is aten.t.default else None
    return weight if weight and weight.op == "placeholder" and weight.meta["val"].ndim == 2 else None


def _suits(product: Node, device: Any) -> bool:
    result, weight = product.meta["val"], _weight(product)
    if not weight or product.kwargs or result.device != device or result.dtype not in (torch.float16, torch.bfloat16):
        return False
    sizes = weight.meta["val"].shape
    if not all(expression(size).is_Integer and hint(size) % products.ALIGNMENT == 0 for size in sizes):
        return False
    count = math.prod(map(hint, sizes))
    if count > MOST_WEIGHT or hint(result.shape[0]) * count < products.LEAST_WORK:
        return False
    if not all(bias.op == "placeholder" and _shape(bias) == _shape(weight)[:1] for bias in product.args[:-2]):
        return False
    readers = (user for each in aliases(product) for user in each.users if not is_size(user.meta.get("val")))
    return all(user.target in LOWERINGS and user.target not in PRODUCTS and not has_effect(user) for user in readers)


def _shape(node: Node) -> list[Any]:
    return [expression(size) for size in node.meta["val"].shape]


def _join(group: list[Node]) -> None:
    first, cat = group[0], aten.cat.default
    weights = insert(first, aten.t.default, insert(first, cat, [_weight(each) for each in group]))
    biases = [insert(first, cat, [each.args[0] for each in group])] if first.target is aten.addmm.default else []
    whole, start = insert(first, first.target, *biases, first.args[-2], weights), 0
    for product in group:
        end = start + hint(product.meta["val"].shape[1])
        part = insert(product, aten.slice.Tensor, whole, 1, start, end)
        order = torch.contiguous_format
        replace(product, insert_like(product, product.meta["val"], aten.clone.default, part, memory_format=order))
        start = end


def join_siblings(graph: Graph, device: Any) -> None:
    """Only neighbours are joined, so that no result is held for longer than it was."""

    def kinship(product: Node) -> Any:
        is_plain = product.target in (aten.mm.default, aten.addmm.default)
        return (product.target, product.args[-2]) if is_plain and _suits(product, device) else product

    found = [] if has_barrier(graph) else [node for node in graph.nodes if node.target in PRODUCTS]
    for group in [list(group) for _, group in itertools.groupby(found, kinship)]:
        if len(group) > 1:
            _join(group)
