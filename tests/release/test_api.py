"""What has been released stays. To release more, run api.py."""

import re
import subprocess

import api


def symbols(*arguments):
    listing = subprocess.run(["nm", "--defined-only", "-gj", *arguments], capture_output=True, text=True, check=True)
    return {line for line in listing.stdout.split() if not line.endswith(":")}


def test_nothing_that_was_released_has_gone_or_changed():
    assert sorted(set(api.BASELINE.read_text().splitlines()) - set(api.promises())) == []


def test_the_library_exports_the_headers_functions_and_nothing_else(build):
    assert symbols("-D", build / "libdimfuse.so") == {re.search(r"(df_\w+) \(", line)[1] for line in api.functions()}


def test_the_static_library_keeps_to_its_prefix(build):
    assert {name for name in symbols(build / "libdimfuse.a") if not name.startswith("df_")} == set()
