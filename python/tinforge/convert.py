"""Turns a PyTorch checkpoint into safetensors. `tinforge convert` runs this file on its own."""

import json
import os
import pickle
import struct
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

__all__ = ["pth_to_safetensors"]

_MOST_NESTING = 64
_CODES = {
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        hint = "install it, or name another Python in TINFORGE_PYTHON"
        raise ImportError(
            f"converting needs PyTorch, which {sys.executable} lacks; {hint}"
        ) from error
    if torch.__version__ < "2.6":  # This string compares as a version.
        raise ImportError("converting needs PyTorch 2.6 or later, whose loader is safe")
    return torch


def _flatten(item: object, keys: tuple[str, ...], torch: Any) -> Iterator[tuple[str, Any]]:
    name = ".".join(keys)
    if isinstance(item, torch.Tensor) and keys:
        yield name, item
    elif not isinstance(item, Mapping):
        where = f"'{name}'" if keys else "the checkpoint"
        raise TypeError(
            f"{where} has type {type(item).__name__}; only named tensors can be converted"
        )
    elif len(keys) == _MOST_NESTING:
        raise ValueError(f"the checkpoint holds itself, or nests over {_MOST_NESTING} levels deep")
    else:
        for key, value in item.items():
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} under '{name}' is not a string")
            yield from _flatten(value, (*keys, key), torch)


def _header(tensors: list[tuple[str, Any]], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"format": "pt", **metadata}}
    offset = 0
    for name, tensor in tensors:
        code = _CODES.get(str(tensor.dtype).removeprefix("torch."))
        if code is None or str(tensor.layout) != "torch.strided":
            raise TypeError(f"'{name}' is {tensor.dtype} ({tensor.layout}), which cannot be stored")
        if name in entries:
            raise ValueError(f"two tensors would be named '{name}'")
        span = [offset, offset := offset + tensor.nbytes]
        entries[name] = {"dtype": code, "shape": list(tensor.shape), "data_offsets": span}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def pth_to_safetensors(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> int:
    """Nested keys are joined with dots. Returns the number of tensors."""
    torch = _import_torch()
    try:
        checkpoint = torch.load(source, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        cause = "it is damaged, or holds objects that the weights-only loader refuses"
        raise ValueError(f"cannot read '{source}': {cause}") from error
    # The widest elements come first, so that all are aligned.
    tensors = sorted(_flatten(checkpoint, (), torch), key=lambda entry: -entry[1].element_size())
    header = _header(tensors, metadata or {})
    unfinished = Path(f"{target}.tmp-{os.getpid()}")
    try:
        with unfinished.open("wb") as file:
            file.write(header)
            for _, tensor in tensors:
                dense = torch.empty(tensor.numel(), dtype=tensor.dtype)
                dense.view(tensor.shape).copy_(tensor.detach())
                file.write(dense.view(torch.uint8).numpy().data if tensor.numel() else b"")
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
    return len(tensors)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python -m tinforge.convert CHECKPOINT OUTPUT.safetensors")
    try:
        print(f"{pth_to_safetensors(sys.argv[1], sys.argv[2])} tensors written to {sys.argv[2]}")
    except (ImportError, OSError, TypeError, ValueError) as fault:
        sys.exit(f"tinforge: error: {fault}")
