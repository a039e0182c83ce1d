from typing import Any

def __getattr__(name: str) -> Any: ...  # the module is written at build time, by declare.py
