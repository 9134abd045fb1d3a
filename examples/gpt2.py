"""Generates text with GPT-2, written with the graph builder over its published safetensors.

    ./dev exec python examples/gpt2.py "The meaning of life is"

The key/value cache stays on the device: each step's outputs are the next step's inputs.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tinforge
from tinforge import GraphBuilder, GraphValue


def define_gpt2(g: GraphBuilder, layers: int, heads: int) -> None:
    weights = g.weights()
    prefix = "transformer." if "transformer.wte.weight" in weights else ""

    def w(name: str) -> GraphValue:
        return weights[prefix + name]

    def linear(x: GraphValue, name: str) -> GraphValue:
        return x @ w(f"{name}.weight") + w(f"{name}.bias")

    def norm(x: GraphValue, name: str) -> GraphValue:
        return g.layer_norm(x, w(f"{name}.weight"), w(f"{name}.bias"))

    def remembered(name: str, new: GraphValue) -> GraphValue:
        past = g.input(f"past.{name}", new.dtype, ("batch", "past", *new.shape[2:]))
        present = g.concat([past, new], axis=1)
        g.output(f"present.{name}", present)
        return present

    ids = g.input("ids", "int64", ("batch", "length"))
    positions = g.input("positions", "int64", ("length",))
    x = g.gather(w("wte.weight"), ids) + g.gather(w("wpe.weight"), positions)
    for i in range(layers):
        packed = linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        packed = packed.reshape(("batch", "length", 3 * heads, -1))
        q, k, v = (packed.slice(2, part * heads, heads) for part in range(3))
        mixed = g.attention(q, remembered(f"k{i}", k), remembered(f"v{i}", v), causal=True)
        x = x + linear(mixed.reshape(x.shape), f"h.{i}.attn.c_proj")
        wide = g.gelu_tanh(linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"))
        x = x + linear(wide, f"h.{i}.mlp.c_proj")
    last = norm(x.slice(1, -1, 1), "ln_f").reshape(("batch", -1))
    g.output("next", g.argmax(last @ w("wte.weight").T, axis=1, keepdims=True))


def open_gpt2(config: dict[str, Any], weights: str | Path) -> tinforge.Engine:
    layers, heads = config["n_layer"], config["n_head"]
    # Tuned for what it does most: one new token after some others.
    typical = {"ids": (1, 1), "past.k0": (1, 64, heads, config["n_embd"] // heads)}
    return tinforge.open_engine(
        lambda g: define_gpt2(g, layers, heads), weights=weights, input_shapes=typical
    )


def generate(engine: tinforge.Engine, prompt: list[int], count: int) -> Iterator[int]:
    """Yields the likeliest next token, `count` times."""
    inputs: dict[str, Any] = {"ids": np.array([prompt]), "positions": np.arange(len(prompt))}
    for name, dtype, shape in engine.signature.inputs:
        if name.startswith("past.") and shape:
            inputs[name] = np.zeros((1, 0, int(shape[2]), int(shape[3])), dtype)
    for position in range(len(prompt), len(prompt) + count):
        outputs = engine.run(inputs, on_device=True)
        inputs = {"ids": outputs.pop("next"), "positions": np.array([position])}
        inputs |= {name.replace("present", "past"): array for name, array in outputs.items()}
        yield inputs["ids"].numpy().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--model", default="openai-community/gpt2")
    args = parser.parse_args()
    config = json.loads(Path(hf_hub_download(args.model, "config.json")).read_text())
    tokenizer = Tokenizer.from_file(hf_hub_download(args.model, "tokenizer.json"))
    engine = open_gpt2(config, hf_hub_download(args.model, "model.safetensors"))
    tokens = generate(engine, tokenizer.encode(args.prompt).ids, args.tokens)
    print(args.prompt + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    main()
