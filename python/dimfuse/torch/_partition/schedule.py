"""Gathers our nodes into regions between the ops that PyTorch keeps.

PyTorch's ops stay in order. Ours wait until one of those needs a result; the region that is then formed also takes
whatever is ready and touches the same data. Views, fills and widening casts are repeated in each region that reads
them, and a view that PyTorch needs costs no kernel.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Node

from .._lowerings.site import LOWERINGS, Kind
from .nodes import Nodes, Role, is_barrier, operands


@dataclass(eq=False)
class Region:
    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node] = field(default_factory=list)


class Schedule:
    """`steps` holds PyTorch's nodes and our regions, in the order that they run."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._home: dict[Node, Region] = {}  # where a node is computed, or a cheap one stored
        self._wanted = {nodes.root(each) for node in self._pytorch() for each in node.all_input_nodes}
        self._ready_after: dict[Node, int] = {}
        for node, role in nodes.roles.items():
            after = [nodes.position[node]] if role is Role.PYTORCH and node.op != "placeholder" else []
            inherited = (
                [] if role in (Role.PYTORCH, Role.SIZE) else [self._ready_after[each] for each in operands(node)]
            )
            self._ready_after[node] = max(after + inherited, default=-1)
        self.steps: list[Node | Region] = []
        for node in self._pytorch():
            needed = self._live_across(node) if is_barrier(node) else node.all_input_nodes
            self._provide([nodes.root(each) for each in needed], nodes.position[node])
            self.steps.append(node)

    def _pytorch(self) -> Iterator[Node]:
        return (node for node, role in self._nodes.roles.items() if role is Role.PYTORCH)

    def _live_across(self, barrier: Node) -> list[Node]:
        position = self._nodes.position
        earlier = (node for node in position if position[node] < position[barrier])
        return [node for node in earlier if any(position[user] >= position[barrier] for user in node.users)]

    def _is_pending(self, node: Node) -> bool:
        return self._nodes.roles[node] in (Role.CHEAP, Role.COMPUTED) and node not in self._home

    def _provide(self, roots: list[Node], now: int) -> None:
        if targets := [root for root in roots if self._is_pending(root)]:
            self.steps.append(self._form(targets, now))
        for root in roots:
            self._store(root)

    def _store(self, node: Node) -> None:
        if node in self._home and node not in self._home[node].outputs:
            self._home[node].outputs.append(node)

    def _form(self, targets: list[Node], now: int) -> Region:
        roles = self._nodes.roles
        members: set[Node] = set()
        inputs: set[Node] = set()
        visited: set[Node] = set()
        region = Region([], [])
        while targets:
            reached = self._gather(targets, members, inputs)
            self._home |= {node: region for node in reached if node in members and roles[node] is Role.COMPUTED}
            self._home |= dict.fromkeys(targets, region)
            targets = [node for node in self._ready_users(reached, visited, now) if self._is_worth_taking(node)]
        region.nodes, region.inputs = (sorted(each, key=self._nodes.position.__getitem__) for each in (members, inputs))
        for node in region.inputs:
            self._store(node)
        return region

    def _gather(self, targets: Iterable[Node], members: set[Node], inputs: set[Node]) -> list[Node]:
        """Adds the targets and all that they need, and returns what it added."""
        reached, stack = [], list(targets)
        while stack:
            node = stack.pop()
            role = self._nodes.roles[node]
            if node in members or node in inputs or role is Role.SIZE:
                continue
            reached.append(node)
            if role is Role.PYTORCH or (role is Role.COMPUTED and node in self._home):
                inputs.add(node)
                continue
            members.add(node)
            stack += operands(node)
            if not isinstance(node.meta["val"], torch.Tensor) and role is Role.COMPUTED:
                stack += node.users  # its results are taken apart where it is computed
        return reached

    def _ready_users(self, starts: list[Node], visited: set[Node], now: int) -> Iterator[Node]:
        """Our nodes that could run now and read these, directly or not. To share a scalar is no reason to fuse."""
        stack = [node for node in starts if any(layout.shape for layout in self._nodes.layouts[node])]
        stack += [node for node in starts if self._nodes.roles[node] is Role.COMPUTED]
        while stack:
            for user in stack.pop().users:
                ours = self._nodes.roles[user] is Role.VIEW or self._is_pending(user)
                if ours and user not in visited and self._ready_after[user] < now:
                    visited.add(user)
                    stack.append(user)
                    yield user

    def _is_worth_taking(self, node: Node) -> bool:
        """Anything else can wait, and may then be fused with its user."""
        reduces = node.target in LOWERINGS and LOWERINGS[node.target].kind is Kind.REDUCTION
        return self._is_pending(node) and (reduces or node in self._wanted)
