"""dimfuse compile, and the files that it makes."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

NO_COMPILER = {"DIMFUSE_CACHE": "", "EMULATED_FAULT": "nvrtcVersion:1"}


@pytest.fixture
def saved(command):
    Path("m.df").write_text("input x: i32[B, H]\ny = x - max(x, axes=[1], keep=true)\noutput y")
    command("compile", "m.df", "-o", "m.dfx", "--dims", "B=2, H=30..33", "--assume", "B <= 64", EMULATED_GPUS="")
    Path("m.df").unlink()
    return Path("m.dfx")


@pytest.fixture
def without_nvrtc(build, tmp_path):
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/libcuda.so.1").symlink_to(build / "tests/emulator/libcuda.so.1")
    return {"LD_LIBRARY_PATH": tmp_path / "driver", "CUDA_HOME": tmp_path}


def test_a_file_that_is_made_with_no_gpu_serves_every_command(command, saved):
    assert "agrees" in command("run", saved, "--device=cuda", "--dims=B=3,H=777", "--check", **NO_COMPILER)
    assert "B <= 64" in command("shapes", saved)
    assert "index=64" in command("fuse", saved, "--dims=B=3,H=7770")
    assert "index=32" in command("fuse", saved, "--dims=B=2,H=31")
    assert "H <= 9" in command("shapes", saved.rename("renamed"), "--assume=H <= 9")


def test_it_is_a_tar_archive_and_the_same_each_time(command, saved):
    with tarfile.open(saved) as archive:
        names = archive.getnames()
        assert archive.extractfile("dimfuse").read().startswith(b"format 1\nrelease ")
    assert names[:2] == ["dimfuse", "graph.df"] and names[-1] == "checksums"
    assert len(names) > 4 and all(name.startswith("kernels/sm_90/cuda_13/") for name in names[2:-1])
    before = saved.read_bytes()
    command("compile", saved, "-o", saved, "--dims=B=2,H=30..33", EMULATED_GPUS="")
    assert saved.read_bytes() == before


def test_damage_is_named(command, saved):
    whole = saved.read_bytes()
    with tarfile.open(saved) as archive:
        members = archive.getmembers()

    def refusal(content):
        Path("bad.dfx").write_bytes(content)
        return command("shapes", "bad.dfx", status=2)

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    for member in members[1:]:
        assert f"header at byte {member.offset} is wrong" in refusal(flipped(member.offset + 130))
        assert "does not match its checksum" in refusal(flipped(member.offset_data + 3))
        assert f"cut short: it ends after {member.offset_data} bytes" in refusal(whole[: member.offset_data])
    assert "damaged" in refusal(whole[: members[2].offset] + whole[members[3].offset :])
    assert "cut short" in refusal(whole[:-1]) and "cut short" in refusal(b"")
    assert "not a saved model" in refusal(b"input x: f32[B]\noutput x")
    assert "reads up to format 1" in refusal(whole.replace(b"format 1", b"format 2", 1))


def test_what_another_gpu_lacks_is_named(command, saved):
    settings = {"EMULATED_GPUS": "sm75", "DIMFUSE_CACHE": ""}
    assert "agrees" in command("run", saved, "--device=cuda", "--check", **settings)
    message = command("run", saved, "--device=cuda", status=2, EMULATED_FAULT="nvrtcGetSupportedArchs:1", **settings)
    assert "lacks a kernel" in message and "sm_75" in message


def test_a_warm_cache_needs_no_nvrtc(command, without_nvrtc, tmp_path):
    Path("m.df").write_text("input x: i32[N]\ny = x * x\noutput y")
    np.savez("x.npz", x=np.arange(8, dtype=np.int32))
    arguments = "run", "m.df", "--device=cuda", "--inputs=x.npz"
    first = command(*arguments, DIMFUSE_CACHE=tmp_path / "cache")
    assert command(*arguments, DIMFUSE_CACHE=tmp_path / "cache", **without_nvrtc) == first
    assert command(*arguments, **NO_COMPILER | {"DIMFUSE_CACHE": tmp_path / "cache"}) == first


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "needs -o"),
        ("-o m.dfx --dims H=9..3", "S=1..512"),
        ("-o m.dfx --dims H=1..", "S=1..512"),
        ("-o m.dfx --dims Q=1..2", 'no symbol "Q"'),
        ("-o m.dfx --dims H=1..7", "H % 8 == 0"),
        ("-o m.dfx --arch 90 --arch 50", "--arch takes"),
        ("-o missing/m.dfx", "missing/m.dfx"),
        ("-o /dev/full", "No space left"),
    ],
)
def test_a_refusal_leaves_no_file(command, arguments, words):
    Path("m.df").write_text("assume H % 8 == 0\ninput x: i32[H]\ny = x * x\noutput y")
    assert words in command("compile", "m.df", *arguments.split(), status=2)
    assert list(Path().iterdir()) == [Path("m.df")]
