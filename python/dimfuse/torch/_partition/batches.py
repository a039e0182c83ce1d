"""Parts many updates, as an optimizer's are, into independent groups. Equal groups are neighbours, so that they share
a plan and run as one batch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch.fx import Node

from .nodes import Nodes, Role
from .simplify import hashable

MOST_UPDATES = 18  # that are done in one region
_MOST_BYTES = 1 << 26  # that a region of several groups writes. By then its launch is a tenth of its time.
_VECTOR_BYTES = 16  # runs share a launch if their addresses are equal modulo this


def _connected(updates: Sequence[Node], touched: Callable[[Node], Iterable[Node]]) -> list[list[Node]]:
    """Two updates go together if they touch one tensor."""
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders.setdefault(node, node) is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for update in updates:
        for node in touched(update):
            leaders[leader(node)] = leader(update)
    groups: dict[Node, list[Node]] = {}
    for update in updates:
        groups.setdefault(leader(update), []).append(update)
    return list(groups.values())


def _traits(node: Node, nodes: Nodes) -> tuple[Any, ...]:
    """What two groups must have in common to share a launch. Of an offset, only the alignment counts."""
    layouts = (
        replace(each, offset=each.offset.xreplace(nodes.sizes.examples) * each.dtype.itemsize % _VECTOR_BYTES)
        for each in nodes.layouts[node]
    )
    if nodes.roles[node] is Role.PYTORCH:
        return (*layouts,)
    return *layouts, node.target, hashable((node.args, node.kwargs), lambda each: nodes.is_number(each) and each)


def _bytes(group: list[Node], nodes: Nodes) -> int:
    """That it writes, at the traced sizes."""
    return sum(map(nodes.example_bytes, group))


def _packed(groups: list[list[Node]], nodes: Nodes) -> Iterator[list[Node]]:
    """Groups of equal shapes that cannot run as a batch share regions instead."""
    alike: dict[Any, list[list[Node]]] = {}
    for group in groups:
        alike.setdefault(tuple((each.shape, each.dtype) for each in map(nodes.layout, group)), []).append(group)
    for kinds, equal in alike.items():
        count = max(1, min(MOST_UPDATES // len(kinds), _MOST_BYTES // max(_bytes(equal[0], nodes), 1)))
        for start in range(0, len(equal), count):
            yield [update for group in equal[start : start + count] for update in group]


def independent_groups(
    updates: Sequence[Node], nodes: Nodes, touched: Callable[[Node], Iterable[Node]], staged: Container[Node]
) -> list[list[Node]]:
    """No group reads a tensor that another writes. One with a `staged` update takes two regions, so is in no batch."""
    alike: dict[Any, list[list[Node]]] = {}
    touched = functools.cache(touched)
    for group in _connected(updates, touched):
        traits = tuple(_traits(node, nodes) for update in group for node in touched(update))
        alike.setdefault(traits, []).append(group)
    batched: list[list[Node]] = []
    others: list[list[Node]] = []
    for groups in alike.values():
        is_batch = len(groups) > 1 and not any(update in staged for update in groups[0])
        (batched if is_batch else others).extend(groups)
    # The largest go first, so that the GPU has work while the host queues the others.
    return sorted([*batched, *_packed(others, nodes)], key=lambda group: -_bytes(group, nodes))
