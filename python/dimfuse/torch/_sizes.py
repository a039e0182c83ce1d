"""PyTorch's symbolic sizes: what is known of them, and their translation into dims.

Everything here works on SymPy expressions, never on SymInts, so it cannot add a guard.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_nested_int

from .. import Dim, Graph, Value

Expr: TypeAlias = Any

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": Dim.min,
    "Max": Dim.max,
}
_RELATIONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LARGEST_BOUND = 2**62  # PyTorch has used numbers near 2**63 for no bound at all
_TYPICAL_SIZE = 8  # stands for an unknown one, where only the order of strides is wanted


class Refused(Exception):
    """Why a node is left to PyTorch."""


def expression(size: Any) -> Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def is_size(value: Any) -> bool:
    """A symbolic integer, other than one that only names the ragged axis of a jagged tensor."""
    return isinstance(value, torch.SymInt) and not is_nested_int(value) and not is_nested_int(value.node.hint)


def hint(size: Any) -> int:
    """Its value at the traced call. PyTorch keeps none for a size that is marked unbacked or depends on data."""
    if not isinstance(size, torch.SymInt):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, sympy.Integer(_TYPICAL_SIZE))))


def without_clamps(stride: Expr) -> Expr:
    """PyTorch counts an empty axis as one element long."""
    return stride.replace(
        lambda each: type(each).__name__ == "Max" and each.args[0] == 1 and len(each.args) == 2,
        lambda each: each.args[1],
    )


@dataclass(frozen=True)
class Layout:
    """A traced tensor, less its data."""

    dtype: Any
    device: Any
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr

    @staticmethod
    def of(value: Any) -> Layout | None:
        """None for anything but a plain strided tensor."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None
        if value.is_nested or value.is_conj() or value.is_neg() or value.is_quantized:
            return None
        shape, strides = (tuple(map(expression, sizes)) for sizes in (value.shape, value.stride()))
        return Layout(value.dtype, value.device, shape, strides, expression(value.storage_offset()))

    @functools.cached_property
    def symbols(self) -> frozenset[Expr]:
        return frozenset().union(*(size.free_symbols for size in (*self.shape, *self.strides)))


class Sizes:
    """The symbols that a graph's inputs give, and the facts that PyTorch's guards enforce."""

    def __init__(self, placeholders: Iterable[Node], layouts: Iterable[Layout]) -> None:
        self.traced = {size for layout in layouts for size in layout.shape}  # so none is negative
        self.sources: dict[Expr, tuple[Node, str]] = {}  # an input, and Python for the symbol with {} for that input
        self.examples: dict[Expr, Expr] = {}
        self.ranges: dict[Expr, Any] = {}
        environment = None
        for node, text, size in sorted(_input_sizes(placeholders), key=lambda found: not found[2].node.expr.is_Symbol):
            offset, term = size.node.expr.as_coeff_Add()  # a backward graph may have only the gradient's size, 2*s + 3
            factor, symbol = term.as_coeff_Mul()
            if symbol.is_Symbol and symbol not in self.sources:
                environment = size.node.shape_env
                self.sources[symbol] = node, text if size.node.expr == symbol else f"({text} - {offset}) // {factor}"
                self.examples[symbol] = (hint(size) - offset) // factor
                self.ranges[symbol] = environment.var_to_range[symbol]
        guards = (
            (part for guard in environment.guards for part in sympy.And.make_args(guard.expr)) if environment else ()
        )
        self.facts = [
            guard
            for guard in dict.fromkeys(guards)
            if getattr(guard, "rel_op", None) in _RELATIONS and self.knows(guard.free_symbols)
        ]
        # Reshapes give sizes such as (32*h*h*(c//32))//(c*h), beside a guard that this is h.
        self._plainer = {
            hard: plain
            for fact in self.facts
            if fact.rel_op == "=="
            for hard, plain in (fact.args, fact.args[::-1])
            if hard.is_Function and not plain.atoms(sympy.Function)
        }

    def knows(self, symbols: Iterable[Expr]) -> bool:
        return all(symbol in self.sources for symbol in symbols)

    def example(self, size: Expr | int) -> int:
        """The size at the traced call."""
        return int(sympy.sympify(size).xreplace(self.examples))

    def plain(self, size: Expr) -> Expr:
        return size.xreplace(self._plainer) if self._plainer else size


def _input_sizes(placeholders: Iterable[Node]) -> Iterator[tuple[Node, str, Any]]:
    for node in placeholders:
        value = node.meta.get("val")
        sizes = [("{}", value)]
        if Layout.of(value):
            sizes += [(f"{{}}.size({axis})", size) for axis, size in enumerate(value.shape)]
            sizes += [(f"{{}}.stride({axis})", stride) for axis, stride in enumerate(value.stride())]
            sizes += [("{}.storage_offset()", value.storage_offset())]
        yield from ((node, text, size) for text, size in sizes if is_size(size))


class Dims:
    """Sizes as the dims of one graph. Each symbol becomes an input, and brings along its range and its facts."""

    def __init__(self, sizes: Sizes, graph: Graph, on_symbol: Callable[[Expr], None]) -> None:
        self._sizes, self._graph, self._on_symbol = sizes, graph, on_symbol
        self._symbols: dict[Expr, Dim] = {}
        self._dims: dict[Expr, Dim] = {}
        self.examples: dict[str, int] = {}  # each input's value at the traced call

    def __call__(self, size: Expr | int) -> Dim:
        if isinstance(size, Value):
            raise Refused("a size depends on data")
        if size not in self._dims:
            self._dims[size] = self._translate(self._sizes.plain(sympy.sympify(size)))
        return self._dims[size]

    def _translate(self, size: Expr) -> Dim:
        if size.is_Integer:
            return self._graph.dim(int(size))
        if size.is_Symbol:
            return self._symbols[size] if size in self._symbols else self._declare(size)
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            return functools.reduce(operator.mul, [self._translate(size.base)] * int(size.exp))
        if function := _FUNCTIONS.get(type(size).__name__):
            return functools.reduce(function, [self._translate(part) for part in size.args])
        if size in self._sizes.traced and self._sizes.knows(size.free_symbols):  # such as int(0.6 * s)
            if size not in self._symbols:
                self._symbols[size] = self._input(size)
            return self._symbols[size]
        raise Refused(f"the size {size} is not a dim expression")

    def _input(self, size: Expr) -> Dim:
        """A symbol whose value the host works out. It is never negative."""
        name = size.name if size.is_Symbol else f"size{len(self._symbols)}"
        dim = self._graph.dim(name)
        self._graph.input_dim(name, dim)
        self._on_symbol(size)
        self.examples[name] = self._sizes.example(size)
        return dim

    def _counted_from_a_bound(self, symbol: Expr) -> Dim:
        """An integer that is no size may be negative, which a symbol of ours may not."""
        bounds = self._sizes.ranges.get(symbol)
        if bounds is None:
            raise Refused(f"the size {symbol} depends on data")
        if bounds.lower >= 0 or symbol in self._sizes.traced:
            return self._input(symbol)
        if bounds.lower > -_LARGEST_BOUND:
            return self._input(symbol - bounds.lower) + int(bounds.lower)
        if bounds.upper < _LARGEST_BOUND:
            return int(bounds.upper) - self._input(bounds.upper - symbol)
        raise Refused(f"the size {symbol} may be negative")

    def _declare(self, symbol: Expr) -> Dim:
        dim = self._symbols[symbol] = self._counted_from_a_bound(symbol)
        bounds = self._sizes.ranges[symbol]
        if bounds.lower > -_LARGEST_BOUND:
            self._graph.assume(dim >= int(bounds.lower))
        if bounds.upper < _LARGEST_BOUND:
            self._graph.assume(dim <= int(bounds.upper))
        for fact in self._sizes.facts:
            if symbol in fact.free_symbols and fact.free_symbols <= self._symbols.keys():
                self._assume(fact)
        return dim

    def _assume(self, fact: Expr) -> None:
        """Only the insides of each side are made plain, or a guard that defines a plain form would be trivial."""
        if any(abs(number) >= _LARGEST_BOUND for number in fact.atoms(sympy.Integer)):
            return
        try:
            left, right = (
                self._translate(side.func(*map(self._sizes.plain, side.args)) if side.args else side)
                for side in fact.args
            )
            self._graph.assume(_RELATIONS[fact.rel_op](left, right))
        except Refused:
            pass  # such as a guard on a float: to know less is safe
