"""Whole models: their structure, symbols and constraints, external data, annotation, and files that are wrong."""

import json
import os
import re
import subprocess
import zipfile

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from onnx_models import COMMAND, ROOT, dimfuse, model, outputs_of, saved, shapes, steps

X = "float[B,S] x"


@pytest.fixture
def infer(tmp_path):
    """The shapes of a model's values by name, with its constraints under "!"."""

    def run(proto, *options):
        report = shapes(saved(tmp_path, proto), *options)
        return {name: value["shape"] for name, value in report["values"].items()} | {"!": report["constraints"]}

    return run


@pytest.fixture
def refusal(tmp_path):
    return lambda proto, *options: dimfuse("shapes", saved(tmp_path, proto), *options, status=2)


def output_of(path, **inputs):
    return outputs_of(path, inputs)["y"]


def opaque_steps(path):
    return [step["op"] for step in steps(path) if step["kind"] == "opaque"]


def declared(*sizes):
    proto = model("", "y = Relu(x)")
    proto.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, sizes))
    return proto


# ---- Symbols and constraints


def test_a_dim_param_is_a_formula_or_else_one_symbol(infer):
    given = ["seq", "seq + past", "batch size", "batch_size", "batch size", "seq-past", "n-1", "max-len"]
    got = infer(declared(*given))["y"]
    assert got == ["seq", "seq + past", "batch_size_2", "batch_size", "batch_size_2", "seq - past", "n - 1", "max_len"]


@pytest.mark.parametrize("name", ["height*width", "frames//2", "total - past", "1", "0", "-2"])
def test_a_formula_that_no_input_explains_is_only_a_name(tmp_path, name):
    assert output_of(saved(tmp_path, declared(name)), x=np.float32([-1, 2, 3])).tolist() == [0, 2, 3]


def test_a_formula_that_the_ops_contradict_is_only_a_name(tmp_path):
    body = "c = Concat<axis=0>(cache, x); y = Mul(c, mask)"
    path = saved(tmp_path, model('float[seq] x, float[past] cache, float["past + 1"] mask', body))
    y = output_of(path, x=np.float32([1, 2]), cache=np.float32([3]), mask=np.float32([1, 0, 2]))
    assert y.tolist() == [3, 0, 4]
    assert dimfuse("prove", "dim(mask, 0) == past + 1", "--graph", path, status=1).startswith("sometimes")
    path = saved(tmp_path, model('float[seq] x, float[past] cache, float["past + seq"] mask', body))
    assert shapes(path)["values"]["y"]["shape"] == ["seq + past"]


PRESUMING = {
    "an odd size": ('float["2*n"] x', "y = Neg(x)", [[5]], [5]),
    "a short mask": ('float[a] x, float[b] w, float["a + b"] m', "c = Concat<axis=0>(x, w); y = Mul(c, m)",
         [[2], [3], [1]], [5]),
    "a 0 that copies": ("float[A,B] x, float[N] w", "s = Shape(w); t = Concat<axis=0>(s, [-1]); y = Reshape(x, t)",
         [[2, 6], [0]], [2, 6]),
    "a -1": ("float[A,B] x, float[N] w", "s = Shape(w); n = Sub(s, [3]); y = Reshape(x, n)", [[2, 6], [2]], [12]),
    "an empty tensor": ("float[A,B] x", "s = Shape<end=1>(x); t = Concat<axis=0>(s, [7]);"
         "y = Reshape<allowzero=1>(x, t)", [[0, 3]], [0, 7]),
    "a branch too": ('float["2*n"] x', "s = Shape(x); c = Less(s, [4]); y = If<then_branch = a () => (x) {}, "
         "else_branch = b () => (r) { r = Tile(x, [2]) }>(c)", [[5]], [10]),
}  # fmt: skip


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("kind", PRESUMING)
def test_sizes_that_the_model_takes_can_be_run(tmp_path, kind, device):
    inputs, body, given, wanted = PRESUMING[kind]
    proto = model(inputs, body)
    feeds = {each.name: np.ones(shape, np.float32) for each, shape in zip(proto.graph.input, given, strict=True)}
    path, options = saved(tmp_path, proto), ["--any-sizes"] * ("Reshape" in body)
    assert np.array_equal(abs(outputs_of(path, feeds, device, *options)["y"]), np.ones(wanted))
    if options:  # the result does not have the shape that `shapes` lists
        dimfuse("run", path, "--inputs", tmp_path / "in.npz", "--device", device, status=2)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ('float["2*n"] x, float[n] w', ["--assume", "n >= 3"], "n >= 3"),
        ('float["2*n"] x, float[1] w', ["--assume", "n >= 1"], "must be 2*n"),
        ('float["2*n"] x, float[1] w', ["--dims", "n=2"], "must be 2*n"),
        ("float[n] x, float[k] w", ["--dims", "n=4"], "where n is 4"),
        ("float[n] x, float[n] w", [], "must be n"),
    ],
)
def test_what_the_user_or_the_file_insists_on_still_holds(tmp_path, inputs, options, cause):
    np.savez(tmp_path / "in.npz", x=np.ones(5, np.float32), w=np.ones(1, np.float32))
    path = saved(tmp_path, model(inputs, "y = Add(x, w)"))
    assert cause in dimfuse("run", path, "--inputs", tmp_path / "in.npz", "--device", "cpu", *options, status=2)


def test_a_tensor_takes_the_place_of_an_inputs_default(tmp_path):
    proto = model("float[N] x, float[K] by", "y = Div(x, by)")
    proto.graph.initializer.append(numpy_helper.from_array(np.float32([2]), "by"))
    path, x = saved(tmp_path, proto), np.float32([4, 8])
    assert shapes(path)["inputs"] == ["x"]
    assert output_of(path, x=x).tolist() == [2, 4]
    assert output_of(path, x=x, by=np.float32([4, 1])).tolist() == [1, 8]
    np.save(tmp_path / "x.npy", x)
    given = ["--inputs", tmp_path / "x.npy", "--inputs", f"by={tmp_path / 'x.npy'}"]
    assert "y: f32[2] = 1, 1" in dimfuse("run", path, *given, "--device", "cpu")


@pytest.mark.parametrize("versions", [(11, 13), (13, 11), (6, 13)])
def test_of_two_imports_of_a_domain_the_highest_counts(tmp_path, versions):
    proto = model("float[1,2,2] x", "y = Softmax<axis=1>(x)", versions[0])
    proto.opset_import.add(domain="ai.onnx", version=versions[1])
    assert output_of(saved(tmp_path, proto), x=np.zeros((1, 2, 2), np.float32)).ravel().tolist() == [0.5] * 4


def test_each_nameless_dim_is_a_symbol_of_its_own(infer):
    got = infer(declared(None, None, -1, -1, "?", "?", "None", "None"))["y"]
    assert len(set(got)) == 8 and all(name.isidentifier() for name in got)


@pytest.mark.parametrize(
    "lookup", ["n = Squeeze(s); i = Range(0, n, 1); p = Gather(table, i)", "p = Slice(table, [0], s)"]
)
def test_a_position_table_bounds_the_length(tmp_path, lookup):
    path = saved(tmp_path, model("float[S,8] x, float[512,8] table", f"s = Shape<end=1>(x); {lookup}; y = Add(x, p)"))
    assert shapes(path)["constraints"] == ["S <= 512"]
    assert dimfuse("prove", "numel(y) <= 4096", "--graph", path).startswith("always")


def test_bounds_are_solved_and_only_the_tightest_are_shown(infer):
    pool = "MaxPool<kernel_shape=[3], strides=[2]>"
    proto = model("float[1,1,T] x", f"a = {pool}(x); b = {pool}(a); y = {pool}(b)")
    assert infer(proto, "--assume", "100 > 2 * ((T + 1) // 3)")["!"] == ["T <= 148", "T >= 15"]
    assert infer(proto, "--assume", "7 - 2 * T >= -90", "--assume", "-T > -40")["!"] == ["T <= 39", "T >= 15"]


def test_joined_inputs_have_one_batch(infer):
    got = infer(model("float[A,2] a, float[B,3] b", "y = Concat<axis=1>(a, b)"))
    assert got["!"] == ["A == B"] and got["a"][0] == got["b"][0]


def test_sizes_pass_through_reals(infer):
    body = "s = Shape(x); f = Cast<to=1>(s); q = Div(f, 7.); c = Ceil(q); n = Cast<to=7>(c); y = ConstantOfShape(n)"
    assert infer(model(X, body))["y"] == ["(B + 6) // 7", "(S + 6) // 7"]


def test_a_size_passes_through_a_clip_with_one_bound(infer):
    body = "s = Shape(x); f = Cast<to=1>(s); c = Clip(f, 2.); n = Cast<to=7>(c); y = ConstantOfShape(n)"
    assert infer(model(X, body))["y"] == ["max(B, 2)", "max(S, 2)"]


def test_an_assumption_names_a_symbol_of_the_graph(refusal):
    assert "no symbol T; it has B, S" in refusal(model(X, "y = Relu(x)"), "--assume", "T == 1")


# ---- Structure

BRANCH = """s = Shape<start=1>(x); c = Equal(s, [1]);
            y = If<then_branch = a () => (r) { r = Squeeze(x, [1]) }, else_branch = b () => (r) { r = Neg(x) }>(c)"""


def test_an_if_is_inlined_once_sizes_decide_it(infer):
    assert infer(model(X, BRANCH))["y"] is None
    assert infer(model(X, BRANCH), "--assume", "S == 1")["y"] == ["B"]
    assert infer(model(X, BRANCH), "--assume", "S >= 2")["r"] == ["B", "S"]


def test_what_a_subgraph_captures_is_computed_before_it(tmp_path):
    body = "y = If<then_branch = a () => (r) { r = Neg(h) }, else_branch = b () => (h) {}>(c); h = Exp(x)"
    planned = steps(saved(tmp_path, model(X + ", bool c", body)))
    assert [step["nodes"] for step in planned] == [["h"], ["y"]]


def function(name, signature, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} {signature} {{ {body} }}'


def test_functions_are_inlined_with_their_attributes_and_defaults(tmp_path):
    functions = function("Leak", "<slope: float = 0.5> (a, top) => (b)",
                         "c = LeakyRelu<alpha: float = @slope>(a) b = Clip(c, , top)")  # fmt: skip
    functions += function("Twice", "<first> (a) => (b)", "c = local.Leak<slope: float = @first>(a) b = local.Leak(c)")
    path = saved(tmp_path, model("float[N] x", "h = local.Twice<first=0.25>(x); y = local.Twice(h)", 18, functions))
    assert output_of(path, x=np.float32([-32, 3])).tolist() == [-1, 3]


def test_a_branch_that_is_a_functions_attribute_sees_the_names_of_the_caller(tmp_path):
    body = "t = Constant<value=bool {1}>() z = If<then_branch: graph = @b, else_branch: graph = @b>(t)"
    body += " h = Neg(z) r = Add(h, a)"
    call = "h = Mul(x, 3.); y = local.F<b = g () => (o) { o = Abs(h) }>(x)"
    path = saved(tmp_path, model("float[N] x", call, 18, function("F", "<b> (a) => (r)", body)))
    assert output_of(path, x=np.float32([-1, 2])).tolist() == [-4, -4]


def test_a_function_may_import_an_older_opset(tmp_path):
    old = '<domain: "local", opset_import: ["": 6]> F (a) => (b) { b = Neg(a) }'
    path = saved(tmp_path, model("float[N] x", "y = local.F(x)", 12, old))
    assert output_of(path, x=np.float32([2])).tolist() == [-2]


def test_functions_may_not_recurse_take_extra_inputs_or_expand_without_end(refusal):
    assert "calls itself" in refusal(model(X, "y = local.F(x)", 18, function("F", "(a) => (b)", "b = local.F(a)")))
    assert "has only 1 inputs" in refusal(model(X, "y = local.F(x, x)", 18, function("F", "(a) => (b)", "b = Neg(a)")))
    doubling = [function(f"F{i}", "(a) => (b)", f"c = local.F{i + 1}(a) b = local.F{i + 1}(c)") for i in range(30)]
    bomb = "".join(doubling) + function("F30", "(a) => (b)", "b = Identity(a)")
    assert "expand" in refusal(model(X, "y = local.F0(x)", 18, bomb))
    chain = "".join(function(f"F{i}", "(a) => (b)", f"b = local.F{i + 1}(a)") for i in range(99))
    assert "nested more than 32" in refusal(model(X, "y = local.F0(x)", 18, chain))


def test_nodes_may_come_in_any_order(infer):
    proto = model(X, "v0 = Neg(x)")
    proto.graph.node.extend(helper.make_node("Neg", [f"v{i - 1}"], [f"v{i}"]) for i in range(20000, 0, -1))
    assert infer(proto)["v20000"] == ["B", "S"]


def test_an_unknown_op_is_opaque_and_only_stops_a_run(tmp_path):
    body = 'a = Exp(x); b = local.Mystery<n=1, f=[1.], s="s">(a, , x); c = Relu(b); s = Shape(x);'
    path = saved(tmp_path, model(X, body + "d = Reshape<allowzero=1>(c, s); e = Cast<to=1>(d); y = Add(e, x)"))
    values = shapes(path)["values"]
    assert (values["b"]["shape"], values["c"]["shape"], values["y"]["shape"]) == (None, None, ["B", "S"])
    assert opaque_steps(path) == ["Mystery", "Relu", "Reshape", "Cast"]
    assert 'no kernels to show: node "b": op "Mystery"' in dimfuse("fuse", path, "--dims", "B=1")
    assert "Mystery" in dimfuse("run", path, "--device", "cpu", "--dims", "B=1,S=1", status=2)


def test_fusion_resumes_after_a_convolution_of_something_unknown(tmp_path):
    path = saved(tmp_path, model(X + ", float[8,4,3] w", "a = local.Mystery(x); b = Conv(a, w); y = Relu(b)"))
    assert shapes(path)["values"]["y"] == {"dtype": "f32", "shape": ["Conv", 8, "Conv_2"]}
    assert opaque_steps(path) == ["Mystery", "Conv"]
    assert "unknown rank" in steps(path)[1]["reason"]


@pytest.mark.parametrize(
    ("body", "known"),
    [
        ("y = Reshape(x, n)", [None, None]),
        ("b = Shape<end=1>(x); s = Concat<axis=0>(b, k, [-1]); y = Reshape(x, s)", ["B", None, None]),
        ("y = ConstantOfShape(n)", [None, None]),
        ("y = Resize(x, , [1., 0.7234567])", ["B", None]),
        ('y = Constant<value_strings=["a", "b"]>()', [2]),
        ("y = Expand(x, n)", [None, None]),
        ("y = Tile(x, n)", [None, None]),
        ("y = Slice(x, k, k, [1])", ["B", None]),
        ("y = Pad(x, n, , [0])", [None, "S"]),
        ("y, y1 = Split<axis=1>(x, n)", ["B", None]),
        ("y = ReduceSum<keepdims=0>(x, k)", [None]),
        ("y = Unsqueeze(x, k)", [None, None, None]),
        ("y = Squeeze(x, k)", [None]),
        ("m = Squeeze(k); y = Range(0, m, 1)", [None]),
        ("y = OneHot(x, k, [0., 1.])", [None, None, None]),
        ("y = NonZero(x)", [2, None]),
        ("y, y1 = TopK(x, k)", ["B", None]),
        ("t = Cast<to=9>(k); y = Dropout(x, 0.5, t)", ["B", "S"]),
        ("y = Cast<to=17>(x)", ["B", "S"]),
    ],
)
def test_a_size_that_depends_on_data_is_a_new_symbol(tmp_path, body, known):
    path = saved(tmp_path, model(X + ", int64[2] n, int64[1] k", body))
    assert [size if size in ("B", "S", 2) else None for size in shapes(path)["values"]["y"]["shape"]] == known
    is_read = re.search(r"ConstantOfShape|Expand|Tile|Slice|Split|Range|NonZero|TopK", body)  # as a size
    assert len(opaque_steps(path)) == (0 if is_read else 1)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = Unsqueeze(k, [0]); y = ReduceSum(x, a)", "the values of an input decide its shape"),
        ("y = local.Relu(x)", 'it is from the domain "local"'),
        ("y = Mystery(x)", "dimfuse does not know it"),
        ("y = Relu(any)", 'its input "any" has an unknown rank'),
        ("y = Concat<axis=0>(text, text)", 'its input "text" has an unknown type'),
        ("y = EyeLike<dtype=17>(x)", "dimfuse does not compute with its type"),
        ('y = Constant<value=string[1] {"a"}>()', "dimfuse does not compute with its type"),
        ("y = Squeeze(x)", "it lists no axes, and a size may or may not be 1"),
        ("i = Cast<to=7>(x); y = GatherND(x, i)", "the last size of its indices is not a number"),
        ("y, y1, y2, y3, y4 = BatchNormalization(x, x, x, x, x)", "it trains, in an opset before 14"),
        (BRANCH, "the sizes do not decide its condition"),
    ],
    ids=lambda text: text[:20],
)
def test_an_op_that_is_left_opaque_says_why(tmp_path, body, reason):
    path = saved(tmp_path, model(X + ", int64 k, float[] any, string[2] text", body, 13))
    assert steps(path)[-1]["reason"] == reason
    assert f"({reason}) -> y" in dimfuse("fuse", path)
    if not re.search("decide|may or may not", reason):  # those run, by a plan for each outcome
        assert f"only a host can run ({reason})" in dimfuse("run", path, "--device", "cpu", status=2)


def test_an_input_of_unknown_rank_is_named_where_it_would_be_random(tmp_path):
    path = saved(tmp_path, model(X + ", float[] any", "y = Squeeze(x)", 13))
    assert 'input "any" has an unknown rank' in dimfuse("run", path, "--device", "cpu", status=2)


def test_a_squeeze_of_all_axes_needs_each_size_decided(infer):
    proto = model(X, "y = Squeeze(x)")
    assert infer(proto)["y"] is None
    assert infer(proto, "--assume", "B == 1", "--assume", "S >= 2")["y"] == ["S"]


def annotated(body, **sizes):
    proto = model("float[B,4] x", body)
    proto.graph.value_info.extend(helper.make_tensor_value_info(name, 1, shape) for name, shape in sizes.items())
    return proto


def test_annotations_count_only_where_inference_has_nothing(infer):
    got = infer(annotated("a = Relu(x); b = local.Mystery(a); y = Relu(b)", a=[7], b=["2*B", "other"]))
    assert (got["a"], got["y"]) == (["B", 4], ["2*B", "other"])


@pytest.mark.parametrize("claim", ["dim(y, 0) == 2 * B", "dim(b, 1) == 7", "B == 3"])
def test_an_annotation_proves_nothing(tmp_path, claim):
    body = "b = local.Mystery(x); y = Relu(b); c = local.Mystery(x); y1 = Concat<axis=1>(x, c)"
    path = saved(tmp_path, annotated(body, b=["2*B", 7], c=[3, 1]))
    assert dimfuse("prove", claim, "--graph", path, status=1).startswith("sometimes")
    assert dimfuse("prove", "dim(y, 1) == dim(b, 1)", "--graph", path).startswith("always")


def test_a_wrong_annotation_does_not_stop_inference(infer):
    assert infer(annotated("b = local.Mystery(x); y = Add(b, x)", b=["B", 5]))["y"] is None


def sparse(values, indices):
    proto = model("float[2,3] x", "y = Add(x, w)")
    parts = numpy_helper.from_array(np.float32(values), "w"), numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return proto


@pytest.mark.parametrize(
    ("values", "indices", "dense"),
    [
        ([7, 9], [1, 5], [[0, 7, 0], [0, 0, 9]]),
        ([7, 7], [[0, 1], [1, 2]], [[0, 7, 0], [0, 0, 7]]),
        ([7], [[1, 1]], [[0, 0, 0], [0, 7, 0]]),
        ([], [], [[0, 0, 0], [0, 0, 0]]),
    ],
)
def test_a_sparse_initializer_is_filled_in(tmp_path, values, indices, dense):
    assert output_of(saved(tmp_path, sparse(values, indices)), x=np.zeros((2, 3), np.float32)).tolist() == dense


def test_a_sparse_initializer_of_no_values_needs_no_indices(tmp_path):
    proto = sparse([], [])
    proto.graph.sparse_initializer[0].ClearField("indices")
    assert output_of(saved(tmp_path, proto), x=np.ones((2, 3), np.float32)).sum() == 6


def test_the_indices_of_a_sparse_initializer_are_checked(refusal):
    assert "do not match its values" in refusal(sparse([7, 9], [1]))
    assert "out of range" in refusal(sparse([7], [[0, 3]]))


def test_an_axis_may_follow_from_an_assumption(infer):
    proto = model(X, "b = Shape<end=1>(x); y = Unsqueeze(x, b)")
    assert infer(proto, "--assume", "B == 2")["y"] == [2, "S", 1]


# ---- External data


def external(folder, body="h = Mul(x, [1., 2.]); y = Add(h, 0.5)", location="weights"):
    proto = model("float[N,2] x", body)
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location
    return saved(folder, proto)


def run_refusal(path):
    return dimfuse("run", path, "--device", "cpu", "--dims", "N=1", status=2)


def test_external_data_is_read_only_to_run(tmp_path):
    path = external(tmp_path)
    assert output_of(path, x=np.float32([[1, 1]])).tolist() == [[1.5, 2.5]]
    os.truncate(tmp_path / "weights", 9)
    assert "'weights' is too short" in run_refusal(path)
    (tmp_path / "weights").unlink()
    assert "'weights': No such file" in run_refusal(path)
    assert shapes(path)["values"]["y"]["shape"] == ["N", 2]
    assert opaque_steps(path) == []


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "", "has no location"),
        ("location", "folder", "not a regular file"),
        ("location", "pointer", "Git LFS pointer"),
        ("offset", "-4", "not a number from 0 up"),
        ("length", "3", "too short: 3 bytes"),
    ],
)
def test_a_wrong_note_on_external_data_is_named(tmp_path, key, value, cause):
    proto = onnx.load(external(tmp_path, f"y = Neg({[1.0] * 9})"), load_external_data=False)
    proto.graph.initializer[0].external_data.add(key=key, value=value)
    (tmp_path / "folder").mkdir()
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 36\n")
    assert cause in run_refusal(saved(tmp_path, proto))


def test_floats_may_come_in_several_runs_or_one_by_one(tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    tensor = onnx.TensorProto(name="w", data_type=1, dims=[6], float_data=[1, 2, 3, 4]).SerializeToString()
    tensor += bytes([4 << 3 | 5]) + np.float32(5).tobytes() + field(4, np.float32(6).tobytes())
    proto = model("", "y = Neg(w)")
    graph = proto.graph.SerializeToString() + field(5, tensor)
    proto.ClearField("graph")
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString() + field(7, graph))
    assert output_of(tmp_path / "m.onnx").tolist() == [-1, -2, -3, -4, -5, -6]


def test_raw_data_must_fill_its_shape(refusal):
    proto = model(X, "y = Add(x, w)")
    proto.graph.initializer.append(onnx.TensorProto(name="w", data_type=1, dims=[2], raw_data=bytes(7)))
    assert "tensor 'w': it holds 7 bytes, where its shape needs 8" in refusal(proto)


def test_external_data_is_read_where_it_decides_a_shape(tmp_path):
    path = external(tmp_path, "n = Shape<end=1>(x); s = Concat<axis=0>([2], n); y = Reshape(x, s)")
    assert shapes(path)["values"]["y"]["shape"] == [2, "N"]


@pytest.mark.parametrize("location", ["../weights", "a/../../weights", "/weights"])
def test_external_data_may_not_lie_outside_the_folder(tmp_path, location):
    assert "outside the model's folder" in dimfuse("shapes", external(tmp_path, location=location), status=2)


def test_a_link_leads_to_external_data_only_beside_the_linked_model(tmp_path):
    store, view = tmp_path / "store", tmp_path / "view"
    store.mkdir()
    view.mkdir()
    path = external(store)
    (view / "weights").symlink_to(store / "weights")
    (view / "linked.onnx").symlink_to(path)
    (view / "copied.onnx").write_bytes(path.read_bytes())
    assert output_of(view / "linked.onnx", x=np.float32([[1, 1]])).tolist() == [[1.5, 2.5]]
    assert "outside the model's folder" in run_refusal(view / "copied.onnx")


# ---- Writing a model back


def test_a_nameless_input_dim_is_written_with_its_symbol(tmp_path):
    dimfuse("shapes", saved(tmp_path, declared(None, "batch size", 3)), "-o", tmp_path / "out.onnx")
    sizes = onnx.load(tmp_path / "out.onnx").graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in sizes] == ["x_dim0", "batch size", 3]


def test_an_annotated_model_gains_shapes_and_loses_nothing(tmp_path):
    original = onnx.load(ROOT / "data" / "encoder.onnx")
    original.doc_string, original.graph.node[0].doc_string, original.graph.output[0].doc_string = "a", "b", "c"
    helper.set_model_props(original, {"key": "value"})
    path = saved(tmp_path, original)
    values = shapes(path, "-o", tmp_path / "out.onnx")["values"]
    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    notes = {info.name: info.type.tensor_type.shape.dim for info in [*written.graph.value_info, *written.graph.output]}
    for name in (name for node in written.graph.node for name in node.output):
        assert [dim.dim_param or dim.dim_value for dim in notes[name]] == values[name]["shape"]
    written.graph.ClearField("value_info")
    assert written == original


def test_only_a_model_can_be_written_back(tmp_path):
    assert "ONNX" in dimfuse("shapes", ROOT / "data" / "softmax.df", "-o", tmp_path / "out.onnx", status=2)
    assert not list(tmp_path.iterdir())


def test_a_name_stays_a_name(tmp_path):
    name = 'a"b\\\n\x1b[2J*/ \u5c42'
    proto = declared(name)
    proto.graph.node[0].output[0] = proto.graph.output[0].name = name
    path = saved(tmp_path, proto)
    assert shapes(path)["values"][name]["shape"][0].isidentifier()
    assert "\x1b" not in dimfuse("shapes", path) and json.dumps(name, ensure_ascii=False) in dimfuse("shapes", path)


# ---- Files that are wrong


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        ((ROOT / "data" / "encoder.onnx").read_bytes()[:999], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b'<\n   ir_version: 8,\n   opset_import: ["" : 17]\n>', "model as text"),
        (b"ir_version: 8\ngraph {\n}", "model as text"),
        (b'{\n  "ir_version": "8"\n}', "model as text"),
        (b"\xff" * 40, "not an ONNX model"),
        (b"\x08\x07", "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    message = dimfuse("shapes", tmp_path / "m.onnx", status=2)
    assert cause in message.split("m.onnx: ")[1]


@pytest.mark.parametrize(("name", "words"), [("encoder.onnx", b"seq <= 128"), ("softmax.df", b"f32[B, S]")])
def test_a_graph_may_come_through_a_pipe(name, words):
    content = (ROOT / "data" / name).read_bytes()
    done = subprocess.run([COMMAND, "shapes", "/dev/stdin"], input=content, capture_output=True, check=True)
    assert words in done.stdout


def test_a_checkpoint_is_recognised_under_any_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02")
    assert "PyTorch checkpoint" in dimfuse("shapes", tmp_path / "model.pt", status=2)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y); y = Neg(a)", "cycle"),
        ("y = Add(x, ghost)", "node 'y': 'ghost' is undefined"),
        ("y = Neg(x); y = Abs(x)", "'y' is defined twice"),
        ("y = Add(x)", "Add takes at least 2 inputs"),
        ("y, y1 = Neg(x)", "Neg has no output 1"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range for rank 2"),
        ("y = Softmax<axis=1.>(x)", "'axis' should be an integer"),
        ("y = ReduceSum(x, [0, -2])", "axis 0 is listed twice"),
        ('y = Pad<mode="mirror">(x, [1, 1, 1, 1])', "one of: constant reflect edge wrap"),
        ("y = Reshape(x, [1., 2.])", "not an integer"),
        ("y = Add([1., 2.], [1., 2., 3.])", "node 'y': cannot broadcast [2] with [3]"),
        ('y = Einsum<equation="abc->a">(x)', "equation"),
        (f'y = Einsum<equation="ab{" " * 5000}">(x)', "longer than 4096"),
        ("y = Conv(x, x)", "the weight has rank 2, where Conv takes at least 3"),
        ("y = Constant()", "Constant has no value"),
        ("y = Elu(1)", "Elu takes reals, not i64"),
        ("y = Gemm(x, 1.)", "B has rank 0, where Gemm takes 2"),
        ("y = Slice(x, [0], [1, 1])", "differ in number"),
        ("y = Transpose<perm=[0]>(x)", "'perm' has 1 axes, for rank 2"),
        ("y = GatherND(x, [0, 0, 0])", "do not fit data of rank 2"),
        ("y = Resize(x, , [2.])", "a scale or a size for each of 2 axes"),
        ("h = Unsqueeze(x, [0]); y = MaxPool(h)", "needs the attribute 'kernel_shape'"),
        ("h = Unsqueeze(x, [0]); y = Conv<strides=[0]>(h, h)", "'strides' should have 1 numbers, each at least 1"),
        (f"y = Unsqueeze(x, {list(range(15))})", "rank 17, past the limit of 16"),
        (f"y = Expand(x, {[1] * 17})", "rank of 17 is past the limit of 16"),
        ("y = If()", "If takes one input"),
        ("y, y1 = If<then_branch = a () => (x) {}>(1)", "it has 2 outputs, and its then_branch has 1"),
        ("y = Constant<value=float[4294967296, 4294967296] {}>()", "its size overflows"),
        ("y = Constant<value=float[3] {1., 2.}>()", "holds 2 elements, where its shape needs 3"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_graph_gets_a_message_with_the_cause(refusal, body, cause):
    assert cause in refusal(model(X, body))


@pytest.mark.parametrize(("opset", "cause"), [(6, "opset 6 is too old"), (99, "opset 99 is too new")])
def test_an_opset_out_of_range_is_refused(refusal, opset, cause):
    assert cause in refusal(model(X, "y = Relu(x)", opset))
