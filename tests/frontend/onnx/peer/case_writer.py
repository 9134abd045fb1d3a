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

    def op(self, name, *inputs, outputs=1, opset=21, expected=None, tolerance=None, **attributes):
        """A case of one node. `outputs` is a count, or says for each whether it is wanted."""
        domain, _, op_type = name.rpartition(".")
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        results = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(wanted)]
        given = dict(zip(names, inputs, strict=True))
        feed = {key: x for key, x in given.items() if isinstance(x, np.ndarray)}
        graph = helper.make_graph(
            [helper.make_node(op_type, names, results, domain=domain, **attributes)],
            op_type,
            [
                helper.make_tensor_value_info(
                    key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for key, x in feed.items()
            ],
            [onnx.ValueInfoProto(name=result) for result in results if result],
            [
                numpy_helper.from_array(x.array, key)
                for key, x in given.items()
                if isinstance(x, Fixed)
            ],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(domain or "com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self.write(op_type, model, [list(feed.values())], expected and [expected], tolerance)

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
