"""Runs the `dimfuse` command that the package holds."""

import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execv(os.path.join(os.path.dirname(__file__), "dimfuse"), ["dimfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
