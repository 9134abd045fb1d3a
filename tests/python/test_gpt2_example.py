import runpy

from harness import ROOT, random_floats
from safetensors.numpy import save_file


def test_tokens_from_the_cache_equal_those_from_the_whole_prompt():
    example = runpy.run_path(ROOT / "examples/gpt2.py")
    shapes = {"wte": (50, 32), "wpe": (16, 32), "ln_f": (32,), "h.0.ln_1": (32,), "h.0.ln_2": (32,)}
    shapes |= {"h.0.attn.c_attn": (32, 96), "h.0.attn.c_proj": (32, 32)}
    shapes |= {"h.0.mlp.c_fc": (32, 64), "h.0.mlp.c_proj": (64, 32)}
    weights = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        weights[f"{name}.weight"] = random_floats(*shape, seed=seed)
        weights[f"{name}.bias"] = random_floats(shape[-1], seed=seed)
    save_file(weights, "model.safetensors")
    engine = example["open_gpt2"]({"n_layer": 1, "n_head": 2, "n_embd": 32}, "model.safetensors")
    tokens = [3, 1, 4, *example["generate"](engine, [3, 1, 4], 10)]
    assert len(set(tokens[3:])) > 2
    for length in range(3, 13):
        assert list(example["generate"](engine, tokens[:length], 1)) == [tokens[length]]
