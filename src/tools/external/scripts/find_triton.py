"""Sends the path of the Triton server that the package nvidia-pytriton holds, or nothing."""

import importlib.util
from pathlib import Path

from tinforge_channel import send


def main() -> None:
    # Importing the package would take seconds.
    spec = importlib.util.find_spec("pytriton")
    origin = spec.origin if spec else None
    send(str(Path(origin).parent / "tritonserver/bin/tritonserver") if origin else "")


if __name__ == "__main__":
    main()
