"""The frame, `run`, `bench` and `doctor`, where all goes well."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).resolve().parents[2] / "data"
SOFTMAX = "input x: f32[B, H]; y = softmax(x); output y"


def graph(text):
    Path("graph.df").write_text(text)
    return "graph.df"


@pytest.mark.parametrize("name", ["prove", "shapes", "fuse", "run", "bench", "doctor"])
def test_each_command_is_listed_and_has_help_that_fits_a_terminal(command, name):
    assert f"\n  {name} " in command("--help")
    text = command(name, "--help")
    assert text.startswith(f"usage: dimfuse {name}")
    assert command("help", name) == text
    assert max(map(len, text.splitlines())) <= 100


def test_outputs_are_kept_when_the_reader_of_the_report_leaves_early(command):
    reader, writer = os.pipe()
    os.close(reader)
    command("run", graph(SOFTMAX), "--device", "cpu", "--outputs", "y.npy", stdout=writer)
    os.close(writer)
    assert sorted(os.listdir()) == ["graph.df", "y.npy"]


def test_a_claim_may_start_with_a_minus_sign(command):
    assert command("prove", "-a <= 0") == command("prove", "--", "-a <= 0") == "always\n"


@pytest.mark.parametrize("device", ["cpu", "cuda", "cuda:2", "auto"])
def test_run_gives_what_numpy_gives(command, device):
    x = np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32)
    np.savez("in.npz", x=x)
    report = command("run", graph(SOFTMAX), "--inputs", "in.npz", "--outputs", "out.npz", "--device", device, "--check")
    np.testing.assert_allclose(np.load("out.npz")["y"], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert {"cpu": "reference evaluator", "cuda:2": "sm_75"}.get(device, "sm_90") in report


def test_auto_takes_the_cpu_where_there_is_no_gpu_and_says_so(command):
    assert "no GPU was found" in command("run", graph(SOFTMAX), EMULATED_GPUS="")


@pytest.mark.parametrize("path", sorted(DATA.glob("*.df")) + sorted(DATA.glob("*.onnx")), ids=lambda path: path.name)
def test_each_example_passes_its_check(command, path):
    symbols = set(re.findall(r"(?:B|N|S|W)", command("shapes", path)))
    dims = ["--dims", ",".join(f"{symbol}=6" for symbol in sorted(symbols))]
    assert "agrees" in command("run", path, "--check", *dims)


def test_check_says_no_and_where(command):
    """Fast math makes the emulated kernel take x != x for false."""
    np.save("x.npy", np.array([1, 2, np.nan], np.float32))
    arguments = ["run", graph("input x: f32[N]; y = x != x; output y"), "--inputs", "x.npy", "--check"]
    report = command(*arguments, status=1, EMULATED_FLAGS="-ffinite-math-only")
    assert "differs in 1 of 3 elements: at [2] it is false, and should be true" in report


def test_random_inputs_follow_the_seed_and_the_sizes(command):
    graph("input x: f32[B, H]; output x")
    for name, seed in [("a", "1"), ("b", "1"), ("c", "2")]:
        command("run", "graph.df", "--device=cpu", "--dims", "B=3, H=700", "--seed", seed, "--outputs", f"{name}.npz")
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes() != Path("c.npz").read_bytes()
    x = np.load("a.npz")["x"]
    assert x.shape == (3, 700) and abs(x.mean()) < 0.1 and 0.5 < x.std() < 1


def test_sizes_that_are_left_out_meet_the_constraints(command):
    text = "assume H % 3 == 0; assume T == P + 5; assume B < 3; input x: f32[B, H, P, T]; output x"
    assert "x: f32[2, 96, 9, 14]" in command("run", graph(text), "--device=cpu", "--dims=P=9")


@pytest.mark.parametrize("rows", [1, 3, 500])
def test_random_integers_are_valid_indices(command, rows):
    graph("input table: f32[V, 4]; input ids: i64[N]; y = take(table, ids, axis=0); output y")
    assert "agrees exactly" in command("run", "graph.df", "--dims", f"V={rows}", "--check")


@pytest.mark.parametrize(
    "layout",
    [
        "[B, H] strides [1, B]",
        "[B, H] strides [s, 1]",
        "[B, H] strides [2 * H + 1, 2]",
        "[B, 2 * H] strides [2 * H + 3, 1]",
        "[B + 1, B + H] strides [1, B + H]",
        "[B, H] strides [1, s]",
        "[B, H] strides [-3 * s, t]",
        "[B, H] strides [H + gap, 1]",
        "[B, H] strides [s, 1]; assume s % 16 == 0",
    ],
)
def test_a_file_is_laid_out_with_the_strides_that_the_graph_declares(command, layout):
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    np.save("x.npy", x)
    graph(f"input x: i32{layout}; y = x + x; output y")
    command("run", "graph.df", "--inputs", "x.npy", "--outputs", "y.npy", "--misalign")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * x)


def test_a_size_that_leaves_a_stride_no_value_is_named(command):
    np.save("x.npy", np.ones((2, 9), np.float32))
    graph("input x: f32[B, 4 * H] strides [4 * H + 3, 1]; output y = x * 2")
    assert 'input "x": axis 1 is 9, but must be 4*H' in command("run", "graph.df", "--inputs", "x.npy", status=2)


def test_scalars_come_from_files_or_from_dims(command):
    graph("input n: dim; input k: scalar f32; y = f32(iota(n)) * k; output y")
    np.savez("in.npz", n=np.int64(3), k=np.float32(0.5))
    assert "y: f32[3] = 0, 0.5, 1\n" in command("run", "graph.df", "--inputs", "in.npz")
    assert "y: f32[7]" in command("run", "graph.df", "--dims", "n=7", "--check")


def test_progress_shows_on_a_terminal_and_is_wiped(command, terminal):
    command("run", graph(SOFTMAX), stderr=terminal.descriptor, DIMFUSE_CACHE="cache")
    shown = terminal.shown()
    assert b"compiling kernels: 0 of 1" in shown and shown.endswith(b"\r\033[K")


def test_an_output_keeps_its_link_and_its_mode(command):
    Path("real.npz").touch(0o640)
    Path("link.npz").symlink_to("real.npz")
    command("run", graph(SOFTMAX), "--outputs", "link.npz")
    assert Path("link.npz").is_symlink() and Path("real.npz").stat().st_mode & 0o777 == 0o640
    assert np.load("real.npz")["y"].shape == (32, 32)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bench_reports_bytes_times_and_their_ratio(command, device):
    arguments = ["bench", graph(SOFTMAX), "--dims", "B=64,H=256", "--repeats", "1", "--device", device]
    report = json.loads(command(*arguments, "--json"))
    assert (report["version"], report["dims"], report["bytes"]) == (1, {"B": 64, "H": 256}, 2 * 64 * 256 * 4)
    assert report["bytes_per_second"] == pytest.approx(report["bytes"] / report["seconds"], rel=1e-4)
    assert report["ratio_to_copy"] == pytest.approx(report["copy_seconds"] / report["seconds"], rel=1e-4)
    if device == "cuda":
        assert report["exceeds_cache"] and report["sets"] > 1 and len(report["launches"]) == 1
    assert "of the copy's bandwidth" in command(*arguments)


def test_bench_takes_empty_tensors(command):
    assert json.loads(command("bench", graph(SOFTMAX), "--dims", "B=0", "--json"))["bytes"] == 0


def test_doctor_says_what_it_found(command):
    assert all(word in command("doctor") for word in ["driver", "NVRTC", "cuBLAS", "Emulated h100", "cache"])
    assert "no GPU" in command("doctor", status=1, EMULATED_GPUS="")


def test_run_compares_with_expected_outputs(command):
    run = ["run", graph("input x: f32[N]; output y = x * 2; output z = x"), "--inputs", "x.npy", "--device", "cpu"]
    np.save("x.npy", np.float32([1, 2]))
    for name, y in {"right": [2, 4], "near": [2, 4.01], "longer": [2, 4, 6]}.items():
        np.savez(name, y=np.float32(y))
    np.savez("other", w=np.float32([2, 4]))
    assert 'expect  "y" agrees exactly\nexpect  "z" is not in the file' in command(*run, "--expect", "right.npz")
    assert "at [1] it is 4, and should be 4.01" in command(*run, "--expect", "near.npz", status=1)
    assert "agrees" in command(*run, "--expect", "near.npz", "--tolerance", "1e-2")
    assert "the shape [2], and should have [3]" in command(*run, "--expect", "longer.npz", status=1)
    assert "none of the graph's outputs" in command(*run, "--expect", "other.npz", status=2)


def test_without_cudnn_a_convolution_says_what_to_install(command, build):
    os.mkdir("some")
    for name in ("cuda.so.1", "nvrtc.so.13", "cublas.so.13", "cudnn.so.9"):
        os.symlink(build / f"tests/emulator/lib{name}", f"some/lib{name}")
    run = ["run", graph("input x: f32[1, 2, 5], w: f32[2, 2, 3]; output y = convolution(x, w)"), "--check"]
    assert "agrees" in command(*run) and "cuDNN:  9." in command("doctor")
    assert "nvidia-cudnn-cu13" in command(*run, LD_LIBRARY_PATH="some", status=2)
    assert "libcudnn_graph.so.9 was not found" in command("doctor", LD_LIBRARY_PATH="some")


def test_emit_removes_its_own_old_kernels_and_nothing_else(command):
    command("fuse", graph("input x: f32[N, N]; output y = abs(abs(x @ x) @ x)"), "--emit", "out")
    for name in ("step_7.cu", "notes.txt"):
        Path("out", name).write_text("the user's")
    before = set(os.listdir("out"))
    assert {"step_1.cu", "step_3.cu"} < before
    command("fuse", graph(SOFTMAX), "--dims", "H=-1", "--emit", "out", status=2)
    assert set(os.listdir("out")) == before
    command("fuse", graph(SOFTMAX), "--emit", "out")
    assert set(os.listdir("out")) == {"manifest.json", "step_0.cu", "step_7.cu", "notes.txt"}


def test_explain_with_dims_ranks_the_candidates_under_each_variant(command):
    plain = command("fuse", graph(SOFTMAX), "--dims", "B=4096,H=512")
    variant = plain.splitlines()[-1].split(maxsplit=1)[1]
    assert "candidates" not in plain
    ranking = command("fuse", graph(SOFTMAX), "--dims", "B=4096,H=512", "--explain").split(variant, 1)[1].splitlines()
    assert ranking[1].strip().startswith("nest [4096 kept, 512 reduced], ")
    assert f" us  {variant} (" in ranking[2]
    assert sum(" us  " in line for line in ranking) == 8
    assert any("map declines: " in line for line in ranking)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc to compile an emitted file")
def test_nvcc_compiles_an_emitted_file_alone(command):
    command("fuse", graph(SOFTMAX), "--dims", "B=8,H=512", "--emit", "new/folder")
    [source] = Path("new/folder").glob("*.cu")
    subprocess.run(
        ["nvcc", "-std=c++17", "-arch=sm_90", "-cubin", source], check=True, env={"PATH": os.environ["PATH"]}
    )


@pytest.mark.parametrize("sizes", ["A, B", "2, 2100000"])
def test_long_rows_that_are_shuffled_twice_can_be_indexed(command, sizes):
    shuffled = f"reshape(transpose(reshape(transpose(x), [{sizes}])), [{sizes}])"
    path = graph(f"input x: f32[{sizes}]; output y = sum({shuffled}, axes=[1])")
    assert "1 launch" in command("fuse", path, "--emit", "out", *["--dims", "A=2,B=2100000"] * ("A" in sizes))
