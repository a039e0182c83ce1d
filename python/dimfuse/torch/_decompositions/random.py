"""Dropout and other random numbers, as arithmetic on the bits of a seed, which PyTorch's generator draws."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._lowerings.random import random_bits
from .._partition.seeds import SEEDS
from .._sizes import hint

aten = torch.ops.aten

_DIGITS = {torch.float16: 24, torch.bfloat16: 24, torch.float32: 24, torch.float64: 53}
_CHANCE_DIGITS = 30  # so that a chance of 1 is still an i32


def _bits(like: Any, digits: int) -> Any:
    order = sorted(range(like.ndim), key=lambda axis: (-hint(like.stride(axis)), hint(like.size(axis)) == 1))
    return random_bits(like.shape, aten.randint.low(*SEEDS, [], device=like.device), digits, order)


def _true_with(chance: float, like: Any) -> Any:
    return _bits(like, _CHANCE_DIGITS) < round(chance * 2**_CHANCE_DIGITS)


def _shares(like: Any) -> Any:
    """From 0 to below 1, in at least f32."""
    digits = _DIGITS[like.dtype]
    return _bits(like, digits).to(torch.promote_types(like.dtype, torch.float32)) * 2.0**-digits


def _is_chance(number: Any) -> bool:
    return isinstance(number, int | float) and 0 <= number <= 1


def _are_finite(*numbers: Any) -> bool:
    return all(isinstance(each, int | float) and math.isfinite(each) for each in numbers)


def dropout(x: Any, chance: float, train: bool | None) -> Any:
    if train is False or x.dtype not in _DIGITS or not _is_chance(chance):
        return NotImplemented
    kept = _true_with(1 - chance, torch.empty_like(x))
    return kept * x * (1 / (1 - chance) if chance < 1 else 0), kept


def bernoulli(x: Any, chance: float, *, generator: Any = None) -> Any:
    if generator is not None or not _is_chance(chance):
        return NotImplemented
    return _true_with(chance, torch.empty_like(x)).to(x.dtype)


def uniform(x: Any, low: float = 0, high: float = 1, *, generator: Any = None) -> Any:
    """As in PyTorch's kernel, what is rounded up to the end of the range becomes its start."""
    if generator is not None or x.dtype not in _DIGITS or not _are_finite(low, high):
        return NotImplemented
    if not 0 <= high - low <= torch.finfo(x.dtype).max:
        return NotImplemented
    shares = _shares(torch.empty_like(x))
    if (low, high) == (0, 1) and shares.dtype == x.dtype:
        return shares
    rounded = (shares * (high - low) + low).to(x.dtype)
    return rounded.masked_fill(rounded == high, low)


def normal(x: Any, mean: float = 0, deviation: float = 1, *, generator: Any = None) -> Any:
    """By Box and Muller."""
    if generator is not None or x.dtype not in _DIGITS or not _are_finite(mean, deviation) or deviation < 0:
        return NotImplemented
    like = torch.empty_like(x)
    radius, angle = ((-_shares(like)).log1p() * -2).sqrt(), _shares(like) * (2 * math.pi)
    return (radius * angle.cos() * deviation + mean).to(x.dtype)


def _of_shape(draw: Callable[[Any], Any]) -> Callable[..., Any]:
    def decompose(shape: Sequence[Any], **settings: Any) -> Any:
        return draw(torch.empty(shape, **settings))

    return decompose


def _like(draw: Callable[[Any], Any]) -> Callable[..., Any]:
    def decompose(x: Any, **settings: Any) -> Any:
        return draw(torch.empty_like(x, **settings))

    return decompose


TABLE: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: dropout,
    aten.bernoulli.p: bernoulli,
    aten.uniform.default: uniform,
    aten.normal_functional.default: normal,
    aten.rand.default: _of_shape(uniform),
    aten.randn.default: _of_shape(normal),
    aten.rand_like.default: _like(uniform),
    aten.randn_like.default: _like(normal),
}
