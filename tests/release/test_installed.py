"""The library as a host gets it: installed and found by pkg-config, or as a Meson subproject."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

HOST = """
#include <dimfuse/dimfuse.h>
#include <stdio.h>
int main(void) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, "input x: f32[B, H]; y = softmax(x); output y", NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  printf("%d step\\n", df_plan_step_count(plan));
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


class Installed:
    def __init__(self, folder):
        [self.description] = folder.rglob("dimfuse.pc")
        [self.command] = folder.rglob("bin/dimfuse")
        self.libraries = self.description.parents[1]
        self.headers = self.command.parents[1] / "include"

    def flags(self, *options):
        prefix = f"--define-variable=prefix={self.command.parents[1]}"
        return shlex.split(run("pkg-config", prefix, "--cflags", "--libs", *options, self.description))


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(os.environ.get("MESON", "meson"), "install", "-C", build, "--no-rebuild", "--destdir", folder)
    return Installed(folder)


def test_the_libraries_and_the_command_are_installed_and_the_emulator_is_not(installed):
    version = run("pkg-config", "--modversion", installed.description).strip()
    names = {path.name for path in installed.command.parents[1].rglob("lib*.*")}
    ours = {"libdimfuse.a", "libdimfuse.so", "libdimfuse.so.0", f"libdimfuse.so.{version}"}
    assert names == ours | {"libdimfuse_onnxruntime.so"}
    assert run(installed.command, "--version") == f"dimfuse {version}\n"


def test_the_plug_in_exports_its_two_entries_and_needs_nothing_of_onnx_runtime(installed):
    plugin = installed.libraries / "libdimfuse_onnxruntime.so"
    assert run("nm", "--dynamic", "--defined-only", "--format=just-symbols", plugin).split() == [
        "CreateEpFactories",
        "ReleaseEpFactory",
    ]
    assert "libonnxruntime" not in run("readelf", "--dynamic", plugin)


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c11"], ["c++", "-xc++", "-std=c++11"]], ids=["C", "C++"])
def test_each_header_stands_alone_and_a_program_links(installed, tmp_path, compiler):
    for header in (ROOT / "include/dimfuse").iterdir():
        run(*compiler, *STRICT, "-fsyntax-only", f"-I{installed.headers}", installed.headers / "dimfuse" / header.name)
    run(*compiler, *STRICT, "-", "-o", tmp_path / "host", *installed.flags(), input=HOST)
    assert run(tmp_path / "host", env={"LD_LIBRARY_PATH": installed.libraries}) == "1 step\n"


def test_a_program_links_the_static_library(installed, tmp_path):
    flags = ["-l:libdimfuse.a" if flag == "-ldimfuse" else flag for flag in installed.flags("--static")]
    run("cc", "-xc", "-", "-o", tmp_path / "host", *flags, input=HOST)
    assert run(tmp_path / "host", env={}) == "1 step\n"


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.c")), ids=lambda path: path.name)
def test_an_example_builds_and_runs(installed, build, tmp_path, example):
    emulator = build / "tests/emulator"
    cuda = [f"-L{emulator}", "-Wl,--as-needed", "-lcuda", "-lnvrtc"]
    run("cc", "-std=c11", *STRICT, example, "-o", tmp_path / "example", *installed.flags(), *cuda, "-lm")
    assert run(tmp_path / "example", env=os.environ | {"LD_LIBRARY_PATH": f"{installed.libraries}:{emulator}"})


def test_a_project_takes_this_one_as_a_subproject(tmp_path):
    (tmp_path / "subprojects").mkdir()
    (tmp_path / "subprojects/dimfuse").symlink_to(ROOT)
    (tmp_path / "host.c").write_text(HOST)
    (tmp_path / "meson.build").write_text(
        "project('host', 'c')\nexecutable('host', 'host.c', dependencies: dependency('dimfuse'))"
    )
    meson = os.environ.get("MESON", "meson")
    run(meson, "setup", "build", "-Dbuildtype=plain", "--wrap-mode=forcefallback", cwd=tmp_path)
    run("ninja", "-C", tmp_path / "build", "host")
    assert run(tmp_path / "build/host") == "1 step\n"
