"""Copies the libraries that built binaries need beside them, so that they run on any Linux."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

# NVIDIA's libraries are large, under their own licence, and found at run time.
NVIDIA_LIBRARY = re.compile(r"lib(cublas|cudnn|cudart|cuda\.|nvrtc|nvJitLink)")
# These are compiled into the binaries, so no loaded file names them.
HEADER_LIBRARIES = {"cli11", "dlpack", "nlohmann_json", "rapidjson"}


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
        if package["name"] in HEADER_LIBRARIES or wanted.intersection(package["files"])
    ]
    return "Tinforge is shipped with these libraries, as conda-forge builds them.\n\n" + "".join(
        lines
    )


def defined_symbols(binary: Path) -> dict[str, str]:
    """The kind of each symbol that the binary exports, as nm writes it."""
    lines = output_of("x86_64-conda-linux-gnu-nm", "-D", "--defined-only", binary).splitlines()
    return {name.split("@")[0]: kind for _, kind, name in map(str.split, lines) if kind != "A"}


def make_private(own: list[Path], vendored: list[Path]) -> None:
    """Renames the vendored libraries and their symbols, so that they meet no others in a process.

    A private soname is not enough: the loader merges GNU-unique symbols across all libraries, and
    prefers any symbol of a library that another package has loaded globally.
    """
    # A process must have only one unwinder, so that library keeps its symbols.
    private = [library for library in vendored if not library.name.startswith("libgcc_s")]
    symbols = {name for library in private for name in defined_symbols(library)}
    symbols |= {name for one in own for name, kind in defined_symbols(one).items() if kind == "u"}
    names = {one.name: one.name.replace(".so", "-tinforge.so", 1) for one in vendored}
    replacements = [word for pair in names.items() for word in ("--replace-needed", *pair)]
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} {name}.tinforge\n" for name in sorted(symbols))
        renames.flush()
        for binary in [*own, *vendored]:
            output_of("patchelf", "--rename-dynamic-symbols", renames.name, binary)
            output_of("patchelf", *replacements, binary)
    for library in vendored:
        output_of("patchelf", "--set-soname", names[library.name], library)
        library.rename(library.with_name(names[library.name]))
