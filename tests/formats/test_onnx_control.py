"""Branches, loops, sequences and optionals: what is written out and runs, and the shapes of what is the host's."""

import pytest
from onnx import helper
from onnx_models import dimfuse, model, saved, shapes
from op_cases import Case, X, expect_right_numbers, expect_true_shapes, name_of

FIXED = "float[3,A,B] x, float[A,B] s"
ADD_UP = "body = b (float[?,?] t, float[?,?] e) => (float[?,?] n, float[?,?] o) { n = Add(t, e) o = Neg(n) }"


def looped(nodes, carried="float[?,?,?]", collected=""):
    """The body takes the pass `i` and the value `v`, and gives `w`, and `o` if it collects one."""
    outputs = f"bool d, {carried} w" + (f", {collected} o" if collected else "")
    condition = "" if nodes.startswith("d =") else "d = Identity(c)"
    return f"Loop<body = b (int64 i, bool c, {carried} v) => ({outputs}) {{ {condition} {nodes} }}>"


def branched(then, otherwise):
    return f"If<then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}>"


COMPOSED = [
    Case(FIXED, f"y, y1 = Scan<num_scan_inputs=1, {ADD_UP}>(s, x); y2, y3 = Scan<num_scan_inputs=1,"
                f"scan_input_directions=[1], scan_output_axes=[-1], scan_output_directions=[1], {ADD_UP}>(s, x)"),
    Case(X, f"y, y1 = {looped('f = Cast<to=1>(i) w = Add(v, f) o = Mul(w, x)', collected='float[?,?,?]')}(4, , x);"
            f"t = Cast<to=9>(1); y2 = {looped('w = Concat<axis=1>(v, x)')}(2, t, x)"),
    Case(X, "n = Neg(x); r = Relu(x); s = SequenceConstruct(x, n); t = SequenceInsert(s, r, 1);"
            "u = SequenceErase(t, 0);"
            "y = SequenceAt(u, -1); y1 = SequenceLength(t); y2 = ConcatFromSequence<axis=1>(t); e = SequenceEmpty();"
            "f = SequenceInsert(e, x); g = SequenceErase(t); y3 = ConcatFromSequence<axis=-1, new_axis=1>(g);"
            "y4 = SequenceAt(f, 0); m = SequenceMap<body = b (float[?,?,?] i, float[?,?,?] j) => (float[?,?,?] o)"
            "{ o = Mul(i, j) }>(t, x); y5 = ConcatFromSequence<axis=0>(m)"),
    Case("float[A,B,7] x", "s = SplitToSequence<axis=2>(x, 3); y = SequenceAt(s, 2);"
                           "t = SplitToSequence<axis=-1>(x, [2, 5]);"
                           "y1 = SequenceAt(t, 1); u = SplitToSequence<axis=1, keepdims=0>(x); y2 = SequenceAt(u, -1);"
                           "y3 = ConcatFromSequence<axis=0, new_axis=1>(u); v = SplitToSequence<axis=1>(x, 2);"
                           "y4 = SequenceAt(v, 0); y5 = SequenceLength(v); y6 = ConcatFromSequence<axis=1>(v)"),
    Case(X, "o = Optional(x); y = OptionalGetElement(o); y1 = OptionalHasElement(o); y2 = OptionalHasElement()", 18),
]  # fmt: skip

GROWS = "n = Shape<end=1>(x); m = Squeeze(n); e = SequenceEmpty();"
OPAQUE = [
    Case(X + ", bool c", f"y = {branched('a = Neg(x)', 'b = Concat<axis=1>(x, x)')}(c)"),
    Case(X, f"s = Shape<end=1>(x); c = Greater(s, [1]); y = {branched('a = Tile(x, [1, 2, 3])', 'b = Neg(x)')}(c);"
            f"y1 = {branched('a = Neg(x)', 'k = Squeeze(x, [0]) b = Unsqueeze(k, [0])')}(c)"),
    Case(X, "n = Size(x);"
            f"y, y1 = {looped('w = Tanh(v) o = ReduceSum<keepdims=0>(v, [1])', collected='float[?,?]')}(n, , x)"),
    Case(X, "t = Cast<to=9>(1);"
            f"y, y1 = {looped('d = Less(i, 2) w = Concat<axis=2>(v, v) o = Neg(i)', collected='int64')}(9, t, x)"),
    Case("float[C,A,B] x, float[A,B] s", f"y, y1 = Scan<num_scan_inputs=1, scan_output_axes=[1], {ADD_UP}>(s, x)"),
    Case("float[2,C,A,B] x, float[2,A,B] s", f"y, y1 = Scan<num_scan_inputs=1, {ADD_UP}>(, s, x)", 8),
    Case(X, GROWS + f"l = {looped('r = Gather(x, i) w = SequenceInsert(v, r)', 'seq(float[?,?])')}(m, , e);"
                    "y = ConcatFromSequence<axis=0, new_axis=1>(l); y1 = SequenceAt(l, 0)"),
    Case(X, "s = SplitToSequence<keepdims=0>(x); m = SequenceMap<body = b (float[?,?] i) => (float[?,?] o)"
            "{ o = Transpose(i) }>(s); y = ConcatFromSequence<axis=1>(m)"),
]  # fmt: skip


@pytest.mark.parametrize("case", COMPOSED, ids=name_of)
def test_what_is_known_is_written_out(case, tmp_path):
    expect_right_numbers(case, tmp_path)


@pytest.mark.parametrize("case", OPAQUE, ids=name_of)
def test_shapes_flow_through_what_is_not(case, tmp_path):
    expect_true_shapes(case, tmp_path)


def shapes_of(folder, case):
    report = shapes(saved(folder, case.model()))
    return [report["values"][name]["shape"] for name in report["outputs"]], report["constraints"]


def test_a_size_is_kept_where_it_is_the_same_and_else_has_bounds(tmp_path):
    assert shapes_of(tmp_path, OPAQUE[0]) == ([["A", "If", "C"]], ["If <= 2*B", "If >= B"])
    assert shapes_of(tmp_path, OPAQUE[1])[0][1] == ["A", "B", "C"]
    assert shapes_of(tmp_path, OPAQUE[2])[0] == [["A", "B", "C"], ["A*B*C", "A", "C"]]
    assert shapes_of(tmp_path, OPAQUE[3]) == ([["A", "B", "Loop_2"], ["Loop"]], ["Loop <= 9"])
    assert shapes_of(tmp_path, OPAQUE[6])[0][1] == ["B", "C"]
    assert shapes_of(tmp_path, OPAQUE[7])[0] == [["C", "A*B"]]


def test_what_one_branch_requires_is_no_constraint(tmp_path):
    case = Case(X + ", bool c", f"y = {branched('a = Add(x, [1., 2.])', 'b = Add([1., 2.], [1., 2., 3.])')}(c)")
    assert shapes_of(tmp_path, case) == ([["A", "B", 2]], [])


def test_an_optional_that_one_branch_leaves_empty_has_the_others_shape(tmp_path):
    either = branched("a = Optional(x)", "b = Optional()")
    path = saved(
        tmp_path, model(X + ", bool c", f"o = {either}(c); y = OptionalGetElement(o); y1 = OptionalHasElement(o)")
    )
    assert shapes(path)["values"]["y"]["shape"] == ["A", "B", "C"]
    assert "may or may not be empty" in dimfuse("fuse", path)


def test_an_input_may_be_a_sequence_or_an_optional(tmp_path):
    proto = model("", "y = SequenceAt(s, 0); y1 = OptionalGetElement(o)")
    tensor = helper.make_tensor_type_proto(1, ["N", 3, None])
    proto.graph.input.append(helper.make_value_info("s", helper.make_sequence_type_proto(tensor)))
    proto.graph.input.append(helper.make_value_info("o", helper.make_optional_type_proto(tensor)))
    values = shapes(saved(tmp_path, proto), "-o", tmp_path / "out.onnx")["values"]
    assert (values["y"]["shape"][:2], values["y1"]["shape"][:2], len(values["s"]["shape"])) == (["N", 3], ["N", 3], 1)
    assert shapes(tmp_path / "out.onnx")["values"]["y"] == values["y"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"y = {looped('w = Neg(v)')}(3, , x, x)", "do not pair up"),
        (f"y, y1 = {looped('w = Neg(v)')}(3, , x)", "its body has 2"),
        (f"y = {looped('w = Neg(ghost)')}(3, , x)", "'ghost' is undefined"),
        (f"y, y1 = Scan<num_scan_inputs=1, scan_input_axes=[3], {ADD_UP}>(x, x)", "axis 3 is out of range"),
        (f"r = ReduceSum(x); d = IsNaN(r); y = {branched('a = MatMul(x, 1.)', 'b = MatMul(x, 1.)')}(d)",
         "neither of its branches"),
        ("s = SequenceConstruct(x); y = SequenceAt(s, 1)", "past the sequence"),
        ("s = SequenceEmpty(); y = SequenceErase(s)", "the sequence is empty"),
    ],
    ids=lambda text: text[-30:],
)  # fmt: skip
def test_a_malformed_one_gets_a_message(tmp_path, body, cause):
    assert cause in dimfuse("shapes", saved(tmp_path, model(X, body)), status=2)


def test_loops_within_loops_cannot_expand_without_end(tmp_path):
    nodes = "w = Neg(v)"
    for _ in range(8):
        nodes = f"w = {looped(nodes)}(60, , v)"
    assert "expand" in dimfuse("shapes", saved(tmp_path, model(X, f"y = {looped(nodes)}(60, , x)")), status=2)
