"""Each op, with symbolic sizes, against ONNX Runtime or ONNX's own evaluator: its shapes, and its numbers."""

import numpy as np
import pytest
from onnx_models import model, outputs_of, saved, shapes
from op_cases import EMPTY, IMAGE, LARGE, Case, X, each, expect_right_numbers, expect_true_shapes, name_of

PAIR, CHANNELS = "float[A,B,C] x, float[B,1] w", "float[A,4,B,C] x, float[4] s, float[4] b"
HEADS = "float[A,4,B,8] q, float[A,2,C,8] k, float[A,2,C,6] v"
END = 2**63 - 1
SCORES = "float[A,3,B] x, int64[A,B] i, float[3] w"
SIGNAL = "float[A,12,2] x, float[A,B,9,1] r"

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
    Case(IMAGE, 'y = Upsample<scales=[1., 1., 2., 1.5]>(x);'
                'y1 = Upsample<scales=[1., 1., 2., 3.], mode="linear">(x)', 7),
    Case(IMAGE, each('Upsample Upsample<mode="linear">', "(x, [1., 1., 2., 2.5])"), 9),
    Case(IMAGE, each('Resize Resize<mode="linear">', "(x, [1., 1., 0.6, 1.5])"), 10, LARGE),
    Case(IMAGE + ", float[A,2,3] t", "s = Shape(x); y = AffineGrid(t, s); y1 = AffineGrid<align_corners=1>(t, s);"
                                     "y2 = GridSample(x, y)", 22, LARGE),
    *(Case("float[2,3,B,C] x, float[9,4] c, int64[9] i",
           "r = Mul(c, 9.); z = Mod(i, 2); y = RoiAlign<output_height=2, output_width=5, sampling_ratio=2>(x, r, z);"
           f'y1 = RoiAlign<mode="max", spatial_scale=0.5, sampling_ratio=3{more}>(x, r, z)', opset, LARGE)
      for opset, more in [(10, ""), (16, ""), (16, ', coordinate_transformation_mode="output_half_pixel"')]),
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
    Case(X, each("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Shrink Shrink<lambd=1.,bias=2.>", "(x)"), 18),
    Case("uint8[A,B] i, uint8[B] j", 'n = Cast<to=2>(7); m = Mod(j, n); y = BitShift<direction="LEFT">(i, m);'
                                     'y1 = BitShift<direction="RIGHT">(i, m)', 18),
    Case(IMAGE, each("Hardmax Hardmax<axis=1> MeanVarianceNormalization MeanVarianceNormalization<axes=[1,3]>", "(x)"),
         13, LARGE),
    Case(X, "y = Hardmax(x); y1 = Clip<min=0.>(x); y2 = Pad<pads=[0, 1, 0, 0, 0, 2], value=3.>(x);"
            "y3 = Slice<starts=[1], ends=[9], axes=[2]>(x); y4, y5 = TopK<k=1>(x)", 9),
    Case("float[A,2,3] x, float[2,3] s", "v = Abs(s); y = BatchNormalization<spatial=0>(x, s, s, s, v)", 7),
    Case("float[A,3] x, int64[1,3] i, float[1,3] u, float[2] v",
         "y = Scatter<axis=1>(x, i, u); y1 = OneHot(i, [3], v)", 9,
         same_as="y = Scatter<axis=1>(x, i, u); e = Unsqueeze<axes=[2]>(i); f = Cast<to=6>(e);"
                 "g = Cast<to=6>([0, 1, 2]); h = Equal(f, g); n = Cast<to=7>(h); y1 = Gather(v, n)"),
    Case(IMAGE, "y = MeanVarianceNormalization<epsilon=0.5>(x); y1 = HammingWindow(9);"
                "y2 = HammingWindow<alpha=0.7>(4)", 29, by_reference=True),
    Case(X, "y = CenterCropPad(x, [2, 4, 5]); y1 = CenterCropPad<axes=[-1]>(x, [2])", 18),
    Case("float[A,4,B] x, int64[A] i", "n = Abs(i); y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)"),
    Case(X + ", float[C,B] m, float[B,B,C] d",
         'y = Einsum<equation="...bc, cd -> d...b">(x, m); y1 = Einsum<equation="zbC,Ca">(x, m);'
         'y2 = Einsum<equation="abc,cb,bbc->ca">(x, m, d); y3 = Einsum<equation="iij">(d);'
         'y4 = Einsum<equation="abc,de->ead">(x, m); y5 = Einsum<equation="...c,...c->...">(x, x)', by_reference=True),
    Case(SCORES, "t = Mod(i, 3); l = LogSoftmax<axis=1>(x); y, y1 = SoftmaxCrossEntropyLoss(x, t, w);"
                 'y2 = SoftmaxCrossEntropyLoss<ignore_index=1, reduction="none">(x, t);'
                 'y3 = NegativeLogLikelihoodLoss<reduction="sum">(l, t, w);'
                 "y4 = NegativeLogLikelihoodLoss<ignore_index=2>(l, t, w)", 13, LARGE, by_reference=True),
    Case(SIGNAL, "y = DFT(x); y1 = DFT<inverse=1>(x, 16); y2 = DFT<onesided=1>(r, 7, 2);"
                 "y3 = DFT<inverse=1, onesided=1>(x); y4 = DFT<inverse=1, onesided=1>(x, 9)", by_reference=True),
    Case("float[A,C,1] x, float[6] w", "y = STFT(x, 2, w); y1 = STFT<onesided=0>(x, 3, , 5)", 17, LARGE),
    Case(X, "n = Size(x);" + each("BlackmanWindow HammingWindow<periodic=0> HannWindow<output_datatype=11>", "(n)"),
         17, LARGE),
    Case("float[A,9,B] x, float[A,2,B] u, int64[A] i",
         'n = Abs(i); y = TensorScatter(x, u, n); m = Add(n, 6); y1 = TensorScatter<mode="circular">(x, u, m)', 24,
         by_reference=True),
    Case("float[A,C,B] x, float[C,1,3] w, float[C] b, float[A,C,4] p",
         'y, y1 = CausalConvWithState<activation="silu">(x, w, b); y2, y3 = CausalConvWithState<dilation=2>(x, w, , p)',
         29, EMPTY, by_reference=True),
    Case("float[A,B] x, float[4,B,C] w, int64[A,2] i, float[4,C] b", "g = Abs(i); y = GroupedMatMul(x, w, g, b)", 29,
         by_reference=True),
]  # fmt: skip

RANDOM = "y = RandomNormal<shape=[500, 40], mean=3., scale=2.>(); y1 = RandomUniform<shape=[20000], low=1., high=5.>();"
RANDOM += "y2 = RandomNormalLike(y); y3 = RandomUniformLike<dtype=11>(y); y4 = Bernoulli(y3); y5 = RandomNormalLike(y);"
RANDOM += "y6 = RandomUniformLike<seed=4.>(y); y7 = RandomUniformLike<seed=4.>(y)"

BOXES = "float[A,4,B,C] x, float[3,4] r, int64[3] i"
OPAQUE = [
    Case("float[A,B,2] x, float[2,12,2] w, float[2,12,3] r",
         'y, y1, y2 = LSTM<hidden_size=3, direction="bidirectional">(x, w, r)'),
    Case("float[A,B,2] x, float[1,9,2] w, float[1,9,3] r, float[1,3,2] v, float[1,3,3] s",
         "y, y1 = GRU<hidden_size=3, layout=1>(x, w, r); y2, y3 = RNN<hidden_size=3>(x, v, s)", by_reference=True),
    Case("float[A,B,B] x", "y = Det(x); y1 = CumProd(x, 1); y2 = LogCumSumExp(x); y3 = BitCast<to=6>(x)", 29,
         by_reference=True),
    Case("int64[A,B] i", "y, y1, y2, y3 = Unique(i); y4, y5, y6, y7 = Unique<axis=1>(i)", 11),
    Case("float[A,B,4] b, float[A,2,B] s", "y = NonMaxSuppression(b, s, [3], [0.5])", 11),
    Case(BOXES, "p = Pad(r, [0, 1, 0, 0]); y = MaxRoiPool<pooled_shape=[2, 3]>(x, p)", 16),
    Case('float[A,2,B,C] x, float[5,2,2,2] w, float[A,8,"B-1","C-1"] o', "y = DeformConv(x, w, o)", 19, LARGE[1:2],
         by_reference=True),
    Case("float[A,12,6] x, float[A,B] p", "y = Col2Im(x, [3, 4], [2, 2]); y1 = Multinomial<sample_size=3>(p);"
                                          "y2 = MelWeightMatrix(4, 16, 8000, 0., 4000.)", 18),
    Case("float[A,B,8] q, float[A,B,4] k, float[A,B,3] v",
         'y, y1, y2 = LinearAttention<q_num_heads=2, kv_num_heads=1, update_rule="linear">(q, k, v)', 29,
         by_reference=True),
    Case("uint8[A,B] i, uint8[36] b",
         "n = Cast<to=2>(3); c = Mod(i, n); y = Pack<bits=3>(c); y1 = Pack<radix=3, group_size=5, output_type=12>(c);"
         "s = Shape(i); l = Gather(s, 1); y2 = Unpack<bits=3>(y, l);"
         'y3 = DequantizePacked<format="gguf:q4_0", shape=[2, 32]>(b)', 29, by_reference=True),
    Case("int64[1,B] i, int64[A,1] j",
         "s = Cast<to=8>(i); t = Cast<to=8>(j); y = StringConcat(s, t); y1 = RegexFullMatch<pattern=\"1\">(y);"
         'y2, y3 = StringSplit<delimiter="-">(y); y4 = StringNormalizer<stopwords=["1"], is_case_sensitive=1>(s);'
         'y5 = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],'
         "ngram_indexes=[0, 2], pool_int64s=[1, 2]>(i); y6 = Transpose(y); y7 = Concat<axis=1>(y, t)", 20),
]  # fmt: skip


@pytest.mark.parametrize("case", COMPOSED, ids=name_of)
def test_a_composed_op_gives_the_right_numbers(case, tmp_path):
    expect_right_numbers(case, tmp_path)


@pytest.mark.parametrize("case", OPAQUE, ids=name_of)
def test_an_opaque_op_has_its_true_shape(case, tmp_path):
    expect_true_shapes(case, tmp_path)


def test_a_decoded_image_has_the_channels_of_its_format(tmp_path):
    path = saved(tmp_path, model("uint8[N] b", 'y = ImageDecoder<pixel_format="Grayscale">(b)'))
    assert shapes(path)["values"]["y"] == {"dtype": "u8", "shape": ["ImageDecoder", "ImageDecoder_2", 1]}


def test_random_tensors_have_their_distributions_and_are_independent(tmp_path):
    path = saved(tmp_path, model("", RANDOM))
    drawn = [each.ravel() for each in outputs_of(path, {}, "cpu", "--seed", "0").values()]
    moments = [(3, 2), (3, 4 / 12**0.5), (0, 1), (0.5, 1 / 12**0.5), (0.5, 0.5)]
    np.testing.assert_allclose([(each.mean(), each.std()) for each in drawn[:5]], moments, atol=0.04)
    assert np.mean(abs(drawn[2]) > 2) == pytest.approx(0.0455, abs=0.005)
    others = [*drawn[:4], *drawn[5:7], np.roll(drawn[2], 1)]
    assert abs(np.corrcoef(others) - np.eye(len(others))).max() < 0.03
    assert np.array_equal(drawn[6], drawn[7])
    np.testing.assert_allclose(outputs_of(path, {}, "cuda", "--seed", "0")["y"].ravel(), drawn[0], atol=1e-4)
    first, second = (outputs_of(path, {}, device, "--check") for device in ("cuda", "cpu"))
    assert abs(np.corrcoef([drawn[2], first["y2"].ravel(), second["y2"].ravel()]) - np.eye(3)).max() < 0.05
    assert np.array_equal(first["y6"], second["y6"])
