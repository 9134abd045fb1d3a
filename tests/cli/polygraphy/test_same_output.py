"""What scripts read is what the real Polygraphy gives them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import random_floats, save_model
from polygraphy_peer import ours, save_results

COPY = "g (float[2] x) => (float[2] y) { [copy] y = Identity(x) }"


def assert_same_lines(capsys, *words):
    pytest.importorskip("polygraphy.tools").main([*words, "--verbosity", "info"])
    expected = capsys.readouterr().out
    lines = [
        [line.rstrip() for line in text.splitlines() if not line.startswith("[W]")]
        for text in (ours(*words).stdout, expected)
    ]
    assert lines[0] == lines[1]


@pytest.mark.parametrize("shown", ["layers", "attrs", "weights", "layers attrs weights"])
def test_inspect_model(capsys, shown):
    text = """g (float[n,?] x, bool c, float[] open) => (float[n,?] y) {
        [halves] a, b = Split<axis=1, num_outputs=2>(x)
        y = If(c) <then_branch = t () => (float[n,?] p) { p = LeakyRelu<alpha=0.1>(x) },
                   else_branch = e () => (float[n,?] q) { k = Constant<value=float[2] {1, 2.5}>()
                                                          q = my.Op<names=["a"]>(x, k, w) }> }"""
    model = onnx.load(save_model(text, weights={"w": random_floats(3, 20)}))
    model.graph.doc_string = "A note"
    onnx.helper.set_model_props(model, {"author": "nobody"})
    onnx.save(model, "model.onnx")
    assert_same_lines(capsys, "inspect", "model", "model.onnx", "--show", *shown.split())


@pytest.mark.parametrize("flags", ["-s", "-a --histogram", "-s -n 2 --line-width 40"])
def test_inspect_data(capsys, flags):
    arrays = {
        "floats": random_floats(40, 30),
        "wide": np.array([1e-5, 1, 2.5e7], "f4"),
        "integers": np.arange(-30, 30).reshape(2, 30),
        "flags": np.array([True, False]),
        "scalar": np.array(7.0),
    }
    save_results("saved.json", arrays, arrays)
    capsys.readouterr()
    with np.printoptions():
        assert_same_lines(capsys, "inspect", "data", "saved.json", *flags.split())


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("g (float[2] x) => (float[] y) { [copy] y = Identity(x) }", True),
        ("g (float[2] x) => (float[2] y) { [own] t = my.Op(x) [relu] y = Relu(t) }", True),
        ("g () => () {}", True),
        ("g (float[2] x, float[2] u) => (float[2] y) { [a] y = Neg(x) [dead] d = Exp(x) }", True),
        ("g (float[2] x) => (float[2] y) { [twin] t = Neg(x) [twin] y = Neg(t) }", False),
        (
            """g (float[1,3] x, float[4,4] w) => (float[1,4] y, float[1,4] z) {
                [a] y = MatMul(x, w) [fine] t = Neg(x) [b] z = MatMul(t, w) }""",
            False,
        ),
    ],
    ids=["no shape", "custom domain", "empty", "unused", "twins", "two faults"],
)
def test_lint(text, passes):
    def findings(path):
        report = json.loads(Path(path).read_text())
        entries = [
            (entry["level"], entry["source"], sorted(entry.get("nodes", [])))
            for entry in report["lint_entries"]
        ]
        return {kind: sorted(nodes) for kind, nodes in report["summary"].items()}, entries

    command = ["check", "lint", save_model(text), "-o"]
    # It takes over stderr, so it needs a process of its own.
    pytest.importorskip("polygraphy")
    script = "import sys, polygraphy.tools as tools; sys.exit(tools.main())"
    code = subprocess.run([sys.executable, "-c", script, *command, "real.json"]).returncode
    assert code == (0 if passes else 1)
    ours(*command, "ours.json", code=code)
    assert findings("ours.json") == findings("real.json")


def test_a_script_on_stdout_has_no_log_around_it():
    compile(ours("run", save_model(COPY), "--trt", "--gen-script", "-").stdout, "script", "exec")
