"""A random ONNX graph with symbolic sizes, which grows a node at a time at several sets of sizes, 0 and 1 among them.

A node stays only if ONNX Runtime, unoptimised, and ONNX's own evaluator both run it at each set and agree, which leaves
out what the specification does not define. Inputs are small multiples of 1/4, and only values that are still exact
reach an op where a last bit could change everything.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import session

words = str.split

MOST_ELEMENTS, MOST_RANK, MOST_MAGNITUDE = 20_000, 5, 2_000
FAR = [2**63 - 1, -(2**63), 2**31 - 1, -(2**31), 1000, -1000]
DIMS: list[int | str] = [*"AAABBBCC", 1, 1, 2, 3, 4, 6, "2*A", "B+2", "C+1"]
TYPES = ["float32"] * 6 + ["int64", "int64", "int32", "float64", "bool", "uint8", "int8", "int16", "uint32"]
SMOOTH = words(
    "Erf Tanh Sigmoid Softplus Softsign Elu Selu Celu HardSigmoid HardSwish Mish Gelu LeakyRelu Softmax LogSoftmax "
    "ReduceMean ReduceL2 ReduceLogSumExp Mean GlobalAveragePool"
)
STEEP = words(
    "Exp Log Sqrt Reciprocal Sin Cos Pow Div ReduceLogSum ReduceProd LayerNormalization InstanceNormalization "
    "GroupNormalization LpNormalization BatchNormalization"
)
JUMPING = words(
    "Floor Ceil Round Sign Mod Cast CastLike Equal Less LessOrEqual Greater GreaterOrEqual ArgMax ArgMin "
    "ThresholdedRelu QuantizeLinear"
)


class Undefined(Exception):
    """The node has no result that can be relied on."""


@dataclass(eq=False)
class Value:
    name: str
    arrays: list[np.ndarray]  # one for each set of sizes
    exact: bool = True

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype

    def info(self, shape: list[int | str] | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


def difference(got: np.ndarray, want: np.ndarray) -> str | None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype}{list(got.shape)}, should be {want.dtype}{list(want.shape)}"
    close = got == want
    if want.dtype.kind == "f":
        close = np.isclose(got, want, 1e-3, 1e-3 + 1e-5 * np.abs(want).max(initial=0))
    if np.all(close):
        return None
    at = tuple(np.argwhere(~np.atleast_1d(close))[0].tolist())
    return f"at {list(at)} is {np.atleast_1d(got)[at]}, should be {np.atleast_1d(want)[at]}"


class Graph(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.opset, self.numbers = self.randint(13, 21), np.random.default_rng(seed)
        pools = [
            [2, 3, 4, 5, 6],
            [1, 1, 2, 3] if seed % 4 else [3, 4],
            [0, 0, 1, 2, 4] if seed % 2 else [2, 7, 8, 9, 33],
        ]
        self.cases = [dict(zip("ABC", self.choices(pool, k=3), strict=False)) for pool in pools]
        self.values: dict[str, Value] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.captures: dict[str, set[str]] = {}  # what the subgraphs of the node with that result take
        self.nodes: list[onnx.NodeProto] = []
        self.pool = [self.input(self.choices(DIMS, k=self.randint(1, 4)), self.choice(TYPES)) for _ in range(2)]

    def add(self, arrays: list[np.ndarray], exact: bool = True) -> Value:
        value = Value(f"v{len(self.values)}", arrays, exact)
        self.values[value.name] = value
        return value

    def draw(self, shape: Any, dtype: Any) -> np.ndarray:
        kind = np.dtype(dtype).kind
        whole = self.numbers.integers(0 if kind in "ub" else -8, 2 if kind == "b" else 9, shape)
        return np.asarray(whole / 4 if kind == "f" else whole).astype(dtype)

    def input(self, dims: list[int | str], dtype: Any) -> Value:
        shapes = [[eval(str(dim), {}, case) for dim in dims] for case in self.cases]
        if max(map(np.prod, shapes)) > MOST_ELEMENTS:
            return self.input(dims[1:], dtype)
        value = self.add([self.draw(shape, dtype) for shape in shapes])
        self.inputs.append(value.info(dims))
        return value

    def constant(self, content: Any, dtype: Any = "int64") -> Value:
        value = self.add([np.asarray(content, dtype)] * len(self.cases))
        self.constants.append(numpy_helper.from_array(value.arrays[0], value.name))
        return value

    def model(self, *parts: Any) -> onnx.ModelProto:
        return helper.make_model(
            helper.make_graph(*parts), opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10
        )

    def evaluate(self, node: onnx.NodeProto, captured: list[Value]) -> list[list[np.ndarray]]:
        """The results at each set of sizes. The evaluator goes first, as bad operands can crash ONNX Runtime."""
        operands = {name: self.values[name] for name in node.input if name} | {v.name: v for v in captured}
        feeds = [{name: value.arrays[i] for name, value in operands.items()} for i in range(len(self.cases))]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        model = self.model([node], "node", [value.info() for value in operands.values()], outputs)
        crops = node.op_type == "Pad" and any((pads < 0).any() for pads in operands[node.input[1]].arrays)
        try:
            evaluator = ReferenceEvaluator(model)
            theirs = [[] if crops else evaluator.run(None, feed) for feed in feeds]  # it cannot crop
            runtime = session(model)
            results = [runtime.run(None, feed) for feed in feeds]
        except Exception as error:
            raise Undefined from error
        for ours, others in zip(results, theirs, strict=False):
            if any(difference(np.asarray(other), each) for each, other in zip(ours, others, strict=False)):
                raise Undefined
            if any(each.size > MOST_ELEMENTS or each.ndim > MOST_RANK for each in ours):
                raise Undefined
            if any(each.dtype.kind == "f" and not (abs(each) < MOST_MAGNITUDE).all() for each in ours):
                raise Undefined
        return results

    def several(self, count: int, op: str, *operands: Any, captured=(), **attributes: Any) -> list[Value]:
        """An operand is a value, None, or the content of an int64 constant."""
        values = [each if isinstance(each, Value | None) else self.constant(each) for each in operands]
        exact = op in ("Shape", "Size") or all(each.exact for each in [*values, *captured] if each)
        if op in STEEP + JUMPING and not exact:
            raise Undefined
        if op == "Range" and values[0].dtype.kind == "u":
            raise Undefined  # no such op, and the evaluator would count up to a wrapped bound
        names = [f"v{len(self.values) + i}" for i in range(count)]
        node = helper.make_node(op, [each.name if each else "" for each in values], names, **attributes)
        results = list(zip(*self.evaluate(node, captured), strict=False))
        if any(len({each.ndim for each in arrays}) > 1 for arrays in results):
            raise Undefined
        if results[0][0].dtype.kind == "f":
            exact &= op not in SMOOTH + STEEP and all((each * 256 % 1 == 0).all() for each in results[0])
        elif (op in SMOOTH + STEEP and op not in ("Div", "Pow", "ReduceProd")) or (
            op.startswith(("Reduce", "Pow")) and any((abs(each.astype(float)) > 2**24).any() for each in results[0])
        ):
            raise Undefined
        self.nodes.append(node)
        self.captures[node.output[0]] = {each.name for each in captured}
        return [self.add(list(arrays), exact) for arrays in results]

    def op(self, op: str, *operands: Any, **attributes: Any) -> Value:
        return self.several(1, op, *operands, **attributes)[0]

    def one_of(self, *ways: Callable[[], Value]) -> list[Value]:
        return [self.choice(ways)()]

    def maybe(self, **attributes: Any) -> dict[str, Any]:
        return {name: self.choice(choices) for name, choices in attributes.items() if self.random() < 0.6}

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        if rank < (count or 1):
            raise Undefined
        return [axis - self.choice([0, rank]) for axis in self.sample(range(rank), count or self.randint(1, rank))]

    def axis(self, x: Value) -> int:
        return self.axes(x.rank, 1)[0]

    def dim(self, x: Value, axis: int) -> Value:
        axis %= x.rank
        if self.opset >= 15 and self.random() < 0.3:
            return self.op("Shape", x, start=axis - self.choice([0, x.rank]), end=axis + 1)
        return self.op("Gather", self.op("Shape", x), [axis - self.choice([0, x.rank])])

    def size(self, x: Value, depth: int = 2) -> Value:
        """One int64 in a list, which follows from shapes and constants. It may be negative."""
        if not depth or self.random() < 0.3:
            x = self.choice([x, x, self.choice(self.pool)])
            return self.dim(x, self.axis(x)) if self.random() < 0.7 else self.constant([self.randint(-3, 4)])
        a, b = self.size(x, depth - 1), self.size(x, self.randrange(depth))
        op = self.choice(words("Add Sub Sub Mul Min Max Div Mod Neg Abs Where Cast Clip"))
        if op in ("Neg", "Abs"):
            return self.op(op, a)
        if op == "Where":
            return self.op(op, self.op(self.choice(["Equal", "Less", "GreaterOrEqual"]), a, b), self.size(x, 0), a)
        if op == "Clip":
            return self.op(op, a, self.randint(-2, 3), self.randint(1, 5))
        if op == "Cast":
            factor = self.constant(self.choice([0.5, 0.25, 1.5, -0.5, 2]), "float32")
            real = self.op("Mul", self.op("Cast", a, to=TensorProto.FLOAT), factor)
            return self.op("Cast", self.op(self.choice(["Floor", "Ceil", "Identity"]), real), to=TensorProto.INT64)
        return self.binary(op, a, self.choice([b, self.constant([self.choice([2, 3, -2])])]))

    def sizes(self, parts: list[Value | int]) -> Value:
        if all(isinstance(part, int) for part in parts):
            return self.constant(parts)
        return self.op("Concat", *[[part] if isinstance(part, int) else part for part in parts], axis=0)

    def amount(self, x: Value, numbers: list[int]) -> Value | int:
        return self.size(x) if self.random() < 0.3 else self.choice(numbers)

    def scalar(self, x: Value | int) -> Value:
        return self.constant(x) if isinstance(x, int) else self.op("Squeeze", x, [0])

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            limits = np.iinfo(dtype)
            if any(((each < limits.min) | (each > limits.max)).any() for each in x.arrays):
                raise Undefined
        return x if x.dtype == dtype else self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def real(self, x: Value) -> Value:
        return x if x.dtype.kind == "f" else self.cast(x, "float32")

    def filled(self, shape: Value, dtype: Any) -> Value:
        """Unequal elements in a shape that is computed."""
        count = self.op("ReduceProd", shape, keepdims=0)
        elements = self.op("Mod", self.op("Mul", self.op("Range", 0, count, 1), self.choice([3, 5])), 7)
        return self.cast(self.op("Reshape", elements, shape, **({"allowzero": 1} if self.opset >= 14 else {})), dtype)

    def binary(self, op: str, a: Value, b: Value) -> Value:
        if op in ("Div", "Mod") and not all(each.all() for each in b.arrays):
            raise Undefined
        return self.op(op, a, b, **({"fmod": int(a.dtype.kind == "f" or self.random() < 0.5)} if op == "Mod" else {}))
