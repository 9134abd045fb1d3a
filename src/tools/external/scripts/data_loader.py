"""Sends each set of inputs that a user's function returns or yields."""

import sys
from collections.abc import Mapping

from tinforge_channel import Failure, load_function, reporting, send


def main(path: str, function: str) -> None:
    with reporting(f"the data loader '{path}' failed", path):
        samples = load_function(path, function)()
        if samples is None:
            raise Failure(f"{function}() must return or yield dictionaries of arrays, not None")
        for index, sample in enumerate([samples] if isinstance(samples, Mapping) else samples):
            if not isinstance(sample, Mapping):
                kind = type(sample).__name__
                raise Failure(f"its item {index} is a {kind}, not a dictionary of arrays by name")
            send(arrays=sample)


if __name__ == "__main__":
    main(*sys.argv[1:])
