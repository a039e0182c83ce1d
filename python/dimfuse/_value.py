"""The values of a graph, and the ops that make one from another. graph.h is the reference for each."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

from . import _declarations as c
from ._dims import Dim, DimLike
from ._errors import ArgumentError, ShapeError
from ._library import Local, array, decode, encode, integer, library, options, read_array
from ._portable import Facts, Portable

if TYPE_CHECKING:
    from ._graph import Graph

Operand: TypeAlias = "Value | Dim | float"
Axes: TypeAlias = int | Iterable[int] | None

_OPEN_START, _OPEN_END = -(2**63), 2**63 - 1


def dtype_number(name: str) -> int:
    number = library.df_dtype_named(encode(name))
    if number == c.DF_NO_DTYPE:
        raise ArgumentError(f"{name!r} is not a type: use bool, i8 to i64, u8 to u64, f16, bf16, f32 or f64")
    return number


def _unary(op: str) -> Callable[[Value], Value]:
    return lambda x: x.graph.elementwise(op, x)


def _binary(op: str) -> Callable[[Value, Operand], Value]:
    return lambda x, y: x.graph.elementwise(op, x, y) if isinstance(y, Value | Dim | SupportsFloat) else NotImplemented


def _reflected(op: str) -> Callable[[Value, Operand], Value]:
    return lambda x, y: x.graph.elementwise(op, y, x)


class Value(Local):
    """A tensor of a graph. Types are never promoted, but a number or a dim takes the type of the value beside it."""

    def __init__(self, graph: Graph, handle: int, name: bytes | None = None) -> None:
        self.graph, self._handle, self._name = graph, handle, name

    @property
    def dtype(self) -> str:
        return decode(library.df_dtype_name(library.df_value_dtype(self._handle)))

    @property
    def rank(self) -> int:
        rank = library.df_value_rank(self._handle)
        if rank == c.DF_UNKNOWN_RANK:
            raise ShapeError("the value comes from an opaque op, and even its rank is unknown")
        return rank

    @property
    def shape(self) -> tuple[Dim, ...]:
        """In its simplest form under the facts that hold now."""
        scope, sizes = self.graph._scope, read_array(library.df_value_shape(self._handle), self.rank)
        dims = (Dim(scope, scope.call(library.df_dim_simplify, size)) for size in sizes)
        return tuple(dim._twinned(self._twin_size(axis)) for axis, dim in enumerate(dims))

    def _twin_size(self, axis: int) -> Dim | None:
        """Without the file's annotations. Nothing is known of a value that was built since the model was read."""
        graph = self.graph._unannotated
        if graph is None:
            return None
        found = library.df_graph_find(graph._handle, self._name) if self._name else None
        if found and library.df_value_rank(found) == self.rank:
            return Dim(graph._scope, read_array(library.df_value_shape(found), self.rank)[axis])
        return graph._scope.read(Dim, Portable(f"size_{self._handle:x}_{axis}", facts=Facts(partial=True)))

    def __repr__(self) -> str:
        known = library.df_value_rank(self._handle) != c.DF_UNKNOWN_RANK
        return f"{self.dtype}{list(self.shape) if known else '[...]'}"

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth until its graph runs: use .where")

    def _build(self, function: Any, *arguments: Any) -> Value:
        return self.graph._build(function, self._handle, *arguments)

    def _axes(self, axes: Axes) -> tuple[int, Any]:
        listed = range(self.rank) if axes is None else list(axes) if isinstance(axes, Iterable) else [axes]
        return len(listed), array((integer(axis, 32) for axis in listed), ctypes.c_int)

    # Elementwise ops. Graph.elementwise takes any by name.

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __or__, __xor__ = __rand__, __ror__, __rxor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
    minimum, maximum = _binary("min"), _binary("max")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
    sqrt, rsqrt, sin, cos = _unary("sqrt"), _unary("rsqrt"), _unary("sin"), _unary("cos")
    tanh, sigmoid, erf = _unary("tanh"), _unary("sigmoid"), _unary("erf")

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        return self.graph.elementwise("where", self, if_true, if_false)

    def cast(self, dtype: str) -> Value:
        return self._build(library.df_cast, dtype_number(dtype))

    # Layout

    def reshape(self, shape: Sequence[DimLike]) -> Value:
        return self._build(library.df_reshape, len(shape), self.graph._dims(shape))

    def transpose(self, axes: Sequence[int]) -> Value:
        return self._build(library.df_transpose, *self._axes(axes))

    def broadcast(self, shape: Sequence[DimLike]) -> Value:
        return self._build(library.df_broadcast, len(shape), self.graph._dims(shape))

    def slice(self, axis: int, start: DimLike | None = None, end: DimLike | None = None, step: int = 1) -> Value:
        """As Python's: a negative bound counts from the end, and both are clamped."""
        first, last = (_OPEN_START, _OPEN_END)[:: 1 if step > 0 else -1]
        bounds = self.graph._dims([first if start is None else start, last if end is None else end])
        return self._build(library.df_slice, integer(axis, 32), *bounds, integer(step))

    def narrow(self, axis: int, start: DimLike, length: DimLike, step: int = 1) -> Value:
        """Nothing is clamped: that the elements exist becomes a constraint."""
        return self._build(library.df_narrow, integer(axis, 32), *self.graph._dims([start, length]), integer(step))

    def window(self, axis: int, size: DimLike, stride: int = 1, dilation: int = 1) -> Value:
        """The axis becomes two: the places of a sliding window, and then its elements."""
        length = self.graph._scope.dim(size)
        return self._build(library.df_window, integer(axis, 32), length, integer(stride), integer(dilation))

    def pad(self, axis: int, before: DimLike, after: DimLike, fill: Operand = 0) -> Value:
        filling = self.graph._operand(fill, self.dtype)
        return self._build(library.df_pad, integer(axis, 32), *self.graph._dims([before, after]), filling)

    def gather(self, indices: Value, axis: int) -> Value:
        """As torch.gather."""
        return self._build(library.df_gather, indices._handle, integer(axis, 32))

    def take(self, indices: Value, axis: int = 0) -> Value:
        """As numpy.take."""
        return self._build(library.df_take, indices._handle, integer(axis, 32))

    def put(self, indices: Value, updates: Value, add: bool = False) -> Value:
        """With the rows that `take` would read replaced by the updates, of which the last wins; or with those added."""
        return self._build(library.df_put, indices._handle, updates._handle, c.DF_COMBINE_SUM if add else c.DF_REPLACE)

    # Reductions, over all axes unless some are named

    def _reduce(self, kind: int, axes: Axes, keep: bool) -> Value:
        return self.graph._build(library.df_reduce, kind, self._handle, *self._axes(axes), keep)

    def sum(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_SUM, axes, keep)

    def mean(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_MEAN, axes, keep)

    def product(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_PRODUCT, axes, keep)

    def max(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_MAX, axes, keep)

    def min(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_MIN, axes, keep)

    def any(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_ANY, axes, keep)

    def all(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._reduce(c.DF_ALL, axes, keep)

    def argmax(self, axis: int, keep: bool = False) -> Value:
        return self._reduce(c.DF_ARGMAX, axis, keep)

    def argmin(self, axis: int, keep: bool = False) -> Value:
        return self._reduce(c.DF_ARGMIN, axis, keep)

    def cumsum(self, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
        return self._build(library.df_cumsum, integer(axis, 32), exclusive, reverse)

    def __matmul__(self, other: Value) -> Value:
        return self._build(library.df_matmul, other._handle)

    def convolution(
        self, weight: Value, strides: Sequence[int] = (), padding: Sequence[DimLike] = (), groups: int = 1
    ) -> Value:
        """Of [N, C, ...] by [K, C // groups, ...]. `padding` counts the zeros at both ends of each spatial axis."""
        if {len(strides), len(padding)} - {0, self.rank - 2}:
            raise ArgumentError(f"a convolution of rank {self.rank} needs a stride and a padding for each spatial axis")
        steps, ends = array(map(integer, strides), ctypes.c_int64), self.graph._dims(padding)
        given = {"strides": steps, "before": ends, "after": ends}
        pointers = {name: ctypes.addressof(each) for name, each in given.items() if len(each)}
        settings = options(c.df_convolution_options, groups=integer(groups), **pointers)
        return self._build(library.df_convolution, weight._handle, None, settings)

    # Compositions, which work in at least f32

    def softmax(self, axes: Axes = -1) -> Value:
        return self._build(library.df_softmax, *self._axes(axes))

    def log_softmax(self, axes: Axes = -1) -> Value:
        return self._build(library.df_log_softmax, *self._axes(axes))

    def logsumexp(self, axes: Axes = None, keep: bool = False) -> Value:
        return self._build(library.df_logsumexp, *self._axes(axes), keep)

    def variance(self, axes: Axes = None, correction: float = 0, keep: bool = False) -> Value:
        return self._build(library.df_variance, *self._axes(axes), correction, keep)

    def layer_norm(
        self, axes: Axes = -1, weight: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5
    ) -> Value:
        return self._build(library.df_layer_norm, *self._axes(axes), _optional(weight), _optional(bias), epsilon)

    def rms_norm(self, axes: Axes = -1, weight: Value | None = None, epsilon: float = 1e-5) -> Value:
        return self._build(library.df_rms_norm, *self._axes(axes), _optional(weight), epsilon)

    def group_norm(
        self, groups: DimLike, weight: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5
    ) -> Value:
        count = self.graph._scope.dim(groups)
        return self._build(library.df_group_norm, count, _optional(weight), _optional(bias), epsilon)

    def gelu(self, approximate: bool = False) -> Value:
        return self._build(library.df_gelu, approximate)

    def silu(self) -> Value:
        return self._build(library.df_silu)

    def rotary(self, cosines: Value, sines: Value, interleaved: bool = False) -> Value:
        return self._build(library.df_rotary, cosines._handle, sines._handle, interleaved)

    def attention(
        self, key: Value, value: Value, mask: Value | None = None, scale: float | None = None, causal: bool = False
    ) -> Value:
        """With this value as the query. The scale is 1 / sqrt(size) unless it is given."""
        if scale == 0:
            raise ArgumentError("attention's scale cannot be 0")
        return self._build(library.df_attention, key._handle, value._handle, _optional(mask), scale or 0, causal)


def _optional(value: Value | None) -> int | None:
    return None if value is None else value._handle
