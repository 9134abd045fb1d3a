import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import failure, random_floats, save_model, tinforge
from onnx_tools import NO_PYTHON, PYTHON, layers_model, ops, run_onnx
from safetensors.numpy import save_file

SHOWN = """\
[I] ==== ONNX Model ====
    Name: g | ONNX Opset: 20 | Other Opsets: {'my': 1}

    ---- 1 Graph Input(s) ----
    {x [dtype=float32, shape=('batch', 2)]}

    ---- 1 Graph Output(s) ----
    {y [dtype=float32, shape=(-1, 2)]}

    ---- 1 Initializer(s) ----
    Initializer | w [dtype=float32, shape=[2, 2]] | Values:
        [[0. 1.]
         [2. 3.]]

    ---- 2 Node(s) ----
    Node 0    | mm [Op: MatMul]
        {x [dtype=float32, shape=('batch', 2)],
         Initializer | w [dtype=float32, shape=(2, 2)]}
         -> {p}

    Node 1    | t [Op: Transpose]
        {p}
         -> {y [dtype=float32, shape=(-1, 2)]}
        ---- Attributes ----
        t.perm = [0, 1]"""


def test_an_onnx_model_shows_as_in_polygraphy():
    text = """g (float[batch,2] x) => (float[?,2] y) {
        [mm] p = MatMul(x, w) [t] y = Transpose<perm=[0,1]>(p) }"""
    save_model(text, weights={"w": np.arange(4, dtype="f").reshape(2, 2)})
    shown = tinforge(
        "polygraphy", "inspect", "model", "model.onnx", "--show", "layers", "attrs", "weights"
    )
    assert [line.rstrip() for line in shown.stdout.splitlines()[1:]] == SHOWN.splitlines()


def test_a_name_cannot_steer_the_terminal():
    layers_model()
    model = onnx.load("model.onnx")
    model.graph.node[0].name = "\x1b[2Jgone"
    onnx.save(model, "model.onnx")
    shown = tinforge("inspect", "model", "model.onnx", "--show", "layers").stdout
    assert "gone" in shown and "\x1b" not in shown


def test_an_engine_shows_its_profiles_and_fused_layers():
    layers_model()
    tinforge(
        "build",
        "model.onnx",
        "-o",
        "model.engine",
        "--min-shapes",
        "x:1x32",
        "--max-shapes",
        "x:8x32",
    )
    summary = tinforge("inspect", "model", "model.engine").stdout
    assert "{x [dtype=float32, shape=('batch', 32)]}" in summary
    assert "min=[1, 32]" in summary and "---- 2 Layer(s) ----" in summary
    for arguments in (["model.engine"], ["model.onnx", "--display-as", "trt"]):
        shown = tinforge("inspect", "model", *arguments, "--show", "layers", "attrs").stdout
        assert "first + relu" in shown and shown.count("Tactic = ") == 2


def test_safetensors_show_their_tensors_and_metadata():
    save_file({"bias": np.array([1, 2], "int32")}, "w.safetensors", {"format": "np"})
    shown = tinforge("inspect", "model", "w.safetensors", "--show", "weights").stdout
    assert "bias [dtype=int32, shape=(2,)] | Values:\n    [1 2]" in shown
    assert "format = np" in shown


def test_a_truncated_model_gives_the_cause():
    layers_model()
    Path("model.onnx").write_bytes(Path("model.onnx").read_bytes()[:-500])
    assert "truncated" in failure("inspect", "model", "model.onnx")


def test_capability_names_unsupported_nodes_and_saves_the_parts():
    layers_model()
    assert "fully supported" in tinforge("inspect", "capability", "model.onnx").stdout
    save_model("""g (float[2] x) => (float[2] y) <float[2] c> {
        a = Relu(x) b = Neg(a) [odd] c = my.Odd(b) y = Add(c, a) }""")
    shown = tinforge(
        "inspect", "capability", "model.onnx", "--with-partitioning", "-o", "parts"
    ).stdout
    (row,) = [line for line in shown.splitlines() if line.startswith("Odd")]
    assert "| odd " in row and row in Path("parts/results.txt").read_text()
    assert ops(onnx.load("parts/unsupported_subgraph-nodes-2-2.onnx")) == ["Odd"]
    x = np.array([-1, 2], "f")
    first = run_onnx("parts/supported_subgraph-nodes-0-1.onnx", x=x)
    assert first["b"].tolist() == [0, -2]
    assert run_onnx("parts/supported_subgraph-nodes-3-3.onnx", c=x, a=first["a"])["y"].tolist() == [
        -1,
        4,
    ]


def write_tactics(path, **tactics):
    info = {"dtype": "DataType.FLOAT", "strides": [1, 2], "vectorized_dim": -1}
    info |= {"components_per_element": 1, "polygraphy_class": "TensorInfo"}
    common = {
        "implementation": 0,
        "inputs": [info],
        "outputs": [info],
        "polygraphy_class": "Algorithm",
    }
    replay = {layer: common | {"tactic": tactic} for layer, tactic in tactics.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"replay": replay, "polygraphy_class": "TacticReplayData"}, indent=1)
    Path(path).write_text(text, "utf-8-sig", newline="\r\n")


def test_diff_tactics_lists_what_only_bad_replays_have():
    write_tactics("runs/good/0.json", one=0, two=5)
    write_tactics("runs/good/deeper/1.json", one=1, two=5)
    write_tactics("runs/bad/0.json", one=2, two=5)
    info = "(TensorInfo(DataType.FLOAT, (1, 2), -1, 1),)"
    algorithm = f"(Implementation: 0, Tactic: 2) | Inputs: {info} | Outputs: {info}"
    assert tinforge("inspect", "diff-tactics", "--dir", "runs").stdout.splitlines() == [
        "Loaded 2 good tactic replays.",
        "Loaded 1 bad tactic replays.",
        "Found potentially bad tactics:",
        "Layer: one",
        f"    Algorithms: ['{algorithm}']",
    ]
    assert (
        f"Layer: one\n    Algorithm: {algorithm}"
        in tinforge("inspect", "tactics", "runs/bad/0.json").stdout
    )


def lint(*flags, code=1, env=PYTHON):
    tinforge("check", "lint", "model.onnx", "-o", "lint.json", *flags, code=code, env=env)
    report = json.loads(Path("lint.json").read_text())
    return (
        report["summary"],
        [(one["level"], one.get("nodes")) for one in report["lint_entries"]],
        report,
    )


@pytest.mark.parametrize("python", [PYTHON, NO_PYTHON])
def test_lint_finds_each_independent_fault(python):
    text = """g (float[2,4] x, float[3] u, float[1] spare)
        => (float[2,4] y, float[2,4] z, float[2,4] v, float[1,4] k) {
        [ok] a = Relu(x) [product] p = MatMul(a, x) y = Neg(p) [sum] z = Add(a, u)
        [dead] d = Abs(x) [custom] v = my.Foo(x) [list] s = SequenceConstruct(a, x)
        [pick] t = SequenceAt(s, one) [far] k = Gather(t, nine) }"""
    save_model(text, weights={"one": np.array(1), "nine": np.array([9])})
    summary, entries, report = lint(env=python)
    runner = "onnxruntime" if python is PYTHON else "tinforge"
    assert [one["source"] for one in report["lint_entries"][:4]] == [runner] * 4
    assert "model.onnx" not in str(report)
    assert summary == {
        "passing": ["ok", "dead", "custom", "list", "pick"],
        "failing": ["product", "sum", "far"],
    }
    assert [nodes for level, nodes in entries if level == "exception"] == [
        ["product"],
        ["sum"],
        ["far"],
    ]
    assert [nodes for level, nodes in entries if level == "warning"] == [["custom"], None, ["dead"]]


def test_lint_passes_a_good_model_and_checks_it_at_the_given_shapes():
    save_model(
        "g (float[n] x) => (float[2,300] y) { a = Reshape(x, sizes) y = MatMul(a, w) }",
        weights={"sizes": np.array([2, 3]), "w": random_floats(3, 300)},
    )
    summary, entries, _ = lint("--input-shapes", "x:[6]", code=0)
    assert (summary["passing"], entries) == (
        ["polygraphy_unnamed_node_0", "polygraphy_unnamed_node_1"],
        [],
    )
    assert lint()[0] == {"passing": [], "failing": ["polygraphy_unnamed_node_0"]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[same] a = Relu(x) [same] y = Neg(a)", "Duplicate node name: 'same'"),
        ("y = Add(x, ghost)", "ghost"),
        ("y = Relu<alpha=1.0>(x)", "alpha"),
        ("y = Conv(x)", "input size 1"),
        ("y = Nonsense(x)", "Nonsense"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
    ],
)
def test_lint_checks_the_standard(body, cause):
    save_model(f"g (float[2] x) => (float[2] y) {{ {body} }}")
    entries = lint(env=NO_PYTHON)[2]["lint_entries"]
    assert any(cause in one["message"] for one in entries if one["level"] == "exception")


def test_lint_reports_a_file_that_is_no_model():
    Path("model.onnx").write_text("hello")
    assert lint()[2]["lint_entries"][0]["source"] == "onnx_loader"


def test_diff_tactics_takes_rounds_that_were_all_good():
    write_tactics("runs/good/0.json", one=0)
    text = tinforge("inspect", "diff-tactics", "--dir", "runs").stdout
    assert "Loaded 0 bad tactic replays." in text and "Could not determine" in text
    assert "nowhere/good" in tinforge("inspect", "diff-tactics", "--dir", "nowhere", code=1).stderr


def test_saved_tactics_have_polygraphy_s_format():
    layers_model()
    tinforge("polygraphy", "convert", "model.onnx", "-o", "a.engine", "--save-tactics", "t.json")
    saved = json.loads(Path("t.json").read_text())
    assert saved.keys() == {"replay", "polygraphy_class"} and len(saved["replay"]) == 2
    assert saved["polygraphy_class"] == "TacticReplayData"
    shown = tinforge("inspect", "tactics", "t.json").stdout
    for record in saved["replay"].values():
        assert record.pop("polygraphy_class") == "Algorithm"
        assert f"(Implementation: {record.pop('implementation'):d}, " in shown
        assert f"Tactic: {record.pop('tactic'):d})" in shown
        assert record.keys() == {"inputs", "outputs"}
        assert (
            record["inputs"][0]
            == record["outputs"][0]
            == {
                "dtype": "DataType.FLOAT",
                "strides": [32, 1],
                "vectorized_dim": -1,
                "components_per_element": 1,
                "polygraphy_class": "TensorInfo",
            }
        )


def test_metadata_is_shown_for_a_model_and_for_its_engine():
    model = onnx.load(save_model("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    onnx.helper.set_model_props(model, {"stride": "32", "names": "cat\ndog\x1b"})
    onnx.save(model, "MODEL.ONNX")
    tinforge("convert", "MODEL.ONNX", "-o", "MODEL.ENGINE")
    for path in ("MODEL.ONNX", "MODEL.ENGINE"):
        text = tinforge("inspect", "model", path).stdout
        assert "---- Metadata ----\nstride = 32\nnames = cat\n    dog" in text
        assert "\x1b" not in text


def test_extensions_match_in_any_letter_case():
    save_file({"x": np.float32([1, 2])}, "IN.SAFETENSORS")
    assert "==== Safetensors" in tinforge("inspect", "model", "IN.SAFETENSORS").stdout
    model = save_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    tinforge("run", model, "--load-inputs", "IN.SAFETENSORS", "--save-outputs", "OUT.Npz")
    assert np.load("OUT.Npz")["y"].tolist() == [-1, -2]
