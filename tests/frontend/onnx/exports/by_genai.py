"""onnxruntime-genai's builder. It needs onnxruntime-genai, onnx_ir, torch and transformers."""

import contextlib
import functools
import importlib.util
import io
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import tokenizers
import torch
import transformers
from write_tool_exports import Made, runner

WINDOW = 4
SMALL = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
TIED = {"tie_word_embeddings": True}
SLIDING = {
    "head_dim": 16,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
}
HYBRID = {"layer_types": ["conv", "full_attention"]}
MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0}
QWEN3_5 = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {**ROPE, "mrope_section": [4, 2, 2], "mrope_interleaved": True},
}
VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 1,
    "out_hidden_size": 64,
}
FAMILIES = {
    "llama": ("LlamaForCausalLM", TIED),
    "mistral": ("MistralForCausalLM", {"sliding_window": WINDOW}),
    "phi": ("PhiForCausalLM", {"hidden_size": 128}),
    "phi3": ("Phi3ForCausalLM", {"original_max_position_embeddings": 64}),
    "qwen2": ("Qwen2ForCausalLM", TIED),
    "qwen3": ("Qwen3ForCausalLM", {"head_dim": 32, **TIED}),
    "gemma2": ("Gemma2ForCausalLM", SLIDING),
    "granite": ("GraniteForCausalLM", {}),
    "gpt_oss": ("GptOssForCausalLM", {"num_local_experts": 4, "num_experts_per_tok": 2, **SLIDING}),
    "lfm2": ("Lfm2ForCausalLM", HYBRID),
    "lfm2_moe": ("Lfm2MoeForCausalLM", {"num_dense_layers": 1, **HYBRID, **MIXTURE}),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", QWEN3_5),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        {"shared_expert_intermediate_size": 64, **QWEN3_5, **MIXTURE},
    ),
}


def add_mxfp4_experts(path):
    """The builder quantises gpt-oss from the form in which its experts are published."""
    tensors = safetensors.torch.load_file(path)
    for name in [name for name in tensors if ".experts." in name and name.endswith("_proj")]:
        experts, depth, outputs = tensors[name].shape
        blocks = (experts, outputs, depth // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, blocks, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def save_checkpoint(folder, architecture, settings):
    torch.manual_seed(0)
    kind, settings = getattr(transformers, architecture), SMALL | settings
    if architecture.endswith("Generation"):
        settings = {"text_config": settings, "vision_config": VISION}
    model = kind(kind.config_class(**settings))
    # Norms start as ones, which would hide a gain that is left out.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.05
    # So that the files for a GPU are quantised from the same values.
    model = model.half().float()
    model.save_pretrained(folder)
    if architecture.startswith("GptOss"):
        add_mxfp4_experts(folder / "model.safetensors")
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(128)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="w2"
    ).save_pretrained(folder)


def build(checkpoint, precision, provider):
    package = Path(importlib.util.find_spec("onnxruntime_genai").origin).parent
    sys.path.append(str(package / "models"))
    builder = importlib.import_module("builder")
    output = checkpoint.parent / f"{precision}_{provider}"
    arguments = [None, str(checkpoint), str(output), precision, provider, str(output / "cache")]
    with contextlib.redirect_stdout(io.StringIO()):
        builder.create_model(
            *arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"])
        )
    return output / "model.onnx"


def decoder_feed(path, batch, tokens, past):
    """A step of a decoder. Caches for a sliding window are full after it."""
    random, feed = np.random.default_rng(0), {}
    sizes = {"batch_size": batch, "sequence_length": tokens, "total_sequence_length": past + tokens}
    config = json.loads((path.parent / "genai_config.json").read_text())["model"]["decoder"]
    sizes |= {"past_sequence_length": past, "past_sliding_length": WINDOW}
    sizes |= {"kv_cache_dim": config["head_size"]}
    for port in onnx.load(path, load_external_data=False).graph.input:
        shape = [
            sizes[x.dim_param] if x.dim_param else x.dim_value
            for x in port.type.tensor_type.shape.dim
        ]
        feed[port.name] = {
            "input_ids": random.integers(3, 128, shape),
            "attention_mask": np.ones(shape),
            "position_ids": np.zeros(shape) + past + np.arange(shape[-1]),
        }.get(port.name, random.normal(size=shape).astype(np.float16))
    return feed


def export(architecture, settings, scratch):
    save_checkpoint(scratch / "checkpoint", architecture, settings)
    for precision, gpu_precision in [("fp32", "fp16"), ("int4", "int4")]:
        path = build(scratch / "checkpoint", precision, "cpu")
        feeds = [decoder_feed(path, *sizes) for sizes in [(2, 6, 0), (3, 1, 9), (1, 3, 5)]]
        kernels = "weight_only" if precision == "int4" else None
        yield Made(f"{precision}_cpu", path, feeds, kernels=kernels)
        # The file for a GPU holds the same model in 16 bits. Gemma's has mismatched types, and
        # ONNX Runtime refuses it too.
        if architecture.startswith("Gemma"):
            continue
        for_gpu = build(scratch / "checkpoint", gpu_precision, "cuda")
        yield Made(f"{gpu_precision}_cuda", for_gpu, feeds, runner(path), 1e-2, kernels)


MAKERS = {name: functools.partial(export, *family) for name, family in FAMILIES.items()}
