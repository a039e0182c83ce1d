"""Opaque ops, run by a function of the user's that takes tensors and returns tensors."""

from __future__ import annotations

import contextlib
import ctypes
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _declarations as c
from ._arrays import Exchange, Memory
from ._errors import ShapeError
from ._library import array, decode, library, read_array

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class OpaqueOp:
    name: str
    attributes: str | None  # for an ONNX op, a JSON object
    node: int  # the id given to Graph.origin, or the position of a file's node


RunOpaque: TypeAlias = Callable[..., Any]


class _Caller(threading.local):
    """What the callback, which runs on the caller's thread, shares with the call."""

    exchange: Exchange | None = None
    failure: BaseException | None = None


class Host:
    """Stands between the library's callback and the user's function. `address` is valid while this lives."""

    def __init__(self, function: RunOpaque, device: int) -> None:
        self._function, self._device, self._caller = function, device, _Caller()
        self._callback = _CALLBACK(self._run_or_fail)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value

    @contextlib.contextmanager
    def serving(self, exchange: Exchange) -> Iterator[None]:
        """Around a call. What the function raised is raised from here, in place of the library's word for it."""
        outer, self._caller.exchange = self._caller.exchange, exchange
        try:
            yield
        finally:
            failure, self._caller.failure, self._caller.exchange = self._caller.failure, None, outer
            if failure:
                raise failure from failure.__cause__

    def _run_or_fail(self, _user: int, address: int) -> int:
        try:
            self._run(address)
        except BaseException as failure:  # it cannot pass through C
            self._caller.failure = failure
            return c.DF_ERROR_HOST
        return c.DF_OK

    def _run(self, address: int) -> None:
        call, exchange = c.df_opaque_call.from_address(address), self._caller.exchange
        assert exchange is not None
        described = c.df_opaque_op.from_address(call.op)
        op = OpaqueOp(decode(described.name), described.attributes and decode(described.attributes), call.id)
        inputs = read_array(call.inputs, call.input_count, c.df_tensor)
        returned = self._function(op, *(exchange.leader.read(self._memory(each, exchange)) for each in inputs))
        results = [] if returned is None else list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(results) != call.output_count:
            raise ShapeError(f"run_opaque gave {len(results)} results for op {op.name!r}, not {call.output_count}")
        for index, output in enumerate(read_array(call.outputs, call.output_count, c.df_tensor)):
            result = exchange.leader.adopt(results[index])
            wanted, shape = self._memory(output, exchange), tuple(result.shape)
            if str(result.dtype).removeprefix("torch.") != wanted.type_name or len(shape) != output.rank:
                raise ShapeError(
                    f"result {index} of op {op.name!r} is {wanted.type_name} of rank {output.rank}, "
                    f"but run_opaque gave {result.dtype} of shape {shape}"
                )
            if not library.df_opaque_output(address, index, array(shape, ctypes.c_int64)):
                return  # the call has failed, and says why
            if math.prod(shape):
                exchange.leader.write(self._memory(output, exchange), result)

    def _memory(self, tensor: Any, exchange: Exchange) -> Memory:
        shape = tuple(read_array(tensor.shape, tensor.rank, ctypes.c_int64))
        dtype, size = decode(library.df_dtype_name(tensor.dtype)), library.df_dtype_size(tensor.dtype)
        return Memory(self._device, exchange.stream, tensor.data or 0, math.prod(shape) * size, shape, dtype)
