import re

import numpy as np
import pytest
from harness import dense_model, random_floats
from polygraphy_peer import load_json, native, ours, save_results

import tinforge
from tinforge import tools


def test_inspect_data_shows_statistics_values_and_histograms():
    y = random_floats(4, 5)
    save_results("o.json", {"y": y, "k": np.int64([3, 9])}, {"y": np.float32([np.nan, 1])})
    text = ours("inspect", "data", "o.json", "-s", "--histogram").stdout
    assert text.startswith("[I] ==== Run Results (1 runners) ====")
    assert "---- saved (2 iterations) ----" in text and "NaN" not in text
    line = next(line for line in text.splitlines() if "y [dtype=float32, shape=(4, 5)]" in line)
    found = {name: float(value) for name, value in re.findall(r"([\w-]+)=(-?[\d.]+)", line)}
    expected = {"mean": y.mean(), "std-dev": y.std(), "var": y.var(), "median": np.median(y)}
    expected |= {"min": y.min(), "max": y.max(), "avg-magnitude": np.abs(y).mean()}
    expected |= {f"p{share}": np.percentile(y, share) for share in (90, 95, 99)}
    assert found == pytest.approx(expected, rel=1e-4)
    assert f"at {divmod(int(y.argmax()), 5)}" in line
    assert [int(n) for n in re.findall(r"\| +(\d+) \|", text)[:10]] == list(np.histogram(y)[0])
    assert re.search(r"\[ *3,? +9\]", text)
    assert "1 NaN(s)" in native("inspect", "data", "o.json", "--all").stdout


def test_to_input_merges_each_iteration_and_may_replace_its_input():
    tools.save_inputs("i.json", [{"x": np.float32([n]), "y": np.float32([0])} for n in (1, 2)])
    save_results("o.json", {"y": np.int32([10])}, {"y": np.int32([20])})
    ours("data", "to-input", "i.json", "o.json", "-o", "i.json")
    assert load_json("i.json") == [{"x": 1, "y": 10}, {"x": 2, "y": 20}]
    assert "==== Data (2 iterations) ====" in ours("inspect", "data", "i.json").stdout


def test_python_compares_by_the_same_rules():
    b = {"y": np.float32([1, 2, 100]), "z": np.float32([[1, 3, 2]])}
    a = {"y": np.float32([1, 2, 101]), "z": np.float32([[1, 30, 2]])}
    comparison = tools.compare(a, b, rtol={"y": 0.011})
    assert not comparison and "FAILED | Output: 'z'" in str(comparison)
    assert [(v.passed, v.max_absolute_error) for v in comparison.verdicts] == [(1, 1), (0, 27)]
    assert tools.compare(a, b, top=2) and tools.compare(a, b, statistic="median")
    with pytest.raises(tinforge.InputError, match="elemwise"):
        tools.compare(a, b, statistic="mode")


def test_python_benchmarks_an_engine():
    dense_model()
    [inputs] = tools.make_inputs("model.onnx", shapes={"x": [8, 64]}, seed=3)
    np.testing.assert_array_equal(inputs["x"], np.random.RandomState(3).rand(8, 64).astype("f4"))
    engine = tinforge.open_engine("model.onnx")
    found = tools.benchmark(engine, inputs, iterations=5, seconds=0, profile_layers=True)
    assert len(found.latencies) == 5 and 0 < found.latencies[0] <= found.median
    assert "matmul" in found.layers[0].summary and found.layers[0].seconds > 0


def test_inspect_data_shows_as_many_values_as_asked():
    np.savez("o.npz", y=np.arange(2000))
    assert "[   0    1 ... 1998 1999]" in ours("inspect", "data", "o.npz", "-s", "-n", 2).stdout
    assert (
        " 999 1000 " in ours("inspect", "data", "o.npz", "-s", "-n", -1, "--line-width", -1).stdout
    )
