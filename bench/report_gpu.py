"""The part of the performance page that is about generating text on a GPU."""

from common import Record
from report_deployed import Table

DECODING = """\
`python bench/decoding.py --peer --peer-batches 32 --memory` times the whole loop for a token, from
Python, on seeded float16 weights of Llama-3.2-1B's sizes. A time is the median of 64 tokens. The
floor is one read of the weights and the cache at the rate of a large copy, {rate:,.0f} GB/s. 4-bit
weights have a float32 scale for each 32. The peer is a plain Llama with a static cache, compiled
and replayed as a CUDA graph. This run checks no outputs; the tests of generation do.
"""
MEMORY = """\
Over 10,000 tokens of the first case, the model held {first_mb:,.0f} MB of device memory at the
start and {last_mb:,.0f} MB at the end. Its weights and cache are {needed_mb:,.0f} MB.
"""


def cell(case: Record, key: str) -> str:
    return f"{case[key]:.3g}" if key in case else ""


def decoding_table(result: Record) -> Table:
    heading = ["Case", "Greedy, ms", "Over floor", "Top-p, ms", "Prompt of 2,048, ms"]
    rows = [
        [
            case["name"],
            cell(case, "ms"),
            f"**{case['ms'] / case['floor_ms']:.2f}×**",
            *(cell(case, key) for key in ("top_p_ms", "prefill_ms", "peer_ms")),
            f"**{case['peer_ms'] / case['ms']:.2f}×**" if "peer_ms" in case else "",
        ]
        for case in result["cases"]
    ]
    return [*heading, "torch.compile, ms", "Speed-up"], rows
