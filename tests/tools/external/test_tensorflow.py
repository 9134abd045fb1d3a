"""All but the first test need TINFORGE_TEST_TENSORFLOW: a Python with tensorflow and tf2onnx."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import failure, outputs, random_floats, tinforge
from onnx_tools import PYTHON, run_onnx

WITH_TENSORFLOW = {"TINFORGE_PYTHON": os.environ.get("TINFORGE_TEST_TENSORFLOW", "")}
WEIGHT = np.arange(12, dtype="f").reshape(4, 3) - 6
X = random_floats(2, 4)
WRITER = """
import numpy as np, tensorflow as tf
v1, weight = tf.compat.v1, np.arange(12, dtype="f").reshape(4, 3) - 6
with v1.Graph().as_default() as graph, v1.Session() as session:
    x = v1.placeholder("float32", [None, 4], "x")
    tf.nn.relu(tf.matmul(x, v1.Variable(weight, name="w"), name="p"), "y")
    session.run(v1.global_variables_initializer())
    v1.train.Saver().save(session, "saved/model")
    frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    tf.io.write_graph(frozen, ".", "frozen.pb", as_text=False)
dense = tf.keras.layers.Dense(3, "relu", use_bias=False)
model = tf.keras.Sequential([tf.keras.Input([4], name="x"), dense])
dense.set_weights([weight])
model.save("model.h5")
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    if not WITH_TENSORFLOW["TINFORGE_PYTHON"]:
        pytest.skip("TINFORGE_TEST_TENSORFLOW does not name a Python with TensorFlow")
    folder = tmp_path_factory.mktemp("tensorflow")
    subprocess.run([WITH_TENSORFLOW["TINFORGE_PYTHON"], "-c", WRITER], cwd=folder, check=True)
    return folder


def test_a_missing_package_is_named():
    Path("frozen.pb").write_bytes(b"\n\x00")
    Path("tensorflow.py").write_text("raise ImportError('not here')")
    message = failure(
        "convert", "frozen.pb", "-o", "new.onnx", env=PYTHON | {"PYTHONPATH": os.getcwd()}
    )
    assert "needs the Python package tensorflow" in message


@pytest.mark.parametrize("name", ["frozen.pb", "saved", "model.h5"])
def test_a_model_converts_to_onnx(models, name):
    tinforge("convert", models / name, "-o", "new.onnx", env=WITH_TENSORFLOW)
    (found,) = run_onnx("new.onnx", **{"x:0": X}).values()
    np.testing.assert_allclose(found, np.maximum(X @ WEIGHT, 0), atol=1e-5)


def test_a_checkpoint_becomes_an_engine_with_other_outputs(models):
    flags = ["--ckpt", "model", "--tf-outputs", "p", "--opset", "13"]
    tinforge("convert", models / "saved", "-o", "new.engine", *flags, env=WITH_TENSORFLOW)
    np.testing.assert_allclose(outputs("new.engine", {"x:0": X})["p:0"], X @ WEIGHT, atol=1e-5)


def test_the_runner_agrees_with_the_engine_and_saves_its_files(models):
    flags = ["--save-pb", "out.pb", "--save-tensorboard", "board", "--save-timeline", "trace.json"]
    flags += ["--gpu-memory-fraction", "0.5", "--input-shapes", "x:0:[2,4]"]
    shown = tinforge(
        "polygraphy", "run", models / "saved", "--tf", "--trt", *flags, env=WITH_TENSORFLOW
    )
    assert "PASSED | Output: 'y:0'" in shown.stdout
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert list(Path("board").glob("events.out.tfevents.*"))
    assert WEIGHT.tobytes() in Path("out.pb").read_bytes()
