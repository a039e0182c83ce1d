"""Write the device headers as C strings: embed.py OUTPUT.c HEADER.cuh..."""

import json
import sys
from pathlib import Path


def main() -> None:
    output, *headers = map(Path, sys.argv[1:])
    lines = ['#include "kernels/cuda/device.h"']
    for header in headers:
        lines.append(f"const char df_device_{header.stem}[] =")
        lines.extend(json.dumps(line).replace("?", r"\?") for line in header.read_text("ascii").splitlines(True))
        lines.append(";")
    output.write_text("\n".join(lines) + "\n", "ascii")


if __name__ == "__main__":
    main()
