#!/usr/bin/env python3
"""Compiles each source that the tests loaded with the real NVRTC, which sees the PTX that the emulator does not.
A chain also fails if it spills registers on sm_90, or if its products are serialised.

Arguments: the folder of recorded sources, which is emptied as they pass, and a folder that remembers what has passed.
The report is in TAP.
"""

import ctypes
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ARCHITECTURES = [75, 80, 90]
SAMPLED = 8  # each source is compiled for the GPU that it was made for, and one in so many for the others too
SLOW = re.compile(rb"[1-9]\d* bytes spill|\(C75")  # ptxas only notes that it has serialised a warpgroup's products


def load_nvrtc():
    folder = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")
    for library in folder.glob("libnvrtc.so.1[23]"):
        ctypes.CDLL(str(min(folder.glob("libnvrtc-builtins.so.*"))), ctypes.RTLD_GLOBAL)
        return ctypes.CDLL(str(library)), library.resolve().name
    print(f"1..0 # SKIP there is no NVRTC in {folder}, so the kernels were compiled by the emulator alone")
    sys.exit()


def complaint(source, architecture):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    suffix = b"a" if architecture == 90 else b""
    options = (ctypes.c_char_p * 3)(b"-std=c++17", b"-arch=sm_%d%s" % (architecture, suffix), b"--ptxas-options=-v")
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), bytes(source), 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    is_slow = architecture == 90 and b"// ---- The group: chain" in source.read_bytes() and SLOW.search(log.value)
    return f"status {status}: {log.value.decode()}" if status or is_slow else None


def check(source, architecture):
    stamp = passed / f"{source.name.split('.')[0]}.sm_{architecture}.{version}"
    log = None if stamp.exists() else complaint(source, architecture)
    needs_sm_90 = log and re.search(
        r"Unresolved extern function '\w*(mailbox|cluster)_|\"TensorMap\" is undefined", log
    )
    if log and not (needs_sm_90 and architecture < 90 and source.name.endswith(".sm_90.cu")):
        return log
    stamp.touch()
    return None


recorded, passed = map(Path, sys.argv[1:])
nvrtc, version = load_nvrtc()
passed.mkdir(parents=True, exist_ok=True)
sources = sorted(recorded.glob("*.cu"))
print(f"1..{len(ARCHITECTURES)}" if sources else "1..0 # SKIP no test has loaded a kernel since the last check")
failed = set()
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    for number, architecture in enumerate(ARCHITECTURES if sources else [], 1):
        taken = [s for i, s in enumerate(sources) if i % SAMPLED == 0 or s.name.endswith(f".sm_{architecture}.cu")]
        results = pool.map(check, taken, [architecture] * len(taken))
        logs = {source: log for source, log in zip(taken, results, strict=True) if log}
        print(f"{'not ok' if logs else 'ok'} {number} {len(taken)} sources compile for sm_{architecture}", flush=True)
        for source, log in list(logs.items())[:3]:
            print(f"{source}, one of {len(logs)}: {log}", file=sys.stderr)
        failed |= logs.keys()
for source in set(sources) - failed:
    source.unlink()
