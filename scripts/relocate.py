"""Copies the libraries that built binaries need beside them, so that they run on any Linux."""

import json
import re
import subprocess
from pathlib import Path

# NVIDIA's libraries are large, under their own licence, and found at run time.
NVIDIA_LIBRARY = re.compile(r"lib(cublas|cudnn|cudart|cuda\.|nvrtc|nvJitLink)")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_libraries(binaries: list[Path], prefix: Path) -> dict[str, Path]:
    """The files of the conda environment at `prefix` that the binaries load, by soname."""
    listing = "".join(output_of("ldd", binary) for binary in binaries)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise SystemExit(f"cannot find {', '.join(sorted(set(missing)))}")
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (.+) \(", listing)}
    return {
        name: path
        for name, path in found.items()
        if path.is_relative_to(prefix.resolve()) and not NVIDIA_LIBRARY.match(name)
    }


def copy_binary(source: Path, target: Path, library_folder: Path) -> None:
    """Copies a program or library, which will then look for others in `library_folder`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    output_of("x86_64-conda-linux-gnu-strip", "--strip-debug", "-o", target, source)
    target.chmod(0o755)
    relative = library_folder.relative_to(target.parent, walk_up=True)
    output_of("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{relative}", target)


def third_party_notice(libraries: dict[str, Path], prefix: Path) -> str:
    """Names the package and licence of each library."""
    wanted = {str(path.relative_to(prefix.resolve())) for path in libraries.values()}
    packages = (json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json")))
    lines = [
        f"{package['name']} {package['version']}: {package['license']}\n"
        for package in packages
        if wanted.intersection(package["files"])
    ]
    return "Tinforge is shipped with these libraries, as conda-forge builds them.\n\n" + "".join(
        lines
    )
