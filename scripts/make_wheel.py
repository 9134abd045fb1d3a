"""Packs the Python module, the command and their libraries into a self-contained wheel."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomllib
from relocate import copy_binary, make_private, needed_libraries, output_of, third_party_notice

ROOT = Path(__file__).resolve().parent.parent
PLATFORM = "manylinux_2_28_x86_64"


def build_for(python: Path) -> Path:
    """Builds the module for another Python, in a folder of its own."""
    build = ROOT / "build-wheel"
    options = [f"-DPython_EXECUTABLE={python}", "-DTINFORGE_BUILD_TESTS=OFF", "--fresh"]
    shutil.rmtree(build / "python/tinforge", ignore_errors=True)
    subprocess.run(["cmake", "-S", ROOT, "--preset", "default", "-B", build, *options], check=True)
    subprocess.run(
        ["cmake", "--build", build, "--parallel", str(len(os.sched_getaffinity(0)))], check=True
    )
    return build


def lay_out_package(build: Path, package: Path) -> str:
    """Returns the notice of the libraries that it has taken along."""
    prefix = Path(os.environ["CONDA_PREFIX"])
    shutil.copytree(
        build / "python/tinforge", package, ignore=shutil.ignore_patterns("__pycache__")
    )
    [module] = (build / "python/tinforge").glob("_core.*.so")
    own = {module: package / module.name, build / "bin/tinforge": package / "bin/tinforge"}
    for path in (build / "lib").rglob("lib*tinforge*.so"):
        own[path] = package / path.relative_to(build)
    libraries = needed_libraries(list(own), prefix)
    vendored = {path: package / "lib" / name for name, path in libraries.items()}
    for source, target in (own | vendored).items():
        copy_binary(source, target, package / "lib")
    make_private(list(own.values()), list(vendored.values()))
    # The private symbols rule out the C++ interface, but not the C one.
    shutil.copytree(ROOT / "include", package / "include", ignore=shutil.ignore_patterns("*.hpp"))
    shutil.copytree(build / "pkgconfig", package / "lib/pkgconfig")
    return third_party_notice(libraries, prefix)


def entry_points(project: dict[str, Any]) -> str:
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    return "\n".join(
        f"[{group}]\n" + "".join(f"{name} = {entry}\n" for name, entry in entries.items())
        for group, entries in groups.items()
    )


def write_metadata(folder: Path, version: str, tag: str, notice: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", project["name"]),
        ("Version", version),
        ("Summary", project["description"]),
        ("License-Expression", project["license"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", need) for need in project["dependencies"]),
    ]
    for extra, needs in project["optional-dependencies"].items():
        fields.append(("Provides-Extra", extra))
        fields += [("Requires-Dist", f'{need}; extra == "{extra}"') for need in needs]
    (folder / "licenses").mkdir(parents=True)
    (folder / "METADATA").write_text("".join(f"{key}: {value}\n" for key, value in fields))
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
    (folder / "entry_points.txt").write_text(entry_points(project))
    (folder / "licenses/NOTICE").write_text(notice)
    shutil.copy(ROOT / "LICENSE", folder / "licenses")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev wheel", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist", help="a folder")
    parser.add_argument("--python", type=Path, help="build for this Python, older than 3.12")
    args = parser.parse_args()
    build = build_for(args.python) if args.python else ROOT / "build"
    version = output_of(build / "bin/tinforge", "--version").split()[1]
    args.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        notice = lay_out_package(build, Path(scratch, "tinforge"))
        # _core.abi3.so, or such as _core.cpython-311-x86_64-linux-gnu.so.
        abi = next(Path(scratch, "tinforge").glob("_core.*.so")).name.split(".")[1].split("-")
        python = "cp312-abi3" if abi == ["abi3"] else f"cp{abi[1]}-cp{abi[1]}"
        metadata = Path(scratch, f"tinforge-{version}.dist-info")
        write_metadata(metadata, version, f"{python}-{PLATFORM}", notice)
        subprocess.run(
            [sys.executable, "-m", "wheel", "pack", scratch, "-d", args.output], check=True
        )


if __name__ == "__main__":
    main()
