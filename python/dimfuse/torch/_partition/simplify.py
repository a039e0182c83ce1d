"""Removes what would cost a kernel or a store for nothing: repeated work, and copies that change no layout."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from .._lowerings.site import LOWERINGS
from .._sizes import is_size
from .layouts import is_moved
from .nodes import layouts_of
from .updates import has_barrier, has_effect, may_alias

aten = torch.ops.aten

_COPIES = (aten.clone.default, aten._to_copy.default)
_TURNS = (aten.t.default, aten.transpose.int)
_WHOLE_AXIS = ((), (0, 2**63 - 1))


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
    """The nodes whose memory the caller may get."""
    escaping = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in escaping and may_alias(node):
            escaping.update(node.all_input_nodes)
    return escaping


def _copied(node: Node) -> Node | None:
    """The operand that has the same elements. With symbolic sizes, each `:` of an index is traced as a slice."""
    if node.target is aten.slice.Tensor and node.args[2:] in _WHOLE_AXIS and not node.kwargs:
        return node.args[0]
    if node.target is aten.slice_scatter.default and node.args[3:] in _WHOLE_AXIS and not node.kwargs:
        return node.args[1]
    if node.target in _TURNS and (node.args[0].target, node.args[0].args[1:]) == (node.target, node.args[1:]):
        return node.args[0].args[0]
    return node.args[0] if node.target in _COPIES and not node.kwargs.get("pin_memory") else None


def simplify(graph: Graph) -> None:
    """A graph that has a barrier, or that reaches into a tensor's storage, is left as it is."""
    if has_barrier(graph) or any("as_strided" in str(node.target) for node in graph.nodes):
        return
    escaping = _escaping(graph)
    seen: dict[Any, Node] = {}
    for node in list(graph.nodes):
        if node.target not in LOWERINGS or has_effect(node) or not (layouts := layouts_of(node)):
            continue
        same = _copied(node)
        if same is None or layouts != layouts_of(same):
            same = seen.setdefault((node.target, hashable((node.args, node.kwargs))), node)
        if same is not node and node not in escaping and is_moved(same) == is_moved(node):
            node.replace_all_uses_with(same)
            graph.erase_node(node)
