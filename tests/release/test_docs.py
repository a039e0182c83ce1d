"""Runs the examples of the README and docs/, on a machine with no GPU, from a stand-in for the project's root.

In a `console` block each `$ command` must print the lines that follow it, where `...` stands for any text, or alone on
a line for any lines. A page's `python` blocks run as one program.
"""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]

# The real one would build, and run these tests again.
DEV = """#!/bin/sh
task=$1; shift
case $task in run) exec dimfuse "$@";; emulate) EMULATED_GPUS=h100 exec dimfuse "$@";; esac
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


def pattern(expected):
    lines = (line.rstrip() for line in expected.rstrip().splitlines())
    return "".join(
        r"(?:.*\n)*?" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in lines
    )


@pytest.fixture
def run_in_root(build, tmp_path):
    for name in ["bench", "data", "docs", "examples", "include", "tests"]:
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").symlink_to(build)
    (tmp_path / "dev").write_text(DEV)
    (tmp_path / "dev").chmod(0o755)
    env = os.environ | {"PATH": f"{build}:{os.environ['PATH']}", "PYTHONPATH": build / "python", "EMULATED_GPUS": ""}
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@pages_with("console")
def test_commands_print_what_the_page_shows(page, run_in_root):
    for block in blocks(page, "console"):
        for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            output = run_in_root("bash", "-c", command).stdout.rstrip()
            assert re.fullmatch(pattern(expected), output and output + "\n"), f"$ {command}\n{output}"


@pages_with("python")
def test_python_examples_run(page, run_in_root):
    program = "\n".join(blocks(page, "python"))
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip(f"the examples of {page.name} need PyTorch")
    if "import onnxruntime" in program and run_in_root(sys.executable, "-c", "import onnxruntime").returncode:
        pytest.skip(f"the examples of {page.name} need ONNX Runtime")
    done = run_in_root(sys.executable, "-c", program)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)
    paths = re.findall(r"`((?:bench|data|docs|examples|include|python|src|tests|tools)/[\w./-]*)`", text)
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", re.sub(r"`.*?`", "", text))
    targets = [ROOT / path for path in paths] + [page.parent / link for link in links]
    assert [target for target in targets if not target.exists()] == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_to_sections_name_a_heading(page):
    links = re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text())
    assert [(path, name) for path, name in links if name not in anchors(page.parent / path if path else page)] == []
