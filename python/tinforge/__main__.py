"""Starts the `tinforge` command that a wheel carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    # In a build folder, the package is python/tinforge and the command is bin/tinforge.
    program = (package if (package / "bin").is_dir() else package.parent.parent) / "bin/tinforge"
    os.environ.setdefault("TINFORGE_PYTHON", sys.executable)
    # The command speaks another tool's dialect if a link of that name started it.
    os.execv(program, [Path(sys.argv[0]).name, *sys.argv[1:]])


if __name__ == "__main__":
    main()
