"""Copies into a folder the shared libraries that some programs load, less those that every Linux has.

bundle.py FOLDER PROGRAM...
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

EVERYWHERE = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")

if __name__ == "__main__":
    folder, *programs = sys.argv[1:]
    listing = subprocess.check_output(["ldd", *programs], text=True)
    Path(folder).mkdir(exist_ok=True)
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing):
        if not EVERYWHERE.match(name) and Path(path).resolve().parent != Path(folder).resolve():
            shutil.copyfile(path, Path(folder, name))
