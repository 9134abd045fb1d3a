import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import (
    TINFORGE,
    assert_dense,
    dense_model,
    failure,
    random_floats,
    save_model,
    tinforge,
)
from onnx_tools import NO_PYTHON, PYTHON, files, layers_model, names, ops, run_onnx, shape, weights

REPLAY = Path("polygraphy_debug_replay.json")


def bad_with(*texts):
    """A check that fails while the round's model holds all of the texts."""
    found = " && ".join(f"grep -q {text} polygraphy_debug.onnx" for text in texts)
    return ["--check", "sh", "-c", f"echo >> checks; ! ({found})"]


def reduce(*flags, env=NO_PYTHON, **options):
    result = tinforge(
        "debug", "reduce", "model.onnx", "-o", "small.onnx", *flags, env=env, **options
    )
    onnx.checker.check_model("small.onnx", full_check=True)
    return onnx.load("small.onnx"), result


def residual_model(fault):
    """Saves 500 nodes in blocks with two branches and a skip. One of them is an Erf."""
    steps = []
    for i in range(100):
        steps += [
            f"a{i} = MatMul(x{i}, w)",
            f"b{i} = Tanh(x{i})",
            f"c{i} = Sin(a{i})",
            f"d{i} = Mul(b{i}, c{i})",
            f"x{i + 1} = Add(d{i}, x{i})",
        ]
    result, call = steps[fault].split(" = ")
    steps[fault] = f"{result} = Erf({call.split('(')[1].split(',')[0].rstrip(')')})"
    text = f"g (float[n,8] x0) => (float[n,8] x100) {{ {' '.join(steps)} }}"
    save_model(text, weights={"w": random_floats(8, 8) / 8})


@pytest.mark.parametrize("fault", [0, 166, 332, 497, 499])
def test_reduce_finds_one_node_of_500(fault):
    residual_model(fault)
    small, _ = reduce(*bad_with("Erf"))
    assert ops(small) == ["Erf"]
    assert shape(small.graph.input[0]) == ["n", 8]
    assert len(Path("checks").read_text()) <= 20
    assert not Path("polygraphy_debug.onnx").exists()


def test_reduce_finds_the_node_whose_result_is_wrong():
    residual_model(166)
    marks = ["--onnx-outputs", "mark", "all", "--input-shapes", "x0:[3,8]"]
    saves = ["--save-inputs", "inputs.json", "--save-outputs", "golden.json"]
    tinforge("polygraphy", "run", "model.onnx", "--onnxrt", *marks, *saves, env=PYTHON)
    tinforge("data", "to-input", "inputs.json", "golden.json", "-o", "all.json")
    model = onnx.load("model.onnx")
    model.graph.node[166].op_type = "Tanh"
    onnx.save(model, "model.onnx")
    check = [TINFORGE, "polygraphy", "run", "polygraphy_debug.onnx", "--reference"]
    check += ["--load-inputs", "all.json", "--load-outputs", "golden.json", "--atol", "1e-3"]
    small, _ = reduce("--load-inputs", "inputs.json", "--check", *check)
    assert list(small.graph.node) == [model.graph.node[166]]


@pytest.mark.parametrize("python", [PYTHON, NO_PYTHON])
def test_reduce_freezes_cut_branches_at_their_real_values(python):
    layers_model()
    x = random_floats(3, 32)
    np.savez("x.npz", x=x)
    small, _ = reduce("--load-inputs", "x.npz", *bad_with("Tanh", "Add"), env=python)
    assert (ops(small), names(small.graph.input)) == (["Tanh", "Add"], ["q"])
    assert shape(small.graph.input[0]) == [3, 32]
    np.testing.assert_array_equal(weights(small)["x"], x)
    np.testing.assert_allclose(run_onnx("small.onnx", q=x)["y"], np.tanh(x) + x, atol=1e-6)


def test_reduce_isolates_an_unsupported_op():
    save_model("""g (float[n,2] x) => (float[n,2] y) { a = Relu(x) k = Constant<value=float{2}>()
        b = my.Odd(a, k) c = Neg(b) y = Add(c, a) }""")
    check = ["--check", TINFORGE, "build", "polygraphy_debug.onnx"]
    tinforge("debug", "reduce", "model.onnx", "-o", "small.onnx", *check)
    assert ops(onnx.load("small.onnx")) == ["Odd"]


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["--mode", "linear"], ["second"]),
        (["--no-reduce-inputs"], ["first", "relu", "second"]),
        (["--no-reduce-outputs"], ["second", "tanh", "add"]),
    ],
)
def test_reduce_cuts_only_where_it_may(flags, left):
    layers_model()
    small, _ = reduce(*flags, "--min-good", "good.onnx", *bad_with("second"))
    assert names(small.graph.node) == left
    assert "second" not in names(onnx.load("good.onnx").graph.node)


def test_reduce_may_write_only_the_good_model_but_not_over_its_weights():
    layers_model(external="weights")
    command, check = ["debug", "reduce", "model.onnx"], bad_with("second")
    assert "reads that file" in failure(
        *command, "--save-debug-replay", "weights", "-o", "a", *check
    )
    tinforge(*command, "--min-good", "good.onnx", *check, env=NO_PYTHON)
    assert names(onnx.load("good.onnx").graph.node) == ["first", "relu"]


def test_reduce_says_so_if_nothing_fails():
    layers_model()
    small, result = reduce("--check", "true")
    assert len(small.graph.node) == 5 and "nothing was reduced" in result.stderr


def test_a_replay_resumes_the_search():
    residual_model(166)
    whole, _ = reduce(*bad_with("Erf"))
    rounds = json.loads(REPLAY.read_text())
    assert rounds["_N0_outputs"] == {
        "state": {"num_nodes": 250},
        "iteration_info": {"iteration": 0},
        "success": False,
        "polygraphy_class": "IterationContext",
    }
    first = {key: one for key, one in rounds.items() if key.endswith("_outputs")}
    REPLAY.write_text(json.dumps(first, indent=1), "utf-8-sig", newline="\r\n")
    Path("checks").unlink()
    assert reduce("--load-debug-replay", REPLAY, *bad_with("Erf"))[0] == whole
    assert len(Path("checks").read_text()) == len(rounds) - len(first)
    assert json.loads(REPLAY.read_text()) == rounds


def test_a_damaged_replay_gives_the_place():
    Path("replay.json").write_text('{"_N0": {"success": "yes"}}')
    flags = ["--until", "1", "--load-debug-replay", "replay.json", "--check", "true"]
    assert "round '_N0'" in failure("debug", "repeat", *flags)


def test_files_that_exist_are_never_replaced():
    layers_model()
    command = ["debug", "reduce", "model.onnx", "-o"]
    assert "reads that file" in failure(*command, "model.onnx", "--check", "false")
    command += ["small.onnx", "--iter-artifact"]
    assert "reads that file" in failure(*command, "model.onnx", "--check", "false")
    Path("other.onnx").touch()
    assert "exists already" in failure(*command, "other.onnx", "--check", "false")
    assert files() == ["model.onnx", "other.onnx"]


COUNTING = ["sh", "-c", "n=$(tr -dc 0-9 < info.json); echo round $n | tee log.txt; exit $n"]


@pytest.mark.parametrize(
    ("flags", "good"),
    [
        (["--until", "3"], [True, False, False]),
        (["--until", "bad", "--fail-code", "2"], [True, True, False]),
        (["--until", "3", "--ignore-fail-code", "2"], [True, False, True]),
        (["--until", "good", "--fail-regex", r"round [01]$"], [False, False, True]),
        (["--until", "3", "--fail-regex", r"d \d", "--fail-code", "1"], [True, False, True]),
    ],
)
def test_repeat_sorts_each_round_s_files(flags, good):
    tinforge(
        "debug",
        "repeat",
        *flags,
        "--iter-info",
        "info.json",
        "--artifacts",
        "log.txt",
        "--check",
        *COUNTING,
    )
    assert [one["success"] for one in json.loads(REPLAY.read_text()).values()] == good
    logs = {path.read_text(): path.parent.name for path in Path("polygraphy_artifacts").glob("*/*")}
    assert logs == {f"round {i}\n": "good" if one else "bad" for i, one in enumerate(good)}
    skipping = json.loads(Path("polygraphy_debug_replay_skip_current.json").read_text())
    assert not skipping["_N2"]["success"]


def test_repeat_asks_without_a_check():
    tinforge("debug", "repeat", "--until", "bad", input="p\nwhat\nf\n")
    assert [one["success"] for one in json.loads(REPLAY.read_text()).values()] == [True, False]
    assert (
        "cannot start"
        in tinforge("debug", "repeat", "--until", "1", "--check", "./none", code=1).stderr
    )


def test_build_makes_a_new_engine_for_each_round():
    weight = dense_model()
    flags = ["--until", "2", "--artifacts", "polygraphy_debug.engine"]
    tinforge(
        "debug",
        "build",
        "model.onnx",
        *flags,
        "--check",
        TINFORGE,
        "run",
        "polygraphy_debug.engine",
    )
    engines = list(Path("polygraphy_artifacts/good").iterdir())
    assert len(engines) == 2
    assert_dense(engines[1], weight)
