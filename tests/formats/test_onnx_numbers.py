"""The corners of ONNX's arithmetic, each with the value that its specification gives, on the CPU and in kernels."""

import numpy as np
import pytest
from onnx_models import dimfuse, model, outputs_of, saved

INF, MOST = np.inf, np.finfo(np.float32).max
HEADS = np.full((1, 1, 2, 64), 36, np.float16)

CORNERS = {
    "attention scales first": (
        "float16[1,1,2,64] q, float[1,1,2,1] v", "y = Attention(q, q, v)",
        {"q": HEADS, "v": np.float32([1e5, -99990]).reshape(1, 1, 2, 1)}, np.float16([[[[5], [5]]]])),
    "gemm scales first": (
        "float16[2,64] a", "y = Gemm<transB=1, alpha=0.25>(a, a)", {"a": HEADS[0, 0]}, np.full((2, 2), 20736, "f2")),
    "gemm's C brings it back": (
        "float16[2,64] a, float16[1] c", "y = Gemm<transB=1>(a, a, c)", {"a": HEADS[0, 0], "c": np.float16([-60000])},
        np.full((2, 2), 22944, "f2")),
    "so does a constant": (
        "float16[2,64] a", "c = Cast<to=10>([-60000.]); y = Gemm<transB=1>(a, a, c)", {"a": HEADS[0, 0]},
        np.full((2, 2), 22944, "f2")),
    "and a large beta": (
        "float16[2,64] a, float16[1] c", "y = Gemm<transB=1, beta=8.>(a, a, c)",
        {"a": 2 * HEADS[0, 0], "c": np.float16([-40000])}, np.full((2, 2), 11776, "f2")),
    "a convolution's bias does too": (
        "float16[1,2,64] x, float16[1] b", "y = Conv(x, x, b)", {"x": HEADS[0, :, :1].repeat(2, 1) * np.float16(0.75),
        "b": np.float16([-60000])}, np.full((1, 1, 1), 33312, "f2")),
    "whole powers": (
        "int64[N] x, float[N] e", "y = Pow(x, e)", {"x": np.int64([3, 19, 9]), "e": np.float32([1, 3, 0.5])},
        np.int64([3, 6859, 3])),
    "overflow": (
        "float16[N] x", "s = Add(x, x); t = IsInf<detect_negative=0>(s); h = Where(t, x, s); y = Sub(h, x)",
        {"x": np.float16([60000, 1])}, np.float16([0, 1])),
    "roots": ("float[N] x", "y = Pow(x, 0.5)", {"x": np.float32([-INF, -0.0, 4])}, np.float32([INF, 0, 2])),
    "zero remainder": (
        "float[N] x, float[N] m", "y = Mod(x, m)", {"x": np.float32([-4, 4]), "m": np.float32([2, -2])},
        np.float32([0, -0.0])),
    "one bound": ("float[N] x", "y = Clip(x, 0.)", {"x": np.float32([INF, -1])}, np.float32([MOST, 0])),
    "scale of one": (
        "float[N] x, float[K] s", "y = RMSNormalization<epsilon=0.>(x, s)",
        {"x": np.float32([2, -2]), "s": np.float32([3])}, np.float32([3, -3])),
    "statistics in double": (
        "float[N] x", "y = LayerNormalization<stash_type=11>(x, [1.])", {"x": np.float32([2**100, -2.0**100])},
        np.float32([1, -1])),
}  # fmt: skip


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("corner", CORNERS)
def test_a_corner_has_its_specified_value(tmp_path, corner, device):
    declared, body, inputs, wanted = CORNERS[corner]
    got = outputs_of(saved(tmp_path, model(declared, body, 28)), inputs, device)["y"]
    np.testing.assert_allclose(got, wanted, 2e-7, strict=True)
    assert np.array_equal(np.signbit(got), np.signbit(wanted))


def test_a_gemm_with_a_layers_bias_is_one_product(tmp_path):
    path = saved(tmp_path, model("float16[N,2] a, float16[2,2] b", "c = Cast<to=10>([-9., 3.]); y = Gemm(a, b, c)"))
    assert dimfuse("fuse", path).startswith("1 step")


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin<select_last_index=1>"])
def test_an_empty_axis_has_no_extreme(tmp_path, op):
    path = saved(tmp_path, model("float[N,2] x", f"y = {op}(x)"))
    assert "N >= 1" in dimfuse("run", path, "--dims", "N=0", "--device", "cpu", status=2)
