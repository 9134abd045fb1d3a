"""Answers "convert PATH", "describe" and "run" for a TensorFlow model.

The arguments are the model's path and the members of TensorFlowOptions as JSON.
"""

import functools
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tinforge_channel import Failure, messages, reporting, require, send

_NOT_RESULTS = {"Const", "Placeholder", "NoOp", "Assert", "Variable", "VariableV2", "VarHandleOp"}


def _tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    module = require("tensorflow", "reading this model")
    module.get_logger().setLevel("ERROR")
    return module


def _node_of(tensor: str) -> str:
    return tensor.lstrip("^").split(":")[0]


def _choose_outputs(nodes: list[Any], wanted: list[str]) -> list[str]:
    results = [node.name for node in nodes if node.op not in _NOT_RESULTS]
    if not wanted:
        read = {_node_of(tensor) for node in nodes for tensor in node.input}
        wanted = [name for name in results if name not in read]
    elif wanted == ["mark", "all"]:
        wanted = results
    for name in wanted:
        if all(node.name != _node_of(name) for node in nodes):
            raise Failure(f"the graph has no tensor named '{name}'")
    if not wanted:
        raise Failure("the graph has no outputs; name them with --tf-outputs")
    return [name if ":" in name else f"{name}:0" for name in wanted]


def _read_frozen(path: Path, options: Any) -> tuple[Any, list[str]]:
    graph = _tensorflow().compat.v1.GraphDef()
    if path.suffix.lower() == ".pbtxt":
        text_format = require("google.protobuf.text_format", "reading this model", "protobuf")
        text_format.Parse(path.read_text(encoding="utf-8-sig"), graph)
    else:
        graph.ParseFromString(path.read_bytes())
    return graph, _choose_outputs(list(graph.node), options.outputs)


def _inference_nodes(graph: Any, saver: Any) -> list[Any]:
    """Leaves out what saves, initialises and trains the variables."""
    skipped = (saver.saver_def.filename_tensor_name.split("/")[0] + "/", "gradients")
    updates = ("Assign", "Apply", "ResourceApply", "VarIsInitialized", "IsVariableInitialized")
    variables = tuple(f"{node.name}/" for node in graph.node if node.op.startswith("Var"))
    return [
        node
        for node in graph.node
        if not node.name.startswith(skipped + variables) and not node.op.startswith(updates)
    ]


def _read_checkpoint(folder: Path, options: Any) -> tuple[Any, list[str]]:
    v1 = _tensorflow().compat.v1
    name = options.checkpoint
    prefix = str(folder / name) if name else v1.train.latest_checkpoint(str(folder))
    if prefix is None:
        raise Failure("the folder has no file named 'checkpoint'; name one with --ckpt")
    with v1.Graph().as_default() as graph, v1.Session() as session:
        saver = v1.train.import_meta_graph(f"{prefix}.meta", clear_devices=True)
        whole = graph.as_graph_def()
        nodes = list(whole.node)
        if saver is not None:
            saver.restore(session, prefix)
            nodes = _inference_nodes(whole, saver)
        outputs = _choose_outputs(nodes, options.outputs)
        kept = [_node_of(output) for output in outputs]
        return v1.graph_util.convert_variables_to_constants(session, whole, kept), outputs


def _read_keras(path: Path, options: Any) -> tuple[Any, list[str]]:
    tf = _tensorflow()
    model = tf.keras.models.load_model(path, compile=False)
    specs = [tf.TensorSpec(one.shape, one.dtype, one.name.split(":")[0]) for one in model.inputs]
    call = tf.function(lambda *inputs: model(inputs[0] if len(inputs) == 1 else list(inputs)))
    freezing = require("tensorflow.python.framework.convert_to_constants", "this", "tensorflow")
    frozen = freezing.convert_variables_to_constants_v2(call.get_concrete_function(*specs))
    graph = frozen.graph.as_graph_def()
    wanted = options.outputs or [output.name for output in frozen.outputs]
    return graph, _choose_outputs(list(graph.node), wanted)


def _replace(path: str, content: bytes) -> None:
    partial = Path(f"{path}.tmp-{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


class _Model:
    def __init__(self, path: Path, options: Any) -> None:
        read = {"frozen": _read_frozen, "ckpt": _read_checkpoint, "keras": _read_keras}
        self._v1 = _tensorflow().compat.v1
        self._options = options
        self._frozen, self._outputs = read[options.format](path, options)
        self._inputs = [f"{node.name}:0" for node in self._frozen.node if node.op == "Placeholder"]
        with self._v1.Graph().as_default() as self._graph:
            self._v1.import_graph_def(self._frozen, name="")
            if options.tensorboard_path:
                self._v1.summary.FileWriter(options.tensorboard_path, self._graph).close()
        if options.graph_path:
            _replace(options.graph_path, self._frozen.SerializeToString())

    def convert(self, target: str) -> None:
        require("tf2onnx", "converting this model").convert.from_graph_def(
            self._frozen,
            input_names=self._inputs,
            output_names=self._outputs,
            opset=self._options.opset,
            output_path=target,
        )

    def describe(self) -> str:
        def port(name: str) -> dict[str, object]:
            tensor = self._graph.get_tensor_by_name(name)
            shape = None if tensor.shape.rank is None else tensor.shape.as_list()
            return {"name": name, "dtype": tensor.dtype.base_dtype.name, "shape": shape}

        sides = {"inputs": self._inputs, "outputs": self._outputs}
        return json.dumps({side: [port(name) for name in names] for side, names in sides.items()})

    @functools.cached_property
    def _session(self) -> Any:
        config = self._v1.ConfigProto()
        config.gpu_options.allow_growth = self._options.allows_growth
        config.gpu_options.per_process_gpu_memory_fraction = self._options.memory_fraction or 0.9
        if self._options.uses_xla:
            config.graph_options.optimizer_options.global_jit_level = self._v1.OptimizerOptions.ON_1
        return self._v1.Session(graph=self._graph, config=config)

    def run(self, arrays: dict[str, Any]) -> None:
        session, record = self._session, self._v1.RunMetadata()
        how = self._v1.RunOptions()
        how.trace_level = how.FULL_TRACE if self._options.timeline_path else how.NO_TRACE
        feed = {name: array for name, array in arrays.items() if name in self._inputs}
        start = time.perf_counter()
        results = session.run(self._outputs, feed, options=how, run_metadata=record)
        seconds = time.perf_counter() - start
        if self._options.timeline_path:
            timeline = require("tensorflow.python.client.timeline", "a timeline", "tensorflow")
            trace = timeline.Timeline(record.step_stats).generate_chrome_trace_format()
            _replace(self._options.timeline_path, trace.encode())
        send(repr(seconds), dict(zip(self._outputs, results, strict=True)))


def main(path: str, options: str) -> None:
    model = None
    for request, arrays in messages():
        with reporting(f"the TensorFlow model '{path}'"):
            model = model or _Model(Path(path), SimpleNamespace(**json.loads(options)))
            if request == "run":
                model.run(arrays)
            elif request == "describe":
                send(model.describe())
            else:
                model.convert(request.removeprefix("convert "))
                send()


if __name__ == "__main__":
    with reporting("TensorFlow"):
        main(*sys.argv[1:])
