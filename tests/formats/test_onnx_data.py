"""Sizes and structure that data decides, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import dimfuse, model, outputs_of, saved, shapes, steps

X = np.float32([[1, 0, -2, 4], [0, 0, 3, -1], [5, 6, 0, 7]])
BRANCHES = "<then_branch = a () => (float[] p) {{ p = {} }}, else_branch = b () => (float[] q) {{ q = {} }}>"

# Further inputs, the body, whether data decides more than sizes, and values of those inputs.
CASES = {
    "NonZero": ("bool[4] c", "y = NonZero(x); y1 = Compress<axis=1>(x, c); y2 = Compress(x, c)", False,
                [{"c": [True, False, True, True]}, {"c": [False] * 4}]),
    "Range": ("int64 n, float f", "y = Range(-2, n, 2); y1 = Range(n, -3, -2); y2 = Range(f, 2., 0.75)", False,
              [{"n": 5, "f": -1}, {"n": -7, "f": 3}]),
    "sizes": ("int64[2] s, int64[1] k", "y = ConstantOfShape(s); y1 = Tile(x, s); y2, y3 = TopK(x, k);"
              "c = ReduceSum(x, [0]); e = Concat<axis=0>(k, [1]); y4 = Expand(c, e)", False,
              [{"s": [2, 3], "k": [3]}, {"s": [0, 1], "k": [1]}]),
    "Slice": ("int64[1] a, int64[1] b", "y = Slice(x, a, b, [1]); y1 = Slice(x, b, a, [0], [-1])", False,
              [{"a": [1], "b": [-1]}, {"a": [-9], "b": [2**62]}]),
    "Reshape": ("int64[2] s", "h = Reshape(x, s); y = Softmax(h)", True,
                [{"s": [2, 6]}, {"s": [-1, 2]}, {"s": [0, 4]}]),
    "axes": ("int64[1] a, int64[4] p", "h = ReduceSum(x, a); y = Unsqueeze(h, a); y1 = Pad(x, p)", True,
             [{"a": [0], "p": [0, 1, 2, 0]}, {"a": [-1], "p": [1, -1, 0, 0]}]),
    "scales": ("float[2] s", "y = Resize(x, , s)", True, [{"s": [1, 2]}, {"s": [2, 0.5]}]),
    "If on an input": ("bool c", "y = If" + BRANCHES.format("Neg(x)", "Transpose(x)") + "(c)", True,
                       [{"c": True}, {"c": False}]),
    "If on data": ("float t", "m = ReduceMax<keepdims=0>(x); c = Less(m, t); h = If"
                   + BRANCHES.format("Neg(x)", "Abs(x)") + "(c); y = NonZero(h)", True, [{"t": 9}, {"t": 0}]),
    "Squeeze": ("float[N] v", "h = Unsqueeze(v, [0]); y = Squeeze(h)", True, [{"v": [1]}, {"v": [1, 2]}]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_a_run_follows_the_data(name, tmp_path):
    inputs, body, decides_structure, feeds = CASES[name]
    path = saved(tmp_path, model(f"float[A,B] x, {inputs}", body, 21))
    assert any(step["kind"] == "opaque" for step in steps(path)) == decides_structure
    session = onnxruntime.InferenceSession(path)
    types = {each.name: each.type[7:-1].replace("float", "float32") for each in session.get_inputs()}
    for feed in feeds:
        given = {key: np.asarray(value, types[key]) for key, value in (feed | {"x": X}).items()}
        wanted = dict(zip((each.name for each in session.get_outputs()), session.run(None, given), strict=True))
        for key, got in outputs_of(path, given).items():
            np.testing.assert_allclose(got, wanted[key], 1e-5, strict=True, err_msg=key)


def test_a_pin_decides_the_structure_for_shapes(tmp_path):
    body = "y = If" + BRANCHES.format("Neg(x)", "Transpose(x)") + "(c); y1 = ReduceSum(x, a)"
    path = saved(tmp_path, model("float[A,B] x, bool[1] c, int64[N] a", body, 21))
    for value, shape in {"1": ["A", "B"], "false": ["B", "A"]}.items():
        report = shapes(path, "--set", f"c={value}", "--set", "a=[-1]")
        assert [report["values"][name]["shape"] for name in ("y", "y1")] == [shape, ["A", 1]]
        assert report["inputs"] == ["x"]
    for pin, words in {"d=1": "not NAME=VALUE for an input", "c=2": "not a number of bool", "c=1,1": "'c=1,1'"}.items():
        assert words in dimfuse("shapes", path, "--set", pin, status=2)


def test_a_pin_works_in_text_too(tmp_path):
    path = tmp_path / "graph.df"
    path.write_text("input x: f32[N], k: scalar f32, n: dim; output y = x[:n] * k")
    assert shapes(path, "--set", "k=0.5", "--set", "n=2", "--assume", "N >= 2")["inputs"] == ["x"]
