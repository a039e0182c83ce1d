"""Tensor files, in all the forms that NumPy writes, go through a graph that changes nothing."""

import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

INTEGERS = {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in [1, 2, 4, 8]}
TYPES = {"bool": "b1", **INTEGERS, "f16": "f2", "bf16": "V2", "f32": "f4", "f64": "f8"}
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def through(command):
    def run(declarations, source, target="out.npz", status=0):
        names = [declaration.rsplit(":", 1)[0] for declaration in declarations]
        Path("same.df").write_text("".join(f"input {d}\n" for d in declarations) + "output " + ", ".join(names))
        report = command("run", "same.df", "--device=cpu", "--inputs", source, "--outputs", target, status=status)
        return np.load(target) if target.endswith(".npz") and not status else report

    return run


def safetensors(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["<C", ">C", "<F", ">F"])
def test_every_type_in_every_order(through, save, order):
    numbers = {
        name: np.array(X - 3, "i8").astype(order[0] + code, order[1]) for name, code in TYPES.items() if code != "V2"
    }
    save("in.npz", unused=np.array(["text"]), **{f"t_{name}": array for name, array in numbers.items()})
    got = through([f"t_{name}: {name}[A, B, C]" for name in numbers], "in.npz")
    for name, array in numbers.items():
        assert got[f"t_{name}"].dtype == np.dtype(TYPES[name])
        np.testing.assert_array_equal(got[f"t_{name}"], array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (1,) * 15 + (2,)], ids=len)
def test_every_version_and_rank(through, version, shape):
    x = np.full(shape, 1.5, np.float32)
    with open("a=b.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    through([f"x: f32{list(shape)}"], "x=a=b.npy", "x=out.npy")
    assert np.load("out.npy").shape == shape and np.array_equal(np.load("out.npy"), x)
    assert through([f"x: f32{list(shape)}"], "out.npy")["x"].shape == shape


def test_a_header_as_python_2_wrote_it(through):
    Path("x.npy").write_bytes(npy('{"shape":(2L,12L),"fortran_order":False,"descr":"<f4"}\n', X.tobytes()))
    np.testing.assert_array_equal(through(["x: f32[A, B]"], "x.npy")["x"], X.reshape(2, 12))


def test_safetensors_are_read_and_written_as_the_format_lays_down(through):
    arrays = {name: np.ones(3, code.replace("V", "u")) for name, code in TYPES.items()}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        header[f"t_{name}"] = {
            "dtype": name.upper(),
            "shape": [3],
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    Path("in.safetensors").write_bytes(safetensors(header, data))
    declarations = [f"t_{name}: {name}[N]" for name in arrays]
    through(declarations, "in.safetensors", "out.safetensors")
    written = Path("out.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", written)[0]
    assert len(written) == start + len(data)
    for name, entry in json.loads(written[8:start]).items():
        first, last = (start + offset for offset in entry["data_offsets"])
        assert (entry["dtype"], entry["shape"]) == (header[name]["dtype"], [3])
        assert written[first:last] == arrays[name[2:]].tobytes() and first % arrays[name[2:]].itemsize == 0
    assert through(declarations, "out.safetensors")["t_bf16"].tobytes() == arrays["bf16"].tobytes()
    through(declarations, "out.npz", "again.safetensors")
    assert Path("again.safetensors").read_bytes() == written


@pytest.mark.parametrize("name", ["../up", 'a"b\n\033[0m', "*/ int", "名前", "a=b", "x.npy"], ids=range(6))
def test_a_name_stays_a_name(through, name):
    np.savez("in.npz", **{name: X})
    declarations = [json.dumps(name, ensure_ascii=False) + ": f32[A, B, C]"]
    assert "\033" not in through(declarations, "in.npz", "out.safetensors")
    assert through(declarations, "out.safetensors").files == [name]


def test_an_output_that_is_listed_twice_is_written_once(command):
    Path("twice.df").write_text("input x: f32[6]; output x, x")
    command("run", "twice.df", "--device=cpu", "--outputs", "out.npz", "--outputs", "out.safetensors")
    assert np.load("out.npz").files == ["x"]
    assert b'"data_offsets":[0,24]' in Path("out.safetensors").read_bytes()


def test_any_true_byte_is_true(through):
    np.save("x.npy", np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert through(["x: bool[N]"], "x.npy")["x"].view(np.uint8).tolist() == [0, 1, 1, 1]


HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
ENTRY = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
DAMAGED = [
    ("x.npy", b"", "empty"),
    ("x.npy", b"PK\3\4 and so on, and so on", "not a .npy file"),
    ("x.npy", b"\x93NUMPY\4\0\0\0\0\0", "version 4"),
    ("x.npy", npy(HEADER % "(1,)")[:30], "ends within its header"),
    ("x.npy", npy(HEADER % "(3,)", bytes(8)), "takes 12 bytes, but the file has 8"),
    ("x.npy", npy(HEADER % "(-1,)"), "does not describe"),
    ("x.npy", npy(HEADER % f"({2**62}, {2**62}, 0)"), "cannot have the shape"),
    ("x.npy", npy(HEADER % str((1,) * 40), bytes(4)), "more than 16 axes"),
    ("x.npy", npy((HEADER % "(1,)").replace("<f4", "<c8"), bytes(8)), 'is "<c8", but the graph takes f32'),
    ("x.npy", npy((HEADER % "(1,)").replace("'<f4'", "[('a', '<f4')]"), bytes(4)), "plain array"),
    ("x.npz", b"some other text", "not a .npz"),
    ("x.npz", b"PK\3\4" + bytes(40), "cut short"),
    ("x.safetensors", b"some other text", "not a .safetensors"),
    ("x.safetensors", safetensors({"x": ENTRY})[:20], "ends within its header"),
    ("x.safetensors", safetensors({"x": ENTRY}).replace(b"}}", b"}]"), "of the header"),
    ("x.safetensors", safetensors([]), "not a JSON object"),
    ("x.safetensors", safetensors({"x": ENTRY}, bytes(3)), "but there are 3"),
    ("x.safetensors", safetensors({"x": {"dtype": "F32"}}), "lacks"),
    ("x.safetensors", safetensors({"x": ENTRY | {"shape": ["N"]}}, bytes(4)), "cannot have the shape"),
    ("x.safetensors", safetensors({"x": ENTRY | {"dtype": "F8_E4M3"}}, bytes(4)), "F8_E4M3"),
]


@pytest.mark.parametrize(("path", "content", "words"), DAMAGED, ids=[words for _, _, words in DAMAGED])
def test_a_damaged_file_is_refused(through, path, content, words):
    Path(path).write_bytes(content)
    message = through(["x: f32[N]"], path, status=2)
    assert message.startswith(f"dimfuse: {path}: ") and words in message


def test_a_changed_byte_in_an_archive_is_noticed(through):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x.npy", npy(HEADER % "(1,)", b"abcd"))
    Path("in.npz").write_bytes(Path("in.npz").read_bytes().replace(b"abcd", b"abce"))
    assert "damaged" in through(["x: f32[N]"], "in.npz", status=2)


@pytest.mark.parametrize("path", ["x.npy", "x.npz", "x.safetensors"])
def test_a_git_lfs_pointer_is_named(through, path):
    Path(path).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "git lfs pull" in through(["x: f32[N]"], path, status=2)


def test_metadata_may_hold_any_string(through):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    Path("x.safetensors").write_bytes(safetensors({"__metadata__": {"a": "\0"}, "x": entry}, struct.pack("<f", 3)))
    assert through(["x: f32[N]"], "x.safetensors")["x"].tolist() == [3]


def test_a_member_need_not_end_in_npy(through):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x", npy(HEADER % "(1,)", struct.pack("<f", 3)))
    assert through(["x: f32[N]"], "in.npz")["x"].tolist() == [3]
