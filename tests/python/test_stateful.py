"""Outputs that feed the next call's inputs."""

import copy
import gc
import itertools
import weakref
from pathlib import Path

import dimfuse
import numpy as np
import pytest
from test_exchange import Tensor

DATA = Path(__file__).parents[2] / "data"
CACHE = """input past: i32[B, P]; input new: i32[B, L]; input total: i32[]; input i: i64[]
present = concat([past, new], axis=1)
output present, y = take(present, i, axis=1), more = total + sum(new)"""
FEED = {"present": "past", "more": "total"}


def first(wrap=lambda array: array):
    return {"past": wrap(np.zeros((2, 0), np.int32)), "total": wrap(np.array(100, np.int32))}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_cache_grows_in_few_allocations_and_frees_what_it_has_outgrown(device):
    made = []

    def empty(shape, dtype):
        tensor = np.empty(shape, {"i32": np.int32, "u8": np.uint8}[dtype])
        made.append((shape, dtype, weakref.ref(tensor)))
        return wrap(tensor)

    wrap = Tensor if device == "cuda" else lambda array: array
    step = dimfuse.parse(CACHE).plan().compile(device, empty=empty).stateful(FEED, first(wrap))
    whole = np.arange(2 * 64 * 100, dtype=np.int32).reshape(2, -1)
    for end in range(64, whole.shape[1] + 1, 64):
        y = step(wrap(whole[:, end - 64 : end].copy()), i=wrap(np.array(end // 2)))
        assert (getattr(y, "array", y) == whole[:, end // 2]).all()
    state = step.state()
    assert (state["past"] == whole).all() and state["total"] == 100 + whole.sum()
    gc.collect()
    kept = [tensor for shape, _, tensor in made if shape != (2,)]
    assert len(kept) < 40 and sum(tensor() is not None for tensor in kept) == 2


def test_a_call_that_fails_keeps_the_state():
    step = dimfuse.parse(CACHE).plan().compile("cpu").stateful(FEED, first())
    assert step.state()["total"] == 100
    new = np.int32([[1], [2]])
    for count in range(1, 5):
        with pytest.raises(dimfuse.ShapeError, match="axis 0"):
            step(new[:1], np.array(0))
        with pytest.raises(dimfuse.GatherError):
            step(new * 9, np.array(count))
        with pytest.raises(TypeError, match="the inputs are new, i;"):
            step(new)
        assert step(new, np.array(count - 1)).tolist() == [1, 2]
    assert step.state()["past"].tolist() == [[1] * 4, [2] * 4]


def test_a_state_may_shrink_to_nothing_and_be_all_that_there_is():
    step = dimfuse.parse("input x: f32[N]; output y = x[1:] * 2").plan().compile("cpu")
    step = step.stateful({"y": "x"}, {"x": np.ones(3, np.float32)})
    for expected in ([2, 2], [4], [], []):
        assert step() == ()
        assert step.state()["x"].tolist() == expected


@pytest.mark.parametrize(
    ("feed", "names", "words"),
    [
        ({"none": "x"}, ["x"], "cannot feed"),
        ({"y": "none"}, ["none"], "cannot feed"),
        ({"y": "k"}, ["k"], "cannot feed"),
        ({"y": "x"}, [], "a first tensor"),
        ({"y": "x", "z": "x"}, ["x"], "exactly one output"),
        ({"gapped": "x"}, ["x"], "declared strides"),
    ],
)
def test_a_feed_that_makes_no_sense_is_refused(feed, names, words):
    graph = dimfuse.Graph()
    x = graph.input("x", "f32", ["N"]) * graph.input_scalar("k", "f32")
    for name, strides in (("y", None), ("z", None), ("gapped", [2])):
        graph.output(name, x, strides)
    with pytest.raises(dimfuse.ArgumentError, match=words):
        graph.plan().compile("cpu").stateful(feed, dict.fromkeys(names, np.ones(2, np.float32)))


class Writable(Tensor):
    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)

    def __setitem__(self, index, other):
        self.array[index] = other.array


def decoder():
    """Two caches of [B, 2, P, 4], whose new parts come of a product, and a count that is no cache."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]>
    decoder (float[B, 2, L, 4] x, float[B, 2, P, 4] k, float[B, 2, P, 4] v, float n)
        => (float[B, 2, L, 4] y, float[B, 2, T, 4] keys, float[B, 2, T, 4] values, float count) {
      w = Constant<value = float[4, 4] {0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0}>()
      turned = MatMul(x, w)
      twice = Add(turned, turned)
      keys = Concat<axis = 2>(k, turned)
      values = Concat<axis = 2>(v, twice)
      columns = Transpose<perm = [0, 1, 3, 2]>(keys)
      scores = MatMul(x, columns)
      y = MatMul(scores, values)
      count = Add(n, n)
    }"""
    return onnx.parser.parse_model(text)


DECODER_FEED = {"keys": "k", "values": "v", "count": "n"}


def decoder_on(graph, device, past):
    wrap = Writable if device == "cuda" else lambda array: array
    made = []

    def empty(shape, dtype):
        made.append(shape)
        return wrap(np.full(shape, 77, {"f32": np.float32, "u8": np.uint8}[dtype]))

    start = {"k": wrap(past), "v": wrap(2 * past), "n": wrap(np.ones((), np.float32))}
    return graph.plan().compile(device, empty=empty).stateful(DECODER_FEED, start), wrap, made


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("prompt", [0, 3])
def test_a_cache_with_room_grows_in_place_until_it_is_full(device, prompt):
    whole = np.random.default_rng(0).integers(-3, 4, (2, 2, 9, 4)).astype(np.float32)
    keys = np.roll(whole, 1, -1)
    step, wrap, made = decoder_on(dimfuse.load(decoder(), cache_room=8), device, keys[:, :, :prompt].copy())
    assert (step.state()["k"] == keys[:, :, :prompt]).all()
    for start, end in itertools.pairwise([prompt, 5, 6, 8]):
        x = whole[:, :, start:end].copy()
        y = step(wrap(x))
        assert (getattr(y, "array", y) == x @ keys[:, :, :end].swapaxes(2, 3) @ (2 * keys[:, :, :end])).all()
    with pytest.raises(dimfuse.ShapeError, match="<= 8"):
        step(wrap(whole[:, :, 8:].copy()))
    state = step.state()
    assert (state["k"] == keys[:, :, :8]).all() and (state["v"] == 2 * keys[:, :, :8]).all() and state["n"] == 8
    assert made.count((2, 2, 8, 4)) == 2 and (2, 2, 6, 4) not in made


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_caches_of_group_query_attention_stay_in_their_room(device):
    """The second batch has a shorter prompt, so its new keys go to other places."""
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[B, L, 32] x, int32[B] last, int64[B, T] mask, float[B, 1, P, 8] k, float[B, 1, P, 8] v)
        => (float[B, L, 16] y, float[B, 1, T, 8] keys, float[B, 1, T, 8] values) {
      size = Shape<start = 1>(mask)
      total = Cast<to = 6>(size)
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, , , k, v, last, total)
    }""")
    wrap = Writable if device == "cuda" else lambda array: array
    made = []

    def empty(shape, dtype):
        made.append(shape)
        return wrap(np.full(shape, 77, {"f32": np.float32, "u8": np.uint8}[dtype]))

    past = [np.zeros((2, 1, 0, 8), np.float32)] * 2
    executable = dimfuse.load(model, cache_room=8).plan().compile(device, empty=empty)
    step = executable.stateful({"keys": "k", "values": "v"}, {"k": wrap(past[0]), "v": wrap(past[1])})
    copying, random = dimfuse.load(model).plan().compile("cpu"), np.random.default_rng(0)
    for start, end in itertools.pairwise([0, 6, 7, 8]):
        x = random.standard_normal((2, end - start, 32), np.float32)
        given = x, np.int32([end - 1, end - 3]), np.ones((2, end), np.int64)
        y, (expected, *past) = step(*map(wrap, given)), copying(*given, *past)
        np.testing.assert_allclose(getattr(y, "array", y), expected, atol=1e-5)
    assert (step.state()["k"] == past[0]).all() and (step.state()["v"] == past[1]).all()
    assert made.count((2, 1, 8, 8)) == 2
    with pytest.raises(dimfuse.ShapeError, match="<= 8"):
        step(wrap(x), wrap(np.int32([8, 6])), wrap(np.ones((2, 9), np.int64)))


def test_a_copy_and_a_saved_model_keep_their_room(tmp_path):
    graph = dimfuse.load(decoder(), cache_room=8)
    graph.save(tmp_path / "decoder.dfx", dims={"B": 1, "L": 1, "P": 2})
    for each in (copy.copy(graph), dimfuse.load(tmp_path / "decoder.dfx"), dimfuse.parse(str(graph))):
        assert decoder_on(each, "cpu", np.ones((1, 2, 3, 4), np.float32))[2] == [(1, 2, 8, 4)] * 2


def test_room_that_makes_no_sense_is_refused():
    with pytest.raises(dimfuse.ArgumentError, match="no cache to give room"):
        dimfuse.load(DATA / "encoder.onnx", cache_room=8)
    with pytest.raises(dimfuse.ArgumentError, match="declare the strides"):
        dimfuse.load(DATA / "softmax.df", cache_room=8)
    with pytest.raises(dimfuse.ArgumentError, match="negative"):
        dimfuse.load(decoder(), cache_room=-1)
    graph = dimfuse.load(decoder(), cache_room=8)
    with pytest.raises(dimfuse.ShapeError, match="its room is 8"):
        decoder_on(graph, "cpu", np.ones((1, 2, 9, 4), np.float32))
    with pytest.raises(dimfuse.ShapeError, match="has type float64"):
        decoder_on(graph, "cpu", np.ones((1, 2, 3, 4)))


def test_a_cache_never_passes_its_room_though_nothing_is_assumed():
    text = """input past: f32[1, P] strides [2, 1]; input new: f32[1, 1]
    present = concat([past, new], axis=1); output present strides [2, 1]"""
    step = dimfuse.parse(text).plan().compile("cpu").stateful({"present": "past"}, {"past": np.float32([[5]])})
    step(np.float32([[6]]))
    with pytest.raises(dimfuse.ShapeError, match="outgrown"):
        step(np.float32([[7]]))
    assert step.state()["past"].tolist() == [[5, 6]]
