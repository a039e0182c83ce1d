"""Writes the ONNX fuzzer's seeds that are kept in tests/fuzz/cases/onnx. Given a folder, it writes the model of every
case there instead."""

import sys
from pathlib import Path

from onnx_models import ROOT, model
from test_onnx_coverage import COMPOSED, OPAQUE
from test_onnx_data import BRANCHES

# Each of these seeds is the smallest case that has its op.
OPS = {
    "attention": "GroupQueryAttention",
    "blocks": "MatMulNBits",
    "einsum": "Einsum",
    "loop": "Loop",
    "quantized": "QLinearMatMul",
    "scan": "Scan",
    "sequence": "SplitToSequence",
}

# tests/runtime/outcomes.c runs these.
CHOICE = "If" + BRANCHES.format("Neg(x)", "Mul(m, x)")
OWN = {
    "outcomes": model(
        "float[A,3] x",
        f"m = ReduceMax<keepdims=0>(x); s = Shape<end=1>(x); c = Equal(s, [1]); y = {CHOICE}(c);"
        "a = Mod(s, [2]); y1 = ReduceSum<keepdims=0>(x, a)",
        21,
    ),
    "convolution": model("float[1,2,A] x", "w = Reshape([1., 1.], [2, 1, 1]); y = Conv<group=2>(x, w)", 21),
}


def smallest_with(op, protos):
    users = (proto for proto in protos if any(node.op_type == op for node in proto.graph.node))
    return min(users, key=lambda proto: proto.ByteSize())


protos = [case.model() for case in COMPOSED + OPAQUE]
if sys.argv[1:]:
    files = {Path(sys.argv[1], f"{number}.onnx"): proto for number, proto in enumerate(protos)}
else:
    seeds = {name: smallest_with(op, protos) for name, op in OPS.items()} | OWN
    files = {ROOT / "tests/fuzz/cases/onnx" / f"seed_{name}": proto for name, proto in seeds.items()}
for path, proto in files.items():
    path.write_bytes(proto.SerializeToString())
