"""Run with the built package on PYTHONPATH and the emulator on LD_LIBRARY_PATH, as `meson test --suite python` does."""

import importlib.util
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "bench"))

SKIPPED = 77  # to Meson
WITHOUT_TORCH = {"test_package", "test_dims", "test_exchange", "test_saved", "test_stateful"}


def pytest_addoption(parser):
    parser.addoption("--all-samples", action="store_true", help="every OpInfo sample and many random programs")
    parser.addoption("--sample-seed", type=int, default=0, help="picks the subset that runs otherwise")
    parser.addoption("--sample-device", default="reference", choices=["reference", "emulator", "cuda"])


def pytest_collection(session):
    needs_torch = any(Path(name).stem not in WITHOUT_TORCH for name in session.config.args)
    if needs_torch and not importlib.util.find_spec("torch"):
        pytest.exit("skipped: the backend's tests need PyTorch; set DIMFUSE_PYTHON to a Python that has it", SKIPPED)


@pytest.fixture
def fresh():
    """Nothing is compiled, counted or reported yet, and the seed is fixed."""
    import dimfuse.torch
    import torch
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    dimfuse.torch.backend.reset()
    counters.clear()
    torch.manual_seed(0)


@pytest.fixture
def onnx_model():
    """Parses ONNX's text for a graph, at opset 18 of the standard ops and 1 of the domain `own`."""
    parser = pytest.importorskip("onnx.parser")
    header = '<ir_version: 9, opset_import: ["": 18, "own": 1]>'
    return lambda graph: parser.parse_model(header + graph)
