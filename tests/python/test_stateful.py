"""Outputs that feed the next call's inputs."""

import gc
import weakref

import dimfuse
import numpy as np
import pytest
from test_exchange import Tensor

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
