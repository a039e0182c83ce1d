"""Shortens AOTAutograd's trace, most of whose time goes on the arithmetic of symbolic sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ._sizes import Expr, Layout, expression, hint, without_clamps

aten = torch.ops.aten

_MOST_SIZE_DEPTH = 24  # of the user's own arithmetic. PyTorch records a deferred size by recursion.
_GROUP_NORMS = (aten.native_group_norm.default, aten.native_group_norm_backward.default)
_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit_no_training.default,
    aten.native_batch_norm_backward.default,
    *_GROUP_NORMS,
)


def _defer_sizes() -> None:
    if mode := get_proxy_mode():
        mode.tracer.enable_thunkify = True


def record_only_used_sizes(module: GraphModule) -> None:
    """Each tensor's count of bytes would be recorded, step by step, as nodes that nothing uses."""
    depths: dict[Node, int] = {}
    for node in module.graph.nodes:
        if isinstance(node.meta.get("example_value"), torch.SymInt | torch.SymFloat | torch.SymBool):
            depths[node] = 1 + max((depths.get(each, 0) for each in node.all_input_nodes), default=0)
    if 0 < max(depths.values(), default=0) <= _MOST_SIZE_DEPTH:
        with module.graph.inserting_before(next(node for node in module.graph.nodes if node.op != "placeholder")):
            module.graph.call_function(_defer_sizes)
        module.recompile()


@functools.lru_cache(maxsize=1024)
def _is_dense(shape: tuple[Expr, ...], strides: tuple[Expr, ...], order: tuple[int, ...]) -> bool:
    reach = sympy.Integer(1)
    for axis in order:
        if shape[axis] != 1 and without_clamps(strides[axis] - reach).expand() != 0:
            return False
        reach *= shape[axis]
    return True


def _has_examples(tensor: Any) -> bool:
    sizes = (each for each in (*tensor.shape, *tensor.stride()) if isinstance(each, torch.SymInt))
    return all(type(each.node.hint) is int and each.node.hint > 1 for each in sizes)


def _keeps_shape(op: Any) -> bool:
    is_plain = op.namespace == "aten" and not op._schema.is_mutable and not op.is_view
    is_map = torch.Tag.pointwise in op.tags and len(op._schema.returns) == 1
    return op in _NORMS or op is aten._to_copy.default or (is_plain and is_map)


def by_example(trace: Callable[..., Any], op: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    """The fake results of an op whose symbolic operands all lie alike, and densely; or else None.

    `trace` is asked at the traced call's numbers. A result that lies as those operands do then takes their symbols.
    """
    given = [*arguments, *named.values()]
    numbers = any(isinstance(each, torch.SymInt | torch.SymFloat | torch.SymBool) for each in given)
    if not _keeps_shape(op) or (numbers and op not in _GROUP_NORMS):
        return None
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    layouts = [layout for each in tensors if isinstance(each, FakeTensor) and (layout := Layout.of(each))]
    symbolic = [each for each, layout in zip(tensors, layouts, strict=False) if layout.symbols]
    if len(layouts) < len(tensors) or not symbolic or not all(map(_has_examples, symbolic)):
        return None
    x = symbolic[0]
    forms = {(layout.shape, layout.strides) for layout in layouts if layout.symbols}
    shape, strides = tuple(map(hint, x.shape)), tuple(map(hint, x.stride()))
    if op in _NORMS and (x.ndim < 3 or not expression(x.shape[1]).is_Integer):
        return None
    if op in _GROUP_NORMS:  # their statistics have a row for each image
        forms = {form for form in forms if len(form[0]) == x.ndim}
    if len(forms) != 1 or not _is_dense(*forms.pop(), tuple(sorted(range(x.ndim), key=strides.__getitem__))):
        return None

    def empty(like: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Any:
        return trace(aten.empty_strided.default, (shape, strides), {"dtype": like.dtype, "device": like.device})

    def example(item: Any) -> Any:
        if any(item is each for each in symbolic):
            return empty(item, list(map(hint, item.shape)), list(map(hint, item.stride())))
        return hint(item)

    found = trace(op, tuple(map(example, arguments)), {name: example(each) for name, each in named.items()})
    results = []
    for place, result in enumerate(found if isinstance(found, tuple | list) else [found]):
        if not place and result is not None:
            if (result.shape, result.stride()) != (shape, strides):
                return None
            result = empty(result, x.shape, x.stride())
        elif op is _GROUP_NORMS[0]:
            result = empty(result, (x.shape[0], *result.shape[1:]), result.stride())
        results.append(result)
    return tuple(results) if isinstance(found, tuple | list) else results[0]
