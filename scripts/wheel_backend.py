"""The build back end for pip. It needs no packages, because `./dev wheel` brings its own tools."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # The variables by which pip isolates this Python must not reach the environment's own.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    # From 3.12 on, one module serves every Python.
    python = [] if sys.version_info[:2] >= (3, 12) else ["--python", sys.executable]
    with tempfile.TemporaryDirectory(dir=wheel_directory) as scratch:
        command = ["bash", str(ROOT / "dev"), "wheel", "--output", scratch, *python]
        subprocess.run(command, env=environment, check=True)
        [wheel] = Path(scratch).iterdir()
        return wheel.replace(Path(wheel_directory, wheel.name)).name
