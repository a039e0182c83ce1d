"""Decides which nodes are ours, and gathers them into regions between the ops that PyTorch keeps.

PyTorch's ops stay in order. Ours wait until one of those needs a result; the region that is then formed also takes
whatever is ready and touches the same data. Views, fills and widening casts are repeated in each region that reads
them, and a view that PyTorch needs costs no kernel.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from ._site import DTYPES, LOWERINGS, Kind
from ._sizes import Layout, Sizes

aten = torch.ops.aten

_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_MOST_RANK = 14  # lowerings add up to two axes

_KEPT_BY_PYTORCH = {
    "a matrix product": ("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_scaled_mm", "_int_mm"),
    "a convolution": ("convolution", "convolution_backward"),
    "an allocation": ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"),
}


class Role(enum.Enum):
    PYTORCH = enum.auto()  # an input, the output, or an op that PyTorch runs
    SIZE = enum.auto()  # an integer that the symbols give
    SCALAR = enum.auto()  # arithmetic on host scalars that only regions need, and that each repeats
    VIEW = enum.auto()
    CHEAP = enum.auto()  # repeated in regions, and stored by one if PyTorch needs it
    COMPUTED = enum.auto()  # by one region, which stores it if anything else needs it


@dataclass(eq=False)
class Region:
    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node] = field(default_factory=list)


def is_barrier(node: Node) -> bool:
    """A mutation, or an op on streams and events: no work may move across it."""
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and (op._schema.is_mutable or op.namespace == "streams")


def operands(node: Node) -> list[Node]:
    """The inputs of one of our nodes, less those that give only a type or a shape."""
    lowering = LOWERINGS.get(node.target)
    unread = node.args and (node.target is aten.copy.default or (lowering and lowering.kind is Kind.FILL))
    if unread and isinstance(node.args[0], Node) and Layout.of(node.args[0].meta.get("val")):
        return [each for each in node.all_input_nodes if each is not node.args[0] or each in node.args[1:]]
    return node.all_input_nodes


class Nodes:
    """The role of each node of a graph. `left` says why for each op that PyTorch keeps."""

    def __init__(self, graph: Graph, sizes: Sizes, device: Any, refused: dict[Node, str]) -> None:
        self.sizes, self.device = sizes, device
        self.position = {node: i for i, node in enumerate(graph.nodes)}
        self.layouts = {node: layouts_of(node) for node in graph.nodes}
        self.roles: dict[Node, Role] = {}
        self.on_host: set[Node] = set()
        self.left: dict[Node, str] = {}
        barrier: str | None = None
        for node in graph.nodes:
            if self._is_host_scalar(node):
                self.on_host.add(node)
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt) and sizes.knows(value.node.expr.free_symbols):
                self.roles[node] = Role.SIZE
            elif node.target is operator.getitem and self.roles[node.args[0]] is not Role.PYTORCH:
                self.roles[node] = self.roles[node.args[0]]
            elif not isinstance(node.target, torch._ops.OperatorBase):
                self.roles[node] = Role.PYTORCH
            elif reason := refused.get(node) or self._obstacle(node) or barrier:
                self.roles[node] = Role.PYTORCH
                self.left[node] = reason
            else:
                self.roles[node] = self._role(node)
            if is_barrier(node):
                barrier = f"it follows {self.left[node]}"
        for node in reversed(graph.nodes):
            if self.roles[node] is Role.SCALAR and any(self.roles[user] is Role.PYTORCH for user in node.users):
                self.roles[node] = Role.PYTORCH
                self.left[node] = "a scalar on the host"

    def layout(self, node: Node) -> Layout:
        (layout,) = self.layouts[node]
        return layout

    def root(self, node: Node) -> Node:
        """The node whose memory a view shares."""
        while self.roles[node] is Role.VIEW:
            node = node.args[0]
        return node

    def _is_host_scalar(self, node: Node) -> bool:
        """Dynamo passes a Python float as an f64 tensor of rank 0, on the CPU."""
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor) or value.ndim or value.device.type != "cpu":
            return False
        if value.device != self.device:
            return True
        if node.op == "placeholder":
            return value.dtype == torch.float64
        return node.target is _CASTS[1] and node.args[0] in self.on_host

    def _obstacle(self, node: Node) -> str | None:
        if node.target not in LOWERINGS:
            return _why_not_ours(node)
        tensors = [node, *(each for each in operands(node) if not _is_number(each))]
        if node in self.on_host and not all(each in self.on_host for each in tensors):
            return "it brings a value to the host"
        for each in tensors:
            if not self.layouts[each]:
                return "a tensor is not plainly strided"
            for layout in self.layouts[each]:
                if layout.device.type == "meta":
                    return "a tensor has no data"
                if layout.device != self.device and each not in self.on_host:
                    return "a tensor is on the CPU" if layout.device.type == "cpu" else "a tensor is on another device"
                if layout.dtype not in DTYPES:
                    return f"dimfuse has no type {layout.dtype}"
                if not self.sizes.knows(layout.symbols):
                    return "a size depends on data"
                if len(layout.shape) > _MOST_RANK:
                    return f"a tensor has more than {_MOST_RANK} axes"
        if LOWERINGS[node.target].kind is Kind.VIEW:
            base = self.layout(node.args[0]).offset
            if not all(self.sizes.knows((view.offset - base).free_symbols) for view in self.layouts[node]):
                return "an offset depends on data"
        return None

    def _role(self, node: Node) -> Role:
        kind = LOWERINGS[node.target].kind
        if node in self.on_host:
            return Role.SCALAR
        if kind is Kind.VIEW:
            return Role.VIEW
        widens = node.target in _CASTS and self.layout(node).dtype.itemsize > self.layout(node.args[0]).dtype.itemsize
        return Role.CHEAP if widens or kind is Kind.FILL else Role.COMPUTED


def layouts_of(node: Node) -> list[Layout]:
    """Of each tensor that a node gives; none if any of them is not plainly strided."""
    value = node.meta.get("val")
    found = [Layout.of(each) for each in (value if isinstance(value, tuple | list) else [value]) if each is not None]
    return [layout for layout in found if layout] if all(found) else []


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def _why_not_ours(node: Node) -> str:
    if not isinstance(node.target, torch._ops.OpOverload):
        return "a higher-order op"
    name = node.target.overloadpacket.__name__
    if is_barrier(node):
        return "a mutation" if node.target._schema.is_mutable else "an op on streams"
    if "c10d" in node.target.namespace:
        return "a collective"
    if "attention" in name:
        return "fused attention"
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        return "random numbers"
    return next((why for why, names in _KEPT_BY_PYTORCH.items() if name in names), "dimfuse has no such op")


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
