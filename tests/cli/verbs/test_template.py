import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from harness import ROOT, assert_dense, dense_model, failure, outputs, report, tinforge
from onnx_tools import PYTHON, layers_model, shape

WITH_MODULE = PYTHON | {"PYTHONPATH": str(ROOT / "build/python")}
ODD_NAME = "a\"'\\{}\n.onnx"


def printed_by(script):
    command = [sys.executable, script]
    return subprocess.check_output(command, env=os.environ | WITH_MODULE, text=True)


def test_a_network_in_code_runs_alone_and_as_a_model():
    tinforge("template", "trt-network", "-o", "net.py")
    assert "name='y'" in printed_by("net.py")
    tinforge("convert", "net.py", "-o", "net.engine", env=WITH_MODULE)
    assert outputs("net.engine", {"x": np.array([[-1, 2, -3, 4]], "f")})["y"].tolist() == [
        [0, 2, 0, 4]
    ]


def test_a_network_from_a_file_keeps_the_file_s_name_as_text():
    weight = dense_model(ODD_NAME)
    tinforge("template", "trt-network", ODD_NAME, "-o", "net.py")
    assert "name='y'" in printed_by("net.py")
    tinforge("convert", "net.py", "-o", "new.onnx", env=PYTHON)
    assert_dense("new.onnx", weight)


def test_a_configuration_holds_the_flags():
    dense_model()
    tinforge("template", "trt-config", "--fp16", "--trt-max-shapes", "x:[4,64]", "-o", "config.py")
    assert "'precision': 'fp16'" in printed_by("config.py")
    built = report(
        "build", "model.onnx", "--trt-config-script", "config.py", "-o", "e.engine", env=PYTHON
    )
    assert built["precision"] == "fp16"
    assert "max=[4, 64]" in tinforge("inspect", "model", "e.engine").stdout
    assert "cache_mode" in failure("template", "trt-config", "--no-cache", "-o", "other.py", code=2)


def test_an_editing_script_saves_the_model():
    dense_model()
    tinforge("template", "onnx-gs", "model.onnx", "-o", "edit.py")
    assert "MatMul" in printed_by("edit.py")
    assert onnx.load("model_updated.onnx") == onnx.load("model.onnx")


def test_the_editor_loads_the_model_as_the_flags_say():
    layers_model("parts/model.onnx", external="weights.data")
    Path("parts/model.onnx").rename("model.onnx")
    flags = ["--external-data-dir", "parts", "--shape-inference", "--onnx-outputs", "r"]
    tinforge("template", "onnx-gs", "model.onnx", *flags, "-o", "edit.py")
    subprocess.run([sys.executable, "edit.py", "new.onnx"], check=True, capture_output=True)
    [output] = onnx.load("new.onnx").graph.output
    assert (output.name, shape(output)) == ("r", ["batch", 32])
