"""The package without PyTorch: dims, graphs, plans, and calls on NumPy's arrays."""

import copy
import gc
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dimfuse
import numpy as np
import pytest

DATA = Path(__file__).parents[2] / "data"
RANDOM = np.random.default_rng(0)


def rms_norm():
    graph = dimfuse.Graph()
    x, weight = graph.input("x", "f32", ["B", "H"]), graph.input("weight", "f32", ["H"])
    graph.output("y", x * ((x * x).mean(-1, keep=True) + 1e-6).rsqrt() * weight)
    return graph


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def check_rms_norm(executable, rows, length):
    x, weight = normal(rows, length), normal(length)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(executable(x, weight=weight), expected, rtol=1e-5, atol=1e-6)


def test_importing_leaves_pytorch_and_numpy_alone():
    script = "import dimfuse, sys; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_package_holds_the_command():
    output = subprocess.check_output([sys.executable, "-m", "dimfuse", "--version"], text=True)
    assert dimfuse.__version__ in output


def test_the_command_finds_the_nvrtc_that_pip_installed(tmp_path):
    """The emulator's stands in for it, and its driver stays on the library path."""
    emulator = Path(os.environ["DIMFUSE_BUILD"], "tests/emulator")
    for pattern, folder in (("libnvrtc.so*", tmp_path / "nvidia/cu13/lib"), ("libcuda.so*", tmp_path / "driver")):
        folder.mkdir(parents=True)
        for library in emulator.glob(pattern):
            (folder / library.name).symlink_to(library)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path / "driver")}
    command = [sys.executable, "-m", "dimfuse", "doctor"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert str(tmp_path / "nvidia/cu13/lib") in result.stdout


def test_dims_have_operators():
    b, s = dimfuse.dims("B S")
    assert (b + s) * 2 - s == s + 2 * b
    assert (s - s + 7).constant == 7
    assert s.constant is None
    assert (s.min(4) <= 4).truth == "always"
    assert s.max("B") == b.max(s)
    assert ((s > 1) | (s < 2)).truth == "always"
    assert {s + 1: "found"}[1 + s] == "found"
    with pytest.raises(dimfuse.ShapeError, match="not decided"):
        bool(b == s)
    with pytest.raises(OverflowError):
        s * 2**64


def test_symbols_are_known_by_name():
    (first,), (second,) = dimfuse.dims("S"), dimfuse.dims("S")
    assert (first - second).constant == 0


def test_prove_takes_text_or_conditions():
    (s,) = dimfuse.dims("S")
    assert dimfuse.prove((s // 8) * 8 == s, given=[s % 8 == 0])
    assert dimfuse.prove("S + 1 == S").truth == "never"
    answer = dimfuse.prove("(S // 8) * 8 == S")
    assert not answer
    assert answer.true_at["S"] % 8 == 0 != answer.false_at["S"] % 8
    with pytest.raises(dimfuse.FormatError, match="column"):
        dimfuse.prove("S ==")


def test_a_graph_answers_about_its_values():
    graph = dimfuse.parse("input x: f32[B, S, H]; y = reshape(x, [-1, H]); output y", assume="H >= 1")
    assert graph.values["y"].shape[0] == graph.dim("B * S")
    assert graph.prove("numel(x) == numel(y)")
    assert any("H" in str(constraint) for constraint in graph.constraints)


def test_a_graph_prints_as_text_that_reads_back():
    check_rms_norm(dimfuse.parse(str(rms_norm())).plan().compile("cpu"), 3, 5)


def test_a_plan_shows_its_steps():
    plan = dimfuse.load(DATA / "softmax.df").plan()
    assert [step.kind for step in plan.steps] == ["reduce"]
    assert "reduce" in repr(plan)
    assert len(json.loads(plan.json())["steps"]) == 1
    assert plan.dot().startswith("digraph")
    work = plan.work(0)
    assert [tensor.name for tensor in work.inputs + work.outputs] == ["x", "y"]
    assert list(map(str, [*work.kept, *work.reduced, work.bytes])) == ["B", "S", "8*B*S"]


def test_an_op_of_the_callers_own_fuses_and_its_failures_name_it():
    def plan_with(op):
        graph = dimfuse.Graph()
        graph.output("y", op(graph.input("x", "f32", ["B", "N"]), 2).sum(1))
        return graph.plan()

    x = np.float32([[1, -3], [0, 2]])
    plan = plan_with(dimfuse.ElementwiseOp("squash", 2, "a / (fabs(a) + b)", lambda a, b: a / (abs(a) + b)))
    gc.collect()
    assert len(plan.steps) == 1 and "squash" in repr(plan)
    np.testing.assert_allclose(plan.compile("cpu")(x), (x / (abs(x) + 2)).sum(1), rtol=1e-6)
    broken = plan_with(dimfuse.ElementwiseOp("broken", 2, "a +", lambda a, b: b / a))
    with pytest.raises(dimfuse.DeviceError, match='op "broken"'):
        broken.compile("cuda")
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"), pytest.raises(dimfuse.Error, match='op "broken"'):
        broken.compile("cpu")(x)


def test_a_refusal_names_the_assumption_that_turns_it():
    text = "input x: f32[B, K]; input y: f32[B, M]; z = sum(x, axes=[1], keep=true) * y; output z"
    plan = dimfuse.parse(text).plan()
    (refusal,) = (verdict for verdict in plan.verdicts if not verdict.fused)
    assert refusal.assumption in plan.explain()
    assert len(plan.steps) == 2
    assert len(dimfuse.parse(text, assume=refusal.assumption).plan().steps) == 1


def test_verdicts_and_kernels_number_steps_as_the_plan_does():
    plan = dimfuse.parse("""
        input x: f32[B, 2], y: f32[B, M]
        once = cumsum(constant(f32[2], [1, 2]), axis=0)
        output z = sum(x * once, axes=[1], keep=true) * y
    """).plan()
    assert [step.kind for step in plan.steps] == ["reduce", "map"]
    assert [(each.upstream_step, each.downstream_step) for each in plan.verdicts if not each.fused] == [(0, 1)]
    assert [kernel.step for kernel in plan.compile("cuda").kernels(B=8, M=5)] == [0, 1]


def test_one_executable_serves_all_sizes_and_threads_and_outlives_its_graph():
    executable = rms_norm().plan().compile("cpu")
    gc.collect()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: check_rms_norm(executable, size % 5, size), range(1, 60)))


def test_scalars_strides_and_given_outputs():
    graph = dimfuse.Graph()
    x = graph.input("x", "f32", ["N"], strides=["step"])
    graph.output("y", x * graph.input_scalar("scale", "bf16").cast("f32"))
    graph.output("positions", graph.iota("K") + graph.input_dim("K", "K"))
    executable = graph.plan().compile("cpu")
    source, out = np.arange(9, dtype=np.float32), [np.empty(3, np.float32), np.empty(2, np.int64)]
    y, positions = executable(source[::3], 1.5, 2, out=out)
    assert y is out[0]
    assert (y.tolist(), positions.tolist()) == ([0, 4.5, 9], [2, 3])


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        ((normal(2, 3).astype(np.float64), normal(3)), dimfuse.ShapeError, "f64"),
        ((normal(2, 3, 4), normal(3)), dimfuse.ShapeError, "rank"),
        ((normal(2, 3), normal(4)), dimfuse.ShapeError, "weight"),
        ((normal(3, 2).T, normal(3)), dimfuse.ShapeError, "stride"),
        ((normal(2, 3), [1.0, 2.0, 3.0]), TypeError, "__dlpack__"),
        ((normal(2, 3),), TypeError, "x, weight"),
    ],
)
def test_a_bad_call_names_its_cause_and_harms_nothing(inputs, error, words):
    executable = rms_norm().plan().compile("cpu")
    with pytest.raises(error, match=words):
        executable(*inputs)
    check_rms_norm(executable, 2, 3)


def test_a_tensor_on_the_wrong_device_is_refused():
    with pytest.raises(dimfuse.ArgumentError, match="CPU"):
        rms_norm().plan().compile("cuda")(normal(2, 3), normal(3))


def test_an_index_out_of_range_raises():
    executable = (
        dimfuse.parse("input x: f32[N]; input i: i64[K]; y = take(x, i, axis=0); output y").plan().compile("cpu")
    )
    with pytest.raises(IndexError):
        executable(normal(3), np.array([0, 3]))


def test_building_errors_are_exceptions_and_leave_the_graph_usable():
    graph = rms_norm()
    x = graph.inputs["x"]
    with pytest.raises(dimfuse.ShapeError):
        x + x.cast("f16")
    with pytest.raises(dimfuse.ArgumentError):
        x + rms_norm().inputs["x"]
    with pytest.raises(dimfuse.ArgumentError, match="float32"):
        x.cast("float32")
    with pytest.raises(OSError, match=r"missing\.onnx"):
        dimfuse.load("missing.onnx")
    assert repr(x.sum(0)) == "f32[H]"


def test_equality_is_elementwise():
    graph = dimfuse.Graph()
    x = graph.input("x", "i32", ["N"])
    graph.output("y", ((x == 2) | (x != x.minimum(2))).cast("i32"))
    assert graph.plan().compile("cpu")(np.arange(4, dtype=np.int32)).tolist() == [0, 0, 1, 1]
    assert x in {x}
    assert x not in (None, "x")


def test_a_dim_is_not_cut_down_to_a_narrow_type():
    graph, size = dimfuse.Graph(), 2**16
    x, n = graph.input("x", "f16", ["N"]), graph.input("n", "u8", ["N"])
    graph.output("share", x / x.shape[0])
    graph.output("rest", (n < n.shape[0]).where(n % n.shape[0], n.shape[0]))
    share, rest = graph.plan().compile("cpu")(np.full(size, 1024, np.float16), np.full(size, 200, np.uint8))
    assert (share.dtype, share[0], rest.dtype, rest[0]) == (np.float16, 1 / 64, np.uint8, 200)


@pytest.mark.parametrize(
    ("dtype", "number"), [("i32", 0.5), ("i64", np.float32(0.5)), ("u8", 256), ("u8", -1), ("f16", 1e5), ("f16", 1e-8)]
)
def test_a_number_that_its_operands_type_cannot_hold_is_refused(dtype, number):
    with pytest.raises(dimfuse.ArgumentError, match="cast"):
        dimfuse.Graph().input("x", dtype, ["N"]).minimum(number)


def test_numpys_integers_keep_every_bit_and_one_output_needs_no_list():
    graph, out = dimfuse.Graph(), np.empty(1, np.int64)
    graph.output("y", graph.input("self", "i64", [2, 1]).sum(np.int64(0)) + np.int64(2**62 + 1))
    assert graph.plan().compile("cpu")(self=np.ones((2, 1), np.int64), out=out) is out
    assert out.tolist() == [2**62 + 3]


def test_sizes_choose_the_kernel():
    executable = rms_norm().plan().compile("cuda")
    (short,), (long,) = executable.kernels(B=4096, H=64), executable.kernels(B=4096, H=8192)
    assert short.variant != long.variant
    assert short.name in short.source


def test_compositions_agree_with_numpy():
    graph = dimfuse.Graph()
    x, a = graph.input("x", "f32", ["B", 4, 6]), normal(2, 4, 6)
    softmax = np.exp(a) / np.exp(a).sum(-1, keepdims=True)
    scores = np.exp(a @ a.transpose(0, 2, 1) / np.sqrt(6))
    cases = [
        (x.softmax(), softmax),
        (x.layer_norm(epsilon=0), (a - a.mean(-1, keepdims=True)) / a.std(-1, keepdims=True)),
        (x.rms_norm(epsilon=0), a / np.sqrt((a * a).mean(-1, keepdims=True))),
        (x.group_norm(4, epsilon=0), (a - a.mean(-1, keepdims=True)) / a.std(-1, keepdims=True)),
        (x.attention(x, x), scores / scores.sum(-1, keepdims=True) @ a),
        (x.rotary(graph.constant(0, "f32"), graph.constant(1, "f32")), np.concatenate([-a[..., 3:], a[..., :3]], -1)),
        (x @ x.transpose([0, 2, 1]), a @ a.transpose(0, 2, 1)),
        (x.slice(2, -2, None, -2).pad(1, 1, 0, 5), np.pad(a[..., -2::-2], [(0, 0), (1, 0), (0, 0)], constant_values=5)),
        (x.cumsum(1, reverse=True), a[:, ::-1].cumsum(1)[:, ::-1]),
        ((x > 0).where(x, 1 - x).argmax(-1), np.where(a > 0, a, 1 - a).argmax(-1)),
    ]
    for number, (value, _) in enumerate(cases):
        graph.output(f"y{number}", value)
    for result, (_, expected) in zip(graph.plan().compile("cpu")(a), cases, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_of_a_graph_is_separate_and_outlives_it(duplicate):
    graph = rms_norm()
    graph.assume("H >= 2")
    twin = duplicate(graph)
    graph.output("z", graph.inputs["x"])
    del graph
    gc.collect()
    assert (list(twin.outputs), bool(twin.prove("H > 1"))) == (["y"], True)
    check_rms_norm(twin.plan().compile("cpu"), 3, 5)


def test_other_objects_are_their_own_copies_or_refuse():
    graph = rms_norm()
    plan = graph.plan()
    executable, value = plan.compile("cpu"), graph.inputs["x"]
    for frozen in (plan, executable, dimfuse.ElementwiseOp("same", 1, "a", float)):
        assert copy.copy(frozen) is copy.deepcopy(frozen) is frozen
    for action, each in (
        (pickle.dumps, plan),
        (pickle.dumps, executable),
        (pickle.dumps, value),
        (copy.deepcopy, value),
    ):
        with pytest.raises(TypeError, match="its Graph"):
            action(each)


def test_a_model_loads_from_memory_with_an_input_in_place_of_its_default(onnx_model):
    model = onnx_model("g (float[N] x, float by) => (float[N] y) <float by = {2}> { y = Div(x, by) }")
    x = np.float32([4, 8])
    assert dimfuse.load(model.SerializeToString()).plan().compile("cpu")(x).tolist() == [2, 4]
    assert dimfuse.load(model, inputs=["by"]).plan().compile("cpu")(x, np.array(4, "f4")).tolist() == [1, 2]
    with pytest.raises(dimfuse.Error, match="no input 'bye'"):
        dimfuse.load(model, inputs="bye")
    with pytest.raises(TypeError, match=r"load with inputs=\['by'\]"):
        dimfuse.load(model).plan().compile("cpu")(x, by=np.array(4, "f4"))


@pytest.mark.parametrize("flag, expected", [(True, [5, 10]), (np.array(False), [3, 6])])
def test_a_pinned_input_decides_a_branch_also_in_a_copy(onnx_model, flag, expected):
    model = onnx_model("""g (float[2] x, bool adds, float[2] by) => (float[2] y) {
            y = If(adds) <then_branch = a () => (float[2] sum) { sum = Add(x, by) },
                          else_branch = b () => (float[2] rest) { rest = Sub(x, by) }> }""")
    graph = dimfuse.load(model, pins={"adds": flag, "by": [1, 2]})
    for each in (graph, pickle.loads(pickle.dumps(graph))):
        assert [step.kind for step in each.plan().steps] == ["map"]
        assert each.plan().compile("cpu")(np.float32([4, 8])).tolist() == expected


def test_an_annotation_proves_nothing_but_a_later_assumption_does(onnx_model):
    graph = dimfuse.load(onnx_model("g (float[N] x) => (float[N] y) { y = own.Mystery(x) }"))
    graph.assume("N >= 3")
    for each in (graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(copy.copy(graph.clone())))):
        assert each.prove("N >= 2") and not each.prove("dim(y, 0) == N")


def test_dims_of_values_prove_nothing_by_an_annotation(onnx_model):
    graph = dimfuse.load(
        onnx_model("g (float[N, 4] x) => (float[N, 4] y, float[N, 4] z) { y = own.Mystery(x) z = Neg(y) }")
    )
    (n, four), (rows, columns) = graph.inputs["x"].shape, graph.outputs["y"].shape
    assert (str(rows), int(columns)) == ("N", 4)
    claims = [rows == n, columns == 4, ~(2 * rows**2 != 2 * n * n), graph.dim("N") == rows.simplify()]
    claims += [dimfuse.dim("N") == rows, pickle.loads(pickle.dumps(rows)) == n, rows.substitute(N=3) == 3]
    for claim in claims:
        assert claim.truth == dimfuse.prove(claim).truth == graph.prove(claim).truth == "sometimes"
    assert columns.bounds() == (0, float("inf")) and not dimfuse.prove(n >= 5, given=rows >= 5)
    assert ((graph.outputs["y"] * 2).shape[0] == n).truth == "unknown"
    graph.assume(n >= 3)
    assert n >= 2 and four == 4 and graph.outputs["z"].shape == (rows, columns)


def test_a_copy_of_a_model_runs_each_outcome_and_keeps_what_was_added(onnx_model, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx_model("""g (float[N] x, bool c) => (float[N] y) {
        z = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) }, else_branch = e () => (float[N] b) { b = Abs(x) }>
        y = Mul(z, w) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    onnx.save(model, tmp_path / "if.onnx", save_as_external_data=True, size_threshold=0)
    graph = dimfuse.load(tmp_path / "if.onnx")
    run = copy.deepcopy(graph).plan().compile("cpu")
    assert [run(np.float32([2]), np.array(c)).item() for c in (True, False)] == [-6, 6]
    graph.output("twice", graph.inputs["x"] * 2)
    assert list(copy.deepcopy(graph).outputs) == ["y", "twice"]
    assert copy.deepcopy(dimfuse.load(DATA / "softmax.df")).plan().steps[0].kind == "reduce"


def test_a_call_takes_sizes_that_break_only_a_dims_name(onnx_model):
    model = onnx_model('g (float["2*n"] x, float[k] w) => (float[?] y) { y = Add(x, w) }')
    add = dimfuse.load(model).plan().compile("cpu")
    for size in (4, 3, 5, 4):
        assert add(np.ones(size, "f4"), np.ones(1, "f4")).tolist() == [2] * size
    with pytest.raises(dimfuse.ShapeError, match="k is 2"):
        add(np.ones(3, "f4"), np.ones(2, "f4"))
