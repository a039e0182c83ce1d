"""What arrives is not always what was traced, since Dynamo does not guard everything.

A tensor that differs only in its layout is copied. Where a copy would lose something, PyTorch runs the whole graph.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo import guards
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad
from torch.fx import GraphModule, Interpreter
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ... import ShapeError
from .._lowerings.site import BODIES
from .._partition.layouts import is_moved


def is_lazy(tensor: Any) -> bool:
    """Whether its memory is not its value: it is yet to be negated, or is zeros with no memory at all."""
    return tensor.is_neg() or tensor._is_zerotensor()


def conform(tensor: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    """The tensor as it was traced.

    An op's real strides may differ from those. So may an input's: Dynamo guards neither a saved tensor nor one that
    passes between the pieces into which DistributedDataParallel cuts a graph.
    """
    try:
        guards.assert_size_stride(tensor, shape, strides)
        if tensor.dtype is dtype and not is_lazy(tensor):
            return tensor
    except AssertionError:
        if tensor.shape != shape:
            raise
    copy = torch.empty_strided(shape, strides, dtype=dtype, device=tensor.device)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    copy[distinct].copy_(tensor[distinct])
    if copy[distinct].shape != shape and not _holds_all_of(copy, tensor):
        raise ShapeError(f"an op's fake kernel gives the strides {strides}, which cannot hold its result")
    return copy


class FixedInputs:
    """Conforms many tensors whose sizes are numbers. Those that are as at an earlier call take one check together."""

    def __init__(self, layouts: Sequence[tuple[tuple[int, ...], tuple[int, ...], Any]]) -> None:
        self._layouts = layouts
        self._known: Any = None

    def __call__(self, *tensors: Any) -> Sequence[Any]:
        if self._known and self._known.check(*tensors):
            return tensors
        conformed = [conform(tensor, *layout) for tensor, layout in zip(tensors, self._layouts, strict=True)]
        if not self._known and all(map(operator.is_, conformed, tensors)):
            self._known = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        return conformed


def _holds_all_of(copy: Any, tensor: Any) -> bool:
    """A capture cannot look, but a plain call always comes before one."""
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return True
    return torch.allclose(copy, tensor.to(copy.dtype), rtol=0, atol=0, equal_nan=True)


def _have_tangents(inputs: Sequence[Any]) -> bool:
    """Those of forward-mode differentiation."""
    return forward_ad._current_level >= 0 and any(
        isinstance(each, torch.Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in inputs
    )


def _plain_tensors(item: Any) -> Iterator[Any]:
    if is_traceable_wrapper_subclass(item):
        for name in item.__tensor_flatten__()[0]:
            yield from _plain_tensors(getattr(item, name))
    elif isinstance(item, torch.Tensor) and not isinstance(item, FakeTensor) and torch._C._has_storage(item):
        yield item


def extent(tensor: Any) -> int:
    """The count of elements in memory from a tensor's first to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _overlaps(inputs: Sequence[Any], mutated: Container[int]) -> list[tuple[int, ...]]:
    """Each pair of inputs that may share memory which is written, with where the two lie."""
    spans = []
    for i, item in enumerate(inputs):
        for tensor in (item,) if type(item) in (torch.Tensor, torch.nn.Parameter) else _plain_tensors(item):
            if tensor.layout is torch.strided and (start := tensor.data_ptr()):
                spans.append((start, start + extent(tensor) * tensor.itemsize, i, tensor.storage_offset()))
    spans.sort()
    found = []
    for place, (start, end, i, offset) in enumerate(spans):
        for later in range(place + 1, len(spans)):
            other_start, _, j, _ = spans[later]
            if other_start >= end:
                break
            if i in mutated or j in mutated:
                found.append((i, j, offset, other_start - start))
    return sorted(found)


class _Overlaps:
    """Remembers the last plain tensors that were apart. An optimizer brings the same thousand at each step."""

    def __init__(self, mutated: Container[int]) -> None:
        self._mutated = mutated
        self._layouts: Any = None  # checks that tensors are laid out as at the first call
        self._last: list[int] = []  # the addresses at which such tensors were last apart

    def __call__(self, inputs: Sequence[Any]) -> list[tuple[int, ...]]:
        if self._layouts is None and all(map(_is_plain, inputs)):
            self._layouts = guards.TensorGuards(*inputs, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        if self._layouts is None or not self._layouts.check(*inputs):
            return _overlaps(inputs, self._mutated)
        addresses = list(map(torch.Tensor.data_ptr, inputs))
        if addresses == self._last:
            return []
        found = _overlaps(inputs, self._mutated)
        if not found:
            self._last = addresses
        return found


def _is_plain(item: Any) -> bool:
    return (
        type(item) in (torch.Tensor, torch.nn.Parameter)
        and item.layout is torch.strided
        and torch._C._has_storage(item)
    )


def _storages(item: Any) -> set[int]:
    return {tensor.untyped_storage()._cdata for tensor in _plain_tensors(item) if tensor.layout is torch.strided}


def _mutated(examples: Sequence[Any]) -> Sequence[int]:
    """The inputs that AOTAutograd has just found to be written. It renumbers them if it joins or splits any."""
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return range(len(examples))
    described = context.fw_metadata.input_info
    mutated = [i for i, each in enumerate(described) if each.mutates_data]
    renumbered = len(described) != len(examples) or any(map(is_traceable_wrapper_subclass, examples))
    return range(len(examples)) if mutated and renumbered else mutated


def guard_forward(compiled: Callable[..., Any], module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    """AOTAutograd turns mutation into copies, which are right only while inputs overlap as in its trace.

    It sees no overlap between two storages, such as two of one NumPy array.
    """
    mutated = frozenset(_mutated(examples))
    traced = _overlaps(examples, mutated) if mutated else None
    if any(_storages(examples[i]).isdisjoint(_storages(examples[j])) for i, j, *_ in traced or ()):
        traced = []
    overlaps = _Overlaps(mutated)

    def run(*inputs: Any) -> Any:
        if _have_tangents(inputs) or (mutated and overlaps(inputs) != traced):
            return module(*inputs)
        return compiled(*inputs)

    return run


class _WithTangents(Interpreter):
    """A custom op would drop them, where its body does not."""

    def call_function(self, target: Any, arguments: Any, named: Any) -> Any:
        return BODIES.get(target, target)(*arguments, **named)


def guard_backward(compiled: Callable[[list[Any]], Any], module: GraphModule) -> Callable[[list[Any]], Any]:
    """The gradients that come in may be batched, or have tangents of their own."""
    placeholders = module.graph.find_nodes(op="placeholder")
    gradients = [
        i
        for i, node in enumerate(placeholders)
        if node.name.startswith("tangents") and isinstance(node.meta.get("val"), torch.Tensor)
    ]

    def run(inputs: list[Any]) -> Any:
        if _have_tangents(inputs) or not all(torch._C._has_storage(inputs[i]) for i in gradients):
            pairs = zip(placeholders, inputs, strict=True)
            plain = _WithTangents(module).run if _have_tangents(inputs) else module
            return plain(*(each.contiguous() if is_moved(node) else each for node, each in pairs))
        return compiled(inputs)

    return run
