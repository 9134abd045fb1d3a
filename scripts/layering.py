"""Checks that each folder includes only the folders below it."""

import re
from pathlib import PurePath

MAY_USE = {
    "base": [],
    "formats": ["base"],
    "store": ["base"],
    "ir": ["base"],
    "passes": ["ir"],
    "backends": ["ir", "store"],
    "runtime": ["backends"],
    "compiler": ["passes", "runtime", "store"],
    "plugins": ["backends", "formats"],
    "collectives": ["backends"],
    "frontend": ["collectives", "plugins"],
    "jit": ["compiler", "frontend"],
    "accuracy": ["jit"],
    "engine": ["accuracy"],
    "generation": ["engine"],
    "tools": ["generation"],
    "capi": ["tools"],
    "cli": ["tools"],
}
INCLUDE = re.compile(r'^#include ["<]([^">]+)[">]', re.MULTILINE)


def reachable(folder: str) -> set[str]:
    return {folder}.union(*(reachable(below) for below in MAY_USE[folder]))


def forbidden_includes(path: PurePath, text: str) -> list[str]:
    """The headers that the file at `path`, relative to the project's root, must not include."""
    headers = INCLUDE.findall(text)
    if path.parts[0] == "include":
        # Two of the interfaces are C.
        return [h for h in headers if "." in h and not h.startswith(("tinforge/", "stdint.h"))]
    if path.parts[0] == "tests":
        return []
    allowed = reachable(path.parts[1]) if path.parts[0] == "src" else set()
    return [h for h in headers if h.split("/")[0] in MAY_USE.keys() - allowed]
