"""What the tests of the command, the package and the release share."""

import os
import pty
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("DIMFUSE_BUILD", Path(__file__).parents[1] / "build")).resolve()


@pytest.fixture
def command(build, tmp_path, monkeypatch):
    """Runs dimfuse on the emulator, in an empty folder, and checks its exit status. Capitals set the environment."""
    monkeypatch.chdir(tmp_path)
    emulated = {"LD_LIBRARY_PATH": build / "tests/emulator", "DIMFUSE_CACHE": build / "tests/cache"}

    def run(*arguments, status=0, **settings):
        env = os.environ | emulated | {name: value for name, value in settings.items() if name.isupper()}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options |= {name: value for name, value in settings.items() if name.islower()}
        done = subprocess.run([build / "dimfuse", *arguments], env=env, text=True, errors="replace", **options)
        assert done.returncode == status, (done.stdout or "") + (done.stderr or "")
        if status != 2:
            assert not done.stderr
            return done.stdout
        assert not done.stdout
        assert done.stderr.startswith("dimfuse: ") and done.stderr.count("dimfuse: ") == 1
        return done.stderr

    return run


@pytest.fixture
def terminal():
    """A descriptor to write to, and a function that gives all that was written."""
    ours, theirs = pty.openpty()

    def shown():
        os.write(theirs, b"END")  # a terminal passes on what was written in its own time, but in order
        text = b""
        while not text.endswith(b"END"):
            text += os.read(ours, 1000)
        return text.removesuffix(b"END")

    yield SimpleNamespace(descriptor=theirs, shown=shown)
    os.close(ours)
    os.close(theirs)
