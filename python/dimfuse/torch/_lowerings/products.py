"""Lowerings of matrix products. Only those of a chain are ours: see _partition/chains.py."""

from typing import Any

from ... import Value
from .site import Kind, Site, lowers, wide

lowers("mm bmm", Kind.STEP)(lambda at, a, b: a @ b)


@lowers("baddbmm", Kind.STEP)
def baddbmm(at: Site, addend: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    """Where beta is 0, the addend is not read."""
    product = wide(a @ b) * at.operand(alpha)
    return product if beta == 0 else product + at.operand(addend) * at.operand(beta)
