"""Compiles the small plugins of the tests, and a stand-in for NVIDIA's driver."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import ROOT

SOURCES = Path(__file__).with_name("sources")
EXAMPLE = ROOT / "examples/plugin"
OPS = str(ROOT / "build/lib/libtest_ops.so")
_BUILT = tempfile.TemporaryDirectory()


def output_of(*command, code=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def compile_library(target, source, *flags):
    kind, standard = ("gcc", "c99") if Path(source).suffix == ".c" else ("g++", "c++20")
    compiler = shutil.which(f"x86_64-conda-linux-gnu-{kind}") or shutil.which(kind)
    if compiler is None:
        pytest.skip(f"there is no {kind}")
    usual = ["-shared", "-fPIC", f"-std={standard}", "-Wall", "-Werror", f"-I{ROOT / 'include'}"]
    output_of(compiler, *usual, "-o", target, source, *flags)
    return str(target)


def scale(factor, *flags, target="libscale.so"):
    return compile_library(target, SOURCES / "scale.c", f"-DFACTOR={factor}", *flags)


@functools.cache
def _driver_folder():
    headers = Path(os.environ.get("CONDA_PREFIX", sys.prefix), "targets/x86_64-linux/include")
    if not (headers / "cuda.h").exists():
        pytest.skip("there is no cuda.h")
    compile_library(
        Path(_BUILT.name, "libcuda.so.1"), SOURCES / "fake_driver.cpp", f"-I{headers}", "-w"
    )
    return _BUILT.name


def fake_gpu(architecture=90):
    """The environment in which the command's GPU is the stand-in."""
    return {
        "LD_LIBRARY_PATH": _driver_folder(),
        "FAKE_SM": str(architecture),
        "TINFORGE_DEVICE": "cuda",
    }


def take_launches():
    log = Path("launches.jsonl")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [json.loads(line) for line in lines]
