"""Runs every linter on the given files or folders, or on the whole project. Use `./dev lint`."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layering import INCLUDE, forbidden_includes

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = [
    "bench",
    "examples",
    "include",
    "integrations",
    "python",
    "scripts",
    "src",
    "tests",
]
CPP_SUFFIXES = {".c", ".cpp", ".hpp", ".h", ".cu", ".cuh"}
PRECOMPILED = re.compile(r" -include \S+/cmake_pch\.hxx")


def find_files(paths: list[Path]) -> list[Path]:
    found = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted(file.resolve().relative_to(ROOT) for file in found)


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def check_layering(files: list[Path]) -> bool:
    faults = [
        f"{file}: this folder may not include {header}"
        for file in files
        for header in forbidden_includes(file, (ROOT / file).read_text())
    ]
    if faults:
        print("\n".join(faults))
    return not faults


def commands_by_file(splits_units: bool) -> dict[Path, dict[str, str]]:
    """A folder's unit takes a fraction of its files' time, but alone a missing include shows."""
    commands = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        unit = entry["file"]
        is_split = splits_units and "/Unity/" in unit
        for member in INCLUDE.findall(Path(unit).read_text()) if is_split else [unit]:
            command = PRECOMPILED.sub("", entry["command"]).replace(unit, member)
            commands[Path(member).resolve()] = entry | {"file": member, "command": command}
    return commands


def check_tidy(files: list[Path], is_everything: bool) -> bool:
    compiled = commands_by_file(splits_units=not is_everything)
    database = ROOT / "build/lint"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(compiled.values())))
    # Clang reads the build's GCC command lines.
    tidy = ["clang-tidy", "--quiet", "-p", str(database), "--extra-arg=-Wno-everything"]
    with ThreadPoolExecutor(int(os.environ.get("LINT_JOBS", len(os.sched_getaffinity(0))))) as pool:
        sources = [unit for unit in compiled if unit.parent.name == "Unity"]
        sources += [file for file in files if ROOT / file in compiled]
        return all(list(pool.map(lambda file: passes(*tidy, file), sources)))


def check_types(files: list[Path]) -> bool:
    # One run for each top folder, whose scripts may share module names with another's.
    folders = {file.parts[0] for file in files} - {"tests"}
    groups = [[file for file in files if file.parts[0] == folder] for folder in sorted(folders)]
    results = [passes("mypy", *group) for group in groups]
    return all(results)


def main() -> int:
    everything = [ROOT / folder for folder in SOURCE_FOLDERS if (ROOT / folder).exists()]
    files = find_files([Path(argument) for argument in sys.argv[1:]] or everything)
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    python = [file for file in files if file.suffix in {".py", ".pyi"}]
    results = {}
    if python:
        results["ruff format"] = passes("ruff", "format", "--check", *python)
        results["ruff check"] = passes("ruff", "check", *python)
        results["mypy"] = check_types(python)
    if cpp:
        results["clang-format"] = passes("clang-format", "--dry-run", "--Werror", *cpp)
        results["layering"] = check_layering(cpp)
        results["clang-tidy"] = check_tidy(cpp, is_everything=len(sys.argv) == 1)
    for name, is_clean in results.items():
        print(f"lint: {name}: {'clean' if is_clean else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
