"""Lowerings of views, copies, fills and gathers."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ... import Dim, Value
from .._sizes import Expr, Refused
from .site import Kind, Site, at_least_vector, axes_of, count_of, lowers, widened

_BAD_INDEX = 2**62  # out of range on any axis
_MOST_TURNED_WIDTH = 64


def _position(at: Site, index: Expr | int, size: Dim) -> Dim:
    """PyTorch guards on an index's sign, so the facts decide it."""
    position = at.dim(index)
    negative = (position < 0).truth
    if negative not in ("always", "never"):
        raise Refused(f"the sign of the index {index} is not known")
    return position + size if negative == "always" else position


def _slice_start(at: Site, start: Expr | int | None, size: Dim) -> Dim:
    return at.dim(0) if start is None else _position(at, start, size).max(0).min(size)


def _positions(at: Site, shape: Sequence[Dim], axis: int) -> Value:
    return at.along(at.graph.iota(shape[axis]), axis, len(shape))


# Views

lowers("alias detach expand", Kind.VIEW)(lambda at, x, *_, **__: x)
lowers("permute", Kind.VIEW)(lambda at, x, order: x.transpose(order))
lowers("t", Kind.VIEW)(lambda at, x: x.transpose(range(x.rank)[::-1]))


@lowers("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims", Kind.VIEW)
def reshape(at: Site, x: Value, *_: Any) -> Value:
    return x.reshape(at.shape)


@lowers("transpose.int", Kind.VIEW)
def transpose(at: Site, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.transpose(order)


@lowers("slice.Tensor", Kind.VIEW)
def slice_(at: Site, x: Value, axis: int = 0, start: Any = None, _end: Any = None, step: Any = 1) -> Value:
    if not isinstance(step, int):
        raise Refused("a slice's step is symbolic")
    return x.narrow(axis, _slice_start(at, start, x.shape[axis]), at.shape[axis], step)


@lowers("select.int", Kind.VIEW)
def select(at: Site, x: Value, axis: int, index: Any) -> Value:
    return x.narrow(axis, _position(at, index, x.shape[axis]), 1).reshape(at.shape)


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes", Kind.VIEW)
def split(at: Site, x: Value, _sizes: Any, axis: int = 0) -> list[Value]:
    parts, start = [], at.dim(0)
    for part in at.results:
        parts.append(x.narrow(axis, start, at.dim(part.shape[axis])))
        start += at.dim(part.shape[axis])
    return parts


@lowers("unbind.int", Kind.VIEW)
def unbind(at: Site, x: Value, axis: int = 0) -> list[Value]:
    return [select(at, x, axis, index) for index in range(len(at.results))]


# Copies

lowers("clone lift_fresh_copy")(lambda at, x, *_, **__: x)
lowers("copy copy_")(lambda at, _target, x, *_: x)


@lowers("cat")
def cat(at: Site, parts: list[Value], axis: int = 0) -> Value:
    """An empty vector may stand among parts of any rank."""
    kept = [part.cast(at.dtype) for part in parts if part.rank != 1 or part.shape[0].constant != 0]
    return at.graph.concat(kept, axis) if kept else parts[0]


@lowers("stack")
def stack(at: Site, parts: list[Value], axis: int = 0) -> Value:
    shape = at.shape
    shape[axis] = at.dim(1)
    return at.graph.concat([part.cast(at.dtype).reshape(shape) for part in parts], axis)


@lowers("constant_pad_nd")
def pad(at: Site, x: Value, amounts: Sequence[Any], fill: Any = 0) -> Value:
    for i in range(len(amounts) // 2):
        x = x.pad(-1 - i, at.dim(amounts[2 * i]), at.dim(amounts[2 * i + 1]), at.typed(fill, x.dtype))
    return x


@lowers("flip")
def flip(at: Site, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes_of(x, axes) if axes else ():
        x = x.slice(axis, step=-1)
    return x


@lowers("roll")
def roll(at: Site, x: Value, shifts: Sequence[Any], axes: Sequence[int] = ()) -> Value:
    if not axes or not x.rank:
        x, axes = x.reshape([count_of(x)]), [0]
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.shape[axis]
        moved = at.dim(shift) % size.max(1)
        x = at.graph.concat([x.narrow(axis, size - moved, moved), x.narrow(axis, 0, size - moved)], axis)
    return x.reshape(at.shape)


@lowers("repeat")
def repeat(at: Site, x: Value, counts: Sequence[Any]) -> Value:
    for axis in range(-len(counts), 0):
        shape = [*[at.dim(1)] * (len(counts) - x.rank), *x.shape]
        before, size, after, count = shape[:axis], shape[axis], shape[axis:][1:], at.dim(counts[axis])
        tiled = x.reshape([*before, 1, size, *after]).broadcast([*before, count, size, *after])
        x = tiled.reshape([*before, count * size, *after])
    return x


def _moved_last(x: Value, order: Sequence[int]) -> Value:
    first = x.rank - len(order)
    return x.transpose([*range(first), *(first + axis for axis in order)])


@lowers("pixel_shuffle")
def pixel_shuffle(at: Site, x: Value, factor: int) -> Value:
    blocks = x.reshape([*at.shape[:-2], factor, factor, *x.shape[-2:]])
    return _moved_last(blocks, [2, 0, 3, 1]).reshape(at.shape)


@lowers("pixel_unshuffle")
def pixel_unshuffle(at: Site, x: Value, factor: int) -> Value:
    blocks = x.reshape([*x.shape[:-2], at.shape[-2], factor, at.shape[-1], factor])
    return _moved_last(blocks, [1, 3, 0, 2]).reshape(at.shape)


def triangle(op: str, at: Site, x: Value, diagonal: Any = 0) -> Value:
    above = _positions(at, x.shape, -1) - _positions(at, x.shape, -2)
    return at.graph.elementwise(op, above, at.typed(diagonal, "i64")).where(x, 0)


lowers("tril")(functools.partial(triangle, "le"))
lowers("triu")(functools.partial(triangle, "ge"))


def _spread(at: Site, part: Value, axis: int, start: Dim, step: int) -> Value:
    """Puts the part where a slice of the result would find it, among zeros."""
    axis %= part.rank
    shape = list(part.shape)
    if step != 1:
        before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
        spaced = part.reshape([*before, length, 1, *after]).pad(axis + 1, 0, step - 1)
        part = spaced.reshape([*before, length * step, *after])
    return part.pad(axis, start, at.shape[axis] - start - part.shape[axis])


@lowers("slice_backward")
def slice_backward(at: Site, dy: Value, _shape: Any, axis: int, start: Any, _end: Any, step: Any) -> Value:
    if not isinstance(step, int):
        raise Refused("a slice's step is symbolic")
    return _spread(at, dy, axis, _slice_start(at, start, at.shape[axis]), step)


@lowers("select_backward")
def select_backward(at: Site, dy: Value, _shape: Any, axis: int, index: Any) -> Value:
    shape = at.shape
    size, shape[axis] = shape[axis], at.dim(1)
    return _spread(at, dy.reshape(shape), axis, _position(at, index, size), 1)


@lowers("slice_scatter")
def slice_scatter(
    at: Site, x: Value, part: Value, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    inside = at.graph.constant(True, "bool").broadcast(part.shape)
    inside, part = (slice_backward(at, each, None, axis, start, end, step) for each in (inside, part.cast(x.dtype)))
    return inside.where(part, x)


@lowers("select_scatter")
def select_scatter(at: Site, x: Value, part: Value, axis: int, index: Any) -> Value:
    shape = at.shape
    size, shape[axis] = shape[axis], at.dim(1)
    chosen = _positions(at, x.shape, axis) == _position(at, index, size)
    return chosen.where(part.cast(x.dtype).reshape(shape), x)


# Fills

lowers("zeros zeros_like new_zeros zero", Kind.FILL)(lambda at, *_, **__: at.typed(0, at.dtype))
lowers("ones ones_like new_ones", Kind.FILL)(lambda at, *_, **__: at.typed(1, at.dtype))
lowers("full full_like new_full scalar_tensor fill.Scalar fill.Tensor", Kind.FILL)(
    lambda at, *args, **_: at.typed(args[-1], at.dtype)
)


@lowers("arange arange.start arange.start_step", Kind.FILL)
def arange(at: Site, *bounds: Any, **_: Any) -> Value:
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = widened(at.dtype) if "f" in at.dtype else "i64"
    steps = at.graph.iota(at.shape[0]).cast(dtype)
    return steps if len(bounds) == 1 else steps * at.typed(step, dtype) + at.typed(start, dtype)


# Gathers. An index out of range stops the kernel, as PyTorch's own assertion would.


def not_negative(indices: Value) -> Value:
    """dimfuse counts a negative index from the end, which these ops do not."""
    indices = indices.cast("i64")
    return (indices < 0).where(_BAD_INDEX, indices)


def joined_index(at: Site, indices: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    """The row-major place that indices name in axes of those sizes. It is out of range if any of them is."""
    if len(indices) == 1:
        return indices[0]
    flat, valid = at.typed(0, "i64"), at.typed(True, "bool")
    for each, size in zip(indices, sizes, strict=True):
        each = each.cast("i64")
        each = (each < 0).where(each + size, each)
        flat, valid = flat * size + each, valid & (each >= 0) & (each < size)
    return valid.where(flat, _BAD_INDEX)


@lowers("embedding")
def embedding(at: Site, table: Value, indices: Value, *_: Any) -> Value:
    """Short rows that are only wanted with their axis first, as a bias for each head is, are gathered that way."""
    last, users = indices.rank, at.node.users
    is_turned = all(user.target is torch.ops.aten.permute.default and user.args[1][0] in (last, -1) for user in users)
    if not is_turned or not 0 < (table.shape[1].constant or 0) <= _MOST_TURNED_WIDTH:
        return table.take(not_negative(indices))
    return table.transpose([1, 0]).take(not_negative(indices), 1).cast(at.dtype).transpose([*range(1, last + 1), 0])


@lowers("index_select")
def index_select(at: Site, x: Value, axis: int, indices: Value) -> Value:
    return at_least_vector(x).take(not_negative(at_least_vector(indices)), axis).reshape(at.shape)


@lowers("gather")
def gather(at: Site, x: Value, axis: int, indices: Value, **_: Any) -> Value:
    if any(size.constant == 0 for size in indices.shape):
        return at.typed(0, at.dtype)
    return at_least_vector(x).gather(not_negative(at_least_vector(indices)), axis).reshape(at.shape)


@lowers("index.Tensor _unsafe_index.Tensor")
def index(at: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    """The indexed axes are joined into one. Where they are not neighbours, the indices' axes come first."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype not in ("i32", "i64") for each in given.values()):
        raise Refused("a mask as an index gives a size that depends on data")
    if len(given) == 1:
        return x.take(given[min(given)], min(given))
    flat = joined_index(at, list(given.values()), [x.shape[axis] for axis in given])
    others = [axis for axis in range(x.rank) if axis not in given]
    place = min(given) if max(given) - min(given) < len(given) else 0
    before, after = others[:place], others[place:]
    shape = [*(x.shape[axis] for axis in before), count_of(x, given), *(x.shape[axis] for axis in after)]
    return x.transpose([*before, *given, *after]).reshape(shape).take(flat, place)
