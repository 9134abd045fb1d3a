"""Runs the tinforge command on what write_exports.py and write_tool_exports.py wrote.

It needs only NumPy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

LARGEST_ERROR = 1e-4
TOKENS = 32


def greedy_tokens(run, prompt, output_names):
    """Decodes from the prompt's first sequence, and feeds each step's cache to the next."""
    feed = {name: value[:1] for name, value in prompt.items()}
    tokens = []
    for _ in range(TOKENS):
        outputs = run(feed)
        logits, *cache = (outputs[name] for name in output_names)
        tokens.append(logits[0, -1].argmax())
        mask = np.ones((1, feed["mask"].shape[1] + 1), np.int64)
        feed = dict(zip(feed, [np.array([tokens[-1:]]), mask, *cache], strict=True))
    return np.array(tokens)


def relative_error(found, expected):
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(found, expected) else np.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)


def count_kernels(profile, kind):
    """The matmuls and convolutions on integer weights, or for "8_bit" on integer inputs."""
    operand = 0 if kind == "8_bit" else 1
    return sum(
        layer["summary"].startswith(("matmul", "conv"))
        and layer["inputs"][operand].startswith(("int8", "uint8", "uint4"))
        for layer in profile
    )


def check(folder, tinforge, scratch):
    """Returns whether the model passes, and a description."""
    demands = (
        json.loads((folder / "demands.json").read_text())
        if (folder / "demands.json").exists()
        else {}
    )

    def run(feed):
        np.savez(scratch / "in.npz", **feed)
        files = ["--load-inputs", scratch / "in.npz", "--save-outputs", scratch / "out.npz"]
        tinforge("run", folder / "model.onnx", *files)
        return dict(np.load(scratch / "out.npz"))

    errors = []
    for size in range(3):
        feed, expected = (
            dict(np.load(folder / f"{kind}{size}.npz")) for kind in ("inputs", "outputs")
        )
        found = run(feed)
        errors.append(np.max([relative_error(found[name], expected[name]) for name in expected]))
    passes = all(error <= demands.get("tolerance", LARGEST_ERROR) for error in errors)
    text = "relative L2 errors " + " ".join(f"{error:.1e}" for error in errors)
    if kind := demands.get("kernels"):
        flags = ["--load-inputs", scratch / "in.npz", "--profile", "--iterations", "1", "--json"]
        count = count_kernels(
            json.loads(tinforge("bench", folder / "model.onnx", *flags))["profile"], kind
        )
        passes, text = passes and count > 0, f"{text}; {count} {kind} kernels"
    if (folder / "tokens.npy").exists():
        equal = np.sum(greedy_tokens(run, feed, list(expected)) == np.load(folder / "tokens.npy"))
        passes, text = (
            passes and equal == TOKENS,
            f"{text}; {equal} of {TOKENS} greedy tokens equal",
        )
    return passes, text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tinforge", default="tinforge", help="the command's path")
    parser.add_argument("--jobs", type=int, default=1, help="models to check at once")
    arguments = parser.parse_intermixed_args()
    names = arguments.names or sorted(
        path.parent.name for path in arguments.folder.glob("*/outputs2.npz")
    )

    def check_one(name):
        with tempfile.TemporaryDirectory() as scratch:

            def tinforge(*words):
                flags = ["--device", arguments.device, "--cache-dir", scratch]
                command = [arguments.tinforge, *words, *flags]
                return subprocess.run(command, check=True, capture_output=True, text=True).stdout

            try:
                passes, text = check(arguments.folder / name, tinforge, Path(scratch))
            except subprocess.CalledProcessError as error:
                passes, text = False, f"exit {error.returncode}: {error.stderr.strip()}"
        print(f"{'ok  ' if passes else 'FAIL'} {name}: {text}", flush=True)
        return passes

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(check_one, names))
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
