import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT, dense_model, random_floats, save_model
from polygraphy_peer import load_json, load_results, native, ours, real, save_results

TWO_STEPS = "g (float[n,3] x) => (float[n,3] y) { h = Exp(x) k = Neg(h) y = Add(k, x) }"
TYPES = ["float", "int64", "bool", "float16", "uint8", "int8", "double", "int32", "int16"]


def model_of_all_types():
    ports = [", ".join(f"{t}[n,5] {side}{t}" for t in TYPES) for side in "xy"]
    nodes = " ".join(f"y{t} = Identity(x{t})" for t in TYPES)
    return save_model(f"g ({ports[0]}, int64[2] size) => ({ports[1]}) {{ {nodes} }}")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--seed 9 --iterations 3 --input-shapes size:[4,6]",
        "--val-range [2,100] xfloat:[-1e3,0.5] xint64:[-5,1099511627776] xbool:[0,1] xint8:[7,7]",
        "--val-range xfloat:[-inf,inf] xfloat16:[-inf,0] xdouble:[nan,nan]",
        "--int-max 7 --float-min -5 --val-range xint64:[100,101] --input-shapes size:[4,6]",
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_default_inputs_are_polygraphys(flags):
    command = ["run", model_of_all_types(), *flags.split(), "--save-inputs"]
    assert real(*command, "theirs.json", "--onnxrt")
    ours(*command, "ours.json", "--trt")
    for theirs, found in zip(load_json("theirs.json"), load_json("ours.json"), strict=True):
        assert theirs.keys() == found.keys()
        for name, array in theirs.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_files_pass_both_ways():
    model = model_of_all_types()
    shapes = ["--input-shapes", *(f"x{t}:[3,5]" for t in TYPES), "--seed", 4, "--iterations", 2]
    assert real("run", model, "--onnxrt", *shapes, "--save-inputs", "i", "--save-outputs", "o")
    ours("run", model, "--trt", "--load-inputs", "i", "--load-outputs", "o")
    ours("run", model, "--trt", *shapes, "--save-inputs", "i.pkl", "--save-results", "o.pkl")
    assert real("run", model, "--onnxrt", "--load-inputs", "i.pkl", "--load-outputs", "o.pkl")
    assert not real("run", model, "--onnxrt", *shapes[:-4], "--load-outputs", "o.pkl")
    assert list(load_results("o.pkl")[0][1]) == [f"y{t}" for t in TYPES]
    native("run", model, *shapes, "--load-outputs", "o")


def test_runners_run_in_order_on_the_same_inputs():
    weight = dense_model()
    runners = ["--onnxrt", "--trt", "--reference", "--trt"]
    files = ["--save-inputs", "i.npz", "--save-outputs", "o.json"]
    text = ours("run", "model.onnx", *runners, *files, "--atol=1e-4", "--warm-up", 1).stdout
    assert text.startswith("[I] RUNNING | Command: ")
    assert re.findall(r"Summary \| (\w+)-runner-(N\d)\S+ vs. (\w+)-runner-(N\d)", text) == [
        ("onnxrt", "N0", "trt", "N0"),
        ("trt", "N0", "reference", "N0"),
        ("reference", "N0", "trt", "N1"),
    ]
    assert "PASSED | Output: 'y' | Difference is within tolerance (rel=1e-05, abs=0.0001)" in text
    expected = np.maximum(np.load("i.npz")["x"] @ weight, 0)
    for [outputs] in load_results("o.json"):
        np.testing.assert_allclose(outputs["y"], expected, atol=1e-4)


def test_onnx_runtime_alone_gets_the_engines_inputs():
    text = "g (int64[n] ids) => (float[n] y) { y = Gather(table, ids) }"
    save_model(text, weights={"table": random_floats(50)})
    native("run", "model.onnx", "--onnxrt", "--input-shapes", "ids:99", "--save-outputs", "o.json")
    native("run", "model.onnx", "--input-shapes", "ids:99", "--load-outputs", "o.json")
    assert len(set(load_results("o.json")[0][0]["y"])) > 10


def test_outputs_are_marked_and_excluded():
    save_model(TWO_STEPS)
    marks = ["--trt-outputs", "mark", "all", "--onnx-outputs", "mark", "all"]
    files = ["--save-outputs", "o.json", "--save-onnx", "marked.onnx", "--save-engine", "e.engine"]
    ours("run", "model.onnx", "--trt", "--onnxrt", *marks, "--trt-exclude-outputs", "k", *files)
    [engine], [runtime] = load_results("o.json")
    assert (list(engine), list(runtime)) == (["h", "y"], ["h", "k", "y"])
    np.testing.assert_allclose(engine["h"], np.exp([[0.417022, 0.720324, 0.000114375]]), 1e-5)
    assert [output.name for output in onnx.load("marked.onnx").graph.output] == ["h", "k", "y"]
    assert "['h', 'y']" in ours("run", "e.engine", "--trt", "--load-outputs", "o.json").stdout
    assert "built engine" in ours("run", "e.engine", "--trt", *marks[:3], code=1).stderr


def test_validate_names_what_is_not_finite():
    save_model("g (float[4] x) => (float[4] y, float[4] z) { y = Log(x) z = Neg(x) }")
    ours("run", "model.onnx", "--trt", "--validate")
    text = ours("run", "model.onnx", "--trt", "--validate", "--val-range", "[-1,1]", code=1).stdout
    assert "NaN Detected | 3 NaN(s) | Output: y" in text and "Output: z" not in text


def test_a_data_loader_is_cast_and_reshaped():
    save_model(TWO_STEPS)
    Path("sizes.py").write_text("ROWS = [1, 2]")
    Path("load.py").write_text(
        "import numpy, sizes\ndef feed():\n  print('noise')\n"
        "  for n in sizes.ROWS: yield {'x': numpy.full(3 * n, n)}"
    )
    flags = ["--data-loader-script", "load.py:feed", "--save-outputs", "o.json", "--json"]
    result = native("run", "model.onnx", *flags)
    assert result.stdout.startswith("{") and result.stderr.count("casting it to float32") == 1
    for n, outputs in enumerate(load_results("o.json")[0], 1):
        np.testing.assert_allclose(outputs["y"], np.full((n, 3), n - np.exp(n)), 1e-6)


def feed(declared, array):
    save_model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    np.save("x.npy", array)
    Path("load.py").write_text("import numpy\ndef load_data(): yield {'x': numpy.load('x.npy')}")
    return ["run", "model.onnx", "--data-loader-script", "load.py", "--save-outputs", "o.json"]


@pytest.mark.parametrize(
    "declared, shape",
    [
        ("float[1,3,2,4]", (1, 2, 4, 3)),
        ("float[n,3,2,4]", (5, 2, 4, 3)),
        ("float[1,3,2,2]", (1, 2, 2, 3)),
        ("float[1,3,2,4]", (2, 4, 3)),
        ("float[n,3,2,4]", (8, 3)),
    ],
)
def test_channels_last_data_is_refused_or_fitted_as_polygraphy_does(declared, shape):
    command = feed(declared, random_floats(*shape))
    assert "shape [" + ",".join(map(str, shape)) in native(*command, code=1).stderr
    assert real(*command, "--onnxrt")
    wanted = load_results("o.json")
    ours(*command, "--trt")
    np.testing.assert_equal(load_results("o.json"), wanted)


@pytest.mark.parametrize("shape", [(24,), (3, 2, 4), (1, 3, 8), (3, 2, 4, 1)])
def test_a_data_loader_may_merge_axes(shape):
    x = random_floats(*shape)
    native(*feed("float[1,3,2,4]", x))
    np.testing.assert_array_equal(load_results("o.json")[0][0]["y"], x.reshape(1, 3, 2, 4))


@pytest.mark.parametrize(
    "declared, kept, lost",
    [("int64", 3.0, 0.5), ("uint8", 255, -1), ("int32", 7, 2**40), ("float16", 0.1, 1e6)],
)
def test_a_data_loader_is_not_cast_to_other_values(declared, kept, lost):
    native(*feed(f"{declared}[1]", [kept]))
    assert load_results("o.json")[0][0]["y"] == np.array(kept, declared)
    assert "cannot hold" in native(*feed(f"{declared}[1]", [lost]), code=1).stderr


@pytest.mark.parametrize(
    "command, message",
    [
        ("run model.onnx --onnxrt --refit-from model.onnx", "--refit-from needs --trt"),
        ("run model.onnx --onnxrt --save-tactics t", "--save-tactics needs --trt"),
        ("run model.onnx --save-external-data", "need --save-onnx"),
        ("run model.onnx --save-timeline t", "need --tf"),
        ("convert model.onnx -o new.onnx --refit-from w", "--refit-from needs an engine"),
        ("template trt-config -o c.py --load-tactics t", "cannot set --load-tactics"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(command, message):
    dense_model()
    assert message in native(*command.split(), code=2).stderr


@pytest.mark.parametrize(
    "script, cause",
    [
        ("def load_data():\n  yield {'x': [[1., 2, 3]]}\n  {}['k']", "line 3: KeyError: 'k'"),
        ("\ndef load_data(:", "line 2: SyntaxError"),
        ("def other(): pass", "no function 'load_data'"),
        ("def load_data(): return [3]", "item 0 is a int"),
        ("def load_data(): return []", "gave no inputs"),
        ("def load_data(): return [{'x': 'text'}]", "'x' is not an array of numbers"),
        ("import os\ndef load_data(): os._exit(7)", "exited with code 7"),
    ],
)
def test_a_failing_data_loader_gives_the_cause(script, cause):
    Path("load.py").write_text(script)
    message = native("run", save_model(TWO_STEPS), "--data-loader-script", "load.py", code=1).stderr
    assert "load.py" in message and cause in message


def test_hooks_take_our_objects(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/python"))
    Path("hooks.py").write_text(
        "def load_network(g):\n  g.output('y', g.input('x', 'float32', ('n', 3)) * 2.0)\n"
        "def load_config(config):\n  config['profiles'] = [{'x': ([4, 3], [4, 3], [5, 3])}]\n"
        "def postprocess(model):\n  model.graph.node[2].op_type = 'Sub'\n"
        "def compare_outputs(a, b):\n  return {'y': (a['y'] < b['y']).all()}\n"
    )
    files = ["--save-inputs", "i.npz", "--save-outputs", "o.npz"]
    ours("run", "hooks.py", "--trt", "--trt-config-script", "hooks.py", *files)
    assert np.load("o.npz")["y"].shape == (4, 3)
    np.testing.assert_array_equal(np.load("o.npz")["y"], 2 * np.load("i.npz")["x"])
    command = ["run", save_model(TWO_STEPS), "--trt-npps", "hooks.py"]
    ours(*command, "--trt", "--reference", "--compare-func-script", "hooks.py")
    ours(*command, "--reference", "--trt", "--compare-func-script", "hooks.py", code=1)


@pytest.mark.parametrize("protocol", [0, 1, 2, 5])
@pytest.mark.parametrize("name", ["data.json", "data.npz"])
def test_pickles_are_refused_by_their_content(protocol, name):
    Path(name).write_bytes(pickle.dumps([{"x": np.zeros((1, 3), np.float32)}], protocol))
    for flag in ["--load-inputs", "--load-outputs"]:
        assert "pickle" in native("run", save_model(TWO_STEPS), flag, name, code=1).stderr


@pytest.mark.parametrize("flag", ["--save-inputs", "--save-outputs", "--save-onnx", "--gen-script"])
def test_files_that_are_read_are_not_written_over(flag):
    dense_model(external="weights")
    save_results("o.json", {"y": np.zeros((1, 64), np.float32)})
    np.savez("i.npz", x=random_floats(1, 64))
    Path("rule.py").write_text("def judge(a, b): return {}")
    command = ["run", "model.onnx", "--reference", "--load-inputs", "i.npz"]
    command += ["--compare-func-script", "rule.py:judge", "--load-outputs"]
    for path in map(Path, ["model.onnx", "weights", "i.npz", "o.json", "rule.py"]):
        before = path.read_bytes()
        assert "reads that file" in ours(*command, "o.json", flag, path, code=1).stderr
        assert path.read_bytes() == before


def test_a_generated_script_does_what_the_command_does(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/python"))
    model = onnx.load(save_model(TWO_STEPS))
    name = 'h"\n\\\x1b\u2028é{0}"""; exit(9) #'
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = name
    onnx.save(model, "it's.onnx")
    command = ["run", "it's.onnx", "--trt", "--onnxrt", "--reference", "--validate", "--iters", 2]
    command += ["--trt-outputs", name, "y", "--onnx-outputs", "mark", "all", "--seed", 3]
    command += ["--val-range", "x:[-2,2]", "--atol", f"{name}:1e-3", "--inputs", "x:[2,3]"]
    ours(*command, "--save-outputs", "direct.json")
    ours(*command, "--save-outputs", "script.json", "--gen-script", "script.py")
    assert not Path("script.json").exists()
    assert subprocess.check_output([sys.executable, "script.py"]).endswith(b"PASSED\n")
    np.testing.assert_equal(load_results("script.json"), load_results("direct.json"))
    ours("run", "it's.onnx", "--trt", "--load-outputs", "direct.json", "--gen", "other.py")
    assert subprocess.run([sys.executable, "other.py"], capture_output=True).returncode == 1


def test_a_generated_script_marks_no_sequence(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/python"))
    save_model("""g (float[2,3] x) => (float[3] y) {
        h = Neg(x) s = SplitToSequence<keepdims=0>(h) k = Constant<value_int=1>()
        y = SequenceAt(s, k) }""")
    flags = ["--trt-outputs", "mark", "all", "--save-outputs", "o.json", "--gen-script", "s.py"]
    ours("run", "model.onnx", "--trt", *flags)
    subprocess.run([sys.executable, "s.py"], check=True)
    [[found]] = load_results("o.json")
    assert list(found) == ["h", "y"]
    np.testing.assert_array_equal(found["y"], found["h"][1])


@pytest.mark.parametrize("command, rows", [(ours, 5), (native, 7)])
def test_generated_inputs_fit_the_chosen_profile(command, rows):
    flags = []
    for sizes in [(1, 2, 4), (5, 7, 9)]:
        for end, size in zip(["min", "opt", "max"], sizes, strict=True):
            flags += [f"--trt-{end}-shapes", f"x:[{size},3]"]
    command("convert", save_model(TWO_STEPS), "-o", "two.engine", *flags)
    command("run", "two.engine", "--trt", "--optimization-profile", 1, "--save-outputs", "o.npz")
    assert np.load("o.npz")["y"].shape == (rows, 3)


def test_convert_takes_a_postprocessing_hook():
    Path("edit.py").write_text("def postprocess(model):\n  model.graph.node[1].op_type = 'Abs'")
    ours("convert", save_model(TWO_STEPS), "-o", "a.engine", "--trt-npps", "edit.py")
    ours("run", "a.engine", "--trt", "--val-range", "[0,0]", "--save-outputs", "o.npz")
    assert np.load("o.npz")["y"].tolist() == [[1, 1, 1]]


def test_the_log_is_not_added_to_a_file_that_is_read():
    dense_model(external="weights")
    Path("load.py").write_text("def load(): return []")
    command = ["run", "model.onnx", "--trt", "--data-loader-script=load.py:load", "--log-file"]
    for path in map(Path, ["model.onnx", "weights", "load.py"]):
        before = path.read_bytes()
        assert f"'{path}'" in ours(*command, path, code=1).stderr
        assert path.read_bytes() == before
