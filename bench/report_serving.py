"""The part of the performance page that is about changing sizes and decoding."""

from common import Record

METHOD = """\
`python bench/serving.py` times whole calls from Python on buffers that stay on the device, in fp16
on a GPU and in fp32 on a CPU.

- BERT-base with batch 1 to 64 and length 8 to 512, at the size that it is tuned for, beside an
  engine of fixed size.
- MiniLM under requests of random batch, length (8 to 512) and address, beside the same requests
  each repeated.
- GPT-2 decoding with a key/value cache of about 80 tokens, including the choice of the token: in
  the loop of `examples/gpt2.py`, and as one step that `tools.benchmark` repeats. Its share of
  bandwidth is that of reading each weight once. The whole is the rate of a large sum, which also
  writes, so a CPU that only reads can pass 100%.
"""


DECODING = """\
`python bench/decoding_peers.py` times a token of SmolLM2-135M-Instruct after so many tokens, in the
whole loop. A time is the least of three rounds, in which the runners take turns. In 16 bits,
onnxruntime-genai has float32 weights, as it has no 16 on a CPU. llama.cpp (F16 and Q4_0) is
compiled for the processor, and its `llama-bench` chooses no token. This run checks no outputs;
`tests/generation/check_transformers.py` does.
"""


def decoding_table(result: Record) -> tuple[list[str], list[list[str]]]:
    rows = [[case["name"], f"{case['ms']:g}"] for case in result["cases"]]
    for row, case in zip(rows, result["cases"], strict=True):
        for peer_ms in (case["genai_ms"], case["llama_cpp_ms"]):
            row += [f"{peer_ms:g}", f"**{peer_ms / case['ms']:.2f}×**"]
    peers = ["onnxruntime-genai, ms", "Speed-up", "llama.cpp, ms", "Speed-up"]
    return ["Case", "Tinforge, ms", *peers], rows


def rows_of(result: Record) -> list[list[str]]:
    rows = [
        [f"BERT-base, {size}: dynamic", one["dynamic"], f"{one['ratio']:.2f}× static"]
        for size, one in result["dynamic"].items()
    ]
    requests, decoding = result["requests"], result["decoding"]
    title = "MiniLM, {count} requests of batch 1 to {largest_batch}: 99th percentile"
    rows.append(
        [title.format(**requests), requests["p99_ms"], f"{requests['ratio']:.2f}× repeated"]
    )
    for key, name in [("loop", "in a Python loop"), ("step", "on the device alone")]:
        share = f"{decoding[key]['share_of_bandwidth']:.0%} of bandwidth"
        rows.append([f"GPT-2: a token, {name}", decoding[key]["ms"], share])
    return [[name, result["hardware"], f"{ms:.4g}", beside] for name, ms, beside in rows]


def table(results: list[Record]) -> tuple[list[str], list[list[str]]]:
    return ["Case", "Device", "ms", "Beside"], [row for one in results for row in rows_of(one)]
