"""Orders many updates, as an optimizer's are, in batches. Each is one kernel, and equal ones share a plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.fx import Node

from .nodes import Nodes

MOST_UPDATES = 18  # that are done with no batches
_MOST_ACCESSES = 48  # the loads and stores of one kernel: five of AdamW's parameters
# That a batch writes, unless it cannot be split. A kernel of fewer tensors streams quicker, and by then its launch is
# a tenth of its time.
_MOST_BYTES = 1 << 26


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


def batches(
    updates: Sequence[Node],
    nodes: Nodes,
    touched: Callable[[Node], Iterable[Node]],
    loads: Callable[[list[Node]], int],
) -> list[list[Node]]:
    """No batch reads a tensor that another writes."""
    alike: dict[Any, list[list[Node]]] = {}
    for group in _connected(updates, touched):
        alike.setdefault(tuple(nodes.layout(update) for update in group), []).append(group)
    found = []
    for layouts, groups in alike.items():
        size = sum(math.prod(map(nodes.sizes.example, each.shape)) * each.dtype.itemsize for each in layouts)
        count = max(1, min(_MOST_ACCESSES // (len(layouts) + loads(groups[0])), _MOST_BYTES // max(size, 1)))
        found += [[each for group in groups[i : i + count] for each in group] for i in range(0, len(groups), count)]
    return found
