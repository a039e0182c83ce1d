"""The table of lowerings, and what each has to work with.

A lowering builds one ATen op out of dimfuse's. It takes a `Site`, then the op's own arguments: a `Value` for a tensor,
a SymPy expression for a symbolic integer, and all else as it is. Like eager PyTorch it computes half-precision values
in f32. Its result is cast and broadcast to what PyTorch traced.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import sympy
import torch
from torch.fx import Node

from ... import Dim, Value
from ..._arrays import long_name
from .._sizes import Layout

if TYPE_CHECKING:
    from .._run.region import Builder

DTYPES = {
    getattr(torch, long_name(name)): name
    for name in ("bool", "i8", "i16", "i32", "i64", "u8", "f16", "bf16", "f32", "f64")
}
BYTE_FLOATS = (torch.float8_e4m3fn, torch.float8_e5m2)
DTYPES |= dict.fromkeys(BYTE_FLOATS, "u8")

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Kind(enum.Enum):
    VIEW = enum.auto()  # shares its operand's memory
    FILL = enum.auto()  # reads at most a scalar, so each region computes it anew
    MAP = enum.auto()
    COSTLY = enum.auto()  # a map that is better stored than computed in each pass of a reduction
    REDUCTION = enum.auto()
    STEP = enum.auto()  # a product or a scatter, which is a step of its own


@dataclass(frozen=True)
class Lowering:
    kind: Kind
    build: Callable[..., Any]


LOWERINGS: dict[Any, Lowering] = {}
LACKING: list[str] = []
BODIES: dict[Any, Callable[..., Any]] = {}  # of our own ops


def lowers(names: str, kind: Kind = Kind.MAP) -> Callable[[_Function], _Function]:
    """Registers ops by names such as "exp add.Tensor prims::iota". Those that this PyTorch lacks are only noted."""

    def register(build: _Function) -> _Function:
        for name in names.split():
            space, _, qualified = name.rpartition("::")
            packet, _, overload = qualified.partition(".")
            overloads = getattr(getattr(torch.ops, space or "aten"), packet, None)
            if op := getattr(overloads, overload or "default", None):
                LOWERINGS[op] = Lowering(kind, build)
            else:
                LACKING.append(name)
        return build

    return register


def own_op(body: Callable[..., Any]) -> Any:
    """Defines the op dimfuse::NAME. Its body runs where the op is left to PyTorch."""
    defined = torch.library.custom_op(f"dimfuse::{body.__name__}", body, mutates_args=())
    BODIES[getattr(torch.ops.dimfuse, body.__name__).default] = body
    return defined


def widened(dtype: str) -> str:
    return "f32" if dtype in ("f16", "bf16") else dtype


def wide(x: Value) -> Value:
    return x.cast(widened(x.dtype))


class Site:
    """One node as it is lowered. `dtype` and `shape` are those of its result, or of the first of several."""

    def __init__(self, builder: Builder, node: Node, results: Sequence[Layout]) -> None:
        self.node, self.graph, self.dim = node, builder.graph, builder.dims
        self.dtype = DTYPES[results[0].dtype]
        self.results, self._builder = results, builder
        # Whether the work is on images whose channels are last. Built in that order, its temporaries have it too.
        self.has_channels_last = node in builder.channels_last
        first = node.args[0] if node.args else None
        self.reads_channels_last = isinstance(first, Node) and first in builder.channels_last
        # By the region's earlier nodes: what their lowerings came by, which spares a certain user some work.
        self.by_products = builder.by_products

    @property
    def shape(self) -> list[Dim]:
        return [self.dim(size) for size in self.results[0].shape]

    def inward(self, x: Any) -> Any:
        """A tensor that broadcasts to the result, with its axes in the order that `has_channels_last` asks for."""
        if not self.has_channels_last or not isinstance(x, Value) or not x.rank:
            return x
        rank = len(self.results[0].shape)
        return x.reshape([*[1] * (rank - x.rank), *x.shape]).transpose([0, *range(2, rank), 1])

    def outward(self, x: Value) -> Value:
        """The reverse."""
        if not self.has_channels_last or not x.rank:
            return x
        return x.transpose([0, x.rank - 1, *range(1, x.rank - 1)])

    def typed(self, operand: Any, dtype: str) -> Value:
        """A tensor or a number, as a value of that type."""
        if isinstance(operand, sympy.Basic):
            operand = self._builder.integer(operand)
        return operand.cast(dtype) if isinstance(operand, Value) else self.graph.constant(operand, dtype)

    def is_number(self, operand: Any) -> bool:
        """Whether it comes from the host, even as a tensor."""
        return not isinstance(operand, Value) or operand in self._builder.from_host

    def operand(self, operand: Any) -> Value:
        """An operand of arithmetic. A tensor is rounded to the result's type first; a number from the host is not."""
        return self.typed(operand, widened(self.dtype)) if self.is_number(operand) else self.rounded(operand)

    def rounded(self, operand: Any) -> Value:
        """The same for the ops whose kernels in PyTorch round a number too."""
        return wide(self.typed(operand, self.dtype))

    def numbered(self, shape: Sequence[Dim]) -> Value:
        """Each element's place in row-major order."""
        return self.graph.iota(math.prod(shape, start=self.dim(1))).reshape(shape)

    def along(self, x: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of that rank."""
        return trailed(x, rank - 1 - axis % rank)


def axes_of(x: Value, axes: int | Sequence[int] | None) -> list[int]:
    """ATen's meaning: none is all, and a tensor of rank 0 has an axis in name only."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in listed) if x.rank else []


def count_of(x: Value, axes: Iterable[int] | None = None) -> Dim:
    """The number of elements along those axes, or in all."""
    sizes = x.shape if axes is None else [x.shape[axis] for axis in axes]
    return math.prod(sizes, start=x.graph.dim(1))


def trailed(x: Value, count: int) -> Value:
    """With so many more axes of size 1 at the end."""
    return x.reshape([*x.shape, *[1] * count])


def at_least_vector(x: Value) -> Value:
    return x if x.rank else x.reshape([1])
