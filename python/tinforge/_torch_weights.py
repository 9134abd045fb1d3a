"""Notices writes to the weights that engines have compiled in.

A tensor's version counter misses writes through `.data`, and inference tensors have none. So each
storage is marked copy-on-write, with no second owner: a write clears the mark and copies nothing.
"""

import hashlib
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import torch

from tinforge._torch_onnx import content_of

is_marked = torch._C._is_cow_tensor
address_of = torch.Tensor.const_data_ptr

lock = threading.RLock()
# How many marks were set. While it stands, a mark that is there has never been cleared.
epoch = 0
# For each storage, the digests of its tensors since it was last marked.
_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[object, bytes]]
_digests = weakref.WeakKeyDictionary()
# The mapping that a storage was moved out of, into which a NumPy array may still point.
_mapped: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage]
_mapped = weakref.WeakKeyDictionary()


def watch(weights: Sequence[torch.Tensor]) -> list[bytes | None]:
    """Marks each weight, and gives the digest of its content, or None if it cannot be watched.
    The caller holds `lock`.
    """
    global epoch
    mappings: list[range] | None = None
    digests: list[bytes | None] = []
    for weight in weights:
        storage = weight.untyped_storage()
        if not (is_marked(weight) and storage in _digests):
            if not _mark(weight):
                mappings = _private_file_mappings() if mappings is None else mappings
                if not any(address_of(weight) in mapping for mapping in mappings):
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
