"""The _foreach ops, as an op for each tensor."""

import functools
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

_SAME_NAMES = """
abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp log log10 log1p log2 max
mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _SAME_NAMES.split()} | {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}
_PACKED = (aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor)  # their numbers come in one tensor, on the host


def _for_each(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    lengths = {len(each) for each in arguments if isinstance(each, list | tuple)}
    if len(lengths) != 1:
        return NotImplemented
    return [
        function(*(each[i] if isinstance(each, list | tuple) else each for each in arguments), **named)
        for i in range(lengths.pop())
    ]


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, f"_foreach_{name}")
    overloads = (getattr(packet, each) for each in packet.overloads())
    return [op for op in overloads if not op._schema.is_mutable and op not in _PACKED]


TABLE: dict[Any, Callable[..., Any]] = {
    op: functools.partial(_for_each, function) for name, function in _FUNCTIONS.items() for op in _overloads(name)
}
