"""Calls whose outputs are the next call's inputs, as a decoder's cache is."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _declarations as c
from ._arrays import Exchange, KeptWorkspace, Memory, Supply, scalar_bytes
from ._errors import ArgumentError, ShapeError
from ._library import Local, decode, library, read_array

if TYPE_CHECKING:
    from ._executable import Executable
    from ._graph import Graph

_RECORD = struct.Struct(f"Piii{3 * c.DF_MAX_RANK}q")  # a `carried` of native/supplied.c


@dataclass(frozen=True)
class Room:
    """An output's strides are those of a dense tensor that has this length along the axis."""

    axis: int
    length: int
    dtype: str

    def start(self, length: int) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, slice(length))


def rooms_of(graph: Graph) -> dict[str, Room]:
    """By the outputs' names."""
    rooms, scope = {}, graph._scope.handle
    for named in graph._named(library.df_graph_output_count, library.df_graph_output):
        rank = library.df_value_rank(named.value) if named.strides else 0
        shape, strides = read_array(library.df_value_shape(named.value), rank), read_array(named.strides, rank)
        gaps = [i for i in range(1, rank) if strides[i - 1] != library.df_dim_mul(scope, strides[i], shape[i])]
        if len(gaps) != 1 or strides[-1] != library.df_dim_constant(scope, 1):
            continue
        ratio, length = library.df_dim_floordiv(scope, strides[gaps[0] - 1], strides[gaps[0]]), ctypes.c_int64()
        if library.df_dim_is_constant(ratio, ctypes.byref(length)) and length.value > 0:
            dtype = decode(library.df_dtype_name(library.df_value_dtype(named.value)))
            rooms[decode(named.name)] = Room(gaps[0], length.value, dtype)
    return rooms


class Stateful(Local):
    """An executable that keeps some outputs, and gives them to its next call. It is for one thread at a time.

    A cache with room has a tensor of its own. Other state lies in one of two blocks of memory, which take turns, and
    grow by half when they must.
    """

    def __init__(self, executable: Executable, feed: Mapping[str, str], first: Mapping[str, Any]) -> None:
        inputs, outputs = list(executable._inputs), list(executable._outputs)
        for output, name in feed.items():
            if output not in executable._outputs or executable._inputs.get(name, "") is not None:
                raise ArgumentError(f"{output!r} cannot feed {name!r}: they must be an output, and a tensor input")
            if executable._outputs[output] and not (output in executable._rooms and executable.may_reuse(output, name)):
                raise ArgumentError(f"output {output!r} has declared strides, and is no cache that can grow in place")
        if sorted(feed.values()) != sorted(first):
            raise ArgumentError("each input that is fed needs exactly one output, and a first tensor")
        self._executable, self._feed = executable, dict(feed)
        self._targets = struct.pack(f"{len(outputs)}i", *(inputs.index(feed[o]) if o in feed else -1 for o in outputs))
        self._given = {name: (i, executable._inputs[name]) for i, name in enumerate(inputs) if name not in first}
        self._returned = [i for i, name in enumerate(outputs) if name not in feed]
        self._first = {inputs.index(name): tensor for name, tensor in first.items()}
        self._block: Any = None
        self._spare: Any = None
        self._bytes = self._block_bytes = self._spare_bytes = 0
        self._workspace = KeptWorkspace()
        self._homes: list[Any] = []  # of the caches with room
        self._records = b"".join(
            self._move_in(place, output) if output in feed and output in executable._rooms else bytes(_RECORD.size)
            for place, output in enumerate(outputs)
        )
        self._held = [*self._first.values(), *self._homes[:1]]  # with those, all that the state is in

    def _move_in(self, place: int, output: str) -> bytes:
        """Copies a cache's first tensor to the start of its room, and returns its record."""
        executable, name = self._executable, self._feed[output]
        room, tensor = executable._rooms[output], self._first.pop(list(executable._inputs).index(name))
        exchange, shape = Exchange([tensor], executable._ordinal), tuple(tensor.shape)
        if len(shape) <= room.axis or shape[room.axis] > room.length:
            raise ShapeError(f"input {name!r} has shape {shape}, but its room is {room.length} along axis {room.axis}")
        home = (executable._empty or exchange.leader.empty)(
            (*shape[: room.axis], room.length, *shape[room.axis + 1 :]), room.dtype
        )
        if home.dtype != tensor.dtype:
            raise ShapeError(f"input {name!r} has type {tensor.dtype}, but the graph's is {room.dtype}")
        home[room.start(shape[room.axis])] = tensor
        self._homes.append(home)
        return executable._runner.new_room(place, exchange.capsule(home, written=True), room.axis, shape[room.axis])

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes the inputs that are not fed, and returns the outputs that are not kept. A failure keeps the state."""
        executable = self._executable
        given = list(zip(self._given.items(), executable._in_order(self._given, inputs, named), strict=True))
        tensors = [item for (_, (_, scalar)), item in given if not scalar]
        exchange = Exchange([*tensors, *self._held[:1]], executable._ordinal)
        passed: list[Any] = [None] * len(executable._inputs)
        for (name, (place, scalar)), item in given:
            passed[place] = scalar_bytes(name, item, scalar) if scalar else exchange.capsule(item)
        for place, tensor in self._first.items():
            passed[place] = exchange.capsule(tensor)

        if self._spare_bytes < self._bytes + self._bytes // 16:
            self._spare, self._spare_bytes = None, 0
            size = self._bytes + self._bytes // 2
            self._spare, self._spare_bytes = (executable._empty or exchange.leader.empty)((size,), "u8"), size
        block = exchange.capsule(self._spare, written=True) if self._spare_bytes else None
        supply = Supply(exchange, executable._empty, [None] * len(executable._outputs), kept=self._workspace)
        with executable._serving(exchange):
            self._records, self._bytes = executable._runner.step(
                exchange.stream,
                tuple(passed),
                supply.one,
                lambda: exchange.must_wait,
                self._targets,
                self._records,
                block,
            )
        self._block, self._spare = self._spare, self._block
        self._block_bytes, self._spare_bytes = self._spare_bytes, self._block_bytes
        outputs = [supply.outputs[i] for i in self._returned]
        for i in self._returned:
            supply.outputs[i] = None
        self._first = {}
        self._held = [each for each in (self._block, *supply.outputs, *self._homes[:1]) if each is not None]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def state(self) -> dict[str, Any]:
        """What the next call would be fed, by the inputs' names. After the first call these are copies."""
        executable = self._executable
        exchange = Exchange(self._held, executable._ordinal)
        tensors = {list(executable._inputs)[place]: tensor for place, tensor in self._first.items()}
        for output, (address, dtype, rank, has_room, *sizes) in zip(
            executable._outputs, _RECORD.iter_unpack(self._records), strict=True
        ):
            if not dtype:
                continue
            whole = tuple(sizes[c.DF_MAX_RANK :] if has_room else sizes)[:rank]
            size, name = math.prod(whole) * library.df_dtype_size(dtype), decode(library.df_dtype_name(dtype))
            tensor = exchange.leader.read(Memory(executable._device, exchange.stream, address, size, whole, name))
            tensors[self._feed[output]] = tensor[tuple(map(slice, sizes[:rank]))] if has_room else tensor
        return tensors
