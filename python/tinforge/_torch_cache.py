"""Keeps the ONNX form of PyTorch graphs, without weights, so that a later process skips the export.

An entry is a zip file in the folder `torch` of the cache, and the zip's checksums guard it.
"""

import hashlib
import json
import os
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxscript
import torch
from torch.fx import Graph
from torch.fx.node import map_aggregate

import tinforge

MAX_BYTES = 64 << 20

# Why nodes stay in PyTorch, by name, and the ONNX models of the others.
Entry = tuple[dict[str, str], list[bytes]]


def _describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return f"{type(value).__name__} {value}"
    strides = (value.stride(), value.storage_offset()) if value.layout == torch.strided else None
    return f"{value.dtype} {value.device} {value.layout} {value.shape} {strides}"


def _key(graph: Graph, purpose: str) -> str:
    versions = (tinforge.__version__, torch.__version__, onnxscript.__version__)
    digest = hashlib.sha256(repr((purpose, versions, torch.get_default_dtype())).encode())
    for path in sorted(Path(__file__).parent.glob("*torch*.py")):
        digest.update(path.read_bytes())
    for node in graph.nodes:
        example = map_aggregate(node.meta.get("val"), _describe)
        facts = (node.op, node.name, node._pretty_print_target(node.target), node.args, node.kwargs)
        digest.update(repr((facts, example)).encode())
    return digest.hexdigest()[:32]


def _folder(options: Mapping[str, Any]) -> Path:
    if given := options.get("cache_dir") or os.environ.get("TINFORGE_CACHE_DIR"):
        return Path(given, "torch")
    caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (caches if caches.is_absolute() else Path.home() / ".cache") / "tinforge/torch"


class ExportCache:
    """The entry of one graph."""

    def __init__(self, graph: Graph, options: Mapping[str, Any], purpose: str) -> None:
        mode = options.get("cache_mode") or os.environ.get("TINFORGE_CACHE_MODE") or "use"
        self._mode = mode.replace("-", "_")
        self._path = _folder(options) / f"export-{_key(graph, purpose)}.zip"

    def load(self) -> Entry | None:
        if self._mode not in ("use", "never_build"):
            return None
        try:
            with zipfile.ZipFile(self._path) as archive:
                left, count = json.loads(archive.read("index.json"))
                return left, [archive.read(f"{number}.onnx") for number in range(count)]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            warnings.warn(f"Tinforge cannot read '{self._path}': {error}", stacklevel=2)
            return None

    def store(self, left: dict[str, str], models: list[bytes]) -> None:
        if self._mode not in ("use", "force_rebuild"):
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as scratch:
                with zipfile.ZipFile(Path(scratch, "new"), "w", zipfile.ZIP_DEFLATED) as archive:
                    archive.writestr("index.json", json.dumps([left, len(models)]))
                    for number, model in enumerate(models):
                        archive.writestr(f"{number}.onnx", model)
                Path(scratch, "new").replace(self._path)
            self._evict()
        except OSError as error:
            warnings.warn(f"Tinforge cannot write '{self._path}': {error}", stacklevel=2)

    def _evict(self) -> None:
        entries = [(path.stat(), path) for path in self._path.parent.glob("export-*.zip")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > MAX_BYTES:
                path.unlink(missing_ok=True)
