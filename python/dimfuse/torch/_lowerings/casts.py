"""Lowerings of casts. An 8-bit float is held as its byte, which only casts and views may touch."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ... import Value
from .elementwise import has_sign
from .site import Site, lowers

_SIGN, _NAN = 0x80, 0x7F


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    least_exponent: int  # of its last bit, in a subnormal number
    largest: int  # the code of its largest finite number
    has_infinity: bool


_FORMATS = {torch.float8_e4m3fn: _Format(3, -9, 0x7E, False), torch.float8_e5m2: _Format(2, -16, 0x7B, True)}


@functools.cache
def _code_of(number: float, dtype: Any) -> int:
    """Whether a cast saturates is for PyTorch to say."""
    with _disable_current_modes():
        return torch.tensor(number, dtype=torch.float32, device="cpu").to(dtype).view(torch.uint8).item()


def _encoded(x: Value, dtype: Any) -> Value:
    """Halves a count of the least steps until it fits the fraction. Each halving adds 1 to the exponent."""
    form = _FORMATS[dtype]
    steps, code = abs(x) * 2.0**-form.least_exponent, x.graph.constant(0, "f32")
    for power in (2**i for i in reversed(range(7 - form.fraction_bits))):
        large = steps >= 2.0 ** (form.fraction_bits + power)
        steps, code = large.where(steps * 2.0**-power, steps), large.where(code + (power << form.fraction_bits), code)
    code = code + x.graph.elementwise("round", steps)
    code = (code > form.largest).where(_code_of(1e30, dtype), code)
    code = (x != x).where(_NAN, (abs(x) == math.inf).where(_code_of(math.inf, dtype), code))
    return has_sign(x).where(code + _SIGN, code).cast("u8")


def _decoded(byte: Value, dtype: Any) -> Value:
    form, code = _FORMATS[dtype], byte.cast("i32") & _NAN
    power = (byte.graph.elementwise("shr", code, form.fraction_bits) - 1).maximum(0)
    steps, scale = code - power * 2**form.fraction_bits, byte.graph.elementwise("shl", 1, power)
    size = steps.cast("f32") * scale.cast("f32") * 2.0**form.least_exponent
    size = (code > form.largest).where(math.nan, size)
    size = (code == form.largest + 1).where(math.inf, size) if form.has_infinity else size
    return (byte >= _SIGN).where(-size, size)


@lowers("_to_copy prims::convert_element_type")
def cast(at: Site, x: Value, *_: Any, **__: Any) -> Value:
    source, target = getattr(at.node.args[0].meta["val"], "dtype", None), at.results[0].dtype
    if source == target:
        return x
    x = _decoded(x, source) if source in _FORMATS else x
    return _encoded(x.cast("f32"), target) if target in _FORMATS else x
