"""The time for a token in the whole loop, sampling included, and for reading a prompt.

By default it makes seeded weights of Llama-3.2-1B's sizes, and so needs no network. The floor is
one read of the weights and the cache. `--peer` adds PyTorch, on a GPU.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common
import duel
import numpy as np

import tinforge

KEYS = ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"]
KEYS += ["num_key_value_heads", "head_dim", "vocab_size", "model_type", "tie_word_embeddings"]
SIZES = {
    "llama-1b": [16, 2048, 8192, 32, 8, 64, 128256, "llama", True],
    "qwen3-8b": [36, 4096, 12288, 32, 8, 128, 151936, "qwen3", False],
    "tiny": [2, 128, 256, 4, 2, 32, 1000, "llama", True],
}
CASES = ["16:1:128", "16:1:4096", "16:32:1024", "4:1:128", "4:1:4096"]
PREFILL, STEPS, WARM_UP, LONG = 2048, 72, 8, 10_000


def shapes_of(sizes: list[Any]) -> Iterator[tuple[str, list[int]]]:
    layers, width, wide, heads, shared_heads, head, vocabulary, family, is_tied = sizes
    yield "model.embed_tokens", [vocabulary, width]
    yield "model.norm", [width]
    if not is_tied:
        yield "lm_head", [vocabulary, width]
    for at in (f"model.layers.{layer}." for layer in range(layers)):
        for name, count in [("q", heads), ("k", shared_heads), ("v", shared_heads)]:
            yield f"{at}self_attn.{name}_proj", [count * head, width]
            if family == "qwen3" and name != "v":
                yield f"{at}self_attn.{name}_norm", [head]
        yield at + "self_attn.o_proj", [width, heads * head]
        yield at + "mlp.gate_proj", [wide, width]
        yield at + "mlp.up_proj", [wide, width]
        yield at + "mlp.down_proj", [width, wide]
        yield at + "input_layernorm", [width]
        yield at + "post_attention_layernorm", [width]


def write_model(folder: Path, sizes: list[Any]) -> None:
    """Each matrix is another window on one run of noise: an engine stores equal ones once."""
    config = dict(zip(KEYS, sizes, strict=True)) | {"max_position_embeddings": 16384}
    (folder / "config.json").write_text(json.dumps(config))
    shapes, header, end = dict(shapes_of(sizes)), {}, 0
    for name, shape in shapes.items():
        place = [end, end := end + 2 * int(np.prod(shape))]
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": place}
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 8) % 64)
    noise = (np.random.default_rng(0).standard_normal(2**24 + 1, "f") * 0.02).astype("e")
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start, shape in enumerate(shapes.values()):
            values = np.resize(noise[start:], shape)
            if len(shape) == 1:
                values += 1
            file.write(values.data)


def bytes_in_a_step(sizes: list[Any], bits: int) -> float:
    """Of the matrices, with a float32 scale for each 32 quantised weights."""
    shapes = dict(shapes_of(sizes))
    if "lm_head" in shapes:
        del shapes["model.embed_tokens"]
    count = sum(int(np.prod(shape)) for shape in shapes.values())
    return count * (bits / 8 + (4 / 32 if bits < 16 else 0))


def median_ms(step: Callable[[], object], count: int, warm_up: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[warm_up:])


def prompts_for(generator: tinforge.Generator, batch: int, length: int) -> list[list[int]]:
    return np.random.default_rng(0).integers(0, generator.vocabulary, (batch, length)).tolist()


def time_steps(generator: tinforge.Generator, batch: int, context: int) -> dict[str, float]:
    prompts = prompts_for(generator, batch, context)
    greedy = generator.generate(prompts, max_tokens=STEPS, stop_tokens=[])
    figures = {
        "ms": median_ms(greedy.__next__, STEPS, WARM_UP),
        "cache_mb": greedy.cache_bytes / 1e6,
    }
    sampled = greedy.extend(max_tokens=STEPS, stop_tokens=[], temperature=0.8, top_p=0.9)
    return figures | {"top_p_ms": median_ms(sampled.__next__, STEPS, WARM_UP)}


def memory_of(generator: tinforge.Generator, before: int) -> dict[str, float]:
    """What a long generation adds to `before`, near its start and near its end."""
    from decoding_torch import used_bytes

    tokens = generator.generate(prompts_for(generator, 1, 128), max_tokens=LONG, stop_tokens=[])
    used = [used_bytes() - before for i, _ in enumerate(tokens) if i in (WARM_UP, LONG - WARM_UP)]
    needed = generator.engine.info.weight_bytes + tokens.cache_bytes
    return {"needed_mb": needed / 1e6, "first_mb": used[0] / 1e6, "last_mb": used[1] / 1e6}


def time_prefill(generator: tinforge.Generator) -> float:
    prompts = prompts_for(generator, 1, min(PREFILL, generator.context_length - 1))
    is_on_cpu = generator.engine.info.device == "cpu"
    count = 2 if is_on_cpu else 8
    return median_ms(lambda: next(generator.generate(prompts, max_tokens=1)), count, 1)


def measure(model: str | Path, arguments: argparse.Namespace) -> Iterator[common.Record]:
    cases = [tuple(map(int, case.split(":"))) for case in arguments.cases]
    sizes, rate = SIZES.get(arguments.model), arguments.gigabytes_per_second * 1e9
    if arguments.peer:
        import decoding_torch

        rate = decoding_torch.bytes_per_second()
        before = decoding_torch.used_bytes()
    for (bits, batch), group in itertools.groupby(cases, lambda case: case[:2]):
        options: dict[str, Any] = {"weight_bits": bits, "guard": False} if bits < 16 else {}
        generator = tinforge.open_generator(
            model, device=arguments.device, batch_size=batch, **options
        )
        weights = bytes_in_a_step(sizes, bits) if sizes else generator.engine.info.weight_bytes
        for _, _, context in group:
            is_first = (bits, batch, context) == cases[0]
            figures = memory_of(generator, before) if arguments.memory and is_first else {}
            figures |= time_steps(generator, batch, context)
            figures["floor_ms"] = 1e3 * (weights + 1e6 * figures["cache_mb"]) / rate
            figures["gigabytes_per_second"] = rate / 1e9
            if batch == 1 and context < PREFILL:
                figures["prefill_ms"] = time_prefill(generator)
            if arguments.peer and sizes and bits == 16 and batch in arguments.peer_batches:
                step = decoding_torch.greedy_step(sizes, batch, context)
                figures["peer_ms"] = median_ms(step, STEPS, WARM_UP)
            name = f"{arguments.model}, {bits} bits, batch {batch}, {context:,} tokens"
            yield {"name": name} | {key: float(f"{x:.4g}") for key, x in figures.items()}
        del generator


def run(model: str | Path, arguments: argparse.Namespace) -> None:
    for case in measure(model, arguments):
        print(case, flush=True)
        if arguments.save:
            duel.save_results("decoding", "cuda", [case])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="llama-1b", help=f"{list(SIZES)}, or any model")
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="BITS:BATCH:CONTEXT")
    parser.add_argument("--device")
    parser.add_argument("--gigabytes-per-second", type=float, default=3000, help="for the floor")
    parser.add_argument("--peer", action="store_true", help="also measures the floor's rate")
    parser.add_argument("--peer-batches", type=int, nargs="*", default=[1, 32])
    parser.add_argument("--memory", action="store_true", help=f"with --peer, over {LONG} tokens")
    parser.add_argument(
        "--save", action="store_true", help="keep a GPU's figures in bench/results/"
    )
    arguments = parser.parse_args()
    if arguments.model not in SIZES:
        return run(arguments.model, arguments)
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), SIZES[arguments.model])
        run(folder, arguments)


if __name__ == "__main__":
    main()
