"""Calls whose outputs are the next call's inputs, as a decoder's cache is."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _declarations as c
from ._arrays import Exchange, Memory, Supply, scalar_bytes
from ._errors import ArgumentError
from ._library import Local, decode, library

if TYPE_CHECKING:
    from ._executable import Executable

_RECORD = struct.Struct(f"Pii{c.DF_MAX_RANK}q")  # a `carried` of native.c


class Stateful(Local):
    """An executable that keeps some outputs, and gives them to its next call. It is for one thread at a time.

    The state lies in one of two blocks of memory, which take turns, and grow by half when they must.
    """

    def __init__(self, executable: Executable, feed: Mapping[str, str], first: Mapping[str, Any]) -> None:
        inputs, outputs = list(executable._inputs), list(executable._outputs)
        for output, name in feed.items():
            if output not in executable._outputs or executable._inputs.get(name, "") is not None:
                raise ArgumentError(f"{output!r} cannot feed {name!r}: they must be an output, and a tensor input")
            if executable._outputs[output]:
                raise ArgumentError(f"output {output!r} has declared strides, so it cannot be kept")
        if sorted(feed.values()) != sorted(first):
            raise ArgumentError("each input that is fed needs exactly one output, and a first tensor")
        self._executable, self._feed = executable, dict(feed)
        self._targets = struct.pack(f"{len(outputs)}i", *(inputs.index(feed[o]) if o in feed else -1 for o in outputs))
        self._given = {name: (i, executable._inputs[name]) for i, name in enumerate(inputs) if name not in first}
        self._returned = [i for i, name in enumerate(outputs) if name not in feed]
        self._first = {inputs.index(name): tensor for name, tensor in first.items()}
        self._records, self._bytes = b"", 0
        self._block: Any = None
        self._spare: Any = None
        self._block_bytes = self._spare_bytes = 0
        self._held = list(first.values())  # all that the state is in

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
        supply = Supply(exchange, executable._empty, [None] * len(executable._outputs))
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
        self._first, self._held = {}, [each for each in (self._block, *supply.outputs) if each is not None]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def state(self) -> dict[str, Any]:
        """What the next call would be fed, by the inputs' names. After the first call these are copies."""
        executable = self._executable
        if not self._records:
            return {list(executable._inputs)[place]: tensor for place, tensor in self._first.items()}
        exchange, tensors = Exchange(self._held, executable._ordinal), {}
        for output, (address, dtype, rank, *sizes) in zip(
            executable._outputs, _RECORD.iter_unpack(self._records), strict=True
        ):
            if output in self._feed:
                size, name = (
                    math.prod(sizes[:rank]) * library.df_dtype_size(dtype),
                    decode(library.df_dtype_name(dtype)),
                )
                memory = Memory(executable._device, exchange.stream, address, size, tuple(sizes[:rank]), name)
                tensors[self._feed[output]] = exchange.leader.read(memory)
        return tensors
