"""The plug-in within the stock wheel, on the emulator. ONNX Runtime's own CPU provider gives the expected values."""

import ctypes
import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dimfuse.onnxruntime
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

ENCODER = Path(__file__).parents[2] / "data/encoder.onnx"
NVIDIA = 0x10DE
emulator = ctypes.CDLL("libcuda.so.1")

# An op that dimfuse does not know.
THEIRS = "ai.onnx.ml.Binarizer <threshold = 0.5>"


def model(inputs, outputs, body, opset=21, **constants):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 1, "com.microsoft": 1]>'
    made = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body.replace(';', ' ')} }}")
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return made.SerializeToString()


def reals(*shape):
    return np.random.default_rng(sum(shape)).random(shape, np.float32)


def quiet():
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return options


def assert_right(session, source, feeds):
    expected = onnxruntime.InferenceSession(source, quiet()).run(None, feeds)
    for got, wanted in zip(session.run(None, feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


@pytest.fixture
def placed(tmp_path, capfd):
    """Holds a model's results against the CPU's. Gives how many groups ran, and the ops that were left."""

    def run(source, *runs, replanned=0):
        options = quiet()
        options.log_severity_level = 1
        options.enable_profiling, options.profile_file_prefix = True, f"{tmp_path}/profile"
        session = dimfuse.onnxruntime.session(source, options)
        for feeds in runs:
            assert_right(session, source, feeds)
        assert capfd.readouterr().err.count("planned again") == replanned
        events = json.loads(Path(session.end_profiling()).read_text())
        nodes = {event["name"]: event["args"] for event in events if "provider" in event.get("args", {})}.values()
        ours = [node for node in nodes if node["provider"] == dimfuse.onnxruntime.NAME]
        return len(ours), sorted(n["op_name"] for n in nodes if n not in ours and "Memcpy" not in n["op_name"])

    return run


def sentences(batch, length):
    return {"x": reals(batch, length, 16), "mask": reals(batch, length) < 0.9}


SOFTMAX = model("float[B, S] x", "float[B, S] y", "e = Exp(x); y = Softmax(e)")
LOOK_UP = model("int64[N] i", "float[N, 8] y", "y = Gather(table, i)", table=reals(64, 8))

# ---- What is claimed


def test_a_whole_model_is_one_group_at_every_size(placed):
    assert dimfuse.onnxruntime.session(ENCODER).get_providers()[0] == "DimfuseExecutionProvider"
    assert placed(ENCODER, sentences(2, 8), sentences(1, 4)) == (1, [])


def test_a_node_that_is_left_splits_the_graph_with_no_cycle(placed):
    body = f"a = Sin(x); b = {THEIRS}(a); c = Add(a, b); d = {THEIRS}(x); e = Cos(x); f = Mul(d, e); y = Sub(c, f)"
    source = model("float[B, S] x", "float[B, S] y", body)
    assert placed(source, {"x": reals(3, 8)}, {"x": reals(0, 8)}) == (2, ["Binarizer"] * 2)


def test_sizes_stay_symbolic_across_a_node_that_is_left(placed):
    body = f"""e = Exp(x); s = Shape(e); flat = Reshape(e, rest); t = {THEIRS}(flat); back = Reshape(t, s);
               more = Sub(s, five); pads = Concat <axis = 0> (none, more); y = Pad(back, pads); z = Identity(more)"""
    source = model("float[B, S] x", "float[?, ?] y, int64[2] z", body, rest=[-1], five=[0, 5], none=[0, 0])
    runs = [{"x": reals(*shape)} for shape in [(2, 8), (3, 4), (4, 12)]]
    assert placed(source, *runs) == (2, ["Binarizer"])


def test_a_size_that_may_be_negative_passes_between_groups(placed):
    body = f"""s = Shape(x); more = Sub(s, five); pads = Concat <axis = 0> (none, more); wide = Pad(x, pads);
               t = {THEIRS}(wide); y = Pad(t, pads)"""
    source = model("float[B, S] x", "float[?, ?] y", body, five=[0, 5], none=[0, 0])
    assert placed(source, {"x": reals(2, 8)}, {"x": reals(2, 4)}) == (2, ["Binarizer"])


def test_what_is_made_of_sizes_goes_with_its_user(placed):
    body = f"s = Shape(x); zeros = ConstantOfShape(s); t = {THEIRS}(x); y = Max(t, zeros)"
    source = model("float[B, 8] x", "float[B, 8] y", body)
    assert placed(source, {"x": reals(3, 8)}) == (1, ["Binarizer"])


def test_a_size_that_data_decides_is_claimed_and_passes_between_groups(placed):
    body = f"""big = Greater(x, half); at = NonZero(big); kept = Gather(x, at); s = Shape(kept);
               t = {THEIRS}(kept); flat = Reshape(t, rest); y = Expand(flat, s)"""
    source = model("float[N] x", "float[?, ?] y", body, half=np.float32(0.4), rest=[-1])
    runs = [{"x": x} for x in (np.float32([1, 0, 0.45, 0]), np.float32([1, 1, 1, 1]), np.zeros(4, np.float32))]
    assert placed(source, *runs) == (2, ["Binarizer"])


def test_random_numbers_differ_from_run_to_run():
    source = model("float[N] x", "float[N] y", "r = RandomUniformLike(x); y = Add(x, r)")
    session = dimfuse.onnxruntime.session(source, quiet())
    first, second = (session.run(None, {"x": reals(8)})[0] for _ in range(2))
    assert (first != second).any()


def test_strings_and_sequences_stay_with_the_runtime(placed):
    body = """same = Identity(words); n = Cast <to = 1> (same); a = Add(n, x); both = SequenceConstruct(a, x);
              joined = ConcatFromSequence <axis = 0> (both); y = Neg(joined)"""
    source = model("string[N] words, float[N] x", "float[?] y, float[?] joined", body)
    feeds = {"words": np.array(["1.5", "2"], object), "x": reals(2)}
    assert placed(source, feeds) == (2, ["Cast", "ConcatFromSequence", "SequenceConstruct"])


def test_a_node_that_the_importer_refuses_stays_with_the_runtime(placed):
    body = "a = Neg(x); b = Reshape(a, deep); c = Reshape(b, flat); t = Add(b, b); y = ReduceSum <keepdims = 0> (t)"
    source = model("float[N] x", "float y, float[?] c", body, deep=[-1] + [1] * 17, flat=[-1])
    groups, left = placed(source, {"x": reals(8)})
    assert groups >= 1 and "Reshape" in left and "Neg" not in left


def test_an_if_that_sizes_decide_is_claimed_with_its_branches(placed):
    branches = """then_branch = t () => (float[?] a) { a = Squeeze(e, one) },
                  else_branch = e () => (float[?] b) { b = ReduceMax <keepdims = 0> (e, one) }"""
    body = f"e = Exp(x); s = Shape(e); n = Gather(s, first); c = GreaterOrEqual(n, first); y = If(c) <{branches}>"
    source = model("float[B, 1] x", "float[?] y", body, one=[1], first=0)
    assert placed(source, {"x": reals(4, 1)}) == (1, [])


def test_the_body_of_a_loop_is_claimed(placed):
    steps = "; ".join(f"v{i + 1} = {'Mul' if i % 2 else 'Add'}(v{i}, w)" for i in range(8))
    loop = (
        f"body = b (int64 i, bool go, float[B, 300] v0) => (bool more, float[B, 300] v8) {{ more = Not(stop) {steps} }}"
    )
    source = model(
        "float[B, 300] x, int64 n, bool stop",
        "float[B, 300] y",
        f"y = Loop(n, yes, x) <{loop}>",
        w=reals(300),
        yes=True,
    )
    groups, left = placed(source, {"x": reals(2, 300), "n": np.array(3), "stop": np.array(False)})
    assert groups >= 1 and left == ["Loop"]


def test_both_branches_of_an_if_that_data_decides_are_claimed_and_so_is_the_rest(placed):
    def branch(name, op):
        steps = " ".join(f"{name}{i + 1} = {op}({name}{i}, w)" for i in range(8))
        return f"{name}_branch = {name} () => (float[B, 300] {name}8) {{ {name}0 = Neg(e) {steps} }}"

    body = f"e = Exp(x); chosen = If(c) <{branch('then', 'Add')}, {branch('else', 'Mul')}>; y = Sin(chosen)"
    source = model("float[B, 300] x, bool c", "float[B, 300] y", body, w=reals(300))
    groups, left = placed(source, *({"x": reals(2, 300), "c": np.array(c)} for c in (True, False)))
    assert (groups, left) == (4, ["If"])


def test_an_initializer_that_is_an_input_can_be_overridden(placed):
    source = model("float[8] x, float[8] w", "float[8] y", "y = Add(x, w)", w=reals(8))
    assert placed(source, {"x": reals(8)}, {"x": reals(8), "w": 2 * reals(8)}) == (1, [])


def test_external_weights_are_read(placed, tmp_path):
    onnx.save(onnx.load_from_string(LOOK_UP), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert placed(tmp_path / "m.onnx", {"i": np.array([3, -1])}) == (1, [])


# ---- Inputs that are not as the file says


def test_sizes_that_share_a_name_may_differ_as_they_may_in_the_runtime(placed):
    source = model("float[N] a, float[N] b", "float[?] y", "y = Concat <axis = 0> (a, b)")
    runs = [{"a": reals(m), "b": reals(n)} for m, n in [(4, 4), (4, 8), (8, 4)]]
    assert placed(source, *runs, replanned=1) == (1, [])


def test_a_wrong_note_on_a_value_gives_no_wrong_result(placed):
    body = """u = com.microsoft.Pad(x, pads);
              s = Shape(u); y = Concat <axis = 0> (u, x); z = Mul(s, s)"""
    proto = onnx.load_from_string(model("float[N] x, int64[2] pads", "float[?] y, int64[1] z", body))
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, ["N"]))
    runs = [{"x": reals(n), "pads": np.int64([0, n])} for n in (4, 8)]
    assert placed(proto.SerializeToString(), *runs, replanned=1)[0] == 1


def test_sizes_that_break_what_the_importer_assumed_get_plans_of_their_own(placed):
    source = model(
        "float[1, N] x, float[?] shaper",
        "float[?, ?] y",
        "s = Shape(shaper); t = Concat <axis = 0> (s, rest); y = Reshape(x, t)",
        rest=[-1],
    )
    copying = [{"x": reals(1, 4 * n), "shaper": reals(0)} for n in [1, 2, 3, 4, 5, 5, 1]]  # a 0 copies the size
    assert placed(source, {"x": reals(1, 8), "shaper": reals(2)}, *copying) == (1, [])  # the library does it


# ---- Failures


def test_sizes_that_do_not_fit_give_a_status_that_names_the_node():
    source = model("float[N] a, float[M] b", "float[?] y", "[sum] y = Add(a, b)")
    session = dimfuse.onnxruntime.session(source, quiet())
    with pytest.raises(InvalidArgument, match=r"dimfuse: node '#0 sum': cannot broadcast \[4\] with \[3\]"):
        session.run(None, {"a": reals(4), "b": reals(3)})
    assert_right(session, source, {"a": reals(4), "b": reals(4)})


def test_an_index_out_of_range_fails_that_run_alone():
    session = dimfuse.onnxruntime.session(LOOK_UP, quiet())
    with pytest.raises(InvalidArgument, match="index is out of range"):
        session.run(None, {"i": np.array([3, 64])})
    assert_right(session, LOOK_UP, {"i": np.array([3, 63])})


def test_whichever_call_of_the_driver_fails_gives_a_status_and_leaks_nothing():
    feeds = {"i": np.array([3, 5])}
    assert_right(dimfuse.onnxruntime.session(LOOK_UP, quiet()), LOOK_UP, feeds)
    gc.collect()
    live, failures = emulator.emulator_live_objects(), 0
    for nth in range(1, 1000):
        emulator.emulator_fail(None, nth)
        try:
            assert_right(dimfuse.onnxruntime.session(LOOK_UP, quiet()), LOOK_UP, feeds)
        except (Fail, RuntimeError) as error:
            assert "dimfuse: " in str(error)
            failures += 1
        came = emulator.emulator_failed() & 1
        emulator.emulator_fail(None, 0)
        assert emulator.emulator_live_objects() == live, nth
        if not came:
            break
    assert failures > 5


def test_options_are_checked_and_can_serve_again():
    options = quiet()
    for _ in range(2):
        assert_right(dimfuse.onnxruntime.session(SOFTMAX, options), SOFTMAX, {"x": reals(3, 8)})
    with pytest.raises(dimfuse.ArgumentError, match="make new ones"):
        dimfuse.onnxruntime.session(SOFTMAX, options, allow_tf32=True)
    with pytest.raises(dimfuse.ArgumentError, match="no GPU 7"):
        dimfuse.onnxruntime.session(SOFTMAX, gpu=7)
    options = quiet()
    options.add_provider_for_devices(dimfuse.onnxruntime.devices()[:1], {"tf32": "1"})
    with pytest.raises(Exception, match="no option 'tf32'"):
        onnxruntime.InferenceSession(SOFTMAX, options, enable_fallback=0)


def test_with_no_gpu_it_says_so_and_claims_nothing(tmp_path):
    (tmp_path / "m.onnx").write_bytes(SOFTMAX)
    script = "import dimfuse.onnxruntime as d; print(d.session('m.onnx').run(None, {'x': [[0.0, 0.0]]})[0])"
    env = os.environ | {"EMULATED_GPUS": ""}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[[0.5 0.5]]\n")
    assert "no node is claimed" in done.stderr and "no GPU" in done.stderr


def test_without_cudnn_convolutions_stay_with_the_runtime(build, tmp_path):
    body = "a = Neg(x); b = Conv(a, w); c = Conv(b, w); y = Neg(c)"
    (tmp_path / "m.onnx").write_bytes(model("float[1, 1, N] x", "float[1, 1, N] y", body, w=np.float32([[[3]]])))
    script = "import dimfuse.onnxruntime as d; print(d.session('m.onnx').run(None, {'x': [[[2.0]]]})[0])"
    for name in ("cuda.so.1", "nvrtc.so.13", "cublas.so.13", "cudnn.so.9"):  # and not the parts of cuDNN
        (tmp_path / f"lib{name}").symlink_to(build / f"tests/emulator/lib{name}")
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[[[18.]]]\n")
    assert done.stderr.count("each Conv stays with ONNX Runtime") == 1


# ---- Memory, streams and threads


def on_gpu(array, ordinal=0):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array, "gpu", ordinal, NVIDIA)


@pytest.mark.parametrize("ordinal", [0, 1])
def test_bound_tensors_stay_on_the_gpu_and_a_warm_run_allocates_nothing(ordinal):
    session = dimfuse.onnxruntime.session(SOFTMAX, quiet(), gpu=ordinal)
    x, y = on_gpu(reals(3, 8), ordinal), on_gpu(np.zeros((3, 8), np.float32), ordinal)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    watched = [b"cuMemAlloc_v2", b"cuMemcpyHtoDAsync_v2", b"cuMemcpyDtoHAsync_v2"]
    before, kernels = [emulator.emulator_calls(name) for name in watched], emulator.emulator_kernels_run()
    session.run_with_iobinding(binding)
    assert [emulator.emulator_calls(name) for name in watched] == before
    assert emulator.emulator_kernels_run() == kernels + 1
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], session.run(None, {"x": reals(3, 8)})[0])


def test_an_input_on_another_gpu_is_copied():
    session = dimfuse.onnxruntime.session(SOFTMAX, quiet())
    assert_right(session, SOFTMAX, {"x": reals(3, 8)})
    got = session.run(None, {"x": on_gpu(reals(3, 8), 1)})
    np.testing.assert_array_equal(got[0], session.run(None, {"x": reals(3, 8)})[0])


def test_a_tensor_may_outlive_its_session_and_the_process_ends_cleanly(tmp_path):
    (tmp_path / "m.onnx").write_bytes(SOFTMAX)
    script = """if True:
        import dimfuse.onnxruntime as d, numpy, onnxruntime
        s = d.session('m.onnx')
        x = onnxruntime.OrtValue.ortvalue_from_numpy(numpy.zeros((3, 8), 'f'), 'gpu', 0, 0x10de)
        s.run(None, {'x': x})
        del s
        kept = d.session('m.onnx')"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_threads_share_a_session():
    source = model("float[B, S] x", "float[B, S] y", f"a = Sin(x); b = {THEIRS}(a); y = Add(a, b)")
    session = dimfuse.onnxruntime.session(source, quiet())

    def work(rows):
        x = reals(rows, 8)
        for _ in range(50):
            np.testing.assert_allclose(session.run(None, {"x": x})[0], np.sin(x) + (np.sin(x) > 0.5), rtol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(2, 10)))
