"""dimfuse as an execution provider of ONNX Runtime, which runs the nodes that dimfuse leaves."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import onnxruntime

from ._errors import ArgumentError
from ._executable import cuda_folders

__all__ = ["NAME", "PLUGIN", "devices", "provider_options", "session"]

NAME = "DimfuseExecutionProvider"
PLUGIN = str(Path(__file__).with_name("libdimfuse_onnxruntime.so"))

_OLDEST = (1, 23)
_SETTINGS = "dimfuse.settings"  # in options that have the provider, which cannot be added twice
_registering = threading.Lock()


def devices() -> list[Any]:
    """The provider's `OrtEpDevice` for each GPU, by ordinal, or one that claims nothing. Registers the plug-in."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST:
        raise ImportError(f"onnxruntime is {onnxruntime.__version__}, and must be 1.23 or later")

    def listed() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]

    with _registering:
        if not listed():
            onnxruntime.register_execution_provider_library(NAME, PLUGIN)
        return listed()


def provider_options(*, allow_tf32: bool = False, allow_capture: bool = False) -> dict[str, str]:
    """For `add_provider_for_devices`. They say where pip has put NVIDIA's libraries."""
    flags = {"allow_tf32": allow_tf32, "allow_capture": allow_capture}
    return {"library_path": ":".join(cuda_folders())} | {name: "1" if on else "0" for name, on in flags.items()}


def session(
    model: str | os.PathLike[str] | bytes,
    options: onnxruntime.SessionOptions | None = None,
    *,
    gpu: int = 0,
    allow_tf32: bool = False,
    allow_capture: bool = False,
) -> onnxruntime.InferenceSession:
    """An ordinary `InferenceSession` for a model's path or bytes, with dimfuse first among its providers.

    `options` gain the provider, and can serve further sessions with the same settings. The flags are as for
    `Plan.compile`.
    """
    found = devices()
    if not 0 <= gpu < len(found):
        raise ArgumentError(f"there is no GPU {gpu}")
    options = options or onnxruntime.SessionOptions()
    wanted = f"gpu={gpu}, allow_tf32={bool(allow_tf32)}, allow_capture={bool(allow_capture)}"
    try:
        given = options.get_session_config_entry(_SETTINGS)
    except RuntimeError:
        settings = provider_options(allow_tf32=allow_tf32, allow_capture=allow_capture)
        options.add_provider_for_devices([found[gpu]], settings)
        options.add_session_config_entry(_SETTINGS, given := wanted)
    if given != wanted:
        raise ArgumentError(f"these options have served a session with {given}: make new ones for {wanted}")
    return onnxruntime.InferenceSession(model, options)
