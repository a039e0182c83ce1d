"""Removes what would cost a kernel or a store for nothing: repeated work, and copies that change no layout."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from .._lowerings.site import LOWERINGS, Kind
from .._sizes import is_size
from .nodes import is_barrier, layouts_of

aten = torch.ops.aten

_COPIES = (aten.clone.default, aten._to_copy.default)


def hashable(arguments: Any, name: Any = lambda node: node) -> tuple[Any, ...]:
    """Tells apart numbers that Python takes for equal, such as 1 and 1.0, or 0.0 and -0.0."""
    flat: list[Any] = []

    def leaf(item: Any) -> None:
        if not isinstance(item, Node):
            flat.append(repr(item))
        elif is_size(item.meta.get("val")):
            flat.append(item.meta["val"].node.expr)
        else:
            flat.append(name(item))

    return repr(map_aggregate(arguments, leaf)), *flat


def _escaping(graph: Graph) -> set[Node]:
    """The nodes whose memory the caller may get. Any op that is not ours may give an alias of its operands."""
    escaping = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in escaping and _may_alias(node):
            escaping.update(node.all_input_nodes)
    return escaping


def _may_alias(node: Node) -> bool:
    if node.target in LOWERINGS:
        return LOWERINGS[node.target].kind is Kind.VIEW
    return not isinstance(node.target, torch._ops.OpOverload) or node.target.is_view


def simplify(graph: Graph) -> None:
    """A graph that has a barrier, or that reaches into a tensor's storage, is left as it is."""
    if any(is_barrier(node) or "as_strided" in str(node.target) for node in graph.nodes):
        return
    escaping = _escaping(graph)
    seen: dict[Any, Node] = {}
    for node in list(graph.nodes):
        if node.target not in LOWERINGS or not (layouts := layouts_of(node)):
            continue
        if node.target in _COPIES and layouts == layouts_of(node.args[0]) and not node.kwargs.get("pin_memory"):
            same = node.args[0]
        else:
            same = seen.setdefault((node.target, hashable((node.args, node.kwargs))), node)
        if same is not node and node not in escaping:
            node.replace_all_uses_with(same)
            graph.erase_node(node)
