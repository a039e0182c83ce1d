"""Quantisation in its three forms, narrow types, and weights in blocks."""

import numpy as np
import onnx
import pytest
from onnx_models import dimfuse, model, outputs_of, saved
from op_cases import LARGE, Case, X, each, expect_right_numbers, name_of, oracle_for

CODES = "uint8[A,B,C] p, uint8[C] q, uint8 u, uint8 v"
PICTURE = "uint8[A,4,B,C] p, uint8[6,2,3,2] w, uint8 u, uint8 v, int32[6] b"
SCALES = "[0.011, 0.023, 0.007, 0.013, 0.019, 0.017]"
NIBBLES = "int4[3,4] {" + "-121, 127, 16, 50, -86, 9" + "}"


def constant(text):
    return f"Constant<value={text}>()"


COMPOSED = [
    Case(X + ", int8 z, uint8[B] u, float[B] s",
         "y = QuantizeLinear(x, 0.01); y1 = QuantizeLinear(x, 0.01, z); y2 = DequantizeLinear(y1, 0.5, z);"
         "y3 = QuantizeLinear(x, s, u); y4 = DequantizeLinear(y3, s, u);"
         "y5 = QuantizeLinear<output_dtype=5>(x, 0.00001);"
         "y6 = ms.QuantizeLinear(x, 0.01, z); y7 = ms.DequantizeLinear(y6, 0.5, z)", 21),
    Case("float[A,7] x, float[A,3] s, int8[A,3] z",
         "y = QuantizeLinear<block_size=3>(x, s, z); y1 = DequantizeLinear<block_size=3>(y, s, z)", 21),
    Case(X, "".join(f"q{t} = QuantizeLinear<output_dtype={t}>(x, 0.2); y{t} = DequantizeLinear(q{t}, 0.2);"
                    for t in (21, 22, 25, 26)), by_reference=True),
    Case(X, "".join(f"z{t} = Cast<to={t}>(0.); q{t} = QuantizeLinear(x, {scale}, z{t});"
                    f"y{t} = DequantizeLinear(q{t}, 2.);"
                    for t, scale in [(17, 0.004), (18, 90.), (19, "0.00003"), (20, 7.), (23, 0.3)]), by_reference=True),
    Case(X, "y, y1, y2 = DynamicQuantizeLinear(x); z = Mul(x, 0.); y3, y4, y5 = DynamicQuantizeLinear(z)"),
    Case("uint8[A,B,C] p, uint8[C,3] w, uint8 u, uint8[3] z", "y = MatMulInteger(p, w, u, z);"
         "y1 = MatMulInteger(p, w)"),
    Case("uint8[A,B] p, int8[B,C] w, uint8[A] u", "y = MatMulInteger(p, w, u)", by_reference=True,
         same_as="t = Unsqueeze(u, [1]); y = MatMulInteger(p, w, t)"),
    Case("uint8[A,200] p, uint8[200,C] w, uint8 u, uint8 v",
         "y = QLinearMatMul(p, 0.013, u, w, 0.017, v, 0.91, u); y1 = ms.QGemm<alpha=0.7>(p, 0.013, u, w, 0.017, v);"
         "y2 = ms.QGemm<transA=1, transB=1>(w, 0.013, u, p, 0.017, v, , 0.91, u)", 21),
    Case("float[A,B,C] x, uint8[A,B,C] p, uint8[C,6] w, uint8 u, uint8[6] z, float[6] b",
         f"y = ms.DynamicQuantizeMatMul(x, w, {SCALES}, z, b);"
         f"y1 = ms.MatMulIntegerToFloat(p, w, 0.02, {SCALES}, u, z, b)"),
    Case(PICTURE, f"y = QLinearConv<group=2, pads=[1, 0, 2, 1]>(p, 0.013, u, w, {SCALES}, v, 0.091, u, b);"
                  "t = Transpose<perm=[0, 2, 3, 1]>(p);"
                  f"y1 = ms.QLinearConv<group=2, channels_last=1>(t, 0.013, u, w, {SCALES}, v, 0.091, u)",
         sizes=LARGE),
    Case(CODES, each("ms.QLinearAdd ms.QLinearMul", "(p, 0.0131, u, q, 0.0173, v, 0.0297, u)") +
         "; y3 = ms.QLinearConcat<axis=1>(0.0297, u, p, 0.0131, u, p, 0.0173, v); c = Less(p, q);"
         "y4 = ms.QLinearWhere(c, p, 0.0131, u, q, 0.0173, v, 0.0297, u)"),
    Case(CODES, "y = ms.QLinearAdd(p, 0.007843138, u, q, 0.003921569, v, 0.007843138, v)"),
    Case(CODES, each("ms.QLinearSigmoid ms.QLinearLeakyRelu<alpha=0.3> ms.QLinearGlobalAveragePool "
                     "ms.QLinearAveragePool<kernel_shape=[3]> ms.QLinearGlobalAveragePool<channels_last=1>",
                     "(p, 0.0131, u, 0.0173, v)"), sizes=LARGE),
    Case(CODES, "y = ms.QLinearSoftmax<opset=11, axis=1>(p, 0.0131, u, 0.0007, v);"
                "y1 = ms.QLinearReduceMean<axes=[1], keepdims=0>(p, 0.0131, u, 0.0173, v)", 11,
         same_as="r = DequantizeLinear(p, 0.0131, u); s = Softmax(r); y = QuantizeLinear(s, 0.0007, v);"
                 "m = ReduceMean<axes=[1], keepdims=0>(r); y1 = QuantizeLinear(m, 0.0173, v)"),
    Case("float[A,B,40] x, uint8[5,3,8] w, float[5,3] s, uint8[5,2] z, float[5,3] r, float[5] b, uint8[5,3,16] e",
         "y = ms.MatMulNBits<K=40, N=5, block_size=16>(x, w, s);"
         "y1 = ms.MatMulNBits<K=40, N=5, block_size=16>(x, w, s, z, , b);"
         "y2 = ms.MatMulNBits<K=40, N=5, block_size=16>(x, w, s, r);"
         f"g = {constant('int32[48] {' + ', '.join(str(i % 3) for i in range(48)) + '}')};"
         "y3 = ms.MatMulNBits<K=40, N=5, block_size=16>(x, w, s, , g)"),
    Case("uint8[3,24] w, int64[A,B] i, float[3,3] s, uint8[3,2] z",
         "y = ms.GatherBlockQuantized<block_size=16>(w, i, s);"
         "y1 = ms.GatherBlockQuantized<block_size=16>(w, i, s, z)"),
    Case("int64[A,B] i, float[3,1] s",
         f"w = {constant(NIBBLES)}; y = ms.GatherBlockQuantized<block_size=16>(w, i, s); y1 = Cast<to=1>(w)"),
    # On a CPU without VNNI, ONNX Runtime's sums of unsigned by signed bytes saturate.
    Case("uint8[A,4,B,C] p, int8[6,2,3,2] w, uint8 u, int8[6] z, int32[6] b",
         f"y = QLinearConv<group=2, pads=[1, 0, 2, 1]>(p, 0.01303, u, w, {SCALES}, z, 0.09107, u, b)",
         sizes=LARGE, by_reference=True),
]  # fmt: skip


@pytest.mark.parametrize("case", COMPOSED, ids=name_of)
def test_a_quantised_op_gives_the_right_numbers(case, tmp_path):
    expect_right_numbers(case, tmp_path)


@pytest.mark.parametrize("index", [0, 3, 4, 14], ids=lambda index: name_of(COMPOSED[index]))
def test_so_do_its_kernels(index, tmp_path):
    expect_right_numbers(COMPOSED[index], tmp_path, "cuda")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("element_type", [2, 3, 5, 22])
def test_a_mask_stays_lowest_under_the_infinite_scale_that_calibration_gives_it(tmp_path, element_type, device):
    case = Case(
        "float[A] x, float s", f"q = QuantizeLinear<output_dtype={element_type}>(x, s); y = DequantizeLinear(q, 1.)", 21
    )
    feeds = {"x": np.float32([-np.inf, 1] * 16), "s": np.array(np.inf, np.float32)}
    got = outputs_of(saved(tmp_path, case.model()), feeds, device)["y"]
    np.testing.assert_array_equal(got, oracle_for(case).run(None, feeds)[0])


@pytest.mark.parametrize("depth", [258, 259, 40000])
def test_an_integer_product_is_exact_at_any_depth(tmp_path, depth):
    path = saved(tmp_path, model(f"uint8[1,{depth}] a, uint8[{depth},1] b", "y = MatMulInteger(a, b)"))
    full = np.full((1, depth), 255, np.uint8)
    assert outputs_of(path, {"a": full, "b": full.T})["y"].item() == np.int64(255 * 255 * depth).astype(np.int32)


@pytest.mark.parametrize("element_type", [17, 18, 19, 20, 21, 22, 23, 25, 26])
def test_every_code_of_a_narrow_type_has_its_number(tmp_path, element_type):
    codes = onnx.TensorProto(name="w", data_type=element_type, dims=[256], raw_data=bytes(range(256)))
    codes.dims[0] = {21: 511, 22: 511, 23: 511, 25: 1022, 26: 1022}.get(element_type, 256)
    proto = model("", "y = DequantizeLinear(w, 1.)")
    proto.graph.initializer.append(codes)
    wanted = onnx.numpy_helper.to_array(codes).astype(np.float32)
    np.testing.assert_array_equal(outputs_of(saved(tmp_path, proto), {})["y"], wanted)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = DequantizeLinear<block_size=4>(p, s)", "not one scale for each block"),
        ("y = DequantizeLinear(p, s)", "does not fit 'block_size'"),
        ("y = ms.MatMulNBits<K=32, N=2, block_size=16>(s, p, s)", "cannot reshape [2, 9] to [2, 2, 8]"),
        ("y = ms.MatMulNBits<K=2, N=2>(s, p, s)", "needs the attribute 'block_size'"),
    ],
)
def test_sizes_that_break_a_block_are_named(tmp_path, body, cause):
    assert cause in dimfuse("shapes", saved(tmp_path, model("uint8[2,9] p, float[2,2] s", body)), status=2)
