"""The ops that ONNX Runtime's optimisers and builders write."""

import pytest
from onnx_models import model, saved, shapes, steps
from op_cases import LARGE, Case, X, each, expect_right_numbers, name_of

ROWS = "float[A,B,C] x, float[A,B,C] s, float[C] g, float[C] b"
PICTURES = "float[A,B,C,4] x, float[4] g, float[4] b, float[A,4] s"
PROJECTED = "float[A,B,6] x, float[6,24] w, float[24] b"
HEADS = "float[A,B,8] q, float[A,C,8] k, float[A,C,6] v"
GROUPS = "float[A,B,32] q, float[A,B,16] k, float[A,B,16] v, float[A,1,C,16] pk, float[A,1,C,16] pv, float[40,8] t"
SLIDES = [(2, 4, 3, 4), (3, 1, 3, 9), (1, 2, 5, 4), (1, 2, 5, 6), (1, 7, 5, 20), (2, 1, 6, 11), (1, 1, 6, 12)]
ONE_BATCH = [{"A": 1, "B": 3, "C": 4}, {"A": 3, "B": 1, "C": 5}, {"A": 2, "B": 4, "C": 0}]


def lengths(total, shorter="0"):
    """The operands of GroupQueryAttention: `last` for each batch, and `total`."""
    return (
        f"a = Shape<end=1>(q); n = Shape<start=1, end=2>(q); m = Shape<start=2, end=3>(pk); all = {total};"
        f"r = Squeeze(a); i = Range(0, r, 1); cut = Mul(i, {shorter}); e = Sub(all, cut); f = Sub(e, 1);"
        "last = Cast<to=6>(f); one = Squeeze(all); total = Cast<to=6>(one);"
    )


def grouped(attributes, operands=""):
    return f"ms.GroupQueryAttention<num_heads=2, kv_num_heads=1{attributes}>(q, k, v, pk, pv, last, total{operands})"


COMPOSED = [
    Case(ROWS, each("ms.Gelu ms.FastGelu ms.QuickGelu ms.QuickGelu<alpha=1.>", "(x)") +
         "; y = ms.BiasGelu(x, b); y5 = ms.FastGelu(x, b); y6 = ms.Trilu(x); y7 = ms.GatherND(x, [0, 0])"),
    Case("float[A,B,6] x, float[6] b, float[6,6] w",
         "y = ms.BiasSplitGelu(x, b); y1 = ms.BiasAdd(x, b, x); y2 = ms.GemmFastGelu(x, w, b)",
         same_as="h = Add(x, b); l, r = Split<axis=2, num_outputs=2>(h); e = Gelu(r); y = Mul(l, e); y1 = Add(h, x);"
                 "m = MatMul(x, w); y2 = ms.FastGelu(m, b)"),
    Case(ROWS, "y, m, d, y1 = ms.SkipLayerNormalization<epsilon=0.01>(x, s, g, b, g);"
               "y2, n, e, y3 = ms.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, s, g, b);"
               "y4 = SimplifiedLayerNormalization(x, g)"),
    Case(ROWS, "y, y1, y2 = ms.SkipLayerNormalization(x, s, g); y3, y4 = ms.SimplifiedLayerNormalization(x, g)",
         sizes=LARGE, same_as="h = Add(x, s); y, y1, y2 = LayerNormalization<epsilon=1e-12>(h, g);"
                              "y3 = RMSNormalization(x, g); q = Mul(x, x); m = ReduceMean(q, [2]); e = Add(m, 0.00001);"
                              "y4 = Pow(e, -0.5)"),
    Case("int32[A,B] i, float[4,5] w, float[9,5] p, float[5] g",
         "j = Abs(i); k = Sign(j); y, y1, y2 = ms.EmbedLayerNormalization<epsilon=0.1>(j, k, w, p, w, g, g, k);"
         "y3, y4 = ms.EmbedLayerNormalization<epsilon=0.1>(j, , w, p, , g, g, , k)"),
    Case("int32[A,B] i, uint8[4,5] w, uint8[9,5] p, uint8[5] g, uint8 u, uint8 v",
         "j = Abs(i); k = Sign(j);"
         "y, y1 = ms.QEmbedLayerNormalization(j, k, w, p, w, g, g, k, 0.01, 0.02, 0.03, 0.04, 0.05, u, v, u, u, v)"),
    Case(PICTURES, "y = ms.GroupNorm<groups=2, activation=1>(x, g, b);"
                   "y1, y2 = ms.SkipGroupNorm<groups=2, activation=0>(x, g, b, s, b)", 21,
         same_as="t = Transpose<perm=[0, 3, 1, 2]>(x); n = GroupNormalization<num_groups=2>(t, g, b);"
                 "u = Transpose<perm=[0, 2, 3, 1]>(n); y = ms.QuickGelu<alpha=1.>(u);"
                 "e = Unsqueeze(s, [1, 2]); h = Sum(x, e, b); v = Transpose<perm=[0, 3, 1, 2]>(h);"
                 "m = GroupNormalization<num_groups=2>(v, g, b); y1 = Transpose<perm=[0, 2, 3, 1]>(m);"
                 "y2 = Identity(h)"),
    Case(X, each("ms.FusedMatMul<transB=1,alpha=0.5> ms.TransposeMatMul<transA=1> "
                 "ms.FusedMatMul<transBatchA=1,transBatchB=1,transB=1>", "(x, x)")),
    Case("float[A,B] x, float[B,C] w, float[C] b",
         each('ms.FusedGemm<activation="Relu"> ms.FusedGemm<activation="LeakyRelu",activation_alpha=0.3> '
              'ms.FusedGemm<activation="Tanh",alpha=0.5>', "(x, w, b)")),
    Case("float[A,4,B,C] x, float[4,4,1,1] w, float[4] b",
         'y = ms.FusedConv<activation="Clip", activation_params=[-1., 2.]>(x, w, b, x);'
         'y1 = ms.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w);'
         'y2 = ms.FusedConv<activation="Sigmoid">(x, w, b)'),
    Case(PICTURES + ", float[4,2,2,4] w", "y = ms.NhwcConv(x, w, b); y1 = ms.NhwcMaxPool<kernel_shape=[2, 3]>(x)",
         sizes=LARGE, same_as="t = Transpose<perm=[0, 3, 1, 2]>(x); v = Transpose<perm=[0, 3, 1, 2]>(w);"
                              "c = Conv(t, v, b); y = Transpose<perm=[0, 2, 3, 1]>(c);"
                              "m = MaxPool<kernel_shape=[2, 3]>(t); y1 = Transpose<perm=[0, 2, 3, 1]>(m)"),
    Case("float[A,B,16] x, float[A,2,B,8] h, int64[A,B] i, float[9,4] c, float[9,2] s",
         "j = Abs(i); y = ms.RotaryEmbedding(x, j, c, c); y1 = ms.RotaryEmbedding<interleaved=1>(h, [2], c, c);"
         "y2 = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, j, s, s)"),
    Case(PROJECTED + ", int32[A,B] m, int32[A] n, int32[A,B,B] full, float[1,2,B,B] bias",
         "y = ms.Attention<num_heads=2>(x, w, b); s = Sign(m); p = Abs(s); y1 = ms.Attention<num_heads=2>(x, w, b, p);"
         "z = Mul(n, n); one = Cast<to=6>(1); e = Max(z, one);"
         "y2 = ms.Attention<num_heads=2, scale=0.2>(x, w, b, e, , bias); t = Sub(z, z); both = Concat<axis=0>(e, t);"
         "y3 = ms.Attention<num_heads=2, qkv_hidden_sizes=[10, 10, 4]>(x, w, b, both);"
         "y4 = ms.Attention<num_heads=2, mask_filter_value=-3.>(x, w, b, full)"),
    Case(PROJECTED + ", float[2,A,2,C,4] past", "y, y1 = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, , past)"),
    Case("uint8[A,B,6] x, uint8[6,24] w, float[24] b, uint8 u, uint8 v",
         "y = ms.QAttention<num_heads=2>(x, w, b, 0.005, 0.004, , u, v)"),
    Case(HEADS + ", float[22] b, int32[A,C] m, float[A,2,B,C] bias, float[A,2,C,4] hk, float[A,2,C,4] hv",
         "y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b); s = Sign(m); p = Abs(s);"
         "y1 = ms.MultiHeadAttention<num_heads=2, mask_filter_value=-5.>(q, k, v, , p, bias);"
         "y2 = ms.MultiHeadAttention<num_heads=2>(q, hk, hv)"),
    Case("float[A,B,8] q, float[A,2,C,4] p",
         "y, y1, y2 = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, q, q, , , , p, p)"),
    Case("float[A,B,2,3,4] all, float[A,B,8] q, float[A,C,2,2,4] kv",
         "y = ms.MultiHeadAttention<num_heads=2>(all); y1 = ms.MultiHeadAttention<num_heads=2>(q, kv)",
         same_as="".join(f"g{i} = Gather<axis=3>({whole}, {i % 3}); p{i} = Reshape(g{i}, [0, 0, 8]);"
                         for i, whole in enumerate(["all"] * 3 + ["kv"] * 2)) +
                 "y = ms.MultiHeadAttention<num_heads=2>(p0, p1, p2);"
                 "y1 = ms.MultiHeadAttention<num_heads=2>(q, p3, p4)"),
    Case(GROUPS + ", float[2] sink", lengths("Add(n, m)") + f"y, y1, y2 = {grouped('')};"
         f"y3, y4, a3 = {grouped(', do_rotary=1, softcap=2., local_window_size=2', ', t, t')};"
         f"y5, a4, a5 = {grouped(', smooth_softmax=1, do_rotary=1, rotary_interleaved=1', ', t, t')};"
         f"y6, a6, a7 = {grouped(', scale=0.1', ', , , , , sink')}", sizes=ONE_BATCH),
    Case(GROUPS + ", float[D] t0", lengths("Shape(t0)") + # what follows the window in a cache is unspecified
         f"y, a1, a2 = {grouped(', do_rotary=1, local_window_size=3, sliding_window_cache=1', ', t, t')};"
         "y1 = Slice(a1, [0], [3], [2]); y2 = Slice(a2, [0], [3], [2])",
         sizes=[{"A": a, "B": b, "C": c, "D": d} for a, b, c, d in SLIDES]),
    Case(ROWS + ", float[A,B,1] gate", "y = ms.GatedAdd(x, s, gate); y1, y2 = ms.LinearAttentionGate(x, g, b, s);"
         "w = Concat<axis=2>(x, s); v = Concat<axis=2>(s, x); y3 = ms.GatedRMSNorm(w, g, v);"
         'y4 = ms.GatedRMSNorm<activation="sigmoid", epsilon=0.1>(x, g, s)'),
    Case(ROWS + ", float[C,1] w", "y = ms.GatedAdd(x, s, x, w)",
         same_as="p = MatMul(x, w); q = Sigmoid(p); r = Mul(s, q); y = Add(x, r)"),
    Case("float[A,C,B] x, float[C,1,3] w, float[C] b, float[A,C,2] p",
         'y, y1 = ms.CausalConvWithState<activation="silu", ndim=1, state_window=0>(x, w, b, p);'
         "y2 = ms.UnfoldTensor<size=3, dim=1, step=2>(x); y3 = ms.UnfoldTensor<size=4>(x)", sizes=LARGE),
    Case(GROUPS, lengths("Sub(m, 2)", "1") + f"y, y1, y2 = {grouped(', do_rotary=1', ', t, t')};"
         "all3 = Concat<axis=2>(q, k, v);"
         "y3, a1, a2 = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1>(all3, , , pk, pv, last, total)",
         sizes=[{"A": 3, "B": 1, "C": 9}]),
    Case(GROUPS + ', float[A,1,B,"B+C"] bias, int64[A,B] at', lengths("Add(n, m)") +
         f"p = Abs(at); y, y1, y2 = {grouped(', do_rotary=1', ', t, t, p, bias')}", sizes=ONE_BATCH),
]  # fmt: skip

# Few of these have a kernel for the CPU, so their shapes are those of ONNX Runtime's documentation.
TOKENS, CACHES = "float[A,B,8] x", "float[A,B,8] x, float[A,2,C,4] p"
SHAPES = [
    (TOKENS, each("ms.BiasSoftmax ms.LongformerAttention ms.MoE ms.QMoE ms.MRotaryEmbedding ms.QOrderedAttention "
                  "ms.QOrderedGelu ms.QOrderedLayerNormalization", "(x)"), ["A B 8"] * 8),
    (TOKENS + ", int8[8,3] w", "y = ms.MatMulBnb4<N=5, K=8>(x, w); y1 = ms.QOrderedMatMul(x, 1., w)",
     ["A B 5", "A B 3"]),
    (TOKENS + ", uint8[5,4] w", each("ms.MatMulBlockQuantizedFp4Weight ms.MatMulBlockQuantizedFp8Weight", "(x, w)"),
     ["A B 5"] * 2),
    ("float[B,8] x, float[A,8,3] s", "y, y1, y2 = ms.VarlenCausalConvWithState<state_update_capacity=2>(x, s, , , s)",
     ["B 8", "A 8 3", "A 2 8"]),
    (TOKENS + ", float[C,2,4] q, float[C,6,5] v, int32[4] e, float[A,1,4,2] s",
     "y, y1 = ms.GatedDeltaNet(q, q, v, e); y2, y3 = ms.GatedDeltaNet(x, , , , , , s)",
     ["C 6 5", "3 6 5 4", "A B 1 4", "A 1 4 2"]),
    ("float[A,B] x", "y = ms.DynamicTimeWarping(x)", ["2 DynamicTimeWarping"]),
    (TOKENS, "y, y1 = ms.LinearAttention<q_num_heads=2, kv_num_heads=2>(x, x, x)", ["A B 8", "A 2 4 4"]),
    (TOKENS + ", int8[2,8,12] w", "y, y1 = ms.DynamicQuantizeLSTM<hidden_size=3>(x, w, w)", ["A 2 B 3", "2 B 3"]),
    (CACHES + ", float[8,18] w", "y, y1 = ms.DecoderMaskedSelfAttention(x, w, , , p); y2 = ms.PackedAttention(w, w)",
     ["A B 6", "A 2 C 4", "8 6"]),
    (CACHES, "y, y1 = ms.DecoderMaskedMultiHeadAttention<num_heads=2>(x, x, x, , , p, p);"
             "y2, y3 = ms.SparseAttention<num_heads=2, kv_num_heads=1>(x, , , p, p);"
             "y4 = ms.PagedAttention<num_heads=2, kv_num_heads=1>(x, x, x); y5 = ms.PackedMultiHeadAttention(p)",
     ["A B 8", "A 2 C 4", "A B 4", "A 2 C 4", "A B 8", "A 8"]),
    (TOKENS, "y, y1 = ms.DecoderAttention<num_heads=2>(x)", ["A B 8", "B 2 DecoderAttention 4"]),
    (CACHES + ", float[32,2] t", "y = ms.RelativePositionBias(t, 3, 4); y1 = ms.GatedRelativePositionBias(x, x, y);"
                                 "y2, y3 = ms.GemmaRotaryEmbedding(x, p, p, y, y)",
     ["1 2 3 4", "A 2 3 4", "A 2 C 4", "1 2 3 4"]),
    (TOKENS, "y, y1, y2, y3 = ms.RemovePadding(x); y4 = ms.RestorePadding(y, y1)",
     ["RemovePadding 8", "A B", "A+1", "1", "A B 8"]),
    ("int32[A,B] i", "y = ms.GreedySearch(i, [9]); y1 = ms.Sampling(i, [9]);"
                     "y2, y3 = ms.BeamSearch(i, [9], , [4], [2]);"
                     "y4 = ms.WhisperBeamSearch(i, [9], , [4], [1])", ["A 9", "A 9", "A 2 9", "A 2", "A 1 9"]),
]  # fmt: skip


@pytest.mark.parametrize("case", COMPOSED, ids=name_of)
def test_a_fused_op_gives_the_right_numbers(case, tmp_path):
    expect_right_numbers(case, tmp_path)


@pytest.mark.parametrize("index", [-2, -6], ids=["unequal lengths", "sliding"])
def test_a_cache_is_right_in_kernels(tmp_path, index):
    expect_right_numbers(COMPOSED[index], tmp_path, "cuda")


@pytest.mark.parametrize(("inputs", "body", "wanted"), SHAPES, ids=[body[:40] for _, body, _ in SHAPES])
def test_an_op_of_the_host_has_its_shape(tmp_path, inputs, body, wanted):
    report = shapes(saved(tmp_path, model(inputs, body)))
    got = [report["values"][name]["shape"] for name in report["outputs"]]
    assert [" ".join(str(dim).replace(" ", "") for dim in shape) for shape in got] == wanted


@pytest.mark.parametrize(
    ("body", "reason", "shape"),
    [
        ("y = ms.Attention<num_heads=2, do_rotary=1>(x, w)", "a rotary embedding of its own", ["A", "B", 8]),
        ("y = ms.Attention<num_heads=2>(x, w, , p)", "its mask is of a form", ["A", "B", 8]),
        ("a, y = ms.MultiHeadAttention<num_heads=2>(x, x, x, , , , p, p, [3])", "share a buffer", ["A", 2, "C", 4]),
        ("a, y = ms.GroupQueryAttention<num_heads=2, kv_num_heads=2, sliding_window_cache=1>"
         "(x, x, x, p, p, [1], [9], , , , p)", "its cache slides", ["A", 2, "C", 4]),
        ("k = Reshape(w, [8, 1, 24]); a, y = ms.CausalConvWithState<channels_last=1, state_window=2>(x, k)",
         "more than a convolution", [2, "A", 23, 8]),
        ("k = Reshape(w, [8, 1, 24]);"
         "a, y = ms.CausalConvWithState<channels_last=1, state_channels_last=0, state_length=30>(x, k)",
         "more than a convolution", ["A", 8, 30]),
        ("y = ms.MatMulNBits<K=8, N=3, bits=3, block_size=16>(x, w, w)", "not plain codes", ["A", "B", 3]),
        ('h = Flatten<axis=2>(x); y = ms.FusedGemm<activation="Selu">(h, w)', "its activation", ["A*B", 24]),
    ],
)  # fmt: skip
def test_a_form_that_does_not_run_keeps_its_shape_and_says_why(tmp_path, body, reason, shape):
    path = saved(tmp_path, model(CACHES + ", float[8,24] w", body))
    assert shapes(path)["values"]["y"]["shape"] == shape
    assert reason in steps(path)[-1]["reason"]
