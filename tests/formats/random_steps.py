"""The ways in which a random graph grows. Each adds a node or a few on a value, or raises Undefined."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from random_graph import FAR, SMOOTH, STEEP, TYPES, Graph, Undefined, Value, words


def partner(g: Graph, x: Value, dtype: Any = None) -> Value:
    """A value that is likely to broadcast with x."""
    dtype, way = dtype or x.dtype, g.randrange(6)
    if way == 0 or not x.rank:
        return g.constant(g.choice([0, 1, g.draw([1] * g.randint(0, 2), dtype)]), dtype)
    if way == 1:
        dims = [g.choice([1, g.dim(x, axis)]) for axis in range(g.randrange(x.rank), x.rank)]
        return g.filled(g.sizes(dims), dtype)
    if way == 2:
        return g.cast(g.op("Slice", x, [-1], [FAR[1]], [g.axis(x)], [-1]), dtype)
    if way == 3:
        return g.cast(reduction(g, x)[0], dtype)
    return g.cast(g.choice(g.pool), dtype)


def elementwise(g: Graph, x: Value) -> list[Value]:
    if x.dtype == bool:
        return [g.op("Not", x) if g.random() < 0.3 else g.op(g.choice(["And", "Or", "Xor"]), x, partner(g, x))]
    if g.random() < 0.7:
        ops = "Add Add Sub Mul Mul Div Mod Pow Min Max Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual"
        op = g.choice((ops + " BitwiseAnd BitwiseOr BitwiseXor" * (x.dtype.kind != "f")).split())
        if op == "Pow":
            exponent = g.choice([0, 1, 2, 3, 0.5, -1, -2] if x.dtype.kind == "f" else [0, 1, 2, 3])
            return [g.op(op, x, g.constant(exponent, g.choice([x.dtype, "int64", "float32"])))]
        return [g.binary(op, *g.sample([x, partner(g, x)], 2))]
    op = g.choice(
        [*words("Abs Neg Relu Sign BitwiseNot Identity Floor Ceil Round ThresholdedRelu"), *SMOOTH[:13], *STEEP[:6]]
    )
    has_alpha = op in ("Elu", "Selu", "Celu", "HardSigmoid", "LeakyRelu", "ThresholdedRelu")
    return [g.op(op, x, **(g.maybe(alpha=[0.5, 2.0]) if has_alpha else {}))]


def selection(g: Graph, x: Value) -> list[Value]:
    bounds = [g.choice([None, g.constant(g.draw([], x.dtype), x.dtype)]) for _ in range(2)]
    return g.one_of(
        lambda: g.op("Where", partner(g, x, "bool"), *g.sample([x, partner(g, x)], 2)),
        lambda: g.op("Clip", x, *bounds),
        lambda: g.cast(x, g.choice(TYPES)),
        lambda: g.op("Trilu", x, g.scalar(g.amount(x, [-2, -1, 0, 1, 3])), **g.maybe(upper=[0, 1])),
    )


def reduction(g: Graph, x: Value) -> list[Value]:
    op = "Reduce" + g.choice(words("Sum Sum Sum Max Min Mean Prod L1 L2 SumSquare LogSum LogSumExp"))
    axes, keep = g.choice([None, *[g.axes(x.rank)] * 4]), g.maybe(keepdims=[0, 1])
    if op not in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare") and not all(each.size for each in x.arrays):
        op = "ReduceSum"
    if g.opset >= 18 or op == "ReduceSum":
        return [g.op(op, x, axes, **keep, **g.maybe(noop_with_empty_axes=[0, 1]))]
    return [g.op(op, x, axes=axes, **keep)]


def along_axis(g: Graph, x: Value) -> list[Value]:
    axis, flag = g.axis(x), [0, 1]
    weight = lambda *dims: g.filled(g.sizes([g.dim(x, each) for each in dims]), g.real(x).dtype)  # noqa: E731
    last = range(axis % x.rank, x.rank)
    return g.one_of(
        lambda: g.op(g.choice(["ArgMax", "ArgMin"]), x, axis=axis, **g.maybe(keepdims=flag, select_last_index=flag)),
        lambda: g.op("CumSum", x, axis, **g.maybe(exclusive=flag, reverse=flag)),
        lambda: g.op(g.choice(["Softmax", "LogSoftmax"]), g.real(x), **g.maybe(axis=[axis])),
        lambda: g.op(
            "LayerNormalization",
            g.real(x),
            weight(*last),
            g.choice([None, weight(*last)]),
            axis=axis,
            epsilon=0.1,
        ),
        lambda: g.op("InstanceNormalization", g.real(x), weight(1), weight(1), epsilon=0.1),
        lambda: g.op("BatchNormalization", g.real(x), *[weight(1) for _ in range(4)], epsilon=0.1),
        lambda: g.op("LpNormalization", g.real(x), axis=axis, p=g.choice([1, 2])),
    )


def sliced(g: Graph, x: Value) -> list[Value]:
    axes = g.axes(x.rank)[:2]
    steps = g.choices([1, 1, 1, 1, 2, 3, -1, -1, -2, -3, FAR[0]], k=len(axes))
    starts = [
        g.amount(x, [0, 0, 1, 2, -2, -3, -5, FAR[1]] if step > 0 else [-1, -1, -2, 0, 3, -7, FAR[0]]) for step in steps
    ]
    ends = [g.amount(x, [-1, -2, 1, 3, 5, *FAR[::2]] if step > 0 else [0, 1, -3, -4, *FAR[1::2]]) for step in steps]
    return [g.op("Slice", x, g.sizes(starts), g.sizes(ends), axes, steps)]


def padded(g: Graph, x: Value) -> list[Value]:
    axes = g.axes(x.rank) if g.opset >= 18 and g.random() < 0.5 else None
    count = len(axes) if axes else x.rank
    mode = g.choice(["constant"] * 3 + ["edge", "reflect"] + ["wrap"] * (g.opset >= 19))
    pads = g.sizes([g.amount(x, [0, 1, 2, 3, -1]) if g.random() < 0.5 else 0 for _ in range(2 * count)])
    for amounts, array in zip(pads.arrays, x.arrays, strict=False):
        sides, room = amounts.reshape(2, -1), np.array(array.shape, int)[axes or slice(None)]
        if (
            (sides > 40).any()
            or (room + np.minimum(sides, 0).sum(0) < 0).any()
            or (mode != "constant" and (sides < 0).any())
        ):
            raise Undefined
    fill = g.choice([None, g.constant(g.draw([], x.dtype), x.dtype)])
    return [g.op("Pad", x, pads, fill, *[axes] * bool(axes), mode=mode)]


def joined(g: Graph, x: Value) -> list[Value]:
    axis = g.axis(x)
    part = lambda: g.op("Slice", x, g.sizes([g.amount(x, [0, 1, -1])]), [g.choice([2, -1, FAR[0]])], [axis])  # noqa: E731
    others = [g.choice([part, part, lambda: partner(g, x), lambda: x])() for _ in range(g.randint(0, 3))]
    return [g.op("Concat", *g.sample([x, *others], len(others) + 1), axis=axis)]


def split(g: Graph, x: Value) -> list[Value]:
    axis, count = g.axis(x), g.randint(1, 3)
    if g.random() < 0.4:
        return g.several(count, "Split", x, axis=axis, **({"num_outputs": count} if g.opset >= 18 else {}))
    first = g.op("Min", g.op("Abs", g.size(x)), g.dim(x, axis))
    return g.several(2, "Split", x, g.sizes([first, g.op("Sub", g.dim(x, axis), first)]), axis=axis)


def gathered(g: Graph, x: Value) -> list[Value]:
    axis, source = g.axis(x), g.choice([x, g.choice(g.pool)])
    length = g.scalar(g.dim(x, axis))
    within = lambda value: g.binary("Mod", g.cast(value, "int64"), length)  # noqa: E731

    def counted():
        ranges = [
            (0, length, 2),
            (1, length, 1),
            (g.op("Sub", length, 1), -1, -1),
            (g.op("Neg", length), 0, 1),
            (-1, g.op("Neg", length), -2),
            (g.scalar(g.size(x)), g.scalar(g.size(x)), g.choice([1, -1])),
        ]
        return g.op("Range", *g.choice(ranges))

    return g.one_of(
        lambda: g.op(
            "Gather", x, g.choice([0, -1, 1, [0], [1, 0], [-1, 0], [0, 0], [[0, -1]], [0, 1, 2], []]), axis=axis
        ),
        lambda: g.op("Gather", x, g.cast(within(source), g.choice(["int32", "int64"])), axis=axis),
        lambda: g.op("Gather", x, counted(), axis=axis),
        lambda: g.op("Gather", x, g.op("Add", counted(), g.choice([1, -1, [[0], [-1]]])), axis=axis),
        lambda: g.op("GatherElements", x, within(g.choice([x, sliced(g, x)[0]])), axis=axis),
        lambda: g.op("GatherND", x, g.choice([[[0], [-1]], [[0, -1], [-1, 0]], [0]])),
        lambda: g.op("OneHot", within(source), length, g.constant([2, 5], x.dtype), axis=g.axes(source.rank + 1, 1)[0]),
    )


def reshaped(g: Graph, x: Value) -> list[Value]:
    dims: list[Any] = [g.dim(x, axis) for axis in range(x.rank)]
    for _ in range(g.randint(1, 3)):
        at, way = g.randint(0, len(dims)), g.randrange(4)
        if way == 0 and at + 1 < len(dims):
            dims[at : at + 2] = [g.op("Mul", *dims[at : at + 2])]
        elif way == 1 and at < len(dims):
            dims[at : at + 1] = g.sample([g.op("Div", dims[at], [2]), g.constant([2])], 2)
        elif way == 2:
            g.shuffle(dims)
        else:
            dims.insert(at, g.constant([1]))
    for special in (-1, 0):
        if dims and g.random() < 0.3:
            dims[g.randrange(len(dims))] = special
    return [
        g.op("Reshape", x, g.sizes(dims), **(g.maybe(allowzero=[0, 1, 1]) if g.opset >= 14 and 0 not in dims else {}))
    ]


def viewed(g: Graph, x: Value) -> list[Value]:
    small = lambda: g.op("Min", g.op("Abs", g.size(x)), [4])  # noqa: E731
    return g.one_of(
        lambda: g.op("Transpose", x, **g.maybe(perm=[g.sample(range(x.rank), x.rank) or None])),
        lambda: g.op("Transpose", x, perm=g.sample(range(x.rank), x.rank) or None),
        lambda: g.op("Unsqueeze", x, g.axes(x.rank + 2, 2) if g.random() < 0.3 else g.axes(x.rank + 1, 1)),
        lambda: g.op("Squeeze", x, g.axes(x.rank, 1)),
        lambda: g.op("Flatten", x, axis=g.randint(-x.rank, x.rank)),
        lambda: g.op("Expand", x, g.op("Shape", g.choice(g.pool))),
        lambda: g.op("Expand", x, g.sizes([small(), *[g.choice([1, 1, small()]) for _ in range(x.rank)]])),
        lambda: g.op("Tile", x, g.sizes([g.choice([1, 1, 2, 3, small()]) for _ in range(x.rank)])),
        lambda: g.op("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"])),
        lambda: g.op("SpaceToDepth", x, blocksize=2),
    )


def product(g: Graph, x: Value) -> list[Value]:
    if not x.rank or x.dtype.kind in "bu":
        raise Undefined
    inner, outer = g.dim(x, -1), g.op("Min", g.op("Abs", g.size(x)), [9])
    other = g.filled(g.sizes(g.choice([[inner], [inner, outer], [inner, outer], [2, 1, inner, outer]])), x.dtype)
    swapped = lambda: g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])  # noqa: E731
    return g.one_of(
        lambda: g.op("MatMul", x, other),
        lambda: g.op("MatMul", *g.sample([x, swapped()], 2)),
        lambda: g.op(
            "Gemm",
            swapped(),
            other,
            g.filled(outer, x.dtype),
            transA=1,
            **g.maybe(alpha=[0.5], beta=[2.0, 0.0]),
        ),
    )


def made(g: Graph, x: Value) -> list[Value]:
    return g.one_of(
        lambda: g.size(x, 3),
        lambda: g.op(g.choice(["Shape", "Size"]), x),
        lambda: g.op(
            "Range",
            *[g.cast(g.scalar(each), x.dtype) for each in (g.size(x), g.size(x), g.choice([1, 2, -1, -3]))],
        ),
        lambda: g.op("ConstantOfShape", g.op("Shape", x), value=numpy_helper.from_array(g.draw([1], x.dtype))),
        lambda: g.op("EyeLike", x, **g.maybe(k=[-1, 1, 2])),
        lambda: g.constant(g.draw(g.choices([1, 2, 3, 4], k=g.randint(0, 3)), x.dtype), x.dtype),
    )


def contracted(g: Graph, x: Value) -> list[Value]:
    if not all(each.size for each in x.arrays):  # ONNX Runtime would divide by 0
        raise Undefined
    x = g.real(x)
    labels = "abcde"[: x.rank]
    order = g.sample(range(x.rank), x.rank)
    other = g.op("Transpose", x, perm=order or None)
    kept = "".join(g.sample(labels, g.randint(0, x.rank)))
    return [g.op("Einsum", x, other, equation=f"{labels},{''.join(labels[i] for i in order)}->{kept}")]


def quantized(g: Graph, x: Value) -> list[Value]:
    dtype = g.choice(["uint8", "int8"])
    scale, zero = g.constant(g.choice([0.25, 0.5, 2]), "float32"), g.constant(g.draw([], dtype), dtype)
    codes = g.op("QuantizeLinear", g.cast(x, "float32"), scale, zero)
    if codes.rank and g.random() < 0.4:
        return [g.op("MatMulInteger", codes, g.filled(g.sizes([g.dim(codes, -1), 3]), dtype), zero, zero)]
    return [g.op("DequantizeLinear", codes, scale, zero)]


def subgraph(x: Value, inputs: list[onnx.ValueInfoProto], nodes: list[onnx.NodeProto], more=()) -> onnx.GraphProto:
    result = helper.make_tensor_value_info(nodes[-1].output[0], helper.np_dtype_to_tensor_dtype(x.dtype), None)
    return helper.make_graph(nodes, "body", inputs, [*more, result])


def controlled(g: Graph, x: Value) -> list[Value]:
    """An If on sizes, or a short Loop. Their bodies take x from around them."""
    name, axis = f"inner{len(g.values)}", g.axis(x)
    if g.random() < 0.5:
        longer = subgraph(x, [], [helper.make_node("Concat", [x.name] * 2, [name], axis=axis)])
        same = subgraph(x, [], [helper.make_node("Identity", [x.name], [name])])
        return [g.op("If", g.op("Less", g.size(x), g.size(x)), then_branch=longer, else_branch=same, captured=[x])]
    count, going, still = (
        helper.make_tensor_value_info(f"{name}{role}", kind, [])
        for role, kind in (("i", TensorProto.INT64), ("c", TensorProto.BOOL), ("d", TensorProto.BOOL))
    )
    carried = Value(f"{name}v", x.arrays).info()
    nodes = [helper.make_node("Identity", [going.name], [still.name])]
    nodes += [helper.make_node("Concat", [carried.name, x.name], [name], axis=axis)]
    body = subgraph(x, [count, going, carried], nodes, [still])
    return [g.op("Loop", g.randint(1, 3), g.constant(True, "bool"), x, body=body, captured=[x])]


STEPS: list[Callable[[Graph, Value], list[Value]]] = [
    *[elementwise] * 5,
    *[selection, reduction, along_axis, sliced, gathered, reshaped, viewed, viewed] * 2,
    padded,
    padded,
    joined,
    joined,
    split,
    contracted,
    quantized,
    controlled,
    product,
    made,
    made,
]


def grown(seed: int) -> Graph:
    g = Graph(seed)
    wanted = g.randint(5, 16)
    for _ in range(100):
        with contextlib.suppress(Undefined):
            if len(g.pool) < wanted:
                g.pool += g.choice(STEPS)(g, g.choice(g.pool[-g.choice([1, 2, 99]) :]))
    return g
