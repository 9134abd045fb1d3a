"""Notices writes to the weights that engines have compiled in.

A tensor's version counter misses writes through `.data`, and inference tensors have none. So each
storage is marked copy-on-write, with no second owner: a write clears the mark and copies nothing.
"""

import ctypes
import functools
import hashlib
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch


def _address_in_storage(tensor: torch.Tensor) -> int:
    return torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size()


is_marked = torch._C._is_cow_tensor
# `data_ptr` would clear a mark. PyTorch before 2.13 lacks the quicker way, and cannot move storage.
address_of = getattr(torch.Tensor, "const_data_ptr", _address_in_storage)
CAN_MOVE = hasattr(torch.UntypedStorage, "_swap_data_ptr_")

lock = threading.RLock()
# How many marks were set. While it stands, a mark that is there has never been cleared.
epoch = 0
# For each storage, the digests of its tensors since it was last marked.
_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[object, bytes]]
_digests = weakref.WeakKeyDictionary()
# The mapping that a storage was moved out of, into which a NumPy array may still point.
_mapped: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage]
_mapped = weakref.WeakKeyDictionary()


def content_of(tensor: torch.Tensor) -> bytes:
    """The elements in row-major order. Unlike `numpy()`, this does not count as a write."""
    dense = tensor.detach().cpu().resolve_neg().contiguous()
    return bytes((ctypes.c_char * dense.nbytes).from_address(address_of(dense)))


def watch(weights: Sequence[torch.Tensor]) -> list[bytes | None]:
    """Marks each weight, and gives the digest of its content, or None if it cannot be watched.
    The caller holds `lock`.
    """
    global epoch
    mappings: list[range] | None = None
    digests: list[bytes | None] = []
    for weight in weights:
        if weight.is_cuda:
            watch_list_operators()
        storage = weight.untyped_storage()
        if not (is_marked(weight) and storage in _digests):
            if not _mark(weight):
                mappings = _private_file_mappings() if mappings is None else mappings
                if not CAN_MOVE or not any(address_of(weight) in one for one in mappings):
                    digests.append(None)
                    continue
                # Checkpoints are loaded like this. No one else writes there, so it can move.
                _mapped[storage] = storage.clone()
                storage._swap_data_ptr_(_mapped[storage])
                _mark(weight)
            _digests[storage] = {}
            epoch += 1
        known = _digests[storage]
        view = (weight.storage_offset(), weight.shape, weight.stride(), weight.dtype)
        if view not in known:
            known[view] = hashlib.sha256(repr(view[1]).encode() + content_of(weight)).digest()
        digests.append(known[view])
    return digests


@functools.cache
def watch_list_operators(namespace: str = "aten") -> torch.library.Library:
    """On a GPU, the operators that update a list of tensors at once, as optimisers do, write
    through read-only pointers and so leave the marks. This clears them before each such call.
    """
    library = torch.library.Library(namespace, "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        prefixes = (f"{namespace}::_foreach_", f"{namespace}::_fused_")
        if not name.startswith(prefixes):
            continue
        packet, _, overload = name.partition("::")[2].partition(".")
        operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        written = [
            position
            for position, one in enumerate(operator._schema.arguments)
            if one.is_write and isinstance(one.type, torch.ListType) and not one.kwarg_only
        ]
        if written:
            unmarking = functools.partial(_unmarking, operator, written)
            library.impl(operator, unmarking, "BackendSelect", with_keyset=True)
    return library


def _unmarking(operator: Any, written: list[int], keys: Any, *arguments: Any, **named: Any) -> Any:
    for position in written:
        for tensor in arguments[position]:
            if torch._C._has_storage(tensor) and is_marked(tensor):
                tensor.data_ptr()
    return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *arguments, **named)


def _mark(weight: torch.Tensor) -> bool:
    """Fails for memory that PyTorch has borrowed, or shares with other processes."""
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        return False
    return is_marked(weight)


def _private_file_mappings() -> list[range]:
    found = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        if permissions.endswith(b"p") and inode != b"0":
            found.append(range(*(int(end, 16) for end in span.split(b"-"))))
    return found
