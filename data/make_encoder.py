#!/usr/bin/env python3
"""Writes encoder.onnx beside this file: one small transformer layer with random weights, as an exporter would."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

TEXT = """
<ir_version: 9, opset_import: ["": 20]>
encoder (float[batch, seq, 16] x, bool[batch, seq] mask) => (float[batch, seq, 16] y)
<int64 zero = {0}, int64 one = {1}, int64[2] heads = {2, 8}, int64[1] rest = {-1}, int64[2] middle = {1, 2},
 float scale = {0.35355339}, float hidden = {-10000.0}>
{
    shape = Shape(x)
    length = Gather(shape, one)
    positions = Range(zero, length, one)
    placed = Gather(position_table, positions)
    embedded = Add(x, placed)
    normed = LayerNormalization(embedded, gain, offset)

    rows = Shape<end = 2>(normed)
    by_heads = Concat<axis = 0>(rows, heads)
    projected = MatMul(normed, projection)
    split = Reshape(projected, by_heads)
    queries = Transpose<perm = [0, 2, 1, 3]>(split)
    keys = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(queries, keys)
    scaled = Mul(scores, scale)
    visible = Unsqueeze(mask, middle)
    masked = Where(visible, scaled, hidden)
    weights = Softmax(masked)
    mixed = MatMul(weights, queries)
    turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
    by_rows = Concat<axis = 0>(rows, rest)
    joined = Reshape(turned, by_rows)

    widened = MatMul(joined, feed_forward)
    shifted = Add(widened, bias)
    activated = Gelu(shifted)
    residual = Add(activated, embedded)
    y = LayerNormalization(residual, gain, offset)
}
"""
WEIGHTS = {
    "position_table": [128, 16],
    "gain": [16],
    "offset": [16],
    "projection": [16, 16],
    "feed_forward": [16, 16],
    "bias": [16],
}

model = onnx.parser.parse_model(TEXT)
generator = np.random.default_rng(0)
for name, shape in WEIGHTS.items():
    model.graph.initializer.append(numpy_helper.from_array(generator.normal(0, 0.3, shape).astype(np.float32), name))
onnx.checker.check_model(model, full_check=True)
onnx.save(model, Path(__file__).with_name("encoder.onnx"))
