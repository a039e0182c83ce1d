"""Lowerings of arithmetic, comparisons, activations and their gradients."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.node import map_arg

from ... import Value
from .._sizes import Refused
from .site import DTYPES, Site, lowers

_SMALL_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: x.rsqrt(),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def formula(names: str, function: Callable[..., Value], convert: Callable[[Site, Any], Value] = Site.operand) -> None:
    """For an op whose arguments are all operands of the type that it computes in."""

    @lowers(names)
    def build(at: Site, *operands: Any, **named: Any) -> Value:
        operand = functools.partial(convert, at)
        return function(*map(operand, operands), **{name: operand(each) for name, each in named.items()})


def _same(op: str, *operands: Value) -> Value:
    return operands[0].graph.elementwise(op, *operands)


def _plus(x: Value, y: Value) -> Value:
    return x | y if x.dtype == "bool" else x + y


def _times(x: Value, y: Value) -> Value:
    return x & y if x.dtype == "bool" else x * y


def _scaled(x: Value, factor: Value | None) -> Value:
    return x if factor is None else _times(x, factor)


def _sign(x: Value) -> Value:
    """PyTorch's is 0 for NaN."""
    return x if x.dtype == "bool" else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    return (abs(weight) < 0.5).where(start + weight * (end - start), end - (end - start) * (1 - weight))


def has_sign(x: Value) -> Value:
    """True of -0 too."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Value, x: Value) -> Value:
    angle = _same("atan", (abs(y) == abs(x)).where((y != 0).cast(y.dtype), abs(y) / abs(x)))
    angle = has_sign(x).where(math.pi - angle, angle)
    return has_sign(y).where(-angle, angle)


_ROUNDINGS = ("abs", "neg", "floor", "ceil", "round", "trunc")
_FUNCTIONS = ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh", "sigmoid", "erf")
_MORE_FUNCTIONS = ("erfc", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")

for _op in (*_ROUNDINGS, *_FUNCTIONS, *_MORE_FUNCTIONS):
    formula(_op, functools.partial(_same, _op))
for _names, _op in {
    "bitwise_not": "not",
    "bitwise_and.Tensor bitwise_and.Scalar": "and",
    "bitwise_or.Tensor bitwise_or.Scalar": "or",
    "bitwise_xor.Tensor bitwise_xor.Scalar": "xor",
    "minimum clamp_max clamp_max.Tensor": "min",
    "maximum clamp_min clamp_min.Tensor": "max",
    "floor_divide": "floordiv",
    "div.Tensor div.Scalar true_divide.Tensor": "div",
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar": "shl",
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar": "shr",
}.items():
    formula(_names, functools.partial(_same, _op))
for _names, _op in {
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": "mod",
    "fmod.Tensor fmod.Scalar": "fmod",
    "pow.Tensor_Tensor pow.Scalar": "pow",
}.items():
    formula(_names, functools.partial(_same, _op), Site.rounded)

formula("add.Tensor add.Scalar", lambda x, y, alpha=None: _plus(x, _scaled(y, alpha)))
formula("sub.Tensor sub.Scalar", lambda x, y, alpha=None: x - _scaled(y, alpha))
formula("rsub.Tensor rsub.Scalar", lambda x, y, alpha=None: y - _scaled(x, alpha))
formula("mul.Tensor mul.Scalar", _times)
formula("addcmul", lambda x, a, b, value=None: x + _scaled(a, value) * b)
formula("addcdiv", lambda x, a, b, value=None: x + _scaled(a / b, value))
formula("lerp.Scalar lerp.Tensor", _lerp)
formula("atan2", _atan2)
formula("reciprocal", lambda x: 1 / x)
formula("sign sgn", _sign)
formula("frac", lambda x: x - _same("trunc", x))
formula("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", lambda x, y: ((x == 0) & (y == y)).where(0, x * y.log()))
formula("fmax", lambda x, y: (x != x).where(y, (y != y).where(x, x.maximum(y))))
formula("fmin", lambda x, y: (x != x).where(y, (y != y).where(x, x.minimum(y))))


@lowers("logit")
def logit(at: Site, x: Value, margin: float | None = None) -> Value:
    x = at.operand(x)
    if margin is not None and margin >= 0:
        x = (x < margin).where(margin, (x > 1 - margin).where(1 - margin, x))
    return (x / (1 - x)).log()


@lowers("logit_backward")
def logit_backward(at: Site, dy: Value, x: Value, margin: float | None = None) -> Value:
    x, (least, outside) = at.operand(x), (0, math.nan) if margin is None or margin < 0 else (margin, 0)
    return ((x < least) | (x > 1 - least)).where(outside, at.operand(dy) / (x * (1 - x)))


@lowers("div.Tensor_mode div.Scalar_mode")
def divide(at: Site, x: Any, y: Any, *, rounding_mode: str | None) -> Value:
    if rounding_mode == "floor":
        return at.operand(x) // at.operand(y)
    quotient = at.operand(x) / at.operand(y)
    if rounding_mode == "trunc":  # PyTorch rounds a quotient of two tensors first
        return _same("trunc", quotient if at.is_number(y) else quotient.cast(at.dtype))
    return quotient


@lowers("pow.Tensor_Scalar")
def power(at: Site, x: Value, exponent: Any) -> Value:
    if at.dtype == "bool":
        raise Refused("a power of bools")
    if isinstance(exponent, int | float) and exponent in _SMALL_POWERS:
        return _SMALL_POWERS[exponent](at.operand(x))
    return at.rounded(x) ** at.rounded(exponent)


@lowers("clamp.Tensor")
def clamp(at: Site, x: Value, low: Any = None, high: Any = None) -> Value:
    x = at.operand(x) if low is None else at.operand(x).maximum(at.operand(low))
    return x if high is None else x.minimum(at.operand(high))


@lowers("clamp")
def clamp_by_numbers(at: Site, x: Value, low: Any = None, high: Any = None) -> Value:
    """PyTorch passes over a lone bound that is NaN."""
    if low is not None and high is not None:
        return clamp(at, x, low, high)
    bound = high if low is None else low
    if isinstance(bound, Value):
        return (bound != bound).where(at.operand(x), clamp(at, x, low, high))
    return x if bound != bound else clamp(at, x, low, high)


# Tests and choices


def compare(op: str, at: Site, x: Any, y: Any) -> Value:
    traced = map_arg(at.node.args, lambda node: node.meta["val"])
    _, common = elementwise_dtypes(*traced, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
    if common not in DTYPES:
        raise Refused(f"dimfuse has no type {common}")
    return _same(op, at.typed(x, DTYPES[common]), at.typed(y, DTYPES[common]))


for _op in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_op}.Tensor {_op}.Scalar")(functools.partial(compare, _op))
for _op in ("not", "and", "or", "xor"):
    formula(f"logical_{_op}", functools.partial(_same, _op))

lowers("isnan")(lambda at, x: _same("isnan", x))
lowers("isinf")(lambda at, x: _same("isinf", x))
lowers("where.self")(lambda at, test, x, y: test.cast("bool").where(at.typed(x, at.dtype), at.typed(y, at.dtype)))
lowers("masked_fill.Scalar masked_fill.Tensor")(lambda at, x, mask, fill: mask.where(at.typed(fill, at.dtype), x))


@lowers("nan_to_num")
def nan_to_num(at: Site, x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    if "f" not in at.dtype:
        return x
    largest = torch.finfo(at.node.meta["val"].dtype).max
    cases = [(x != x, nan, 0), (x == math.inf, posinf, largest), (x == -math.inf, neginf, -largest)]
    for test, given, default in cases:
        x = test.where(at.typed(default if given is None else given, at.dtype), x)
    return x


# Activations


def _hardsigmoid(x: Value) -> Value:
    return (x + 3).maximum(0).minimum(6) * (1 / 6)


def _softplus(x: Value, beta: Value | float = 1, threshold: Value | float = 20) -> Value:
    return (x * beta > threshold).where(x, (x * beta).exp().log1p() / beta)


def _mish_gradient(x: Value) -> Value:
    squashed = x.exp().log1p().tanh()
    return squashed + x * x.sigmoid() * (1 - squashed * squashed)


def log_sigmoid(x: Value) -> Value:
    return x.minimum(0) - (-abs(x)).exp().log1p()


def _shrink_gradient(dy: Value, x: Value, limit: Value) -> Value:
    return (abs(x) <= limit).where(0, dy)


formula("relu", lambda x: x.maximum(0))
formula("silu", Value.silu)
formula("mish", lambda x: x * x.exp().log1p().tanh())
formula("softplus", _softplus)
formula("threshold", lambda x, limit, fill: (x <= limit).where(fill, x))
formula("leaky_relu", lambda x, slope=0.01: (x > 0).where(x, x * slope))
formula("elu", lambda x, alpha=1, scale=1, inner=1: (x > 0).where(x, (x * inner).expm1() * alpha) * scale)
formula("hardtanh", lambda x, low=-1, high=1: x.maximum(low).minimum(high))
formula("hardsigmoid", _hardsigmoid)
formula("hardswish", lambda x: x * _hardsigmoid(x))
formula("celu", lambda x, alpha=1: (x > 0).where(x, (x / alpha).expm1() * alpha))
formula("hardshrink", lambda x, limit=0.5: (abs(x) <= limit).where(0, x), Site.rounded)
formula("softshrink", lambda x, limit=0.5: x - x.maximum(-limit).minimum(limit), Site.rounded)
formula("_prelu_kernel", lambda x, slope: (x > 0).where(x, x * slope))
lowers("log_sigmoid_forward")(lambda at, x: [log_sigmoid(at.operand(x)), (-abs(at.operand(x))).exp()])
lowers("gelu")(lambda at, x, approximate="none": x.gelu(approximate == "tanh"))

formula("sigmoid_backward", lambda dy, y: dy * (1 - y) * y)
formula("tanh_backward", lambda dy, y: dy * (1 - y * y))
formula("silu_backward", lambda dy, x: dy * x.sigmoid() * (1 + x * (1 - x.sigmoid())))
formula("mish_backward", lambda dy, x: dy * _mish_gradient(x))
formula("softplus_backward", lambda dy, x, beta, limit: (x * beta > limit).where(dy, dy * (x * beta).sigmoid()))
formula("threshold_backward", lambda dy, x, limit: (x <= limit).where(0, dy))
formula("leaky_relu_backward", lambda dy, x, slope, _is_result: (x > 0).where(dy, dy * slope))
formula("hardtanh_backward", lambda dy, x, low, high: ((x <= low) | (x >= high)).where(0, dy))
formula("hardsigmoid_backward", lambda dy, x: ((x > -3) & (x < 3)).where(dy * (1 / 6), 0))
formula("hardswish_backward", lambda dy, x: (x <= -3).where(0, (x < 3).where(dy * (x / 3 + 0.5), dy)))
formula("hardshrink_backward softshrink_backward", _shrink_gradient, Site.rounded)
lowers("log_sigmoid_backward")(lambda at, dy, x, _buffer: at.operand(dy) * (-at.operand(x)).sigmoid())
formula("native_dropout_backward", lambda dy, mask, scale: dy * mask * scale)


@lowers("_prelu_kernel_backward")
def prelu_backward(at: Site, dy: Value, x: Value, slope: Value) -> list[Value]:
    dy, x, slope = map(at.operand, (dy, x, slope))
    return [(x > 0).where(dy, dy * slope), (x > 0).where(0, dy * x)]


def _halves(at: Site, x: Value, axis: int) -> list[Value]:
    half = x.shape[axis] // 2
    return [at.operand(x.narrow(axis, start, half)) for start in (at.dim(0), half)]


@lowers("glu")
def glu(at: Site, x: Value, axis: int = -1) -> Value:
    value, gate = _halves(at, x, axis)
    return value * gate.sigmoid()


@lowers("glu_backward")
def glu_backward(at: Site, dy: Value, x: Value, axis: int) -> Value:
    value, gate = _halves(at, x, axis)
    passed = at.operand(dy) * gate.sigmoid()
    return at.graph.concat([passed, passed * value * (1 - gate.sigmoid())], axis)


@lowers("elu_backward")
def elu_backward(at: Site, dy: Value, alpha: Any, scale: Any, inner: Any, is_result: bool, x: Value) -> Value:
    dy, alpha, scale, inner, x = map(at.operand, (dy, alpha, scale, inner, x))
    slope = x + alpha * scale if is_result else alpha * scale * (x * inner).exp()
    return dy * (x <= 0).where(inner * slope, scale)


@lowers("gelu_backward")
def gelu_backward(at: Site, dy: Value, x: Value, *, approximate: str = "none") -> Value:
    dy, x = at.operand(dy), at.operand(x)
    if approximate == "none":
        return dy * (0.5 * (1 + (x * math.sqrt(0.5)).erf()) + x * (-0.5 * x * x).exp() * (2 * math.pi) ** -0.5)
    scale, cubic = math.sqrt(2 / math.pi), 0.044715
    squashed = (scale * (x + cubic * x * x * x)).tanh()
    return dy * 0.5 * (1 + squashed + x * (1 - squashed * squashed) * scale * (1 + 3 * cubic * x * x))
