"""The real Polygraphy, as a black box, and Tinforge in its dialect."""

import contextlib
import io
import os
import sys
from pathlib import Path

import pytest
from harness import tinforge

THIS_PYTHON = {"TINFORGE_PYTHON": sys.executable}


def ours(*arguments, **options):
    return tinforge("polygraphy", *arguments, env=THIS_PYTHON, **options)


def native(*arguments, **options):
    return tinforge(*arguments, env=THIS_PYTHON, **options)


def real(*arguments):
    """Whether its command passes. It runs in this process, which spares half a second a call."""
    command = pytest.importorskip("polygraphy.tools")
    words = [os.fspath(word) if isinstance(word, Path) else str(word) for word in arguments]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            return command.main([*words, "--silent"]) in (0, None)
        except Exception:
            return False


def save_results(path, *iterations, runner="saved"):
    comparator = pytest.importorskip("polygraphy.comparator")
    results = comparator.RunResults()
    results.append((runner, [comparator.IterationResult(outputs) for outputs in iterations]))
    results.save(str(path))
    return path


def load_results(path):
    """Each runner's outputs in each iteration."""
    results = pytest.importorskip("polygraphy.comparator").RunResults.load(str(path))
    return [[dict(outputs.items()) for outputs in iterations] for _, iterations in results]


def load_json(path):
    pytest.importorskip("polygraphy.comparator")
    return pytest.importorskip("polygraphy.json").load_json(str(path))
