#!/usr/bin/env python3
"""Times a token of a Llama checkpoint on the CPU, beside onnxruntime-genai and llama.cpp.

It needs onnxruntime-genai, gguf, and llama.cpp's programs on the path. Compile those for the
processor: conda-forge's use no AVX, and are about ten times slower.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import duel
import gguf
import numpy as np
import onnxruntime_genai
import safetensors.torch
from decoding import median_ms, prompts_for
from huggingface_hub import snapshot_download

import tinforge

STEPS, WARM_UP, ROUNDS = 24, 4, 3
# By bits: onnxruntime-genai's precision, which has no 16 bits on a CPU, and llama.cpp's type.
FORMS = {16: ("fp32", "F16"), 4: ("int4", "Q4_0")}
Timer = Callable[[list[int]], float]


def quietly(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def write_gguf(checkpoint: Path, path: Path) -> None:
    """Only for timing: it has no tokenizer, and keeps the checkpoint's order of rotary pairs."""
    config = json.loads((checkpoint / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    for add, key in [
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
    ]:
        add(config[key])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in safetensors.torch.load_file(checkpoint / "model.safetensors").items():
        writer.add_tensor(names.get_name(name, (".weight",)), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def in_llama_cpp(checkpoint: Path, folder: Path, kind: str, threads: int) -> Timer:
    floats, path = folder / "F32.gguf", folder / f"{kind}.gguf"
    if not path.exists():
        write_gguf(checkpoint, floats)
        quietly("llama-quantize", floats, path, kind)

    def time(prompt: list[int]) -> float:
        flags = ["-t", threads, "-p", 0, "-d", len(prompt), "-n", STEPS, "-r", 3, "-o", "json"]
        [result] = json.loads(quietly("llama-bench", "-m", path, *flags))
        return min(result["samples_ns"]) / STEPS / 1e6

    return time


def in_genai(checkpoint: Path, folder: Path, precision: str, threads: int) -> Timer:
    if not (path := folder / precision).exists():
        flags = ["-i", checkpoint, "-o", path, "-p", precision, "-e", "cpu", "-c", folder]
        quietly(sys.executable, "-m", "onnxruntime_genai.models.builder", *flags)
    config = onnxruntime_genai.Config(str(path))
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = onnxruntime_genai.Model(config)

    def time(prompt: list[int]) -> float:
        options = onnxruntime_genai.GeneratorParams(model)
        length = len(prompt) + STEPS + 1
        options.set_search_options(min_length=length, max_length=length, do_sample=False)
        generator = onnxruntime_genai.Generator(model, options)
        generator.append_tokens(np.array(prompt, np.int32))
        return median_ms(generator.generate_next_token, STEPS, WARM_UP)

    return time


def in_tinforge(generator: tinforge.Generator) -> Timer:
    def time(prompt: list[int]) -> float:
        tokens = generator.generate(prompt, max_tokens=STEPS, stop_tokens=[])
        return median_ms(tokens.__next__, STEPS, WARM_UP)

    return time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--folder", type=Path, default=common.HERE.parent / "build/decoding")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--threads", type=int, default=1)
    either.add_argument("--save", action="store_true", help="keep the figures in bench/results/")
    options = parser.parse_args()
    checkpoint = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors"]))
    folder, threads = options.folder / options.model, options.threads
    folder.mkdir(parents=True, exist_ok=True)
    for bits, (precision, kind) in FORMS.items():
        lowered: dict[str, Any] = {"weight_bits": bits, "guard": False} if bits < 16 else {}
        generator = tinforge.open_generator(checkpoint, device="cpu", threads=threads, **lowered)
        timers = {
            "ms": in_tinforge(generator),
            "genai_ms": in_genai(checkpoint, folder, precision, threads),
            "llama_cpp_ms": in_llama_cpp(checkpoint, folder, kind, threads),
        }
        for context in (128, 2048):
            [prompt] = prompts_for(generator, 1, context)
            rounds = [[time(prompt) for time in timers.values()] for _ in range(ROUNDS)]
            figures = duel.rounded(dict(zip(timers, np.min(rounds, 0), strict=True)))
            case = {"name": f"{bits} bits, {context:,} tokens"} | figures
            print(case, flush=True)
            if options.save:
                duel.save_results("decoding", "cpu", [case])


if __name__ == "__main__":
    main()
