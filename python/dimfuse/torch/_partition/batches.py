"""Parts many updates, as an optimizer's are, into independent groups. Equal groups are neighbours, so that they share
a plan and run as one batch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.fx import Node

from .nodes import Nodes

MOST_UPDATES = 18  # that are done in one region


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


def independent_groups(
    updates: Sequence[Node], nodes: Nodes, touched: Callable[[Node], Iterable[Node]]
) -> list[list[Node]]:
    """No group reads a tensor that another writes."""
    alike: dict[Any, list[list[Node]]] = {}
    touched = functools.cache(touched)
    for group in _connected(updates, touched):
        work = (node.target for update in group for node in touched(update) if node.op != "placeholder")
        alike.setdefault((*map(nodes.layout, group), *work), []).append(group)
    return [group for groups in alike.values() for group in groups]
