"""Runs the pattern.py of a plugin, which gets the model as a graph of ONNX GraphSurgeon.

The arguments are the job, that file and the model. The job's text comes as a message.
"""

import sys
from collections.abc import Callable
from typing import Any

from tinforge_channel import Failure, load_function, messages, reporting, require, send

_PURPOSE = "a plugin's pattern.py"


def _function(path: str, name: str) -> Callable[..., Any] | None:
    if "user_script" not in sys.modules:
        try:
            return load_function(path, name)
        except Failure:
            return None
    return getattr(sys.modules["user_script"], name, None)


def _required(path: str, name: str) -> Callable[..., Any]:
    if (function := _function(path, name)) is None:
        raise Failure(f"it has no function '{name}'")
    return function


def _graph(model: str) -> Any:
    surgeon = require("onnx_graphsurgeon", _PURPOSE)
    return surgeon.import_onnx(require("onnx", _PURPOSE).load(model))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if hasattr(value, "tolist") else value


def match(_: str, path: str, model: str) -> str:
    """The plugin's document of config.yaml, or nothing if it has no instance."""
    yaml = require("yaml", _PURPOSE, "pyyaml")
    graph = _graph(model)
    instances = _required(path, "get_matching_subgraphs")(graph)
    if not instances:
        return ""
    metadata = _required(path, "get_plugin_metadata")()
    if not isinstance(metadata, dict) or not {"name", "op"} <= metadata.keys():
        raise Failure("get_plugin_metadata must return a dictionary with a name and an op")
    document = {"name": metadata["name"], "op": metadata["op"], "instances": instances}
    return yaml.safe_dump(_plain(document), default_flow_style=False, sort_keys=False)


def replace(config: str, path: str, model: str, position: str, target: str) -> str:
    """The number of instances that it replaced, or nothing if it has no way of its own."""
    replace_with_plugin = _function(path, "replace_with_plugin")
    if replace_with_plugin is None:
        return ""
    documents = require("yaml", _PURPOSE, "pyyaml").safe_load_all(config)
    plugin = [document for document in documents if document is not None][int(position)]
    graph = _graph(model)
    tensors = graph.tensors()
    count = sum(
        bool(
            replace_with_plugin(
                graph=graph,
                input_tensors=[tensors[str(name)] for name in instance["inputs"]],
                output_tensors=[tensors[str(name)] for name in instance["outputs"]],
                attrs=instance.get("attributes"),
                op=plugin["op"],
            )
        )
        for instance in plugin["instances"]
    )
    edited = require("onnx_graphsurgeon", _PURPOSE).export_onnx(graph)
    require("onnx", _PURPOSE).save(edited, target, save_as_external_data=True, location="weights")
    return str(count)


def main(job: str, path: str, *rest: str) -> None:
    jobs: dict[str, Callable[..., str]] = {"match": match, "replace": replace}
    with reporting(f"'{path}' failed", path):
        send(jobs[job](next(messages())[0], path, *rest))


if __name__ == "__main__":
    main(*sys.argv[1:])
