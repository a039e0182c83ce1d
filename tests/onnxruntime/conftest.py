"""Without onnx and onnxruntime these tests are skipped, which Meson reads from the exit status."""

from importlib.util import find_spec

import pytest


def pytest_sessionstart():
    if not (find_spec("onnx") and find_spec("onnxruntime.capi")):
        pytest.exit("skipped: these tests need Python with onnx and onnxruntime", returncode=77)
