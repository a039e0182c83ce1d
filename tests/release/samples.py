#!/usr/bin/env python3
"""How dimfuse reads each .df file of samples/. Run this to record that, for each sample that has no record yet.

With --saved it also writes this release's .dfx samples, which takes NVRTC and the package onnx.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("samples")
SAMPLES = sorted(FOLDER.glob("*.df"))
SIZES = {"B": 2, "S": 3, "H": 4}
SAVED_TEXT = "input x: f32[B, 4]; output y = x * constant(f32[4], [1, 2, 3, 4]) + 10"
SAVED_MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
g (float[B,4] x, float plus, float[B,P] past) => (float[B,4] y, float[B,?] present) {
  scaled = Mul(x, w)
  y = Add(scaled, plus)
  present = Concat<axis=1>(past, y)
}
"""


def make_input(dtype, shape):
    sizes = [SIZES.get(size, size) for size in shape]
    numbers = np.arange(1, np.prod(sizes) + 1).reshape(sizes)
    return np.asarray(np.sin(numbers) if dtype[0] == "f" else numbers % 4, f"{dtype[0]}{int(dtype[1:]) // 8}")


def reading(command, sample):
    def dimfuse(*arguments):
        return subprocess.run([command, *arguments, sample], stdout=subprocess.PIPE, check=True).stdout

    record = {"shapes": json.loads(dimfuse("shapes", "--json")), "fuse": json.loads(dimfuse("fuse", "--json"))}
    if len(record["shapes"]["outputs"]) > 1:  # how unrelated work is grouped is free to improve
        del record["fuse"]
    if "opaque" not in sample.read_text():
        values = {
            name: record["shapes"]["values"][name] for name in re.findall(r"^input (\w+)", sample.read_text(), re.M)
        }
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/in.npz", **{name: make_input(v["dtype"], v["shape"]) for name, v in values.items()})
            dimfuse("run", "--device=cpu", f"--inputs={folder}/in.npz", f"--outputs={folder}/out.npz")
            outputs = np.load(f"{folder}/out.npz").items()
            record["run"] = {name: [round(number, 6) for number in array.ravel().tolist()] for name, array in outputs}
    return record


def write_saved(command):
    """One of .df text, and one of a model with external data, a pin and a cache."""
    import onnx

    version = subprocess.check_output([command, "--version"], text=True).split()[-1]
    model = onnx.parser.parse_model(SAVED_MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text.df").write_text(SAVED_TEXT)
        onnx.save(model, f"{folder}/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
        for name, *options in (["text.df"], ["model.onnx", "--set=plus=10", "--cache-room=16"]):
            saved = FOLDER / f"{Path(name).stem}-{version}.dfx"
            common = ["--assume=B <= 8", "--dims=B=2", "--arch=90", "-o", saved]
            subprocess.run([command, "compile", f"{folder}/{name}", *options, *common], check=True)


if __name__ == "__main__":
    built = Path(__file__).resolve().parents[2] / "build/dimfuse"
    if "--saved" in sys.argv:
        write_saved(built)
    for sample in SAMPLES:
        if not sample.with_suffix(".json").exists():
            lines = (f"{json.dumps(key)}: {json.dumps(part)}" for key, part in reading(built, sample).items())
            sample.with_suffix(".json").write_text("{" + ",\n ".join(lines) + "}\n")
