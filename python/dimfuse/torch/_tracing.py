"""Gives traced tensors the strides of eager PyTorch's, where PyTorch's own rules for tracing differ.

This cannot wait until the graph is traced, since strides decide what is in it: whether a reshape is a view, whether
`contiguous` copies, and what `as_strided` reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes

from ._lowerings.site import LOWERINGS, Kind
from ._shortcuts import by_example
from ._sizes import hint

aten = torch.ops.aten

# These keep their operand's strides, unless it is expanded. Traced, they keep even those.
_SCATTERS = (aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter)

Example = list[tuple[int, int]]  # the size and stride of each axis, at the traced call


@contextlib.contextmanager
def eager_strides(fake_mode: Any) -> Iterator[None]:
    """Corrects the results of one FakeTensorMode, so other backends and threads see no change."""
    traced = fake_mode.dispatch

    def dispatch(op: Any, types: Any, arguments: Sequence[Any] = (), named: Any = None) -> Any:
        if not isinstance(op, torch._ops.OpOverload):
            return traced(op, types, arguments, named or {})
        result = by_example(lambda op, *rest: traced(op, types, *rest), op, arguments, named or {})
        result = traced(op, types, arguments, named or {}) if result is None else result
        if not isinstance(result, torch.Tensor):
            return result
        if op.overloadpacket in _SCATTERS and _is_expanded(result):
            with fake_mode:
                return torch.empty_like(result)
        if order := _eager_order(op, arguments, named or {}, result):
            with fake_mode:
                return torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
        return result

    fake_mode.dispatch = dispatch
    try:
        yield
    finally:
        del fake_mode.dispatch


def _is_expanded(tensor: Any) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(statically_known_true(stride == 0) and not statically_known_true(size <= 1) for size, stride in axes)


def _eager_order(op: Any, arguments: Sequence[Any], named: dict[str, Any], result: Any) -> list[int] | None:
    """The axes of eager's result from the outermost, where they were traced in another order.

    An op that works element by element is traced as a formula of several, and takes the order of the last. So the real
    op is asked, on stand-ins that have at most two elements along an axis.
    """
    given = [*arguments, *named.values()]
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    if not _may_ask(op) or result.ndim < 2 or any(isinstance(each, list | tuple | torch.device) for each in given):
        return None
    if not all(_is_strided(each) for each in (result, *tensors)):
        return None
    if all(_order(_example(each)) == sorted(_order(_example(each))) for each in (result, *tensors)):
        return None
    try:
        with _disable_current_modes():
            real = op(*map(_stand_in, arguments), **{name: _stand_in(each) for name, each in named.items()})
    except (RuntimeError, IndexError):  # it needs the true sizes, or has no kernel for the CPU
        return None
    traced = _example(result)
    if list(real.shape) != [min(size, 2) for size, _ in traced] or _order(_example(real)) == _order(traced):
        return None
    return sorted(range(real.ndim), key=lambda axis: (-real.stride(axis), -real.size(axis)))


def _may_ask(op: Any) -> bool:
    if op.namespace != "aten" or op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return False
    if op in LOWERINGS:
        return LOWERINGS[op].kind not in (Kind.VIEW, Kind.FILL, Kind.STEP) and op.overloadpacket not in _SCATTERS
    return torch.Tag.pointwise in op.tags and not op.is_view


def _is_strided(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def _example(tensor: Any) -> Example:
    return [(hint(size), hint(stride)) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]


def _order(example: Example) -> list[int]:
    """The axes that move through memory, from the outermost."""
    moving = [axis for axis, (size, stride) in enumerate(example) if size > 1 and stride]
    return sorted(moving, key=lambda axis: -example[axis][1])


def _stand_in(argument: Any) -> Any:
    """A small real tensor whose strides compare as the argument's do."""
    if isinstance(argument, torch.SymInt | torch.SymFloat | torch.SymBool):
        return argument.node.pytype(1)
    if not isinstance(argument, torch.Tensor):
        return argument
    example = _example(argument)
    steps = [example[axis][1] for axis in _order(example)]
    strides = [2 ** sum(step < stride for step in steps) if stride else 0 for _, stride in example]
    memory = torch.ones(2 ** len(steps), dtype=argument.dtype, device="cpu")
    return memory.as_strided([min(size, 2) for size, _ in example], strides)
