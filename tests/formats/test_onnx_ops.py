"""Each op, with symbolic sizes, against ONNX Runtime or ONNX's own evaluator: its shapes, and its numbers."""

import re
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import ROOT, dimfuse, evaluate, model, saved, shapes

SIZES = [{"A": 2, "B": 5, "C": 4}, {"A": 1, "B": 1, "C": 1}, {"A": 3, "B": 2, "C": 7}]
LARGE = [{"A": 2, "B": 9, "C": 12}, {"A": 1, "B": 16, "C": 7}, {"A": 1, "B": 11, "C": 10}]
EMPTY = [*SIZES, {"A": 2, "B": 0, "C": 3}]
X, PAIR = "float[A,B,C] x", "float[A,B,C] x, float[B,1] w"
IMAGE, CHANNELS = "float[A,4,B,C] x", "float[A,4,B,C] x, float[4] s, float[4] b"
HEADS = "float[A,4,B,8] q, float[A,2,C,8] k, float[A,2,C,6] v"
END = 2**63 - 1


@dataclass
class Case:
    inputs: str
    body: str
    opset: int = 25
    sizes: list | None = None
    by_reference: bool = False  # where ONNX Runtime lacks the op, the type or that corner of the spec

    def ops(self):
        return {node.op_type for node in model(self.inputs, self.body, self.opset).graph.node}


def each(ops, call):
    return "; ".join(f"y{i} = {op}{call}" for i, op in enumerate(ops.split()))


REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
KERNELS = IMAGE + ", float[6,2,3,2] w, float[4,3,3,2] t"
COMPOSED = [
    Case(KERNELS + ", float[6] b", "y = Conv<group=2, strides=[2, 3], pads=[1, 0, 2, 1], dilations=[2, 1]>(x, w, b);"
                  'y1 = Conv<group=2, strides=[2, 3], auto_pad="SAME_LOWER">(x, w)', sizes=LARGE),
    Case(KERNELS, "y = ConvTranspose<group=2, strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 0]>(x, t);"
                  'y1 = ConvTranspose<strides=[2, 3], auto_pad="SAME_UPPER">(x, t);'
                  'y2 = ConvTranspose<strides=[2, 1], auto_pad="SAME_LOWER">(x, t)', sizes=LARGE),
    Case("float[A,4,3,3] x, float[4,3,3,3] t", "y = ConvTranspose<strides=[3, 2], output_shape=[10, 8]>(x, t);"
                                               "y1 = ConvTranspose<strides=[3, 2], output_shape=[6, 6]>(x, t)"),
    Case("uint8[A,90,C] x, uint8[2,90,3] w, uint8[2,45,1] v, uint8 z",
         "y = ConvInteger<pads=[2, 1]>(x, w, z, z); y1 = ConvInteger<group=2>(x, v)"),
    Case(X, "h = Round(x); y, y1 = TopK<axis=1>(h, [3]); y2, y3 = TopK<largest=0>(h, [1])", sizes=LARGE),
    Case("float[A,3,4] x, int64[A,C,3] i, float[A,C,3] u",
         each('ScatterElements<axis=1,reduction="add"> ScatterElements<axis=1,reduction="max">', "(x, i, u)")),
    Case("float[3,3,C] x, int64[B,2] i, float[B,C] u",
         each('ScatterND ScatterND<reduction="mul"> ScatterND<reduction="min">', "(x, i, u)"), by_reference=True),
    Case("float[1,2,4,4] x", "p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x);"
                             "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i)"),
    Case(X, each("Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN LeakyRelu Log", "(x)")),
    Case(X, each("Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Tanh Dropout", "(x)")),
    Case("float16[A,B] x", each("Elu HardSigmoid Selu Softplus Softsign Softmax LeakyRelu", "(x)"), 13),
    Case(X, "h = Mul(x, 90.); y = Softplus(h); y1 = Elu<alpha=2.>(x); y2 = Selu<alpha=2., gamma=3.>(x)"),
    Case(X, 'y = Gelu<approximate="tanh">(x); y1 = HardSigmoid<alpha=0.5, beta=0.1>(x); y2, y3 = Dropout(x, 0.5)'),
    Case(X, each("Celu Swish ThresholdedRelu Celu<alpha=-2.> Swish<alpha=2.> ThresholdedRelu<alpha=-0.5>", "(x)"),
         by_reference=True),
    Case(X + ", float[A,B,C] w", each('GeGLU GeGLU<approximate="tanh"> SwiGLU<alpha=2.>', "(x, w)") +
         "; h = Abs(x); y = Log1p(h); y5 = Expm1(x)", 29, by_reference=True),
    Case("int32[A,B] i, int32[B] j", each("BitwiseAnd BitwiseOr BitwiseXor", "(i, j)") + "; y = BitwiseNot(i)"),
    Case(PAIR, each("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Mul PRelu Pow Sub", "(x, w)"), sizes=EMPTY),
    Case(PAIR, each("Max Min Sum", "(x, w, 0.5)") + "; y = Mean(x, x, x); y5 = Mod<fmod=1>(x, w)"),
    Case("bool[A,B] p, bool[B] q", each("And Or Xor", "(p, q)") + "; y = Not(p); y4 = Where(p, 1., 2.)"),
    Case("int64[A,B] i", "y = Mod(i, -3); y1 = Mod<fmod=1>(i, 2); y2 = Div(i, 2); y3 = Pow(i, 3.); y4 = Pow(2., i)"),
    Case("float[A] x, int64[A] i", "s = Sign(x); e = Add(i, 16777217); y = Pow(s, e); y1 = Pow(s, 16777217);"
                                   "y2 = Pow(x, 2); j = Cast<to=6>(s); y3 = Pow(j, e)"),
    Case(X, "y = Clip(x, -0.5, 0.5); y1 = Clip(x, , 0.1); y2 = Clip(x, 1., -1.); y3 = Clip(x)"),
    Case(X, "f = Floor(x); h = Div(x, f); i = Div(x, 0.); y = IsInf(h); y1 = IsInf<detect_negative=0>(i);"
            "y2 = IsInf<detect_positive=0>(i); y3 = IsInf<detect_negative=0, detect_positive=0>(i)"),
    Case(X, "h = Mul(x, 9.); y = Cast<to=6>(h); y1 = Cast<to=10>(x); y2 = Cast<to=9>(y); y3 = CastLike(y, y1)"),
    Case(X, each(REDUCTIONS, "(x, [-1, 0])") + "; h = Abs(x); y = ReduceLogSum<keepdims=0>(h)"),
    Case(X, each(REDUCTIONS, "<axes=[1], keepdims=0>(x)"), 11),
    Case(X, each(REDUCTIONS, "<noop_with_empty_axes=1>(x)"), by_reference=True),
    Case(X, each("ReduceL1 ReduceMax ReduceProd ReduceSum", "(x, [1])"), sizes=EMPTY, by_reference=True),
    Case("int32[A,B] i", each("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceSum ReduceSumSquare", "(i, [1])")),
    Case("bool[A,B] p", each("ReduceMax ReduceMin", "(p, [1])"), by_reference=True),
    Case("int32[A,B] i", "y = ArgMax(i); y1 = ArgMin<axis=-1, keepdims=0, select_last_index=1>(i)"),
    Case(X + ", int64 n", "y = CumSum(x, 1); y1 = CumSum<exclusive=1, reverse=1>(x, -1); y2 = CumSum(x, n)"),
    Case(IMAGE, each("GlobalAveragePool GlobalMaxPool", "(x)")),
    Case(IMAGE, "y, y1 = MaxPool<kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1>(x);"
                'y2 = AveragePool<kernel_shape=[3, 2], strides=[2, 3], auto_pad="VALID">(x)',
         sizes=LARGE),
    Case(IMAGE, "y = Resize(x, , [1., 1., 2., 0.5]); y1 = Resize<axes=[3, 2]>(x, , [0.6, 1.5]); s = Shape(y);"
                "y2 = Resize(x, , , s)",
         sizes=LARGE),
    Case(IMAGE, 'y = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, , , [7, 9]);'
                'y1 = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_smaller">(x, , , [7, 9])',
         sizes=LARGE),
    Case(IMAGE, each("GlobalLpPool GlobalLpPool<p=3> LpPool<kernel_shape=[1,1]> LRN<size=3,alpha=0.5>", "(x)"), 18),
    Case(IMAGE, "y = LRN<size=2, alpha=0.5, beta=0.5, bias=2.>(x)", 25, [{"A": 4, "B": 2, "C": 3}], by_reference=True),
    Case("int8[A,2,B,C] i", "y, y1 = MaxPool<kernel_shape=[2, 2], pads=[1, 1, 1, 1]>(i);"
                            "y2 = Resize(i, , [1., 2., 3., 1.])"),
    Case(IMAGE, "y = Upsample(x, [1., 1., 2., 3.])", 11, by_reference=True),
    Case(IMAGE + ", float[A,2,3] t", "s = Shape(x); y = AffineGrid(t, s); y1 = AffineGrid<align_corners=1>(t, s);"
                                     "y2 = GridSample(x, y)", 22, LARGE),
    Case(X, each("Softmax LogSoftmax", "(x)"), 11),
    Case(X, each("Softmax LogSoftmax", "<axis=1>(x)"), 13),
    Case(CHANNELS, "v = Abs(s); y = BatchNormalization(x, s, b, b, v); y1 = InstanceNormalization(x, s, b)"),
    Case(CHANNELS, "y, y1, y2 = BatchNormalization<training_mode=1>(x, s, b, b, s)", 15, by_reference=True),
    Case(CHANNELS, "y = GroupNormalization<num_groups=2>(x, s, b)", 21),
    Case(IMAGE, "y = GroupNormalization<num_groups=2>(x, [1., 2.], [3., 4.])", 18),
    Case(X + ", float[B,C] w", "y, y1, y2 = LayerNormalization<axis=1>(x, w, w); y3 = RMSNormalization<axis=1>(x, w)"),
    Case(X, "h = Relu(x); y = LpNormalization<p=1, axis=1>(h); y1 = LpNormalization(h)"),
    Case(X, "s = Shape(x); y = ConstantOfShape(s); y1 = Size(x); y2 = Shape<start=-2, end=9>(x);"
            "y3 = ConstantOfShape<value=int32[1] {7}>(y2); y4 = Expand([2.], y2)", sizes=EMPTY),
    Case(X, "y = Constant<value_ints=[1, 2]>(); y1 = Constant<value_float=2.>(); y2 = Constant<value_int=3>();"
            "y3 = Constant<value_floats=[1., 2.]>(); y4 = Constant<value=int8[2] {-1, 2}>();"
            "y5 = Constant<value=uint32[2] {1, 2}>(); y6 = Constant<value=double[2] {1., 2.}>()"),
    Case(X, "n = Size(x); y = Range(3, n, 2); y1 = Range(n, 0, -3); f = Cast<to=1>(n); y2 = Range(0.5, f, 2.);"
            "y3 = Range(0., 1., 0.3); y4 = Range(f, -1., -1.); y5 = Range(f, 0.5, -3.)", sizes=EMPTY),
    Case(X, "y = Reshape(x, [0, -1]); y1 = Flatten<axis=3>(x); y2 = Flatten<axis=-1>(x); y3 = Transpose(x);"
            "y4 = Unsqueeze(x, [-1, 1]); y5 = Squeeze(y4, [1]); y6 = Transpose<perm=[1, 2, 0]>(x)"),
    Case("float[1,3,1] x", "y = Squeeze(x); y1 = Squeeze<axes=[-1]>(x); y2 = Unsqueeze<axes=[0]>(x)", 11),
    Case("float[1,3] x", "y = Squeeze(x, [])", by_reference=True),
    Case(X, "s = Shape(x); y = Tile(x, [2, 1, 3]); y1 = Tile(x, s); y2 = Expand(x, [2, 1, 1, 1])", sizes=EMPTY),
    Case("float[A,8,B,C] x", 'y = DepthToSpace<blocksize=2>(x); y1 = DepthToSpace<blocksize=2, mode="CRD">(x);'
                             "y2 = SpaceToDepth<blocksize=2>(y1)"),
    Case(X, "h = Concat<axis=-2>(x, x, x); y, y1, y2 = Split<axis=1>(h); y3, y4 = Split<axis=1>(h)", 13,
         [{"A": 2, "B": 4, "C": 3}]),
    Case(X, "y, y1 = Split<axis=1, num_outputs=2>(x)", sizes=LARGE),
    Case("float[A,5] x", "y, y1, y2 = Split<axis=1, split=[2, 0, 3]>(x)", 11),
    Case(X, f"y = Slice(x, [1], [-1]); y1 = Slice(x, [-3, 1], [{END}, 4], [1, 2], [2, 1]);"
            f"y2 = Slice(x, [9], [2], [1]); y3 = Slice(x, [-1], [-{END}], [1], [-2]);"
            "y4 = Slice(x, [-4], [-9], [1], [-1])", sizes=EMPTY),
    Case(X, "a = Shape<end=1>(x); n = Sub(a, [3]); y = Slice(x, n, a, [2]); y1 = Slice(x, n, [-9], [2], [-1])"),
    Case(X, "y = Pad(x, [0, 1, 2, 1, 0, -1], 7.); y1 = Pad(x, [1, 2], , [-2])"),
    Case(X, each('Pad<mode="edge"> Pad<mode="wrap">', "(x, [0, 3, 1, 0, 1, 6])"), by_reference=True),
    Case("float[A,3] x", 'y = Pad<mode="reflect">(x, [0, 2, 0, 1])'),
    Case(X, each('Pad<mode="edge"> Pad<mode="reflect">', "(x, [0, -2, 1, 0, 3, -1])"), sizes=LARGE),
    Case("float[A,3,3] x, int64[A,B,2] i", "y = Gather<axis=1>(x, i); y1 = Gather<axis=-1>(x, -1); y2 = Trilu(x);"
                                           "y3 = GatherElements<axis=1>(x, i); y4 = GatherND<batch_dims=1>(x, i)"),
    Case("float[3,3,C] x, int64[B,2] i, int64[A,1] j", "y = GatherND(x, i); y1 = GatherND(x, j)"),
    Case(X + ", int64 n", "y = Trilu<upper=0>(x, n); y1 = Trilu(x, -1)", sizes=EMPTY),
    Case("float[A,B] x", "y = EyeLike(x); y1 = EyeLike<k=-1, dtype=7>(x)", sizes=EMPTY),
    Case("int64[A,B] i, float[A] x, float[2] v", "n = Size(x); y = OneHot(i, n, v); y1 = OneHot<axis=-3>(i, [2], v);"
                                                 "h = Mul(x, 9.); y2 = OneHot<axis=0>(h, 6.5, v)", 18),
    Case(X + ", float[C] v, float[C,B] m", "y = MatMul(x, v); y1 = MatMul(x, m); y2 = MatMul(v, m); y3 = MatMul(m, x)"),
    Case("int64[A,B] i, int64[B,C] j", "y = MatMul(i, j)"),
    Case("float[B,A] a, float[C,B] b, float[C] c", "y = Gemm<transA=1, transB=1, alpha=2., beta=0.5>(a, b, c);"
                                                   "y1 = Gemm(b, a)"),
    Case("float[A,2,B,8] x, float[A,B,4] c", "y = RotaryEmbedding(x, c, c)", by_reference=True),
    Case("float[A,B,16] x, float[3,2] c, float[3,2] s, int64[A,B] i",
         "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4, interleaved=1>(x, c, s, i)", by_reference=True),
    Case(HEADS + ", bool[B,C] m", "y = Attention<is_causal=1>(q, k, v); y1 = Attention<scale=0.>(q, k, v, m)", 23,
         by_reference=True),
    Case(HEADS + ", float[B,C] m",
         "y, y1, y2, y3 = Attention<is_causal=1, softcap=2., qk_matmul_output_mode=2>(q, k, v, m, k, v)", 24,
         by_reference=True),
    Case(HEADS + ", int64[A] n", "c = Abs(n); y = Attention<is_causal=1>(q, k, v, , , , c);"
                                 "y1 = Attention<left_window_size=1, right_window_size=2>(q, k, v)", by_reference=True),
    Case("float[A,B,8] q, float[A,C,4] k", "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)", by_reference=True),
]  # fmt: skip

OPAQUE = [
    Case(X + ", float[C,B] m", 'y = Einsum<equation="...bc, cd -> d...b">(x, m); y1 = Einsum<equation="zbC,Ca">(x, m)'),
    Case(IMAGE, each("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan", "(x)"), 18),
    Case(X, each("RandomNormalLike RandomUniformLike<dtype=11>", "(x)"), 18),
    Case(X + ", int8 z", "y = QuantizeLinear(x, 0.5); y1 = QuantizeLinear(x, 0.5, z); y2 = DequantizeLinear(y, 0.5)"),
    Case("float[A,B,2] x, float[2,12,2] w, float[2,12,3] r",
         'y, y1, y2 = LSTM<hidden_size=3, direction="bidirectional">(x, w, r)'),
    Case("float[A,B,2] x, float[1,9,2] w, float[1,9,3] r, float[1,3,2] v, float[1,3,3] s",
         "y, y1 = GRU<hidden_size=3, layout=1>(x, w, r); y2, y3 = RNN<hidden_size=3>(x, v, s)", by_reference=True),
]  # fmt: skip


def random_inputs(proto, sizes, generator):
    feeds = {}
    for value in proto.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = generator.normal(size=shape) if dtype.kind == "f" else generator.integers(-3, 3, shape)
        feeds[value.name] = np.asarray(numbers > 0 if dtype.kind == "b" else numbers).astype(dtype)
    return feeds


def runs(case, path, default_sizes):
    """The inputs and the right outputs at each size, once the inferred shapes are found to agree."""
    proto = onnx.load(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    oracle = ReferenceEvaluator(proto) if case.by_reference else onnxruntime.InferenceSession(path, options)
    report = shapes(path)
    for sizes in case.sizes or default_sizes:
        feeds = random_inputs(proto, sizes, np.random.default_rng(0))
        wanted = dict(zip(report["outputs"], oracle.run(None, feeds), strict=True))
        for name, tensor in wanted.items():
            assert [evaluate(dim, sizes) for dim in report["values"][name]["shape"]] == list(tensor.shape), name
            assert report["values"][name]["dtype"] == f"{tensor.dtype.kind}{8 * tensor.itemsize}".replace("b8", "bool")
        assert all(evaluate(constraint, sizes) for constraint in report["constraints"])
        yield feeds, wanted


def name_of(case):
    return "-".join(sorted(case.ops())[:4])


@pytest.mark.parametrize("case", COMPOSED, ids=name_of)
def test_a_composed_op_gives_the_right_numbers(case, tmp_path):
    path = saved(tmp_path, model(case.inputs, case.body, case.opset))
    for feeds, wanted in runs(case, path, SIZES):
        np.savez(tmp_path / "in.npz", **feeds)
        dimfuse("run", path, "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz", "--device", "cpu")
        for name, got in np.load(tmp_path / "out.npz").items():
            tolerance = {"e": 4e-3, "f": 1e-4, "d": 1e-4}.get(got.dtype.char, 0)
            assert got.dtype == wanted[name].dtype, name
            np.testing.assert_allclose(got, wanted[name], tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("case", OPAQUE, ids=name_of)
def test_an_opaque_op_has_its_true_shape(case, tmp_path):
    path = saved(tmp_path, model(case.inputs, case.body, case.opset))
    assert len(list(runs(case, path, LARGE))) == len(LARGE)


def documented(heading):
    section = (ROOT / "docs" / "onnx.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    return set(re.findall(r"`([A-Z]\w+)`", rows))


def test_the_manual_lists_the_ops_that_there_are_and_each_is_tested():
    tables = {path.stem: set(re.findall(r'^    \{"(\w+)", ', path.read_text(), re.MULTILINE))
              for path in (ROOT / "src" / "formats" / "onnx").glob("ops_*.c")}  # fmt: skip
    opaque = tables.pop("ops_host")
    composed = set().union(*tables.values())
    assert documented("Ops that run") == composed
    assert composed - {"Compress", "NonZero"} == set().union(*(case.ops() for case in COMPOSED))  # in test_onnx_data.py
    assert documented("Opaque ops with shape rules") == opaque
    assert opaque <= set().union(*(case.ops() for case in OPAQUE))


if __name__ == "__main__":  # writes the models into a folder, as the fuzzer's seeds
    for number, seed in enumerate(COMPOSED + OPAQUE):
        onnx.save(model(seed.inputs, seed.body, seed.opset), f"{sys.argv[1]}/{number}.onnx")
