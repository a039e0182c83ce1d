"""Runs the `dimfuse` command that the package holds, and lets it find the CUDA libraries that pip installed."""

import os
import signal
import sys

from ._executable import cuda_folders


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    if folders := cuda_folders():
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))
    os.execv(os.path.join(os.path.dirname(__file__), "dimfuse"), ["dimfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
