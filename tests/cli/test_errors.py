"""A failure gives exit status 2, one message that names its cause, and no output."""

import os
import resource
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

GRAPHS = {
    "sum.df": "assume H % 8 == 0\ninput x: f32[B, H]\ninput y: f32[B, H]\nz = x + y\noutput z",
    "unknown.df": "input x: f32[B]\ny = frobnicate(x)\noutput y",
    "clash.df": "input x: f32[B, 12]\ninput y: f32[B, 8]\nz = x + y\noutput z",
    "opaque.df": 'input x: f32[B]\ny: f32[B] = opaque("Sort", x)\noutput y',
    "take.df": "input x: f32[B, H]\ninput i: i64[N]\ny = take(x, i, axis=0)\noutput y",
    "far.df": "input x: f32[B, H] strides [pitch, 1]\noutput y = -x",
    "metadata.df": "input x: f32[B]\noutput __metadata__ = -x",
    "overlap.df": "input x: f32[B, H] strides [0, 1]\ny = x + x\noutput y",
}


@pytest.fixture
def refused(command):
    for name, text in GRAPHS.items():
        Path(name).write_text(text)
    x = np.arange(16, dtype=np.float32).reshape(2, 8)
    np.savez("good.npz", x=x, y=x, i=np.array([0, 2]))
    np.savez("odd.npz", x=x[:, :7], y=x[:, :7])
    np.savez("half.npz", x=x)
    np.savez("double.npz", x=x, y=x.astype(np.float64))
    np.savez("flat.npz", x=x, y=x.ravel())
    np.save("x.npy", x)
    Path("out.npz").write_text("as it was")

    def run(line, **settings):
        before = sorted(Path().iterdir())
        message = command(*shlex.split(line), status=2, **settings)
        assert sorted(path for path in Path().iterdir() if path.name != "cache") == before
        assert Path("out.npz").read_text() == "as it was"
        return message

    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "no command"),
        ("frob", 'no command "frob"'),
        ("sum.df", "a command comes before the file"),
        ("help frob", 'no command "frob"'),
        ("prove sum.df B==H", "[--graph GRAPH]"),
        ("run", "needs a GRAPH"),
        ("run sum.df more.df", "takes one GRAPH"),
        ("doctor now", "takes no argument"),
        ("run sum.df --frob", "no option --frob"),
        ("run sum.df --dev cpu", "no option --dev"),
        ("fuse sum.df --arch 80", "needs --emit or --dims"),
        ("fuse sum.df --dims B=1 --arch 4294967386", "from 75 up to 999"),
        ("run sum.df --inputs", "--inputs needs an argument"),
        ("run sum.df --device cpu --device cuda", "given twice"),
        ("run sum.df --device tpu", '"tpu"'),
        ("run sum.df --device cuda:9", "9"),
        ("run sum.df --seed 1x", "whole number"),
        ("bench sum.df --repeats 0", "from 1 up"),
        ("run sum.df --dims B=-1", "from 0 up"),
        ("run sum.df --dims B=1,B=2", "twice"),
        ("run sum.df --dims Q=1", 'no symbol "Q"; it has H, B'),
        ("run sum.df --dims B=99999999999999999999", "--dims takes"),
        ("run sum.df --dims B=4611686018427387904", "sum.df"),
        ("run sum.df --assume 'H <'", "H <"),
        ("run sum.df --outputs out.txt", "must end in"),
        ("run sum.df --outputs q=q.npy", "no such tensor"),
        ("run sum.df --outputs new.npz --outputs nowhere/out.npz", "nowhere/out.npz: cannot write"),
        ("run sum.df --inputs x.npy", "say which tensor"),
        ("run sum.df --inputs good.npz --inputs x=x.npy", '"x" is given twice'),
        ("run sum.df --inputs good.npz --dims B=3", "B"),
        ("run overlap.df --inputs x.npy", "overlap"),
        (f"run far.df --dims B=2,pitch={2**59 + 1}", "reach too far"),
        (f"run metadata.df --device cpu --dims B={2**60}", "out of memory"),
        ("run metadata.df --device cpu --outputs out.safetensors", "cannot hold the name"),
        ("run '\033[31m.df'", "?[31m.df"),
    ],
)
def test_bad_arguments(refused, line, words):
    assert words in refused(line)


@pytest.mark.parametrize("line", ["shapes", "fuse --emit new/folder", "run --outputs out.npz", "bench"])
@pytest.mark.parametrize(
    ("graph", "words"),
    [("missing.df", "No such file"), (".", "."), ("unknown.df", "frobnicate"), ("clash.df", "broadcast")],
)
def test_bad_graphs(refused, line, graph, words):
    message = refused(f"{line} {graph}")
    assert message.startswith(f"dimfuse: {graph}") and words in message


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sum.df --inputs odd.npz", "H % 8 == 0"),
        ("sum.df --dims H=7", "H % 8 == 0"),
        ("sum.df --inputs half.npz", 'the input "y", which is not in half.npz'),
        ("sum.df --inputs double.npz", '"y" is f64, but the graph takes f32'),
        ("sum.df --inputs flat.npz", '"y"'),
        ("sum.df --inputs missing.npz", "missing.npz: cannot read"),
        ("opaque.df", "Sort"),
        ("take.df --inputs good.npz", "out of range"),
    ],
)
def test_bad_inputs(refused, device, line, words):
    assert words in refused(f"run {line} --device {device} --outputs out.npz")


def test_cuda_without_a_gpu(refused):
    assert "no GPU" in refused("run sum.df --device cuda --outputs out.npz", EMULATED_GPUS="")


@pytest.mark.parametrize("call", ["cuMemAlloc_v2:2", "nvrtcCompileProgram:1", "cuMemcpyDtoHAsync_v2:1"])
def test_a_failure_of_cuda(refused, call):
    assert refused("run sum.df --device cuda --outputs out.npz", EMULATED_FAULT=call, DIMFUSE_CACHE="cache")


def test_a_full_disk(refused):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "out.npz: cannot write" in refused("run sum.df --device cpu --outputs out.npz", preexec_fn=limit_files)
    with open("/dev/full", "w") as full:
        assert "standard output" in refused("run sum.df --device cpu --outputs out.npz", stdout=full)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_file(build, tmp_path, number):
    """Nobody reads the second output, a pipe, so the command waits with the first one under its temporary name."""
    (tmp_path / "sum.df").write_text(GRAPHS["sum.df"])
    os.mkfifo(tmp_path / "pipe.npz")
    line = [build / "dimfuse", *shlex.split("run sum.df --device cpu --outputs out.npz --outputs pipe.npz")]
    with subprocess.Popen(line, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        while process.poll() is None and not list(tmp_path.glob(".dimfuse-*")):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == -number
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pipe.npz", "sum.df"]
