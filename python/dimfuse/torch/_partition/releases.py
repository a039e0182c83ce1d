"""Finds the results that would hold a large tensor to the graph's end, such as the gradient of a bias or of a weight.

Nothing but the caller waits for those, so the schedule would put them off. They are made in batches instead.
"""

from __future__ import annotations

from torch.fx import Node

from .nodes import Nodes, Role
from .updates import operands

MOST_HELD_BYTES = 1 << 25  # at the traced sizes


def _chain(result: Node, nodes: Nodes) -> list[Node]:
    """From a result back to PyTorch's tensor that it alone is made from. Empty if any of that work is shared."""
    chain = [result]
    while nodes.roles[chain[-1]] is not Role.PYTORCH:
        tensors = [each for each in operands(chain[-1]) if nodes.roles[each] is not Role.SIZE]
        if len(tensors) != 1 or (nodes.roles[chain[-1]] is not Role.VIEW and len(chain[-1].users) != 1):
            return []
        chain += tensors
    return chain if chain[-1].op != "placeholder" and len(nodes.layouts[chain[-1]]) == 1 else []


def _readers(tensor: Node, nodes: Nodes) -> list[Node]:
    users = [user for user in tensor.users if nodes.roles[user] is not Role.SIZE]
    return [each for user in users for each in (_readers(user, nodes) if nodes.roles[user] is Role.VIEW else [user])]


def _siblings(op: Node, nodes: Nodes) -> list[Node]:
    """PyTorch's ops that read what this one does, as a layer's two products read its gradient."""
    tensors = [nodes.root(each) for each in op.all_input_nodes if nodes.roles[each] is not Role.SIZE]
    readers = [reader for tensor in tensors for reader in _readers(tensor, nodes)]
    return [each for each in readers if nodes.roles[each] is Role.PYTORCH and each.op != "output"]


def releases(output: Node, nodes: Nodes) -> dict[Node, list[Node]]:
    """Batches of results, by the op of PyTorch's after which nothing else needs what they are made from.

    A result that is larger than its source also waits until the operands of that source can be freed.
    """
    held = []
    for result in dict.fromkeys(map(nodes.root, output.all_input_nodes)):
        if len(chain := _chain(result, nodes)) > 1:
            source = chain[-1]
            others = [source, *(each for each in _readers(source, nodes) if each not in chain)]
            if all(nodes.roles[each] is Role.PYTORCH for each in others):
                size = nodes.example_bytes(source)
                others += _siblings(source, nodes) if nodes.example_bytes(result) > size else []
                held.append((max(others, key=nodes.position.__getitem__), result, size))
    found: dict[Node, list[Node]] = {}
    batch, total = [], 0
    for last, result, size in sorted(held, key=lambda each: nodes.position[each[0]]):
        batch.append(result)
        total += size
        if total >= MOST_HELD_BYTES and last is not output:
            found.setdefault(last, []).extend(batch)
            batch, total = [], 0
    return found
