"""Small ONNX models from a line or two of text, and running the command on them."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("DIMFUSE_BUILD", ROOT / "build"), "dimfuse")


def model(inputs, body, opset=25, functions=""):
    """ONNX's text syntax, with three short cuts: a number or a list of them as an operand is an initializer, `ms.` is
    `com.microsoft.`, and the outputs are the values of the main graph whose names start with y."""
    constants = []

    def constant(match):
        numbers = match[0].strip("[]")
        shape = f"[{len(numbers.split(',')) if numbers else 0}]" if "[" in match[0] else ""
        constants.append(f"{'float' if '.' in numbers else 'int64'}{shape} k{len(constants)} = {{{numbers}}}")
        return f"k{len(constants) - 1}"

    literal = r"\[[-\d., ]*\]|(?<![\w.])-?\d[\d.]*"
    body = re.sub(r"(?<=[\w>])\([^()]*\)", lambda call: re.sub(literal, constant, call[0]), body).replace(";", "\n")
    body = re.sub(r"\bms\.", "com.microsoft.", body)
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    result = onnx.parser.parse_model(f"{header} g ({inputs}) => () <{', '.join(constants)}> {{ {body} }} {functions}")
    names = itertools.chain.from_iterable(node.output for node in result.graph.node)
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name.startswith("y"))
    return result


def dimfuse(*arguments, status=0):
    """What the command prints, or its message where it is to fail."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status == 2 else done.stdout


def saved(folder, proto):
    path = folder / "model.onnx"
    path.write_bytes(proto.SerializeToString())
    return path


def session(proto):
    """ONNX Runtime on one thread, silent, and with no rewriting of the graph."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def outputs_of(path, inputs, device="cpu", *options):
    given, written = path.parent / "in.npz", path.parent / "out.npz"
    np.savez(given, **inputs)
    dimfuse("run", path, "--inputs", given, "--outputs", written, "--device", device, *options)
    with np.load(written) as outputs:
        return dict(outputs)


def shapes(path, *options):
    return json.loads(dimfuse("shapes", path, "--json", *options))


def steps(path):
    return json.loads(dimfuse("fuse", path, "--json"))["steps"]


def evaluate(expression, sizes):
    functions = {"ceildiv": lambda a, b: -(-a // b), "broadcast": lambda a, b: b if a == 1 else a}
    functions["fits_f32"] = lambda n: int(np.float32(n)) == n
    return eval(str(expression), functions, dict(sizes))
