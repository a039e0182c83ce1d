"""Gathers our nodes into regions between the ops that PyTorch keeps.

PyTorch's ops stay in order. Ours wait until one of those needs a result; the region that is then formed also takes
whatever is ready and touches the same data. Views, fills and widening casts are repeated in each region that reads
them, and a view that PyTorch needs costs no kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Node

from .._lowerings.site import LOWERINGS, Kind
from .batches import MOST_UPDATES, independent_groups
from .nodes import Nodes, Role
from .releases import releases
from .updates import aliased_inputs, operands


@dataclass(eq=False)
class Region:
    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node] = field(default_factory=list)


class Schedule:
    """`steps` holds PyTorch's nodes and our regions, in the order that they run.

    The updates that are `staged` get their new values in other memory first.
    """

    def __init__(self, nodes: Nodes, staged: Container[Node] = ()) -> None:
        self._nodes, self._staged = nodes, staged
        self._aliased = aliased_inputs(next(iter(nodes.roles)).graph)
        self._last_reader: dict[Node, Node | Region] = {}  # of each input that is updated, by any alias
        self._places: dict[Node | Region, float] = {}
        self._home: dict[Node, Region] = {}  # where a node is computed, or a cheap one stored
        self._updates = set(nodes.updates)
        self._costly = {node for node in nodes.roles if _kind(node) is Kind.COSTLY}
        self._wanted = {nodes.root(each) for node in self._pytorch() for each in node.all_input_nodes} - self._updates
        if len(nodes.updates) <= MOST_UPDATES:
            self._wanted.update(self._sources(nodes.updates))
        self._ready_after: dict[Node, int] = {}
        for node, role in nodes.roles.items():
            after = [nodes.position[node]] if role is Role.PYTORCH and node.op != "placeholder" else []
            inherited = (
                [] if role in (Role.PYTORCH, Role.SIZE) else [self._ready_after[each] for each in operands(node)]
            )
            self._ready_after[node] = max(after + inherited, default=-1)
        self.steps: list[Node | Region] = []
        early = releases(next(reversed(nodes.roles)), nodes)
        for node in self._pytorch():
            needed = self._live_across(node) if node in nodes.barriers else node.all_input_nodes
            self._provide([nodes.root(each) for each in needed if each not in self._updates], nodes.position[node])
            if node.op == "output" and nodes.updates:
                self._update(node)
            self._add(node)
            self._provide(early.get(node, []), nodes.position[node] + 1)

    def _pytorch(self) -> Iterator[Node]:
        return (node for node, role in self._nodes.roles.items() if role is Role.PYTORCH and node not in self._updates)

    def _add(self, step: Node | Region) -> None:
        """A collective may go on reading after its call."""
        lasts = not isinstance(step, Region) and "c10d" in getattr(step.target, "namespace", "")
        self._places[step] = math.inf if lasts else len(self.steps)
        self.steps.append(step)
        for node in step.inputs if isinstance(step, Region) else step.all_input_nodes:
            for written in self._aliased[node] & self._nodes.written:
                self._last_reader[written] = max(
                    self._last_reader.get(written, step), step, key=self._places.__getitem__
                )

    # An update is done by the region that computes its value, if that reads the old one last; or else at the end

    def _sources(self, updates: Iterable[Node]) -> list[Node]:
        return [self._nodes.root(update.args[1]) for update in updates]

    def _update(self, output: Node) -> None:
        """Of many, the scalars are computed first and written last, since any of the others may read them."""
        nodes, now = self._nodes, self._nodes.position[output]
        ours = [update for update in nodes.updates if nodes.roles[update] is not Role.PYTORCH]
        theirs = [update for update in nodes.updates if nodes.roles[update] is Role.PYTORCH]
        self._provide(self._sources(theirs), now)
        groups = [ours]
        if len(ours) > MOST_UPDATES:
            scalars = [update for update in ours if self._is_scalar(update)]
            tensors = [update for update in ours if not self._is_scalar(update)]
            self._compute(self._sources(scalars) + self._scalars_read_by(tensors), now)
            groups = independent_groups(tensors, nodes, self._touched, self._staged)
            groups += [[update] for update in scalars]
        for group in groups:
            self._write(group, now)
        self.steps += theirs

    def _write(self, updates: list[Node], now: int) -> None:
        """The region that copies reads no input that is updated."""
        updates = sorted(updates, key=lambda update: self._nodes.position[update.args[1]])
        self._compute(self._sources(updates), now)
        copies = []
        for update, source in zip(updates, self._sources(updates), strict=True):
            if self._is_in_place(update, source):
                self._join(update, self._home[source])
            else:
                self._store(source)
                copies.append(update)
        if copies:
            members: set[Node] = set()
            inputs: set[Node] = set()
            self._gather(copies, members, inputs, stored=set(self._sources(copies)))
            self._add(Region(self._in_order(members), self._in_order(inputs), copies))

    def _is_in_place(self, update: Node, source: Node) -> bool:
        target, home = update.args[0], self._home.get(source)
        if home is None or update in self._staged:
            return False
        is_last = self._places[self._last_reader.get(target, home)] <= self._places[home]
        return is_last and all(each is target or target not in self._aliased[each] for each in home.inputs)

    def _join(self, update: Node, region: Region) -> None:
        chain = [update, update.args[1]]
        while chain[-1] not in region.nodes:
            chain.append(chain[-1].args[0])
        region.nodes += chain[-2::-1]
        region.outputs.append(update)

    def _is_scalar(self, node: Node) -> bool:
        return not any(layout.shape for layout in self._nodes.layouts[node])

    def _cone(self, updates: Iterable[Node], stops: Callable[[Node], bool]) -> list[Node]:
        """What is yet to be computed for these, and what that reads."""
        found: dict[Node, None] = {}
        stack = [update.args[1] for update in updates]
        while stack:
            node = stack.pop()
            role = self._nodes.roles[node]
            is_known = role in (Role.PYTORCH, Role.SIZE) or (role is Role.COMPUTED and node in self._home)
            if node not in found and not is_known and not stops(node):
                stack += operands(node)
            found[node] = None
        return list(found)

    def _scalars_read_by(self, updates: list[Node]) -> list[Node]:
        def is_computed_scalar(node: Node) -> bool:
            is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
            return is_tensor and self._is_scalar(node) and self._nodes.roles[node] is Role.COMPUTED

        return list(filter(is_computed_scalar, self._cone(updates, is_computed_scalar)))

    def _touched(self, update: Node) -> list[Node]:
        cone = self._cone([update], lambda _: False)
        inputs = [each for node in cone for each in self._aliased[node] & self._nodes.written]
        return [node for node in (update.args[0], *cone, *inputs) if not self._is_scalar(node)]

    # Regions

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._nodes.position.__getitem__)

    def _live_across(self, barrier: Node) -> list[Node]:
        position = self._nodes.position
        earlier = (node for node in position if position[node] < position[barrier])
        return [node for node in earlier if any(position[user] >= position[barrier] for user in node.users)]

    def _is_pending(self, node: Node) -> bool:
        return (
            self._nodes.roles[node] in (Role.CHEAP, Role.COMPUTED)
            and node not in self._home
            and node not in self._updates
        )

    def _compute(self, roots: list[Node], now: int) -> None:
        if targets := [root for root in roots if self._is_pending(root)]:
            self._set_costly_apart(targets, now)
        if targets := [root for root in targets if self._is_pending(root)]:
            self._add(self._form(targets, now))

    def _set_costly_apart(self, targets: list[Node], now: int) -> None:
        """Where a region would have a reduction too."""
        members: set[Node] = set()
        if any(map(self._is_pending, self._costly)):
            self._gather(targets, members, set())
        if any(_kind(node) is Kind.REDUCTION for node in members):
            for node in self._in_order(members & self._costly):
                self._add(self._form([node], now, with_users=False))

    def _provide(self, roots: list[Node], now: int) -> None:
        self._compute(roots, now)
        for root in roots:
            self._store(root)

    def _store(self, node: Node) -> None:
        if node in self._home and node not in self._home[node].outputs:
            self._home[node].outputs.append(node)

    def _form(self, targets: list[Node], now: int, with_users: bool = True) -> Region:
        roles = self._nodes.roles
        members: set[Node] = set()
        inputs: set[Node] = set()
        visited: set[Node] = set()
        region = Region([], [])
        while targets:
            reached = self._gather(targets, members, inputs)
            self._home |= {node: region for node in reached if node in members and roles[node] is Role.COMPUTED}
            self._home |= dict.fromkeys(targets, region)
            targets = list(
                filter(self._is_worth_taking, self._ready_users(reached, visited, now) if with_users else ())
            )
        region.nodes = self._in_order(members)
        used = (each for node in region.nodes for each in node.all_input_nodes if each in inputs)
        region.inputs = list(dict.fromkeys(used))  # in this order, equal work has an equal signature
        for node in region.inputs:
            self._store(node)
        return region

    def _gather(
        self, targets: Iterable[Node], members: set[Node], inputs: set[Node], stored: Container[Node] = ()
    ) -> list[Node]:
        """Adds the targets and all that they need, and returns what it added."""
        reached, stack = [], list(targets)
        while stack:
            node = stack.pop()
            role = self._nodes.roles[node]
            if node in members or node in inputs or role is Role.SIZE:
                continue
            reached.append(node)
            if role is Role.PYTORCH or (node in self._home and (role is Role.COMPUTED or node in stored)):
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
        return self._is_pending(node) and (_kind(node) is Kind.REDUCTION or node in self._wanted)


def _kind(node: Node) -> Kind | None:
    return LOWERINGS[node.target].kind if node.target in LOWERINGS else None
