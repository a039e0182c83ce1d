"""Writes the public headers' functions, structs and enums as ctypes declarations, so that the two cannot drift apart.

declare.py OUTPUT.py HEADER...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

NUMBERS = {"void": "None", "bool": "c_bool", "int": "c_int", "double": "c_double", "size_t": "c_size_t"}
NUMBERS |= {f"{kind}{bits}_t": f"c_{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
FUNCTION_POINTER = re.compile(r"\w[\w *]*\(\*(\w+)\)\([^)]*\)")


def ctype(declaration: str, known: dict[str, str]) -> str:
    """Every pointer is untyped, but for text that is not the caller's."""
    words = [word for word in re.findall(r"\w+|\*", declaration) if word != "struct"]
    if words[:3] == ["const", "char", "*"] and words.count("*") == 1:
        return "c_char_p"
    return "c_void_p" if "*" in words else known[next(word for word in words if word != "const")]


def fields(body: str, known: dict[str, str]) -> Iterator[str]:
    for member in FUNCTION_POINTER.sub(r"void *\1", body).split(";")[:-1]:
        base, declarators = re.findall(r"((?:const )?\w+) (.*)", member)[0]
        for declarator in declarators.split(","):
            name, length = re.findall(r"(\w+)(?:\[(\w+)\])?$", declarator)[0]
            yield f"({name!r}, {ctype(f'{base} {declarator}', known)}{f' * {length}' if length else ''})"


def declarations(source: str) -> Iterator[str]:
    yield "from ctypes import *"
    yield from (f"{name} = {value}" for name, value in re.findall(r"#define (DF_\w+) (\(?-?\d+\)?)$", source, re.M))
    source = " ".join(re.sub(r"/\*.*?\*/|^#.*?$", "", source, flags=re.S | re.M).split())
    known = NUMBERS | dict.fromkeys(re.findall(r"typedef enum (\w+)", source), "c_int")
    known |= dict.fromkeys(re.findall(r"typedef [\w ]+\(?\*(\w+)[;)]", source), "c_void_p")
    for body in re.findall(r"enum \w* ?\{(.*?)\}", source):
        following = "0"
        for name, value in re.findall(r"(\w+)(?: = (-?\w+))?", body):
            yield f"{name} = {value or following}"
            following = f"{name} + 1"
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", source):
        yield f"class {name}(Structure): _fields_ = [{', '.join(fields(body, known))}]"
        known[name] = name
    yield "FUNCTIONS = {"
    for result, name, parameters in re.findall(r"DF_API (.*?)(df_\w+)\((.*?)\);", source):
        listed = [] if parameters == "void" else FUNCTION_POINTER.sub(r"void *\1", parameters).split(",")
        yield f"    {name!r}: ({ctype(result, known)}, [{', '.join(ctype(each, known) for each in listed)}]),"
    yield "}"


if __name__ == "__main__":
    output, *headers = map(Path, sys.argv[1:])
    output.write_text("\n".join(declarations("".join(header.read_text() for header in headers))) + "\n")
