"""Gives an interpolation our op for its gradient. This works on Dynamo's graph, where the call is still whole."""

import inspect
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn.functional import interpolate
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._lowerings.interpolation import TAPS, interpolate_backward


class _Interpolate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any, settings: dict[str, Any], scales: list[float]) -> Any:
        context.settings = x.shape, settings["mode"], bool(settings["align_corners"]), scales
        return interpolate(x, **settings)

    @staticmethod
    def backward(context: Any, dy: Any) -> Any:
        return interpolate_backward(dy, *context.settings), None, None


def _interpolate(*arguments: Any, **named: Any) -> Any:
    call = inspect.signature(interpolate).bind(*arguments, **named)
    call.apply_defaults()
    settings = dict(call.arguments)
    x = settings.pop("input")
    factor = None if settings["recompute_scale_factor"] else settings["scale_factor"]
    scales = [] if factor is None else list(factor) if isinstance(factor, list | tuple) else [factor] * (x.ndim - 2)
    known = (
        settings["mode"] in TAPS and not settings["antialias"] and all(type(each) in (int, float) for each in scales)
    )
    transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    if not known or not x.requires_grad or transformed or is_traceable_wrapper_subclass(x):
        return interpolate(x, **settings)
    return _Interpolate.apply(x, settings, [float(each) for each in scales])


def keep_interpolations_whole(root: GraphModule) -> None:
    for module in (each for each in root.modules() if isinstance(each, GraphModule)):
        for node in module.graph.find_nodes(op="call_function", target=interpolate):
            node.target = _interpolate
            module.recompile()
