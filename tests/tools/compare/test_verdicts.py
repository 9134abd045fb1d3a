"""Tinforge and the real Polygraphy judge the same saved results."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, TINFORGE, save_model
from polygraphy_peer import native, ours, real, save_results

CASES = int(os.environ.get("TINFORGE_VERDICT_CASES", "200"))
TYPES = ["float32"] * 5 + ["float16", "float64", "int8", "uint8", "int32", "int64", "bool"]
SHAPES = [(), (1,), (7,), (40,), (3, 4), (2, 3, 4), (4, 4, 2), (1, 6)]
NAMES = [("y", "y")] * 5 + [("y", "Y_out"), ("logits", "other")]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def random_pair(random):
    dtype, shape = pick(random, TYPES), pick(random, SHAPES)
    if dtype.startswith("float"):
        b = np.array(random.standard_normal(shape) * pick(random, [1e-3, 1, 100]))
        noise = random.standard_normal(shape) * pick(random, [0, 1e-7, 1e-5, 1e-3, 0.1])
        a = np.array(b + noise * (random.random(shape) < pick(random, [0.1, 1])))
        for special in (0, np.nan, np.inf, -np.inf):
            if random.random() < 0.12:
                at = random.integers(b.size)
                for side in pick(random, [[a], [b], [a, b], [a, b]]):
                    side.flat[at] = special
    else:
        b = np.array(random.integers(0, 2 if dtype == "bool" else 100, shape))
        a = np.array(b + (random.random(shape) < pick(random, [0, 0.05, 0.5])))
    other = "float32" if dtype.startswith("float") and random.random() < 0.2 else dtype
    return a.astype(dtype), b.astype(other)


def random_flags(random, name, a):
    flags = []
    for flag in ("--atol", "--rtol"):
        if random.random() < 0.7:
            limits = [pick(random, [0, 1e-6, 1e-4, 1e-2, 0.1, 1]) for _ in range(2)]
            flags += [flag, *pick(random, [[limits[0]], [limits[0], f"{name}:{limits[1]}"]])]
    statistic = pick(random, ["", "", "elemwise", "max", "mean", "median", "quantile"])
    # Polygraphy gives no verdict there: it stops with a TypeError.
    statistic = "median" if a.dtype == bool and statistic == "quantile" else statistic
    flags += ["--check-error-stat", statistic] if statistic else []
    flags += ["--error-quantile", pick(random, [0.3, 0.9])] * (random.random() < 0.3)
    flags += ["--infinities-compare-equal"] * (random.random() < 0.3)
    flags += ["--validate"] * (random.random() < 0.1)
    if a.ndim > 0 and a.dtype.kind in "fi" and random.random() < 0.2:
        flags += ["--postprocess", pick(random, ["top-1", "top-3", f"{name}:top-2,axis=0"])]
        if random.random() < 0.6:
            flags += ["--compare", "indices", "--index-tolerance", random.integers(3)]
    return flags


def random_case(seed):
    random = np.random.default_rng(seed)
    (a, b), (first, second) = random_pair(random), pick(random, NAMES)
    flags = random_flags(random, first, a)
    if b.ndim > 0 and "--postprocess" not in flags and random.random() < 0.25:
        b = np.ascontiguousarray(pick(random, [b.T, b.ravel(), b[None], np.concatenate([b, b])]))
        flags += ["--no-shape-check"] * (random.random() < 0.8)
    return {first: a}, {second: b}, [str(flag) for flag in flags]


@pytest.mark.filterwarnings("ignore")
def test_both_give_the_same_verdicts():
    verdicts, unlike = [], []
    for seed in range(CASES):
        a, b, flags = random_case(seed)
        command = ["run", "--load-outputs", save_results("a.json", a), save_results("b.json", b)]
        result = subprocess.run([TINFORGE, "polygraphy", *command, *flags], capture_output=True)
        assert result.returncode in (0, 1), result.stderr
        verdicts.append(real(*command, *flags))
        if verdicts[-1] != (result.returncode == 0):
            unlike.append((seed, verdicts[-1], a, b, flags))
    assert unlike == []
    assert 0.3 < np.mean(verdicts) < 0.7


def test_outputs_pair_by_name_then_part_of_it_then_position():
    values = [np.float32([number]) for number in range(4)]
    save_results("a.json", dict(zip(["z", "b", "Conv", "left"], values, strict=True)))
    save_results("b.json", {"q": values[0], "conv_1": values[2], "k": values[3], "b": values[1]})
    text = ours("run", "--load-outputs", "a.json", "b.json").stdout
    assert "All outputs matched | Outputs: ['z', 'b', 'Conv']" in text
    assert "'z' with 'q'" in text and "'Conv' with 'conv_1'" in text
    assert "[W] skipping 1 outputs" in text
    save_results("c.json", {})
    assert "no output" in ours("run", "--load-outputs", "a.json", "c.json", code=1).stderr


def test_each_result_is_compared_with_the_next_over_all_iterations():
    for name, last in zip("abc", [1, 1, 2], strict=True):
        save_results(name, {"y": np.float32([0])}, {"y": np.float32([last])}, runner=name)
    text = ours("run", "--load-outputs", "a", "b", "c", code=1).stdout
    assert "[I] Accuracy Summary | a vs. b | Passed: 2/2 iterations | Pass Rate: 100.0%" in text
    assert "[E] Accuracy Summary | b vs. c | Passed: 1/2 iterations | Pass Rate: 50.0%" in text
    assert "FAILED | Output: 'y' | Difference exceeds tolerance (rel=1e-05, abs=1e-05)" in text
    assert text.splitlines()[-1].startswith("[E] FAILED | Runtime: ")
    text = ours("run", "--load-outputs", "c", "b", "a", "--fail-fast", code=1).stdout
    assert "b vs. a" not in text


def test_only_the_dialect_lets_indices_hide_a_nan():
    save_results("a.json", {"y": np.float32([1, np.nan])})
    command = ["run", "--load-outputs", "a.json", "a.json", "--validate", "--postprocess", "top-1"]
    assert real(*command) and "hides the NaNs" in ours(*command).stdout
    assert "NaN" in native(*command, code=1).stdout


ONE, NANS = np.float32([1, 2]), np.float32([np.nan, np.nan])


def passes_as_script(*command):
    native(*command, "--gen-script", "check.py")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    result = subprocess.run([sys.executable, "check.py"], env=environment, capture_output=True)
    assert b"Error" not in result.stderr or b"zip()" in result.stderr, result.stderr
    return result.returncode == 0


@pytest.mark.parametrize(
    "first, second, flags, cause",
    [
        ([{"y": ONE}], [{"y": ONE, "z": ONE}], [], "only the reference has this output"),
        ([{"y": ONE}], [{"y": ONE, "z": ONE}], ["--atol", 1], "only the reference has"),
        ([{"y": ONE}], [{"y": ONE}, {"y": -ONE}], [], "some would go unchecked"),
        ([{"y": NANS}], [{"y": NANS}], ["--postprocess", "top-1"], "values are NaN"),
        ([{"y": NANS}], [{"y": -ONE}], ["--postprocess", "top-1"], "values are NaN"),
    ],
)
def test_only_the_dialect_passes_what_was_not_compared(first, second, flags, cause):
    command = ["run", "--load-outputs", save_results("a", *first), save_results("b", *second)]
    command += flags
    result = native(*command, code=1)
    assert cause in result.stdout + result.stderr
    assert not passes_as_script(*command)
    assert real(*command)
    ours(*command)


def test_an_index_tolerance_must_leave_something_to_compare():
    save_results("a", {"y": ONE}, {"y": ONE})
    save_results("b", {"y": ONE}, {"y": -ONE})
    command = ["run", "--load-outputs", "a", "b", "--postprocess", "top-1", "--compare", "indices"]
    assert "nothing to compare" in native(*command, "--index-tolerance", 1, code=1).stdout


def test_a_model_that_lost_an_output_fails():
    nodes = "{ z = Neg(x) y = Relu(z) }"
    save_model(f"g (float[2] x) => (float[2] y, float[2] z) {nodes}", "old.onnx")
    save_model(f"g (float[2] x) => (float[2] y) {nodes}", "new.onnx")
    native("run", "old.onnx", "--save-outputs", "o.json")
    assert passes_as_script("run", "old.onnx", "--load-outputs", "o.json")
    command = ["run", "new.onnx", "--load-outputs", "o.json"]
    assert re.search("FAILED +z +only the reference", native(*command, code=1).stdout)
    native(*command, "--trt-outputs", "y")
    native("run", "new.onnx", "--trt-outputs", "mark", "all", "--save-outputs", "o.json")
    native(*command)


def test_runners_that_give_only_nans_fail():
    save_model("g (float[n] x) => (float[n] y) { y = Sqrt(x) }")
    command = ["run", "model.onnx", "--trt", "--reference", "--load-inputs", "x.npy"]
    np.save("x.npy", np.float32([-1, 4]))
    native(*command)
    np.save("x.npy", np.float32([-1, -4]))
    assert "all its values are NaN" in native(*command, code=1).stdout
    located = native("debug", "locate", "model.onnx", "--load-inputs", "x.npy", "--json").stdout
    assert json.loads(located)["culprit"]["fault"] == "not_finite"


def test_a_file_with_no_results_is_no_reference():
    save_model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    Path("o.json").write_text('{"lst": [], "polygraphy_class": "RunResults"}')
    assert (
        "no runner's results"
        in native("run", "model.onnx", "--load-outputs", "o.json", code=1).stderr
    )


def test_integers_are_compared_exactly():
    save_results("a.json", {"y": np.int64([2**62]), "z": np.int32([2**31 - 1])})
    save_results("b.json", {"y": np.int64([2**62 + 1]), "z": np.int32([-(2**31)])})
    text = ours("run", "--load-outputs", "a.json", "b.json", "--rtol", 0, "--atol", "z:2", code=1)
    assert "Mismatched outputs: ['y', 'z']" in text.stdout


@pytest.mark.parametrize(
    "rule, scale, code",
    [("distance", 1e-8, 0), ("distance", 1e-3, 1), ("quality", 1e-2, 0), ("quality", 0.2, 1)],
)
def test_distance_and_quality(rule, scale, code):
    b = np.linspace(0, 1, 100)
    np.savez("a.npz", y=b + scale)
    np.savez("b.npz", y=b)
    text = native("run", "--load-outputs", "a.npz", "b.npz", "--compare", rule, code=code).stdout
    figure = 10 * scale if rule == "distance" else 20 * np.log10((1 + scale) / scale)
    assert f"{figure:.4g}" in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_read_the_same_however_they_were_saved(encoding):
    outputs = {'we"ird\\': np.full(99, np.nan, "f4").view("i4"), "array": np.float32([1, 2])}
    text = save_results(Path("a.json"), outputs).read_text()
    text = text.replace("\n", "\r\n\t").replace(": ", " :\r\n").replace("/", "\\/")
    Path("b.json").write_bytes(text.encode(encoding))
    found = ours("run", "--load-outputs", "b.json", "a.json", "--atol", 0, "--rtol", 0).stdout
    assert found.count("is within tolerance") == 2


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda text: text[: len(text) // 2], "line 10"),
        (lambda text: text.replace('"runtime":', '"runtime"'), "line 16"),
        (lambda text: text.replace("AAAA", "A!AA", 1), "output 'y': its array is not base64 at"),
        (lambda text: text.replace("AAAA" * 9, "", 1), "iteration 0, output 'y': it is truncated"),
        (lambda text: text.replace('"array"', '"tensor"'), "pickled PyTorch tensor"),
        (lambda text: '{"lst": [3]}', "runner 0 is not"),
    ],
)
def test_damaged_results_give_the_cause_and_its_place(damage, cause):
    text = save_results(Path("good.json"), {"y": np.zeros(999, np.float32)}).read_text()
    Path("bad.json").write_text(damage(text))
    message = ours("run", "--load-outputs", "good.json", "bad.json", code=1).stderr
    assert message.startswith("[!] cannot read 'bad.json'") and cause in message
