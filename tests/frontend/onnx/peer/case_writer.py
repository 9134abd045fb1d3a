"""Writes cases in the layout of ONNX's test data, with ONNX Runtime's answers."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Fixed:
    """An input that becomes an initializer."""

    def __init__(self, values, dtype=np.int64):
        self.array = values if isinstance(values, np.ndarray) else np.array(values, dtype)


def one_node(name, *inputs, outputs=1, opset=21, specified=(), **attributes):
    """A model and its inputs. `outputs` is a count, or says for each whether it is wanted. Where a
    mask in `specified` is false, that output may hold anything, and is replaced by 0."""
    domain, _, op_type = name.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(wanted)]
    given = dict(zip(names, inputs, strict=True))
    nodes = [helper.make_node(op_type, names, results, domain=domain, **attributes)]
    for i, mask in enumerate(specified):
        given |= {f"mask{i}": Fixed(mask), "zero": Fixed(0, np.float32)}
        nodes.append(helper.make_node("Cast", [f"y{i}"], [f"all{i}"], to=onnx.TensorProto.FLOAT))
        nodes.append(helper.make_node("Where", [f"mask{i}", f"all{i}", "zero"], [f"z{i}"]))
        results[i] = f"z{i}"
    feed = {key: x for key, x in given.items() if isinstance(x, np.ndarray)}
    graph = helper.make_graph(
        nodes,
        op_type,
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=result) for result in results if result],
        [numpy_helper.from_array(x.array, key) for key, x in given.items() if isinstance(x, Fixed)],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(domain or "com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), list(feed.values())


def peer(name, *inputs, **node):
    """ONNX Runtime's outputs for one node."""
    model, feed = one_node(name, *inputs, **node)
    return peer_answers(model, [feed])[0]


class CaseWriter:
    def __init__(self, folder, seed):
        self.folder = Path(folder)
        self.random = np.random.default_rng(seed)
        self.count = 0

    def floats(self, *shape, low=-1.0, high=1.0):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, low, high, *shape, dtype=np.int64):
        """From low to high, inclusive."""
        return np.asarray(self.random.integers(low, high, shape, endpoint=True)).astype(dtype)

    def sizes(self, low, high, count):
        return self.integers(low, high, count).tolist()

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def op(self, name, *inputs, expected=None, tolerance=None, **node):
        """A case of one node. Its answers are ONNX Runtime's, unless they are `expected`."""
        model, feed = one_node(name, *inputs, **node)
        self.write(model.graph.name, model, [feed], expected and [expected], tolerance)

    def text(self, name, source, *runs, opset=18):
        """A case in ONNX's text syntax, with the inputs of each run."""
        header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
        model = onnx.parser.parse_model(header + source)
        self.write(name, model, [[np.asarray(x) for x in inputs] for inputs in runs])

    def write(self, name, model, runs, answers=None, tolerance=None):
        answers = answers or peer_answers(model, runs)
        self.count += 1
        folder = self.folder / f"test_{name}_{self.count}"
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        (folder / "tolerance.txt").write_text("{} {}\n".format(*(tolerance or (1e-4, 2e-5))))
        for run, (inputs, outputs) in enumerate(zip(runs, answers, strict=True)):
            data = folder / f"test_data_set_{run}"
            data.mkdir()
            for kind, arrays in (("input", inputs), ("output", outputs)):
                for i, array in enumerate(arrays):
                    onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")


def peer_answers(model, runs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in session.get_inputs()]
    return [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in runs]
