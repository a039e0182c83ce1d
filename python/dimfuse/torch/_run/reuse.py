"""Gives a region's result the memory of an operand that nothing reads afterwards."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node

from .._partition.layouts import CONVOLUTIONS
from .._partition.nodes import Nodes, Role
from .._partition.schedule import Region, Schedule
from .._partition.updates import aliases, has_effect
from .._sizes import Layout, without_clamps
from .region import Compiled

aten = torch.ops.aten

_FRESH = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default, *CONVOLUTIONS)
LEAST_SAVED_BYTES = 1 << 20  # at the traced sizes; a smaller saved tensor is not worth the check at each call


def is_spent(saved: Any) -> bool:
    """Whether our own view of a saved tensor is all that is left: no retained graph or hook has another."""
    storage = saved.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) == 2 and storage.resizable() and storage.nbytes() == saved.nbytes


def _is_owned(node: Node, nodes: Nodes, saved_too: bool) -> bool:
    if node.op == "placeholder":
        is_saved = not node.name.startswith(("primals", "tangents"))
        return saved_too and is_saved and nodes.example_bytes(node) >= LEAST_SAVED_BYTES
    maker = node.args[0] if node.target is operator.getitem else node
    return nodes.roles[node] is not Role.PYTORCH or maker.target in _FRESH


def _fills_its_memory(layout: Layout, nodes: Nodes) -> bool:
    """At every size."""
    axes = sorted(zip(layout.strides, layout.shape, strict=True), key=lambda axis: nodes.sizes.example(axis[0]))
    reach = sympy.Integer(1)
    for stride, size in axes:
        if size != 1 and without_clamps(stride - reach).expand() != 0:
            return False
        reach *= size
    return layout.offset == 0


def _room(layout: Layout) -> tuple[Any, ...]:
    return layout.dtype, sympy.Mul(*layout.shape).expand()


def _dying(schedule: Schedule, nodes: Nodes, saved_too: bool) -> Iterator[tuple[Region, Node]]:
    """Each tensor of our own, with the region that reads it last. An op from outside ATen may keep what it is given."""
    places = {step: i for i, step in enumerate(schedule.steps)}
    last = {node: step for step in schedule.steps if isinstance(step, Region) for node in step.inputs}
    for node, region in last.items():
        if len(nodes.layouts[node]) != 1 or node in nodes.on_host or not _is_owned(node, nodes, saved_too):
            continue
        if not _fills_its_memory(nodes.layout(node), nodes):
            continue
        sharing = aliases(node)
        readers = [user for each in sharing for user in each.users if user in places]
        if all(
            places[user] < places[region] and getattr(user.target, "namespace", None) == "aten" and not has_effect(user)
            for user in readers
        ) and all(places[last[each]] < places[region] for each in sharing - {node} if each in last):
            yield region, node


def reuses(schedule: Schedule, nodes: Nodes, compiled: Mapping[Region, Compiled], saved_too: bool) -> dict[Node, Node]:
    """For each result that needs no memory of its own, the operand whose place it takes."""
    found: dict[Node, Node] = {}
    for region, operand in () if nodes.barriers else _dying(schedule, nodes, saved_too):
        room = _room(nodes.layout(operand))
        for result in region.outputs:
            fits = result not in found and not has_effect(result) and _room(nodes.layout(result)) == room
            if fits and compiled[region].may_reuse(region, result, operand):
                found[result] = operand
                break
    return found
