"""Mutation. AOTAutograd gives a graph that is functional but for its updates: copies of new values into its inputs.

Every other node reads an input as it was, so an update may run once the last of those has.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from .._lowerings.site import LOWERINGS, Kind
from .._sizes import Layout, is_size

aten = torch.ops.aten

CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def _assigning(view: Any) -> Callable[..., Any]:
    def assign(tensor: Any, part: Any, *place: Any, **named: Any) -> Any:
        view(tensor, *place, **named).copy_(part)
        return tensor

    return assign


_ASSIGNMENTS = {
    aten.slice_scatter.default: _assigning(aten.slice.Tensor),
    aten.select_scatter.default: _assigning(aten.select.int),
}
# The ops that change a part of their first operand, each with its form that leaves the rest where it is.
IN_PLACE = _ASSIGNMENTS | {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
}


def has_effect(node: Node) -> bool:
    """A mutation, or an op on streams and events."""
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and (op._schema.is_mutable or op.namespace == "streams")


def updates_of(graph: Graph) -> list[Node]:
    """None if the graph has any other effect. Each effect is then a barrier, across which no work may move."""
    effects = [node for node in graph.nodes if has_effect(node)]
    plain = all(
        node.target is aten.copy_.default
        and node.args[0].op == "placeholder"
        and all(user.op == "output" for user in node.users)
        for node in effects
    )
    return effects if plain and len({node.args[0] for node in effects}) == len(effects) else []


def has_barrier(graph: Graph) -> bool:
    return any(map(has_effect, graph.nodes)) and not updates_of(graph)


def may_alias(node: Node) -> bool:
    """Whether it may share the memory of an operand. PyTorch has views that do not say so."""
    if node.target in LOWERINGS:
        return LOWERINGS[node.target].kind is Kind.VIEW
    if not isinstance(node.target, torch._ops.OpOverload):
        return not is_size(node.meta.get("val"))
    return node.target.is_view or "unsafe" in node.target.__name__


def aliased_inputs(graph: Graph) -> dict[Node, frozenset[Node]]:
    """For each node, the inputs whose memory it may share."""
    found: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        shared = [found[each] for each in node.all_input_nodes] if may_alias(node) else []
        found[node] = frozenset([node] if node.op == "placeholder" else []).union(*shared)
    return found


def cloned(node: Node, before: Node) -> Node:
    with node.graph.inserting_before(before):
        copy = node.graph.call_function(aten.clone.default, (node,))
    with node.meta["val"].fake_mode:
        copy.meta["val"] = node.meta["val"].detach().clone()
    return copy


def separate_sources(graph: Graph) -> None:
    """Copies each new value that lies in an input which is itself updated."""
    updates, aliased = updates_of(graph), aliased_inputs(graph)
    written = {update.args[0] for update in updates}
    for update in updates:
        if aliased[update.args[1]] & written:
            update.update_arg(1, cloned(update.args[1], update))


def operands(node: Node) -> list[Node]:
    """The inputs of one of our nodes, less those that give only a type, a shape or a place to write."""
    lowering = LOWERINGS.get(node.target)
    unread = node.target in (aten.copy.default, aten.copy_.default) or (lowering and lowering.kind is Kind.FILL)
    if unread and node.args and isinstance(node.args[0], Node) and Layout.of(node.args[0].meta.get("val")):
        return [each for each in node.all_input_nodes if each is not node.args[0] or each in node.args[1:]]
    return node.all_input_nodes


def _reach(start: Node, following: Callable[[Node], list[Node]]) -> set[Node]:
    found, stack = {start}, [start]
    while stack:
        new = set(following(stack.pop())) - found
        found |= new
        stack += new
    return found


def aliases(node: Node) -> set[Node]:
    return _reach(node, lambda each: [user for user in each.users if may_alias(user)])


def _is_repeated(node: Node) -> bool:
    """Whether each of its users may read its operand anew."""
    return (
        may_alias(node)
        or node.target in CASTS
        or (node.target in LOWERINGS and LOWERINGS[node.target].kind is Kind.FILL)
    )


def _is_last_reader(scatter: Node, update: Node) -> bool:
    """Whether all else that reads the input is sure to have run before."""
    earlier = _reach(scatter, lambda node: [each for each in operands(node) if not is_size(each.meta.get("val"))])
    echoes = _reach(update.args[0], lambda node: [user for user in node.users if _is_repeated(user)])
    readers = {user for node in echoes for user in node.users if not is_size(user.meta.get("val"))}
    return readers <= earlier | echoes | {update} and scatter.graph.output_node() not in echoes


def _without_copy(scatter: Node) -> None:
    """`x[a:b] = y` is traced as a copy of y into the slice, and then a scatter of that, which would copy again."""
    part = scatter.args[1]
    if part.target is not aten.copy.default or len(part.users) > 1 or part.args[1] in aliases(scatter.args[0]):
        return
    given, traced = (Layout.of(each.meta["val"]) for each in (part.args[1], part))
    if given and traced and (given.shape, given.dtype, given.device) == (traced.shape, traced.dtype, traced.device):
        scatter.update_arg(1, part.args[1])
        scatter.graph.erase_node(part)


def scatters_in_place(graph: Graph) -> set[Node]:
    """The scatters that can change an input where it lies, as into a cache. Their updates then have nothing to do."""
    found = set()
    for update in updates_of(graph):
        target, scatter = update.args[:2]
        layout = Layout.of(target.meta.get("val"))
        if scatter.target not in IN_PLACE or scatter.args[0] is not target or not layout or not layout.shape:
            continue
        if scatter.target in _ASSIGNMENTS:
            _without_copy(scatter)
        others: list[Node] = []
        torch.fx.map_arg((scatter.args[1:], scatter.kwargs), others.append)
        kept = any(has_effect(user) and user is not update for each in aliases(scatter) for user in each.users)
        kept |= graph.output_node() in aliases(scatter)
        fits = Layout.of(scatter.meta["val"]) == layout and aliases(target).isdisjoint(others)
        if fits and not kept and _is_last_reader(scatter, update):
            found.add(scatter)
    return found
