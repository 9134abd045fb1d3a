"""Tinforge as an execution provider of ONNX Runtime. See docs/onnxruntime.md."""

import functools
import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tinforge._core as _core
from tinforge._errors import InputError
from tinforge._options import plain_options

__all__ = ["NAME", "library_path", "make_default", "provider", "register"]

NAME = "TinforgeExecutionProvider"

_lock = threading.Lock()
_default: tuple[str, dict[str, str]] | None = None


def library_path() -> str:
    """The provider's library, for ONNX Runtime in any language."""
    package = Path(__file__).resolve().parent
    # In a build folder, the package is python/tinforge and the libraries are in lib.
    prefix = package if (package / "lib").is_dir() else package.parent.parent
    return str(prefix / "lib/libtinforge_onnxruntime.so")


def register() -> None:
    """Lets sessions name the provider. Calling it again does nothing."""
    import onnxruntime

    with _lock:
        if all(device.ep_name != NAME for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(NAME, library_path())


def provider(**options: Any) -> tuple[str, dict[str, str]]:
    """Registers the provider, and gives its entry for `providers`. The options are those of
    `open_engine` that are plain data.
    """
    names = _core.option_names()
    if unknown := sorted(options.keys() - names):
        raise InputError(f"the provider has no option '{unknown[0]}'; it has {', '.join(names)}")
    register()
    in_json = plain_options(dict.fromkeys(names) | options)
    entry = {
        name: json.loads(text) if text.startswith('"') else text for name, text in in_json.items()
    }
    return NAME, entry | _memory_of(entry.get("device", os.environ.get("TINFORGE_DEVICE", "")))


def _memory_of(device: str) -> dict[str, str]:
    """The option that has ONNX Runtime keep tensors on that GPU, if it can."""
    import onnxruntime

    listed = [one for one in onnxruntime.get_ep_devices() if one.ep_name == NAME]
    ordinals = [one.ep_metadata.get("cuda_device_id") for one in listed]
    ordinal = device.removeprefix("cuda:")
    return {"device_id": ordinal} if ordinal in ordinals else {}


def make_default(**options: Any) -> None:
    """Puts the provider first in every later `InferenceSession` that does not name it, for programs
    that choose their own providers.
    """
    import onnxruntime

    global _default
    entry = provider(**options)
    with _lock:
        if _default is None:
            _wrap_constructor(onnxruntime.InferenceSession)
        _default = entry


def _wrap_constructor(session_class: Any) -> None:
    construct = session_class.__init__

    @functools.wraps(construct)
    def with_tinforge(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **more: Any,
    ) -> None:
        names = [one if isinstance(one, str) else one[0] for one in providers or ()]
        # A list would replace the providers that were added to the session's options.
        has_own = not names and sess_options is not None and sess_options.has_providers()
        if NAME not in names and not has_own:
            assert _default is not None
            threads = sess_options.intra_op_num_threads if sess_options is not None else 0
            own = ({"threads": str(threads)} if threads > 0 else {}) | _default[1]
            first = NAME if provider_options else (NAME, own)
            providers = [first, *(providers or ["CPUExecutionProvider"])]
            provider_options = [own, *provider_options] if provider_options else None
        construct(self, path_or_bytes, sess_options, providers, provider_options, **more)

    session_class.__init__ = with_tinforge
