"""Packs the command, the library and its headers into an archive that runs on another machine.

NVIDIA's libraries are left out: Tinforge finds them there, on the system or in their wheels.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from relocate import copy_binary, needed_libraries, third_party_notice

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"


def lay_out(folder: Path, with_tests: bool) -> None:
    prefix = Path(os.environ["CONDA_PREFIX"])
    programs = sorted((BUILD / "bin").glob("tinforge*" if with_tests else "tinforge"))
    own = [*programs, *sorted((BUILD / "lib").rglob("lib*tinforge*.so"))]
    for binary in own:
        copy_binary(binary, folder / binary.relative_to(BUILD), folder / "lib")
    libraries = needed_libraries(own, prefix)
    for name, library in libraries.items():
        copy_binary(library, folder / "lib" / name, folder / "lib")
    shutil.copytree(ROOT / "include", folder / "include")
    shutil.copytree(BUILD / "pkgconfig", folder / "lib/pkgconfig")
    shutil.copy(ROOT / "LICENSE", folder)
    (folder / "NOTICE").write_text(third_party_notice(libraries, prefix))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bundle", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist/tinforge.tar.xz")
    parser.add_argument("--tests", action="store_true", help="add the C++ test programs")
    parser.add_argument("--fast", action="store_true", help="compress less, and sooner")
    args = parser.parse_args()
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.output.parent) as scratch:
        lay_out(Path(scratch, "tinforge"), args.tests)
        archive = Path(scratch, "archive")
        compressor = f"xz -T0 {'-1' if args.fast else '-6'}"
        options = ["--owner=0", "--group=0", "--sort=name", "-I", compressor]
        subprocess.run(["tar", *options, "-cf", archive, "-C", scratch, "tinforge"], check=True)
        archive.replace(args.output)
    print(f"{args.output}: {args.output.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
