"""Loading and saving, which `convert` and every editing tool share."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import assert_dense, dense_model, failure, random_floats, save_model, tinforge
from onnx_tools import assert_layers, edited, files, layers_model, run_onnx, weights


def test_what_is_not_edited_stays_as_it_was():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "my": 1],
          producer_name: "me", doc_string: "about", metadata_props: ["licence": "free"]>
        g (float[n,?] x, seq(float[2]) s, bool c) => (float[n,?] y, string[1] words) {
          a = my.Twice<gain=2.0>(x) words = Constant<value=string[1]{"hi"}>()
          y = If(c) <then_branch = t () => (float[n,?] o) <int64[2] k = {1, 2}> { o = Neg(a) },
                     else_branch = e () => (float[n,?] o) { o = Abs(a) }> }
        <domain: "my", opset_import: ["": 20]>
        Twice <gain> (p) => (q) { g = Constant<value_float: float = @gain>() q = Mul(p, g) }""")
    graph = model.graph
    graph.node[0].doc_string = "made in line 7"
    graph.node[0].metadata_props.add(key="scope", value="block")
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.quantization_annotation.add(tensor_name="a")
    graph.initializer.append(onnx.numpy_helper.from_array(random_floats(500), "large"))
    graph.initializer[0].doc_string = "unused"
    parts = [
        onnx.numpy_helper.from_array(one, "few") for one in (random_floats(300), np.arange(300))
    ]
    graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [1000]))
    model.training_info.add().algorithm.name = "step"
    unknown_field = b"\xf8\x07\x05"
    graph.node[1].MergeFromString(unknown_field)
    onnx.save(model, "model.onnx")
    tinforge("convert", "model.onnx", "-o", "new.onnx")
    assert onnx.load("new.onnx").SerializeToString() == model.SerializeToString()


def test_external_data_is_written_found_and_taken_in():
    v, w = layers_model()
    tinforge("convert", "model.onnx", "-o", "apart.onnx", "--save-external-data", "w.bin")
    assert Path("apart.onnx").stat().st_size < 1000
    assert_layers("apart.onnx", v, w)
    Path("elsewhere").mkdir()
    Path("w.bin").rename("elsewhere/w.bin")
    assert "w.bin" in failure("convert", "apart.onnx", "-o", "whole.onnx")
    tinforge("convert", "apart.onnx", "-o", "whole.onnx", "--external-data-dir", "elsewhere")
    assert onnx.load("whole.onnx") == onnx.load("model.onnx")
    tinforge("convert", "apart.onnx", "-o", "elsewhere/unread.onnx", "--ignore-external-data")
    assert_layers("elsewhere/unread.onnx", v, w)


@pytest.mark.parametrize("external", [None, "model.onnx.data"])
def test_writing_over_the_input_is_safe(external):
    v, w = layers_model(external=external)
    Path("old.onnx").write_bytes(Path("model.onnx").read_bytes())
    flags = ["--save-external-data"] if external else []
    edited("sanitize", "--fold-constants", *flags, target="model.onnx")
    assert_layers("model.onnx", v, w)
    assert_layers("old.onnx", v, w)


def test_writing_over_the_input_s_data_is_refused():
    v, w = layers_model(external="w.bin")
    command = ["surgeon", "prune", "model.onnx", "-o"]
    for flags in (["w.bin"], ["new.onnx", "--save-external-data", "w.bin"]):
        assert "w.bin" in tinforge(*command, *flags, code=1).stderr
    for name in ("../w.bin", "model.onnx"):
        assert name in tinforge(*command, "new.onnx", "--save-external-data", name, code=1).stderr
    assert files() == ["model.onnx", "w.bin"]
    assert_layers("model.onnx", v, w)


def test_a_model_above_2_gb_gets_external_data():
    rows = 1 << 28
    save_model("g (int64[2] i) => (float[2,2] y) { r = Gather(table, i) y = Neg(r) }")
    model = onnx.load("model.onnx")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows + 1, 2])
    table.data_location = table.EXTERNAL
    table.external_data.add(key="location", value="holes.bin")
    Path("model.onnx").write_bytes(model.SerializeToString())
    with open("holes.bin", "wb") as holes:
        holes.seek(8 * rows)
        holes.write(np.array([3, 4], "f").tobytes())
    tinforge("surgeon", "extract", "model.onnx", "-o", "new.onnx", "--outputs", "r:auto")
    try:
        assert run_onnx("new.onnx", i=np.array([rows, 0]))["r"].tolist() == [[3, 4], [0, 0]]
    finally:
        os.remove("new.onnx.data")


def test_fp_to_fp16_keeps_the_types_of_inputs_and_outputs():
    v, w = layers_model()
    tinforge("convert", "model.onnx", "-o", "half.onnx", "--fp-to-fp16")
    onnx.checker.check_model("half.onnx", full_check=True)
    np.testing.assert_array_equal(weights(onnx.load("half.onnx"))["v"], v.astype("float16"))
    assert_layers("half.onnx", v, w, tolerance=2e-2)


def test_fp_to_fp16_leaves_float32_where_an_op_needs_it():
    text = """g (float[1,1,2,2] x, int64[1] i, bool c) => (float[1,1,4,4] y, float[1,1,4,4] r) {
        f = Cast<to=1>(i) a = Mul(x, f) m = Max(a, low) r = Resize(m, "", scales)
        y = If(c) <then_branch = t () => (float[1,1,4,4] o) { o = Add(r, f) },
                   else_branch = e () => (float[1,1,4,4] o) { o = Neg(r) }> }"""
    save_model(text, weights={"scales": np.array([1, 1, 2, 2], "f"), "low": np.array(-1e30, "f")})
    result = tinforge("convert", "model.onnx", "-o", "half.onnx", "--fp-to-fp16")
    assert "'low' is clamped" in result.stderr
    onnx.checker.check_model("half.onnx", full_check=True)
    inputs = {"x": random_floats(1, 1, 2, 2), "i": np.array([3]), "c": np.array(True)}
    for name, expected in run_onnx("model.onnx", **inputs).items():
        np.testing.assert_allclose(run_onnx("half.onnx", **inputs)[name], expected, atol=1e-2)


def test_a_model_becomes_an_engine_and_comes_back():
    weight = dense_model()
    tinforge("convert", "model.onnx", "-o", "model.plan")
    assert_dense("model.plan", weight)
    tinforge("convert", "model.plan", "-o", "back", "--convert-to", "onnx")
    assert onnx.load("back", format="protobuf") == onnx.load("model.onnx")
    assert "reads that file" in failure(
        "convert", "model.onnx", "-o", "model.onnx", "--convert-to", "trt"
    )
    assert "--convert-to" in failure("convert", "model.onnx", "-o", "model.other", code=2)
