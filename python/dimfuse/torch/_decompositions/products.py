"""Pads the operands of a large half-precision product, since cuBLAS is several times slower on unaligned rows.

A symbolic size is padded if it needs that at the traced call, by an amount that is symbolic too, so no guard is
needed. The copies fuse with what comes before and after.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .._lowerings.products import corner
from .._sizes import expression, hint

aten = torch.ops.aten

ALIGNMENT = 8  # elements in 16 bytes
# At the traced sizes. A thin product is bound by memory, and a small one by its launch, so a copy would cost more.
LEAST_SIDE, LEAST_WORK = 128, 2**30
LEAST_BATCHED_SIDE, LEAST_BATCHED_WORK = 16, 2**26
MOST_HEAD_WIDTH = 256


def _lacking(size: Any) -> Any:
    if expression(size).is_Integer or not hint(size) % ALIGNMENT:
        return -hint(size) % ALIGNMENT
    return (ALIGNMENT - 1) * size % ALIGNMENT


def _any(*amounts: Any) -> bool:
    return any(map(hint, amounts))


def _is_by_columns(x: Any) -> bool:
    return hint(x.stride(-2)) == 1 and hint(x.stride(-1)) != 1


def _grown(x: Any, rows: int, columns: int) -> Any:
    """With so many more of zeros, and in the same order."""
    if not _any(rows, columns):
        return x
    if not _is_by_columns(x):
        return functional.pad(x, (0, columns, 0, rows))
    turned = aten.t.default if x.ndim == 2 else lambda each: each.transpose(1, 2)
    return turned(functional.pad(turned(x), (0, rows, 0, columns)))


def _grown_addend(addend: Any, rows: int, columns: int) -> Any:
    """It may be broadcast along either axis."""
    amounts = [
        0 if expression(size) == 1 else more for size, more in zip(addend.shape[::-1], (columns, rows), strict=False)
    ]
    return functional.pad(addend, [each for more in amounts for each in (0, more)]) if _any(*amounts) else addend


def _is_worth_it(a: Any, b: Any, learns: bool) -> bool:
    m, k, n = map(hint, (*a.shape[-2:], b.shape[-1]))
    work = math.prod(map(hint, a.shape)) * n
    if a.ndim > 2 and min(k, n) <= MOST_HEAD_WIDTH:  # it may be attention's, which fuses unless its scores are saved
        return learns and min(m, k, n) >= LEAST_BATCHED_SIDE and work >= LEAST_BATCHED_WORK
    return min(m, k, n) >= LEAST_SIDE and work >= LEAST_WORK


def padded(op: Any, learns: bool, *operands: Any, **factors: Any) -> Any:
    *addends, a, b = operands
    if a.dtype not in (torch.float16, torch.bfloat16) or a.ndim != b.ndim or a.ndim < 2:
        return NotImplemented
    if any(hint(stride) == 0 for each in (a, b) for stride in each.stride()[:-2]):  # a copy for each of a batch
        return NotImplemented
    m, k, n = a.shape[-2], a.shape[-1], b.shape[-1]
    if not _is_worth_it(a, b, learns):
        return NotImplemented
    more_m, more_n = _lacking(m) if _is_by_columns(a) else 0, _lacking(n)
    more_k = _lacking(k) if _is_by_columns(b) or not _is_by_columns(a) else 0
    if not _any(more_m, more_k, more_n) or (_any(more_k) and expression(b.shape[-2]) != expression(k)):
        return NotImplemented
    addends = [_grown_addend(each, more_m, more_n) for each in addends]
    product = op(*addends, _grown(a, more_m, more_k), _grown(b, more_k, more_n), **factors)
    if not _any(more_m, more_n):
        return product
    if any(isinstance(more, torch.SymInt) for more in (more_m, more_n)):
        return corner(product, [*product.shape[:-2], m, n])
    product = product.narrow(-2, 0, m) if more_m else product
    product = product.narrow(-1, 0, n) if more_n else product
    return product.clone(memory_format=torch.contiguous_format)


def table(learns: bool) -> dict[Any, Callable[..., Any]]:
    ops = aten.mm.default, aten.addmm.default, aten.bmm.default
    return {op: functools.partial(padded, op, learns) for op in ops}
