"""Random bits, as a pure op of our own: SplitMix64, whose counter is an element's place in row-major order.

So the bits depend on neither the layout nor the kernel, and the backward pass can make them again from the seed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import Value
from .site import Kind, Site, lowers, own_op


def _signed(bits: int) -> int:
    return bits - 2**64


_STEP, _FIRST_FACTOR, _SECOND_FACTOR = map(_signed, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _mixed(places: Any, seed: Any, digits: int, shifted: Callable[[Any, int], Any]) -> Any:
    """On i64, which wraps. `shifted` moves bits to the right, and brings in zeros."""
    x = seed + (places + 1) * _STEP
    x = (x ^ shifted(x, 30)) * _FIRST_FACTOR
    x = (x ^ shifted(x, 27)) * _SECOND_FACTOR
    return shifted(x if digits <= 31 else x ^ shifted(x, 31), 64 - digits)


def _empty(shape: Sequence[int], seed: Any, digits: int, order: Sequence[int]) -> Any:
    return torch.empty_permuted(shape, order, dtype=torch.int32 if digits <= 31 else torch.int64, device=seed.device)


@own_op
def random_bits(shape: Sequence[int], seed: torch.Tensor, digits: int, order: Sequence[int]) -> torch.Tensor:
    """Integers below 2**digits, whose axes lie in memory in that order."""
    bits = _empty(shape, seed, digits, order)
    places = torch.arange(bits.numel(), device=seed.device).view(bits.shape)
    return bits.copy_(_mixed(places, seed, digits, lambda x, count: (x >> count) & (2 ** (64 - count) - 1)))


random_bits.register_fake(_empty)


@lowers("dimfuse::random_bits", Kind.FILL)
def generate(at: Site, _shape: Any, seed: Value, digits: int, _order: Any) -> Value:
    def shifted(x: Value, count: int) -> Value:
        return at.graph.elementwise("shr", x.cast("u64"), count).cast("i64")

    return _mixed(at.numbered(at.shape), seed, digits, shifted)
