"""The ops in the tables are those that the manual lists, those that are tested, and all that ONNX has."""

import re

import onnx
import test_onnx_control
import test_onnx_fused
import test_onnx_ops
import test_onnx_quantized
from onnx_models import ROOT
from op_cases import Case

MODULES = [test_onnx_ops, test_onnx_quantized, test_onnx_fused, test_onnx_control]
COMPOSED = [case for module in MODULES for case in module.COMPOSED] + [Case("", test_onnx_ops.RANDOM)]
OPAQUE = test_onnx_ops.OPAQUE + test_onnx_control.OPAQUE + [Case(*each[:2]) for each in test_onnx_fused.SHAPES]
TESTED_APART = {"Compress", "NonZero", "ImageDecoder"}


def in_tables(pattern):
    texts = (path.read_text() for path in (ROOT / "src" / "formats" / "onnx").glob(pattern))
    return set(re.findall(r'^    \{"([\w.]+)", ', "".join(texts), re.MULTILINE))


def documented(heading):
    section = (ROOT / "docs" / "onnx-ops.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    standard, _, others = section.partition("### `com.microsoft`")
    return {
        domain + name
        for domain, text in (("", standard), ("com.microsoft.", others))
        for name in re.findall(r"`([A-Z]\w+)`", "".join(re.findall(r"^\|.*", text, re.MULTILINE)))
    }


def ops_of(cases):
    return set().union(*(case.ops() for case in cases))


def test_the_manual_lists_the_ops_that_there_are_and_each_is_tested():
    opaque = in_tables("ops_host*.c")
    composed = in_tables("ops_*.c") - opaque
    assert documented("Ops that run") == composed
    assert documented("Ops with shape rules") == opaque
    assert composed - ops_of(COMPOSED) <= TESTED_APART | {"If"}
    assert opaque - ops_of(OPAQUE) <= TESTED_APART


def test_every_standard_op_is_known():
    schemas = onnx.defs.get_all_schemas_with_history()
    assert {each.name for each in schemas if not each.domain and each.since_version <= 29} <= in_tables("ops_*.c")
