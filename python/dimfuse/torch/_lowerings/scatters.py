"""Lowerings of scatters, and so of the gradients of embeddings, gathers and indexing.

Each becomes a put of rows, which sorts its indices and so gives the same bits on every run. The axes along which the
indices do not vary make up a row.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import Value
from .._sizes import Refused, expression, hint
from .layout import joined_index, not_negative
from .site import Kind, Site, at_least_vector, count_of, wide
from .site import lowers as _lowers

lowers = functools.partial(_lowers, kind=Kind.STEP)

# At the traced sizes. To sort many indices for a few elements each takes far longer than PyTorch's atomic sums.
_LEAST_WIDTH, _MOST_NARROW_COUNT = 8, 4096


def _check_worth(count: int, width: int) -> None:
    if width < _LEAST_WIDTH and count > _MOST_NARROW_COUNT and not torch.are_deterministic_algorithms_enabled():
        raise Refused("a scatter of single elements")


def _traced(at: Site, place: int) -> Any:
    return at.node.args[place].meta["val"]


def _count(sizes: Sequence[Any]) -> int:
    return math.prod(map(hint, sizes))


def _put(x: Value, axes: Sequence[int], places: Value, updates: Value, add: bool) -> Value:
    """`places` count through those axes of x. The updates have the shape of `places`, and then x's other axes."""
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    turned = x.transpose(order)
    rest = turned.shape[len(axes) :]
    updates = updates.cast(x.dtype).broadcast([*places.shape, *rest])
    rows = turned.reshape([count_of(x, axes), *rest]).put(places, updates, add)
    return rows.reshape(turned.shape).transpose([order.index(axis) for axis in range(x.rank)])


@lowers("embedding_dense_backward")
def embedding_backward(at: Site, dy: Value, indices: Value, _rows: Any, padding: Any, by_frequency: bool) -> Value:
    _check_worth(_count(_traced(at, 1).shape), hint(_traced(at, 0).shape[-1]))
    dy, indices = wide(dy), indices.cast("i64")
    zero, places = at.typed(0, dy.dtype), not_negative(indices)
    if by_frequency:
        counts = zero.broadcast(at.shape[:1]).put(places, (zero + 1).broadcast(places.shape), add=True)
        dy = dy / counts.take(places).reshape([*places.shape, 1])
    if not isinstance(padding, int) or padding >= 0:
        dy = (indices == at.typed(padding, "i64")).reshape([*places.shape, 1]).where(0, dy)
    return zero.broadcast(at.shape).put(places, dy, add=True)


def _put_along(at: Site, x: Value, axis: int, indices: Value, updates: Value, add: bool) -> Value:
    x, indices, count = at_least_vector(x), at_least_vector(indices), _count(_traced(at, 2).shape)
    _check_worth(count, _count(_traced(at, 3).shape) // max(count, 1))
    axis %= x.rank
    updates = at_least_vector(updates).transpose([axis, *(each for each in range(x.rank) if each != axis)])
    return _put(x, [axis], not_negative(indices), updates, add).reshape(at.shape)


@lowers("index_add")
def index_add(at: Site, x: Value, axis: int, indices: Value, updates: Value, *, alpha: Any = 1) -> Value:
    if alpha != 1:
        updates = updates & bool(alpha) if x.dtype == "bool" else (wide(updates) * at.rounded(alpha)).cast(x.dtype)
    return _put_along(at, x, axis, indices, updates, add=True)


lowers("index_copy")(lambda at, x, axis, indices, updates: _put_along(at, x, axis, indices, updates, add=False))


def scatter(add: bool, at: Site, x: Value, axis: int, indices: Value, updates: Any) -> Value:
    if any(size.constant == 0 for size in indices.shape):
        return x
    x, indices, traced = at_least_vector(x), at_least_vector(indices), _traced(at, 2)
    axis %= x.rank
    updates = at.typed(updates, x.dtype)
    for each, size in enumerate(indices.shape if updates.rank else ()):
        updates = updates.narrow(each, 0, size)
    updates = updates.broadcast(indices.shape)
    repeated = [
        each
        for each, stride in enumerate(traced.stride())
        if each != axis
        and expression(stride) == 0
        and ((indices.shape[each] == x.shape[each]) & (x.shape[each] > 0)).truth == "always"
    ]
    deciding = [each for each in range(x.rank) if each not in repeated]
    width = _count([traced.shape[each] for each in repeated if each > max(deciding)])  # to transpose gains nothing
    _check_worth(_count(traced.shape) // max(width, 1), width)
    for each in repeated:
        indices = indices.narrow(each, 0, 1)
    shape = [indices.shape[each] for each in deciding]
    coordinates = [at.along(at.graph.iota(size), place, len(shape)) for place, size in enumerate(shape)]
    coordinates[deciding.index(axis)] = not_negative(indices.reshape(shape))
    places = joined_index(at, coordinates, [x.shape[each] for each in deciding])
    return _put(x, deciding, places, updates.transpose(deciding + repeated), add).reshape(at.shape)


lowers("scatter.src scatter.value")(lambda *arguments: scatter(False, *arguments))
lowers("scatter_add")(lambda *arguments: scatter(True, *arguments))


@lowers("index_put _unsafe_index_put")
def index_put(at: Site, x: Value, indices: Sequence[Value | None], updates: Value, add: bool = False) -> Value:
    """Where the indexed axes are neighbours, the updates have the indices' axes in their place."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype not in ("i32", "i64") for each in given.values()):
        raise Refused("a mask as an index gives a size that depends on data")
    others = [axis for axis in range(x.rank) if axis not in given]
    traced = [_count(each.meta["val"].shape) for each in at.node.args[1] if each is not None]
    _check_worth(max(traced), _count([_traced(at, 0).shape[axis] for axis in others]))
    places = joined_index(at, list(given.values()), [x.shape[axis] for axis in given])
    before = min(given) if max(given) - min(given) < len(given) else 0
    rest = [x.shape[axis] for axis in others]
    shape = [*rest[:before], *places.shape, *rest[before:]]
    updates = updates.reshape(updates.shape[max(updates.rank - len(shape), 0) :]).broadcast(shape)
    order = [*range(before, before + places.rank), *range(before), *range(before + places.rank, len(shape))]
    return _put(x, list(given), places, updates.transpose(order), add)
