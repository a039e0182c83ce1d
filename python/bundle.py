"""Copies into a folder the shared libraries that some programs load, less those that every Linux has.

bundle.py FOLDER PROGRAM...

FOLDER/licenses gets the licence of each, and of the headers that are compiled in. They come from Debian's packages.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

EVERYWHERE = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
COMPILED_IN = ("include/dlpack/dlpack.h", "include/fp16.h", "include/uthash.h", "include/xxhash.h")
SHARE = Path("/usr/share")


def libraries(programs: list[str]) -> set[Path]:
    listing = subprocess.check_output(["ldd", *programs], text=True)
    return {Path(path) for path in re.findall(r"=> (/.*) \(0x", listing) if not EVERYWHERE.match(Path(path).name)}


def package_of(file: str) -> str | None:
    """By the end of its path, since dpkg may know a file of /usr/lib as one of /lib."""
    if not shutil.which("dpkg-query"):
        return None
    found = subprocess.run(["dpkg-query", "--search", f"*/{file}"], capture_output=True, text=True, check=False)
    return found.stdout.partition(":")[0] or None


def copy_licence(file: str, folder: Path) -> None:
    """With the common licences that it refers to and does not quote."""
    package = package_of(file)
    notice = SHARE / "doc" / str(package) / "copyright"
    if not notice.is_file():
        print(f"warning: no licence was found for {file}: add it before passing the wheel on", file=sys.stderr)
        return
    shutil.copyfile(notice, folder / f"{package}.txt")
    for name in re.findall(r"common-licenses/([\w.-]*\w)", notice.read_text(errors="replace")):
        shutil.copyfile(SHARE / "common-licenses" / name, folder / f"{name}.txt")


def bundle(folder: Path, programs: list[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # or the programs would find the last build's copies
    licences = folder / "licenses"
    licences.mkdir(parents=True)
    for library in libraries(programs):
        shutil.copyfile(library, folder / library.name)
        copy_licence(f"{library.parent.name}/{library.name}", licences)
    for header in COMPILED_IN:
        copy_licence(header, licences)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]), sys.argv[2:])
