"""Decides which nodes are ours, and says why each of the others stays with PyTorch."""

from __future__ import annotations

import enum
import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from .._lowerings.site import BYTE_FLOATS, DTYPES, LOWERINGS, Kind
from .._sizes import Layout, Sizes, is_size
from .chains import PRODUCTS, chained_products
from .layouts import is_moved, moved
from .updates import CASTS, has_effect, operands, scatters_in_place, updates_of

aten = torch.ops.aten

# Their results keep the target's strides.
_ASSIGNMENTS = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.copy.default,
    aten.copy_.default,
)
# Marks the unbinding of stacked counters, and its scalars. They count as PyTorch's, so that regions take scalars and
# equal ones share a plan. A region is given only a scalar's address, since a tensor for each would cost the host more.
UNSTACKED = "dimfuse_unstacked"
_MOST_RANK = 14  # lowerings add up to two axes

_KEPT_BY_PYTORCH = {
    "a matrix product": (
        "mm",
        "bmm",
        "addmm",
        "baddbmm",
        "addbmm",
        "mv",
        "addmv",
        "dot",
        "_scaled_mm",
        "_int_mm",
        "unaligned_product",
    ),
    "a convolution": ("convolution", "convolution_backward"),
    "a scatter that reduces": ("scatter", "scatter_reduce", "index_reduce"),
    "a check of a size": ("_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size"),
    "an allocation": ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"),
}


class Role(enum.Enum):
    PYTORCH = enum.auto()  # an input, the output, or an op that PyTorch runs
    SIZE = enum.auto()  # an integer that the symbols give
    SCALAR = enum.auto()  # arithmetic on host scalars that only regions need, and that each repeats
    VIEW = enum.auto()
    CHEAP = enum.auto()  # repeated in regions, and stored by one if PyTorch needs it
    COMPUTED = enum.auto()  # by one region, which stores it if anything else needs it
    DONE = enum.auto()  # an update whose value was made in place


class Nodes:
    """The role of each node of a graph. `left` says why for each op that PyTorch keeps."""

    def __init__(self, graph: Graph, sizes: Sizes, device: Any, refused: dict[Node, str]) -> None:
        self.sizes, self.device = sizes, device
        self.position = {node: i for i, node in enumerate(graph.nodes)}
        self.layouts = {node: layouts_of(node) for node in graph.nodes}
        self.roles: dict[Node, Role] = {}
        self.on_host: set[Node] = set()
        self.left: dict[Node, str] = {}
        self.in_place = scatters_in_place(graph)
        updates = dict.fromkeys(updates_of(graph))
        self.updates = [node for node in updates if node.args[1] not in self.in_place]
        self.written = {node.args[0] for node in updates}
        self.barriers = {node for node in graph.nodes if has_effect(node) and node not in updates}
        for node in graph.nodes:
            if self._is_host_scalar(node):
                self.on_host.add(node)
        self.chained = chained_products(graph, lambda node: node not in refused and not self._obstacle(node))
        barrier: str | None = None
        for node in graph.nodes:
            value = node.meta.get("val")
            if is_size(value) and sizes.knows(value.node.expr.free_symbols):
                self.roles[node] = Role.SIZE
            elif node.target is operator.getitem and self.roles[node.args[0]] is not Role.PYTORCH:
                self.roles[node] = self.roles[node.args[0]]
            elif not isinstance(node.target, torch._ops.OperatorBase) or UNSTACKED in node.meta:
                self.roles[node] = Role.PYTORCH
            elif node in updates and node.args[1] in self.in_place:
                self.roles[node] = Role.DONE
            elif reason := refused.get(node) or self._lone_product(node) or self._obstacle(node) or barrier:
                self.roles[node] = Role.PYTORCH
                self.left[node] = reason
            else:
                self.roles[node] = self._role(node)
            if node in self.barriers:
                barrier = f"it follows {self.left[node]}"
        for node in reversed(graph.nodes):
            if self.roles[node] is Role.SCALAR and any(self.roles[user] is Role.PYTORCH for user in node.users):
                self.roles[node] = Role.PYTORCH
                self.left[node] = "a scalar on the host"

    def layout(self, node: Node) -> Layout:
        (layout,) = self.layouts[node]
        return layout

    def example_bytes(self, node: Node) -> int:
        """Of its tensors, at the traced sizes. One whose size depends on data counts as empty."""
        known = [layout for layout in self.layouts[node] if self.sizes.knows(layout.symbols)]
        return sum(math.prod(map(self.sizes.example, layout.shape)) * layout.dtype.itemsize for layout in known)

    def is_number(self, node: Node) -> bool:
        """Whether a kernel takes it by value."""
        return node in self.on_host or not self.layouts[node]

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
        return node.target is CASTS[1] and node.args[0] in self.on_host

    def _lone_product(self, node: Node) -> str | None:
        return _why_not_ours(node) if node.target in PRODUCTS and node not in self.chained else None

    def _obstacle(self, node: Node) -> str | None:
        if node in self.in_place:
            return "a scatter in place"
        if node.target not in LOWERINGS or node in self.barriers:
            return _why_not_ours(node)
        if node in self.on_host and has_effect(node):
            return "a scalar on the host"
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
                if layout.dtype in BYTE_FLOATS and (each in self.on_host or not _only_moves_or_casts(node)):
                    return "dimfuse only casts 8-bit floats"
                if not self.sizes.knows(layout.symbols):
                    return "a size depends on data"
                if len(layout.shape) > _MOST_RANK:
                    return f"a tensor has more than {_MOST_RANK} axes"
        if node.target in _ASSIGNMENTS and self._interleaves(self.layout(node)):
            return "it writes elements that may share their memory"
        if LOWERINGS[node.target].kind is Kind.VIEW:
            base = self.layout(node.args[0]).offset
            if not all(self.sizes.knows((view.offset - base).free_symbols) for view in self.layouts[node]):
                return "an offset depends on data"
        return None

    def _interleaves(self, layout: Layout) -> bool:
        """Whether an axis steps within the reach of the inner ones, as overlapping windows do."""
        axes = zip(map(self.sizes.example, layout.strides), map(self.sizes.example, layout.shape), strict=True)
        reach = 0
        for stride, size in sorted(each for each in axes if each[0] and each[1] > 1):
            if stride <= reach:
                return True
            reach += (size - 1) * stride
        return False

    def _role(self, node: Node) -> Role:
        kind = LOWERINGS[node.target].kind
        if node in self.on_host:
            return Role.SCALAR
        if kind is Kind.VIEW:
            return Role.VIEW
        widens = node.target in CASTS and self.layout(node).dtype.itemsize > self.layout(node.args[0]).dtype.itemsize
        return Role.CHEAP if widens or kind is Kind.FILL else Role.COMPUTED


def layouts_of(node: Node) -> list[Layout]:
    """Of each tensor that a node gives; none if any of them is not plainly strided."""
    value = node.meta.get("val")
    found = [Layout.of(each) for each in (value if isinstance(value, tuple | list) else [value]) if each is not None]
    return [moved(layout) if is_moved(node) else layout for layout in found if layout] if all(found) else []


def _only_moves_or_casts(node: Node) -> bool:
    return node.target in (*CASTS, aten.clone.default) or LOWERINGS[node.target].kind is Kind.VIEW


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def _why_not_ours(node: Node) -> str:
    if not isinstance(node.target, torch._ops.OpOverload):
        return "a higher-order op"
    name = node.target.overloadpacket.__name__
    if has_effect(node):
        return "a mutation" if node.target._schema.is_mutable else "an op on streams"
    if "c10d" in node.target.namespace:
        return "a collective"
    if "attention" in name:
        return "fused attention"
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        return "random numbers"
    return next((why for why, names in _KEPT_BY_PYTORCH.items() if name in names), "dimfuse has no such op")
