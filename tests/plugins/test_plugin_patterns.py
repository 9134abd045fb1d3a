"""`plugin list`, `match` and `replace`, beside Polygraphy's."""

import sys
from pathlib import Path

import onnx
import pytest
import yaml
from harness import failure, random_floats, save_model, tinforge

PYTHON = {"TINFORGE_PYTHON": sys.executable}
PATTERN = """
def get_plugin_metadata():
    return {"name": "pair", "op": "Pair"}

def get_matching_subgraphs(graph):
    attributes = {"n": 3, "eps": 1e-5, "whole": 2.0, "top": float("inf"), "on": True,
                  "texts": ["inf", "no", "12", "y"], "sizes": [1, 2], "scales": [0.5, 2.0]}
    return [
        {"inputs": [one.name for one in node.i().inputs], "outputs": [node.outputs[0].name],
         "attributes": attributes}
        for node in graph.nodes if node.op == "Relu"
    ]
"""
OWN_REPLACEMENT = """
def replace_with_plugin(graph, input_tensors, output_tensors, attrs=None, op=None):
    if input_tensors[0].name != "x":
        return None
    output_tensors[0].inputs.clear()
    graph.layer(op=op + "2", inputs=input_tensors, outputs=output_tensors, attrs={"n": attrs["n"]})
    graph.cleanup().toposort()
    return True
"""
FOLDER = ["--plugin-dir", "plugins"]


def write_pattern(name, text):
    Path("plugins", name).mkdir(parents=True, exist_ok=True)
    Path("plugins", name, "pattern.py").write_text(text)


@pytest.fixture(autouse=True)
def model(isolated):
    text = """g (float[2,32] x) => (float[2,32] y) {
        p = MatMul(x, w) "no: #1" = Relu(p) q = MatMul("no: #1", w)
        "007" = Relu(q) y = Neg("007") }"""
    save_model(text, "models/m.onnx", {"w": random_floats(32, 32)})
    write_pattern("pair", PATTERN)


def plugin(verb, *flags, **options):
    return tinforge("plugin", verb, "models/m.onnx", *flags, env=PYTHON, **options)


def real(*words):
    assert pytest.importorskip("polygraphy.tools").main(["plugin", *words]) in (0, None)


def nodes(path="models/replaced.onnx"):
    return [
        (node.op_type, list(node.input), list(node.output), list(node.attribute))
        for node in onnx.load(path).graph.node
    ]


def test_the_config_and_the_replaced_model_are_polygraphys():
    plugin("match", *FOLDER)
    real("match", "models/m.onnx", *FOLDER, "-o", "theirs.yaml")
    assert yaml.safe_load(Path("models/config.yaml").read_text()) == yaml.safe_load(
        Path("theirs.yaml").read_text()
    )
    real("replace", "models/m.onnx", *FOLDER, "-o", "theirs.onnx")
    assert (
        "replaced 2 instances of pair"
        in plugin("replace", *FOLDER, "--config", "theirs.yaml").stdout
    )
    assert nodes() == nodes("theirs.onnx")
    assert [node[0] for node in nodes()] == ["Pair", "Pair", "Neg"]


def test_list_counts_the_chosen_plugins_and_writes_nothing():
    write_pattern("none", "def get_matching_subgraphs(graph): return []")
    assert "{'none': 0, 'pair': 2}" in plugin("list", *FOLDER).stdout
    assert "{'none': 0}" in plugin("list", *FOLDER, "--exclude", "pair").stdout
    result = plugin("list", *FOLDER, "--include", "typo")
    assert "{}" in result.stdout and "no plugin 'typo'" in result.stderr
    assert [path.name for path in Path("models").iterdir()] == ["m.onnx"]


def test_a_pattern_may_replace_in_its_own_way():
    write_pattern("pair", PATTERN + OWN_REPLACEMENT)
    plugin("match", *FOLDER)
    result = plugin("replace", *FOLDER)
    assert "replaced 1 instances" in result.stdout and "not all instances" in result.stderr
    assert [node[0] for node in nodes()] == ["Pair2", "MatMul", "Relu", "Neg"]
    [weight] = onnx.load("models/replaced.onnx", load_external_data=False).graph.initializer
    assert weight.raw_data == random_floats(32, 32).tobytes()


@pytest.mark.parametrize(
    "text, message",
    [
        ("def get_matching_subgraphs(graph):\n    return 1 / 0", "line 2: ZeroDivisionError"),
        ("", "no function 'get_matching_subgraphs'"),
        (PATTERN.replace('"outputs"', '"results"'), "'results' is not one of"),
    ],
)
def test_a_faulty_pattern_is_named(text, message):
    write_pattern("pair", text)
    error = failure("plugin", "match", "models/m.onnx", *FOLDER, env=PYTHON)
    assert "plugins/pair/pattern.py" in error and message in error
    assert not Path("models/config.yaml").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_a_person_saved_needs_no_python(encoding):
    text = """---\n\nname: a  # Mine.\nop: A\ninstances:\n  - inputs: [x]\n    outputs: [007]
    attributes: {eps: 1e-5, mixed: [1, 2.5], none: []}\n---
name: b\nop: B\ninstances: [{inputs: [q], outputs: [y]}]\n---\n"""
    Path("models/config.yaml").write_text(text, encoding=encoding, newline="\r\n")
    tinforge("plugin", "replace", "models/m.onnx", env={"TINFORGE_PYTHON": "no-such-python"})
    assert [node[0] for node in nodes()] == ["MatMul", "Relu", "MatMul", "B"]
    Path("models/config.yaml").write_text(text.split("---")[1])
    plugin("replace")
    [(op, inputs, outputs, attributes), _] = nodes()
    assert (op, inputs, outputs) == ("A", ["x"], ["007"])
    values = [onnx.helper.get_attribute_value(one) for one in attributes]
    assert values == [pytest.approx(1e-5), [1, 2.5], []]


def instance(text):
    return f"name: a\nop: A\ninstances:\n- {text}"


@pytest.mark.parametrize(
    "text, message",
    [
        (instance("{inputs: [x], outputs: [z]}"), "'z'"),
        (instance("{inputs: [p], outputs: [x]}"), "no node computes its output 'x'"),
        (instance("{inputs: [q], outputs: [p]}"), "cycle"),
        (instance("{inputs: [x], outputs: [p, p]}"), "'p' is an output twice"),
        (instance("{inputs: [x]}"), "line 4: 'outputs' is missing"),
        (instance("{inputs: x, outputs: [p]}"), "line 4: expected a list"),
        (instance("{inputs: [], outputs: [p], attributes: {a: [1, b]}}"), "numbers and texts"),
        (instance("{inputs: [], outputs: [p], attributes: {a: [[1]]}}"), "a number or a text"),
        (instance("{inputs: [], outputs: [p], attributes: {a: 1, a: 2}}"), "'a' appears twice"),
        (instance("{inputs: [x}"), "line 4"),
        (",", "it is not YAML"),
        pytest.param("[" * 100_000, "line 1", id="deep"),
    ],
)
def test_a_bad_config_is_refused_and_nothing_is_written(text, message):
    Path("models/config.yaml").write_text(text)
    error = failure("plugin", "replace", "models/m.onnx")
    assert "config.yaml" in error and message in error
    assert not Path("models/replaced.onnx").exists()


def test_no_verb_writes_over_what_it_reads():
    assert "reads that file" in failure(
        "plugin", "match", "models/m.onnx", *FOLDER, "-o", "models/m.onnx"
    )
    Path("c.yaml").touch()
    assert "reads that file" in failure(
        "plugin", "replace", "models/m.onnx", "--config=c.yaml", "--output=c.yaml"
    )
