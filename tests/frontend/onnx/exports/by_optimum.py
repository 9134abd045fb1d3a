"""Optimum's exporter, then the transformer fusions and quantisers that are made for its graphs.

It needs optimum-onnx, torch and the transformers that optimum-onnx asks for.
"""

import functools
from dataclasses import replace

import numpy as np
import onnx
import torch
import transformers
from onnxruntime_tools import fused, optimized, quantized
from optimum.exporters.onnx import onnx_export_from_model
from write_tool_exports import Made, cast_feed

LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL = {"vocab_size": 128, "initializer_range": 0.1, **LAYERS}
WIDE = {"intermediate_size": 96, **SMALL}
HALVES = {
    f"{half}_{key}": size
    for half in ("encoder", "decoder")
    for key, size in [("layers", 1), ("attention_heads", 4), ("ffn_dim", 96)]
}
T5 = {"vocab_size": 128, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 1, "num_heads": 4}
# The class, its settings, the task, and the optimiser's name for it.
FAMILIES = {
    "bert": ("BertModel", WIDE, "feature-extraction", "bert"),
    "vit": ("ViTModel", {"image_size": 32, **WIDE}, "feature-extraction", "vit"),
    "gpt2": ("GPT2LMHeadModel", SMALL, "text-generation-with-past", "gpt2"),
    "llama": (
        "LlamaForCausalLM",
        {"num_key_value_heads": 2, **WIDE},
        "text-generation-with-past",
        "gpt2",
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {"decoder_start_token_id": 0, **T5},
        "text2text-generation-with-past",
        "t5",
    ),
    "bart": (
        "BartForConditionalGeneration",
        {"vocab_size": 128, "d_model": 64, **HALVES},
        "text2text-generation-with-past",
        "bart",
    ),
}


def size_of(axis, batch, tokens, past):
    sizes = {"batch_size": batch, "num_channels": 3, "height": 32, "width": 32}
    for name, size in [
        ("sequence_length", tokens),
        ("decoder_sequence_length", tokens),
        ("encoder_sequence_length", 7),
        ("encoder_sequence_length_out", 7),
        ("past_sequence_length", past),
        ("past_decoder_sequence_length", past),
    ]:
        sizes[name] = size
    return axis.dim_value or sum(sizes[term] for term in axis.dim_param.split(" + "))


def feed_for(path, batch, tokens, past):
    random, feed = np.random.default_rng(0), {}
    ports = onnx.load(path, load_external_data=False).graph.input
    if any(".decoder." in port.name for port in ports):
        tokens, past = 1, past + 1
    for port in ports:
        shape = [size_of(axis, batch, tokens, past) for axis in port.type.tensor_type.shape.dim]
        if port.name.endswith("mask") or port.name == "use_cache_branch":
            feed[port.name] = np.ones(shape)
        elif port.name == "position_ids":
            feed[port.name] = np.zeros(shape) + past + np.arange(tokens)
        elif port.name.endswith("ids"):
            feed[port.name] = random.integers(0, 2 if "type" in port.name else 128, shape)
        else:
            feed[port.name] = random.normal(size=shape)
    return feed


def export(architecture, settings, task, fusions, scratch):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**settings)).eval()
    onnx_export_from_model(model, scratch, task=task, do_validation=False)
    for path in sorted(scratch.glob("*.onnx")):
        feeds = [
            cast_feed(path, feed_for(path, *sizes)) for sizes in [(2, 5, 0), (1, 1, 9), (3, 4, 2)]
        ]
        yield Made(path.stem, path, feeds)
        if "merged" in path.stem:
            continue
        yield optimized(f"{path.stem}_extended", path, feeds)
        for made in fused(path, feeds, fusions, num_heads=4, hidden_size=64):
            yield replace(made, name=f"{path.stem}_{made.name}")
        if architecture == "BertModel":
            yield from quantized(path, feeds)
            yield from quantized(scratch / "fused.onnx", feeds, "fused_", ["dynamic"])


MAKERS = {name: functools.partial(export, *family) for name, family in FAMILIES.items()}
