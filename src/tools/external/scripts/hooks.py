"""Calls a user's hook. The arguments are its kind, its file, its function and any paths."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tinforge_channel import Failure, load_function, messages, reporting, require, send

Hook = Callable[..., Any]


def _saved(model: Any, path: str) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if callable(model):
        tinforge = require("tinforge", "building a graph in code")
        tinforge.open_engine(model, device="reference", cache_mode="off").save(path)
    elif hasattr(model, "SerializeToString"):
        onnx = require("onnx", "saving a model")
        onnx.save(model, path, save_as_external_data=True, location="weights")
    else:
        kind = type(model).__name__
        raise Failure(f"it gave a {kind}, not an onnx.ModelProto, a path or a graph function")
    return path


def load_network(hook: Hook, path: str) -> None:
    next(messages())
    send(_saved(hook if inspect.signature(hook).parameters else hook(), path))


def postprocess(hook: Hook, path: str, source: str) -> None:
    next(messages())
    model = require("onnx", "editing a model").load(source)
    edited = hook(model)
    send(_saved(model if edited is None else edited, path))


class Config(dict[str, Any]):
    """Knows which options are still unset, for which an engine file keeps its own values."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        names = ("precision", "quantization", "tf32", "optimization_level")
        self.unset = {name: self[name] for name in names}

    def __setitem__(self, name: str, value: Any) -> None:
        self.unset.pop(name, None)
        super().__setitem__(name, value)

    def update(self, *others: Any, **named: Any) -> None:
        for name, value in dict(*others, **named).items():
            self[name] = value


def load_config(hook: Hook) -> None:
    config = Config(json.loads(next(messages())[0]))
    returned = hook(config)
    if not isinstance(returned, Mapping | None):
        raise Failure(f"it returned a {type(returned).__name__}, not a dictionary of options")
    if returned is not config:
        config.update(returned or {})
    config["layer_precisions"] = list(dict(config.get("layer_precisions", {})).items())
    send(json.dumps(dict(item for item in config.items() if item not in config.unset.items())))


def compare_outputs(hook: Hook) -> None:
    incoming = messages()
    for (_, candidate), (_, reference) in zip(incoming, incoming, strict=False):
        verdicts = hook(candidate, reference)
        if not isinstance(verdicts, Mapping) or not verdicts:
            raise Failure("it must return a dictionary with True or False for each output")
        send(arrays={name: bool(verdict) for name, verdict in verdicts.items()})


def main(kind: str, path: str, function: str, *paths: str) -> None:
    kinds: list[Hook] = [load_network, postprocess, load_config, compare_outputs]
    with reporting(f"the script '{path}' failed", path):
        {call.__name__: call for call in kinds}[kind](load_function(path, function), *paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
