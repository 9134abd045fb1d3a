"""Compares generation with transformers in float32: check_transformers.py [NAME...] [SPEECH.wav]

Each family runs as a small seeded model. The pretrained ones are downloaded from Hugging Face.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import tinforge

COUNT = 64
SMALL = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
SCALED = {"rope_theta": 5e4, "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
YARN = {"rope_type": "yarn", **SCALED}
STRETCHED = {"rope_theta": 1e4, "factor": 2.0}
SLIDING = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
SEEDED = {
    "llama3": ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", **STRETCHED}}),
    "dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", **STRETCHED}}),
    "mistral": ("mistral", {"sliding_window": 9, "head_dim": 32}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, **SLIDING}),
    "qwen3": ("qwen3", {"rope_parameters": YARN}),
    "gemma2": ("gemma2", {"sliding_window": 9, "attn_logit_softcapping": 1.0}),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
}
PRETRAINED = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "The history of the printing press begins",
    "openai-community/gpt2": "The history of the printing press begins",
    "google/flan-t5-small": "Write a long story about a dog who sails around the world.",
    "openai/whisper-tiny": "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>",
}


def check_seeded(family, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, **settings)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager"
    ).eval()
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.15
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, max_shard_size="200KB")
        generator = tinforge.open_generator(folder, optimization_level=0)
        ids = torch.randint(300, (280,))
        generation = generator.generate(ids, max_tokens=16, stop_tokens=[], keep_logits=True)
        found = np.array([generation.logits for _ in generation])
    expected = model(torch.tensor([generation.sequence[:-1]])).logits[0, -16:].numpy()
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    return error < 1e-4, f"the logits' relative error is {error:.1e}"


def whisper_inputs(name, speech):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/transcribe.py"))
    noise = np.random.default_rng(0).normal(0, 0.1, 80000) * np.sin(np.arange(80000) / 900)
    samples = example["read_speech"](speech) if speech else noise
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    theirs = extract(samples, sampling_rate=16000, return_tensors="pt").input_features
    ours = example["log_mel"](samples, 80)
    np.testing.assert_allclose(ours, theirs[0], atol=1e-3)
    return ours, theirs


def check_pretrained(name, text, speech):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    generator = tinforge.open_generator(name, precision="fp32")
    is_whisper = generator.family == "whisper"
    ids = tokenizer.encode(text, add_special_tokens=not is_whisper)
    kind = {"t5": "Seq2SeqLM", "whisper": "SpeechSeq2Seq"}.get(generator.family, "CausalLM")
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype=torch.float32)
    features, inputs = None, {"input_ids": torch.tensor([ids])}
    if is_whisper:
        features, theirs = whisper_inputs(name, speech)
        inputs = {"input_features": theirs, "decoder_input_ids": torch.tensor([ids])}
    # Neither stops early, so that there are as many tokens to compare.
    model.generation_config.eos_token_id = None
    expected = transformers.GenerationMixin.generate(model, **inputs, max_new_tokens=COUNT)
    found = list(generator.generate(ids, features=features, max_tokens=COUNT, stop_tokens=[]))
    same = sum(a == b for a, b in zip(found, expected[0, -COUNT:].tolist(), strict=True))
    return same == COUNT, f"{same} of {COUNT} tokens are equal: {tokenizer.decode(found)[:100]!r}"


def main():
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    speech = next((word for word in sys.argv[1:] if word.endswith(".wav")), None)
    failures = 0
    for name in [word for word in sys.argv[1:] if word != speech] or [*SEEDED, *PRETRAINED]:
        passed, detail = (
            check_seeded(*SEEDED[name])
            if name in SEEDED
            else check_pretrained(name, PRETRAINED[name], speech)
        )
        failures += not passed
        print(f"{'ok' if passed else 'FAILED'} {name}: {detail}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
