"""The models of PyTorch and ONNX that `open_engine` takes. Neither package is imported to ask."""

import os
import sys
from typing import Any

import tinforge
from tinforge._engine import Engine
from tinforge._errors import InputError


def _is_instance(model: object, module: str, name: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def is_framework_model(model: object, example_inputs: object) -> bool:
    return (
        example_inputs is not None
        or _is_instance(model, "torch.nn", "Module")
        or _is_instance(model, "torch.export", "ExportedProgram")
        or _is_instance(model, "onnx", "ModelProto")
        or (isinstance(model, str | os.PathLike) and os.fsdecode(model).endswith(".pt2"))
    )


def open_framework_model(model: Any, example_inputs: Any, **options: Any) -> Engine:
    is_module = _is_instance(model, "torch.nn", "Module")
    if is_module and example_inputs is None:
        raise InputError("a torch.nn.Module needs example_inputs")
    if not is_module and example_inputs is not None:
        raise InputError(f"example_inputs is for a torch.nn.Module, not {type(model).__name__}")
    if _is_instance(model, "onnx", "ModelProto"):
        return tinforge.open_engine(_serialized(model), **options)
    try:
        from tinforge._torch_export import open_pytorch_model
    except ModuleNotFoundError as error:
        raise InputError(f"a PyTorch model needs the extra tinforge[torch]: {error}") from error
    return open_pytorch_model(model, example_inputs, options)


def _serialized(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InputError(
            "a ModelProto holds at most 2 GiB; save it with external data, and give the path"
        ) from error
