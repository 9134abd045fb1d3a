import subprocess
from pathlib import Path

import numpy as np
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
