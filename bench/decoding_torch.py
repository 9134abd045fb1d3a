"""PyTorch's side of decoding.py: a compiled Llama, and the rate of the GPU's memory."""

from collections.abc import Callable
from typing import Any

import torch
import torch_peer
from torch.nn import functional


def bytes_per_second() -> float:
    """Of a large copy, counting those read and those written."""
    large = torch.empty(1 << 31, device="cuda", dtype=torch.uint8).random_()
    return 2e3 * large.nbytes / torch_peer.median_ms(large.clone, 20)


def used_bytes() -> int:
    """Of the whole device."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


def seeded(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.half) * shape[-1] ** -0.5


@torch.no_grad()
def greedy_step(sizes: list[Any], batch: int, context: int) -> Callable[[], object]:
    """It gives a token to the host."""
    layers, width, wide, heads, shared_heads, head, vocabulary = sizes[:7]
    ids = torch.ones(batch, dtype=torch.long, device="cuda")
    position = torch.tensor([context - 1], device="cuda")
    table, cosines, sines = seeded(vocabulary, width), seeded(head), seeded(head)

    def rotated(x: torch.Tensor) -> torch.Tensor:
        low, high = x.chunk(2, -1)
        return x * cosines + torch.cat([-high, low], -1) * sines

    @torch.compile(dynamic=False)
    def layer(x: torch.Tensor, tensors: list[torch.Tensor]) -> torch.Tensor:
        qkv, out, gate_up, down, keys, values = tensors
        packed = functional.linear(functional.rms_norm(x, [width]), qkv).view(batch, -1, 1, head)
        q, k, v = packed.split([heads, shared_heads, shared_heads], 1)
        keys[:, :, position], values[:, :, position] = rotated(k), v
        mixed = functional.scaled_dot_product_attention(rotated(q), keys, values, enable_gqa=True)
        x = x + functional.linear(mixed.reshape(batch, -1), out)
        gate, up = functional.linear(functional.rms_norm(x, [width]), gate_up).chunk(2, -1)
        return x + functional.linear(functional.silu(gate) * up, down)

    shapes = [((heads + 2 * shared_heads) * head, width), (width, heads * head)]
    shapes += [(2 * wide, width), (width, wide)]
    cache = (batch, shared_heads, context, head)
    model = [[seeded(*shape) for shape in [*shapes, cache, cache]] for _ in range(layers)]

    def step() -> None:
        x = table[ids]
        for tensors in model:
            x = layer(x, tensors)
        ids.copy_(functional.linear(functional.rms_norm(x, [width]), table).argmax(-1))

    step()
    step()
    replay = torch_peer.as_graph(step)
    return lambda: (replay(), ids[0].item())
