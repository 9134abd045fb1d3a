import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import ROOT, save_model
from polygraphy_peer import load_results, native, ours

TWO_STEPS = "g (float[n,3] x) => (float[n,3] y) { h = Exp(x) k = Neg(h) y = Add(k, x) }"


def test_profiles_carry_shapes_over():
    save_model(TWO_STEPS)
    profiles = ["--trt-min-shapes", "x:[2,3]", "--trt-max-shapes", "x:[4,3]"]
    profiles += ["--trt-min-shapes", "x:[8,3]"]
    assert "shape=(2, 3)" in ours("run", "model.onnx", "--trt", *profiles).stdout
    command = ["run", "model.onnx", "--trt", *profiles, "--optimization-profile"]
    assert "shape=(8, 3)" in ours(*command, 1, "--inputs", "x,8x3").stdout
    ours(*command, 1, "--inputs", "x,9x3", code=1)
    ours(*command, 0, "--inputs", "x,8x3", code=1)


def test_the_dialect_takes_prefixes_and_logs_as_asked():
    save_model(TWO_STEPS)
    link = ROOT / "build/bin/polygraphy"
    command = [link, "run", "model.onnx", "--trt", "--iterat", "2", "--workspace=1G"]
    text = subprocess.check_output([*command, "-qq", "--log-file", "log"], text=True)
    assert [line.split("|")[1].split()[0] for line in text.splitlines()] == [
        "Completed",
        "Runtime:",
    ]
    assert Path("log").read_text() == text
    assert subprocess.check_output([*command, "--silent"]) == b""
    assert "--bogus" in ours("run", "model.onnx", "--trt", "--bogus", code=1).stderr
    assert "--use-dla is not supported" in ours("run", "model.onnx", "--use-dla", code=2).stderr
    text = ours("run", "model.onnx", "--refittable", "--tactic-sources", "--trt").stdout
    assert "--refittable has no effect" in text and "--tactic-sources has no effect" in text


def test_loaded_inputs_outrank_the_generators_flags_only_in_the_dialect():
    np.savez("i.npz", x=np.zeros((1, 3), "f4"))
    command = ["run", save_model(TWO_STEPS), "--trt", "--load-inputs", "i.npz", "--iterations", 3]
    assert "have no effect" in ours(*command, "--save-outputs", "o.json").stdout
    np.testing.assert_equal(load_results("o.json"), [[{"y": np.full((1, 3), -1)}]])
    assert "inputs come from one of" in native(*command, code=2).stderr


@pytest.mark.parametrize("command", [native, ours])
def test_both_dialects_take_the_old_spellings(command: Callable[..., Any]) -> None:
    model = save_model(TWO_STEPS)
    old = ["--inputs", "x,2x3", "--save-results=o.json", "--float-min", 0, "--float-max", 0]
    command("run", model, "--trt", *old, "--pool-limit", "WORKSPACE:1e6")
    np.testing.assert_equal(load_results("o.json"), [[{"y": np.full((2, 3), -1)}]])
    again = ["run", model, "--pluginref", "--inputs", "x:2x3", "--load-results", "o.json"]
    command(*again, "--abs-tol", "y,1e-3", code=1)
    command(*again, "--abs-tol", "y,10")
    code = 2 if command is native else 1
    assert "--top-k: '0' is not" in command(*again, "--top-k", "y,0", code=code).stderr
    assert "not a name and a shape" in command("run", model, "--inputs", "x:2,3", code=code).stderr


def test_an_alias_yields_to_a_verbs_own_flag() -> None:
    cut = ["--inputs", "h,[5,3],float32", "--outputs", "k,float32"]
    native("surgeon", "extract", save_model(TWO_STEPS), "-o", "part.onnx", *cut)
    assert "h [dtype=float32, shape=(5, 3)]" in native("inspect", "model", "part.onnx").stdout


def test_a_checks_command_is_not_rewritten() -> None:
    check = ["--check-inference", "echo", "--inputs", "x,1", "--art"]
    text = ours("debug", "repeat", "--until", 1, "--show-output", *check).stdout
    assert "--inputs x,1 --art" in text.split("CAPTURED OUTPUT")[1].split("PASSED")[0]


def test_only_the_dialects_help_shows_old_spellings() -> None:
    own, other = native("run", "--help").stdout, ours("run", "--help").stdout
    for old in ["--abs-tol", "--trt-min-shapes", "--save-results", "--pluginref"]:
        assert old not in own and old in other
    assert "precision" not in native("--help").stdout
