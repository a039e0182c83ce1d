"""Preparing ranges, and saving and loading models, on the emulator."""

import copy
import subprocess
import sys

import dimfuse
import numpy as np
import pytest

SQUARE = "input x: i32[B, H]; y = x * x; output y"


@pytest.fixture
def model(onnx_model, tmp_path):
    """Its weights are in a file each. `by` and `plus` have defaults."""
    onnx = pytest.importorskip("onnx")
    proto = onnx_model("""g (float[N, 80] x, float by, float plus) => (float[N, 80] y)
        <float by = {2}, float plus = {1}> { a = Mul(x, w) b = Sub(a, v) c = Div(b, by) y = Add(c, plus) }""")
    for name, scale in (("w", 2), ("v", 4)):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(80, dtype="f") * scale, name))
    (tmp_path / "source").mkdir()
    path = tmp_path / "source/m.onnx"
    onnx.save(proto, path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=100)
    return path


def test_a_model_is_saved_with_its_data_and_how_it_was_read(model, tmp_path):
    graph = dimfuse.load(model, assume="N >= 2", inputs="by")
    graph.assume("N <= 9")
    graph.save(tmp_path / "m.dfx", {"N": range(2, 10)}, arch=90)
    for file in model.parent.iterdir():
        file.unlink()
    dimfuse.load(tmp_path / "m.dfx").save(tmp_path / "m.dfx")
    loaded, x = dimfuse.load(tmp_path / "m.dfx"), np.ones((3, 80), "f")
    for each in (loaded, copy.deepcopy(loaded)):
        assert each.prove("N >= 2 and N <= 9")
        assert (each.plan().compile("cpu")(x, np.array(-2, "f")) == np.arange(80) + 1).all()

    np.savez(tmp_path / "in.npz", x=x, by=np.array(-1, "f"), plus=np.array(5, "f"))
    files = ["--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"]
    subprocess.run([sys.executable, "-m", "dimfuse", "run", tmp_path / "m.dfx", *files], check=True)
    assert (np.load(tmp_path / "out.npz")["y"] == 2 * np.arange(80) + 5).all()


def test_a_save_that_fails_leaves_the_file_as_it_was(tmp_path):
    (path := tmp_path / "m.dfx").write_text("as it was")
    graph = dimfuse.parse(SQUARE)
    for dims, arch in (({"Q": 1}, ()), ({"H": range(0)}, ()), ({"H": range(1, 9, 2)}, ()), ({}, 0)):
        with pytest.raises(dimfuse.ArgumentError):
            graph.save(path, dims, arch)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "as it was"
    with pytest.raises(dimfuse.FormatError, match="not a saved model"):
        dimfuse.load(path)


def test_a_model_whose_data_decides_its_plan_is_refused(onnx_model, tmp_path):
    graph = dimfuse.load(
        onnx_model("""g (float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) },
                   else_branch = e () => (float[N] b) { b = Abs(x) }> }""")
    )
    with pytest.raises(dimfuse.UnsupportedError, match="pin the input"):
        graph.save(tmp_path / "m.dfx")
    with pytest.raises(dimfuse.UnsupportedError, match="data decides"):
        graph.plan().compile("cuda").prepare_range(N=4)


def test_preparing_counts_its_kernels_on_a_terminal(terminal):
    program = f"import dimfuse; dimfuse.parse({SQUARE!r}).plan().compile().prepare_range(B=1, H=range(4, 6))"
    subprocess.run([sys.executable, "-c", program], stderr=terminal.descriptor, check=True)
    assert b"compiling kernels: 0 of 2" in terminal.shown()
    with pytest.raises(dimfuse.ShapeError, match="B needs a value"):
        dimfuse.parse(SQUARE).plan().compile("cuda").prepare_range(H=4)
