"""Sessions of ONNX Runtime that say which nodes Tinforge runs, and never fall back."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import tinforge

OPSETS = '"": 21, "ai.onnx.ml": 3, "com.microsoft": 1, "my": 1'


def make_model(text, weights=None):
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{OPSETS}]>\n{text}")
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()


def settings(takes_all=False):
    chosen = onnxruntime.SessionOptions()
    chosen.intra_op_num_threads = 1
    chosen.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    chosen.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(takes_all)))
    return chosen


def open_session(model, takes_all=False, **options):
    providers = [tinforge.onnxruntime.provider(**options)]
    session = onnxruntime.InferenceSession(model, settings(takes_all), providers, enable_fallback=0)
    assert session.get_providers()[0] == tinforge.onnxruntime.NAME
    return session


def ops_taken(session):
    """The sorted operators of each part that Tinforge runs."""
    return sorted(
        sorted(node.op_type for node in part.get_nodes())
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name == tinforge.onnxruntime.NAME
    )


def assert_like_the_cpu(session, model, **inputs):
    peer = onnxruntime.InferenceSession(model, settings(), ["CPUExecutionProvider"])
    for found, expected in zip(session.run(None, inputs), peer.run(None, inputs), strict=True):
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)
