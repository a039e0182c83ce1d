"""Keeps the channels last between convolutions, where eager PyTorch would make a tensor contiguous, as for group norm.

Such a node is only marked, and keeps its traced value. If PyTorch comes to run another op on it, that gets a copy.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from .._lowerings.site import LOWERINGS, Kind
from .._sizes import Layout, hint, is_size, without_clamps
from .updates import has_barrier, has_effect

aten = torch.ops.aten

CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_IDENTITIES = (aten.detach.default, aten.alias.default)
_MARK = "dimfuse_channels_last"


def is_moved(node: Node) -> bool:
    """Whether it is stored with its channels last, though it was traced as contiguous."""
    return _MARK in node.meta


def _dense(layout: Layout, order: list[int]) -> Layout:
    strides = {axis: sympy.Mul(*(layout.shape[each] for each in order[i + 1 :])) for i, axis in enumerate(order)}
    return dataclasses.replace(layout, strides=tuple(strides[axis] for axis in sorted(order)))


def moved(layout: Layout) -> Layout:
    return _dense(layout, [0, *range(2, len(layout.shape)), 1])


def _is_image(value: Any) -> bool:
    return Layout.of(value) is not None and value.ndim in (4, 5)


def _is_contiguous(value: Any) -> bool:
    """At every size, and with enough channels and pixels for the order to matter."""
    layout = Layout.of(value)
    if not layout or layout.offset != 0 or layout.shape[1] == 1 or set(layout.shape[2:]) == {1}:
        return False
    dense = _dense(layout, list(range(value.ndim))).strides
    return all(
        size == 1 or without_clamps(stride - wanted).expand() == 0
        for size, stride, wanted in zip(layout.shape, layout.strides, dense, strict=True)
    )


def _wants_channels_last(node: Node) -> bool:
    if node.target not in CONVOLUTIONS:
        return False
    value = node.meta["val"]
    images = [each for each in (value if isinstance(value, tuple | list) else [value]) if _is_image(each)]
    return bool(images) and hint(images[0].stride(1)) == 1 and hint(images[0].stride(-1)) > 1


def _is_computed(node: Node) -> bool:
    """By one of our regions, which reads and writes any layout."""
    op = node.args[0].target if node.target is operator.getitem else node.target
    return op in LOWERINGS and LOWERINGS[op].kind is not Kind.VIEW and not has_effect(node)


def _with_identities(node: Node) -> list[Node]:
    return [node, *(each for user in node.users if user.target in _IDENTITIES for each in _with_identities(user))]


def _may_move(node: Node) -> bool:
    users = (user for each in _with_identities(node) for user in each.users if user.target not in _IDENTITIES)
    takes_any = all(_is_computed(user) or _wants_channels_last(user) or is_size(user.meta.get("val")) for user in users)
    return takes_any and _is_computed(node) and _is_image(node.meta.get("val")) and _is_contiguous(node.meta["val"])


def with_channels_last(nodes: Iterable[Node], layouts: Mapping[Node, Sequence[Layout]]) -> set[Node]:
    """The images among these whose channels are last, and those that are computed from such."""
    found: set[Node] = set()
    for node in nodes:
        layout = next(iter(layouts[node]), None)
        if not layout or len(layout.shape) not in (4, 5) or 1 in (layout.shape[1], layout.shape[-1]):
            continue
        inherits = _is_computed(node) and any(
            each in found and len(layouts[each][0].shape) == len(layout.shape) for each in node.all_input_nodes
        )
        if layout.strides[1] == 1 or inherits:
            found.add(node)
    return found


def has_channels_last(graph: Graph) -> bool:
    return any(map(_wants_channels_last, graph.nodes))


def keep_channels_last(graph: Graph) -> None:
    """Marks what our own ops join to such a convolution. A joint graph's marks hold in both of its passes."""
    stack = [] if has_barrier(graph) else list(filter(_wants_channels_last, graph.nodes))
    seen = set(stack)
    while stack:
        node = stack.pop()
        if _may_move(node):
            for each in _with_identities(node):
                each.meta[_MARK] = True
        for other in (*node.all_input_nodes, *node.users):
            value = other.meta.get("val")
            has_image = any(map(_is_image, value if isinstance(value, tuple | list) else [value]))
            passes = _is_computed(other) or other.target is operator.getitem or other.target in _IDENTITIES
            if other not in seen and has_image and passes:
                seen.add(other)
                stack.append(other)
