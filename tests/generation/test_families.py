import json

import numpy as np
import pytest
from language_models import T5, Gpt2, Model, error_of, prompt
from safetensors.numpy import save_file

import tinforge

ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}
FAMILIES = {
    "llama": {"tie_word_embeddings": True, "rope_scaling": LLAMA3, "rope_theta": 5e4},
    "mistral": {"sliding_window": 7, "rope_scaling": {"type": "linear", "factor": 2}},
    "qwen2": {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
    "qwen3": {"rope_scaling": {"rope_type": "yarn", **ORIGINAL}},
    "gemma2": {
        "sliding_window": 5,
        "query_pre_attn_scalar": 20,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 6.0,
    },
}


def open_model(model, **options):
    return tinforge.open_generator(model.folder, optimization_level=0, **options)


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_logits_match_the_formulas(family):
    model = Gpt2() if family == "gpt2" else Model(family, **FAMILIES[family])
    generator = open_model(model)
    for length in (1, 9, 300):
        assert error_of(generator, model, prompt(length)) < 1e-4


def test_t5_attends_to_sources_of_unlike_lengths():
    model = T5()
    generator = open_model(model)
    sources = [prompt(3), prompt(40, seed=1)]
    batch = generator.generate(sources, max_tokens=16, keep_logits=True)
    logits = np.array([batch.logits for _ in batch])
    for row, source in enumerate(sources):
        assert error_of(generator, model, source, 16, source=source) < 1e-4
        expected = model.logits(batch.sequence[row][:-1], source)
        np.testing.assert_allclose(logits[:, row], expected, atol=1e-4)


def test_shards_and_a_cache_hit():
    model = Model()
    (model.folder / "model.safetensors").unlink()
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(model.weights)}
    for shard in set(places.values()):
        tensors = {name: model.weights[name] for name in places if places[name] == shard}
        save_file(tensors, model.folder / shard)
    (model.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for status in ("miss", "hit"):
        generator = tinforge.open_generator(model.folder)
        assert generator.engine.cache_report.status == status
        assert error_of(generator, model, prompt(5)) < 1e-4


@pytest.mark.parametrize(
    ("stored", "precision", "limit"),
    [
        ("float16", "fp32", 1e-4),
        ("float16", "fp16", 1e-2),
        ("float32", "fp16", 1e-2),
        ("float16", "bf16", 5e-2),
    ],
)
def test_precisions(stored, precision, limit):
    model = Model(dtype=stored)
    generator = open_model(model, precision=precision)
    assert error_of(generator, model, prompt(300)) < limit
    is_lowered = precision != "fp32" and (stored, precision) != ("float16", "fp16")
    assert bool(generator.engine.info.accuracy.errors) == is_lowered


def test_prompts_and_steps_share_weights_that_stay_in_16_bits():
    model = Model(dtype="float16", head_dim=256)
    generator = open_model(model)
    assert error_of(generator, model, prompt(20)) < 1e-2
    stored = sum(weight.nbytes for weight in model.weights.values())
    assert generator.engine.info.weight_bytes < 1.1 * stored


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"model_type": "mamba"}, "UnsupportedError", "architecture 'mamba'.*llama"),
        ({"rope_scaling": {"type": "longrope"}}, "UnsupportedError", "rope_scaling 'longrope'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "ModelError", "'rope_scaling'.*lacks 'factor'"),
        ({"hidden_act": "mish"}, "UnsupportedError", "activation 'mish'"),
        ({"hidden_size": "64"}, "ModelError", "'hidden_size' of .*config.json.*whole number"),
        ({"intermediate_size": 128}, "ModelError", r"gate_proj.weight' has shape \[96,64\]"),
        ({"num_hidden_layers": 3}, "ModelError", "no tensor 'model.layers.2"),
        ({"quantization_config": {"quant_method": "hqq"}}, "UnsupportedError", "method 'hqq'"),
    ],
)
def test_a_configuration_that_does_not_suit_is_refused(change, error, cause):
    model = Model()
    model.config |= change
    model.save()
    with pytest.raises(getattr(tinforge, error), match=cause):
        open_model(model)
