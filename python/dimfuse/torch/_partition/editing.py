"""Changes to a graph that is already traced, which keep each node's traced value."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg


def named_arguments(node: Node) -> dict[str, Any]:
    """Those that an op is given, by the names in its schema."""
    return dict(zip((each.name for each in node.target._schema.arguments), node.args, strict=False), **node.kwargs)


def insert_like(before: Node, value: Any, op: Any, *arguments: Any, **named: Any) -> Node:
    """A new node whose traced value is known, so that no fake kernel runs, which might add a guard."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, arguments, named)
    node.meta["val"] = value
    node.stack_trace = before.stack_trace
    return node


def insert(before: Node, op: Any, *arguments: Any, **named: Any) -> Node:
    """A new node, whose value is traced now."""
    given, given_by_name = map_arg((arguments, named), lambda each: each.meta["val"])
    with torch._guards.detect_fake_mode(given):
        return insert_like(before, op(*given, **given_by_name), op, *arguments, **named)


def replace(old: Node, new: Node) -> None:
    """The new node takes over the marks of the old one, which goes with all that only it needed."""
    new.meta = old.meta | new.meta
    old.replace_all_uses_with(new)
    erase_unused(old)


def erase_unused(node: Node) -> None:
    stack = [node]
    while stack:
        node = stack.pop()
        if not node._erased and not node.users and node.op == "call_function" and not node.is_impure():
            stack += node.all_input_nodes
            node.graph.erase_node(node)
