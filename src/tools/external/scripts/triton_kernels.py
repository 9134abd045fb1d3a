"""Compiles Triton kernels with no GPU. Each message is an entry of a list of kernels."""

import base64
import functools
import json
from typing import Any

from tinforge_channel import Failure, load_function, messages, reporting, require, send

_WARP = 32
_load = functools.cache(load_function)


def _source(triton: Any, entry: dict[str, Any]) -> Any:
    function: Any = _load(entry["source"], entry["function"])
    if not isinstance(function, triton.JITFunction):
        raise Failure(f"'{entry['function']}' must have the decorator triton.jit and no other")
    constants = entry.get("constants", {})
    if unknown := constants.keys() - set(function.arg_names):
        raise Failure(f"the function has no parameter '{min(unknown)}'")
    names = [name for name in function.arg_names if name not in constants]
    if len(names) != len(entry["signature"]):
        raise Failure(
            f"beside its constants, the function has {len(names)} parameters "
            f"({', '.join(names)}), and the signature {len(entry['signature'])}"
        )
    signature = dict.fromkeys(function.arg_names, "constexpr")
    hints = {}
    for name, word in zip(names, entry["signature"], strict=True):
        signature[name], _, divisor = word.replace("*void", "*u8").partition(":")
        if divisor:
            hints[(function.arg_names.index(name),)] = [["tt.divisibility", int(divisor)]]
    return triton.compiler.ASTSource(function, signature, constants, hints)


def compile_kernel(entry: dict[str, Any]) -> dict[str, Any]:
    triton = require("triton", "a kernel in Python")
    if entry["threads"] % _WARP or entry["threads"].bit_count() != 1:
        raise Failure("a Triton kernel's threads must be a power of two, from 32")
    options = {"num_warps": entry["threads"] // _WARP}
    if "stages" in entry:
        options["num_stages"] = entry["stages"]
    target = triton.backends.compiler.GPUTarget("cuda", entry["architecture"], _WARP)
    kernel = triton.compile(_source(triton, entry), target, options)
    facts = kernel.metadata
    if getattr(facts, "global_scratch_size", 0) or getattr(facts, "profile_scratch_size", 0):
        raise Failure("it needs Triton's own scratch memory, as tensor descriptors do")
    if facts.num_warps != options["num_warps"]:
        raise Failure("Triton gives it more warps than were asked for")
    return {
        "cubin": base64.b64encode(kernel.asm["cubin"]).decode(),
        "ptx": kernel.asm["ptx"],
        "symbol": facts.name,
        "shared_bytes": facts.shared,
        "producer": f"Triton {triton.__version__}",
    }


def main() -> None:
    for text, _ in messages():
        entry = json.loads(text)
        with reporting(f"'{entry['source']}'", entry["source"]):
            send(json.dumps(compile_kernel(entry)))


if __name__ == "__main__":
    main()
