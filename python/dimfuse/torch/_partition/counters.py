"""Does the same work on many updated scalars, such as an optimizer's counts of steps, once, on a vector of them.

A kernel would do each scalar's in turn on one thread, and a power takes that about half a microsecond.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .._lowerings.site import LOWERINGS
from .._sizes import Layout
from .editing import insert
from .nodes import UNSTACKED
from .simplify import hashable
from .updates import has_effect, may_alias, updates_of

aten = torch.ops.aten

LEAST_COUNTERS = 8


def _work_on(counter: Node) -> list[Node]:
    """The counter, and in order what follows from it alone, in its type, and is not the caller's to see."""
    found = [counter]
    for node in found:
        found += [
            user
            for user in node.users
            if user.target in LOWERINGS
            and torch.Tag.pointwise in user.target.tags
            and not has_effect(user)
            and user.all_input_nodes == [node]
            and user.meta["val"].dtype == counter.meta["val"].dtype
            and not any(may_alias(each) for each in user.users)
        ]
    return found


def _signature(work: list[Node]) -> tuple[Any, ...]:
    steps = ((node.target, hashable((node.args, node.kwargs), work.index)) for node in work[1:])
    return work[0].meta["val"].dtype, *steps


def stack_counters(graph: Graph, device: Any) -> None:
    alike: dict[Any, list[list[Node]]] = {}
    for update in updates_of(graph):
        layout = Layout.of(update.args[0].meta.get("val"))
        if layout and not layout.shape and layout.device == device:
            work = _work_on(update.args[0])
            alike.setdefault(_signature(work), []).append(work)
    for group in alike.values():
        if len(group) >= LEAST_COUNTERS and len(group[0]) > 2:
            _stack(graph, group)


def _stack(graph: Graph, group: list[list[Node]]) -> None:
    replaced = {node for work in group for node in work}
    start = next(node for node in graph.nodes if node.op != "placeholder" and node not in replaced)
    vectors = {group[0][0]: insert(start, aten.stack.default, [work[0] for work in group])}
    for node in group[0][1:]:
        arguments, named = map_arg((node.args, node.kwargs), vectors.__getitem__)
        vectors[node] = insert(start, node.target, *arguments, **named)
    for index, vector in reversed(list(enumerate(vectors.values()))[1:]):
        if any(work[index].users for work in group):
            parts = insert(start, aten.unbind.int, vector)
            parts.meta[UNSTACKED] = True
            for place, work in enumerate(group):
                with graph.inserting_before(start):
                    part = graph.call_function(operator.getitem, (parts, place))
                part.meta |= {"val": parts.meta["val"][place], UNSTACKED: True}
                work[index].replace_all_uses_with(part)
        for work in group:
            graph.erase_node(work[index])
