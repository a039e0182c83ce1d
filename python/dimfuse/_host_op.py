"""Elementwise ops of the caller's own."""

from __future__ import annotations

import contextlib
import ctypes
import warnings
from collections.abc import Callable
from typing import Any

from . import _declarations as c
from ._errors import ArgumentError
from ._library import Frozen, array, encode, integer, library, options
from ._value import Operand, Value

_NUMBERS = ctypes.POINTER(ctypes.c_double)
_EVALUATE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _NUMBERS, _NUMBERS)

_callbacks: list[Any] = []  # for the life of the process, since a plan may outlive its op


class ElementwiseOp(Frozen):
    """An op on reals that fuses as dimfuse's own do. Call it on values.

    `cuda` is an expression over a, b and c, which are doubles for f64 and otherwise floats. `function` computes the
    same from `arity` numbers, for the reference evaluator. If it raises, that is a warning, and the call fails.
    """

    def __init__(self, name: str, arity: int, cuda: str, function: Callable[..., float]) -> None:
        def evaluate(_user: int, operands: Any, result: Any) -> int:
            try:
                result[0] = function(*operands[:arity])
            except BaseException as error:  # which ctypes would print, and take for success
                with contextlib.suppress(Warning):
                    warnings.warn(f"op {name!r} raised {error!r}", RuntimeWarning, stacklevel=2)
                return c.DF_ERROR_HOST
            return c.DF_OK

        _callbacks.append(callback := _EVALUATE(evaluate))
        self.name, self.arity = name, arity
        address = ctypes.cast(callback, ctypes.c_void_p)
        fields = {"name": encode(name), "arity": integer(arity, 32), "cuda": encode(cuda), "evaluate": address}
        self._definition = options(c.df_elementwise_op, **fields)

    def __call__(self, *operands: Operand) -> Value:
        first = next((operand for operand in operands if isinstance(operand, Value)), None)
        if first is None or len(operands) != self.arity:
            raise ArgumentError(f"{self.name} takes {self.arity} operands, with a value among them")
        graph = first.graph
        handles = array(graph._operand(operand, first.dtype) for operand in operands)
        return graph._build(library.df_host_elementwise, self._definition, handles)

    def __repr__(self) -> str:
        return f"<ElementwiseOp {self.name}>"
