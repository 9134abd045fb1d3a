"""Runs the tests of what reads and writes a device's memory, on a GPU that is only simulated."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT

SUITES = [
    "tools/locate/test_locate.py",
    "accuracy/test_guard.py",
    "accuracy/test_quantized_blocks.py",
    "accuracy/test_quantization.py::test_layers_that_are_not_quantised_use_fp16",
    "generation/test_generate_command.py::test_it_streams_text_up_to_a_stop",
    "cli/trtexec/test_weights_and_tactics.py",
]


def test_the_host_never_touches_device_memory():
    for folder in ("bin", "lib"):
        shutil.copytree(ROOT / "build" / folder, folder, ignore=shutil.ignore_patterns("*_tests"))
    shutil.copy(ROOT / "build/tests/libsimulated_gpu.so", "lib/libtinforge_cuda.so")
    settings = {"TINFORGE_DEVICE": "cuda", "TINFORGE_BINARY": str(Path("bin/tinforge").resolve())}
    suites = [ROOT / "tests" / suite for suite in SUITES]
    # The Python module loads the real back end.
    command = [sys.executable, "-m", "pytest", *suites, "-k", "not metric and not refit"]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
