"""Tiny seeded checkpoints, and their logits by plain formulas with no cache."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

VOCABULARY, WIDTH, WIDE, HEADS, LAYERS = 301, 64, 96, 4, 2
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": WIDE,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": 400,
    "head_dim": 32,
}


def rms(x, scale):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attend(q, k, v, scale, window=0, cap=0, bias=0, causal=True):
    """All are [tokens, heads, head size], and the last query lines up with the last key."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = np.einsum("qhd,khd->hqk", q, k) * scale
    scores = (cap * np.tanh(scores / cap) if cap else scores) + bias
    behind = np.arange(len(k) - len(q), len(k))[:, None] - np.arange(len(k))
    if causal:
        scores = np.where((behind >= 0) & (behind < (window or np.inf)), scores, -np.inf)
    return np.einsum("hqk,khd->qhd", softmax(scores), v).reshape(len(q), -1)


class Model:
    """Makes each weight when its formula first asks for it."""

    def __init__(self, family="llama", dtype="float32", folder="model", **config):
        self.config = SIZES | {"model_type": family} | config
        self.family, self.dtype, self.folder, self.weights = family, dtype, Path(folder), {}
        self.random = np.random.default_rng(0)
        self.logits([0])
        self.save()

    def save(self, tensors=None):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "config.json").write_text(json.dumps(self.config))
        save_file(tensors or self.weights, self.folder / "model.safetensors")

    def weight(self, name, *shape, mean=0, spread=0.2):
        if name not in self.weights:
            self.weights[name] = self.random.normal(mean, spread, shape).astype(self.dtype)
        return self.weights[name].astype(np.float64)

    def linear(self, x, name, outputs, has_bias=False):
        y = x @ self.weight(f"{name}.weight", outputs, x.shape[-1], spread=x.shape[-1] ** -0.5).T
        return y + self.weight(f"{name}.bias", outputs) if has_bias else y

    def norm(self, x, name):
        is_gemma = self.family == "gemma2"
        return rms(x, is_gemma + self.weight(f"{name}.weight", x.shape[-1], mean=1 - is_gemma))

    def rotate(self, x):
        size, how = x.shape[-1], self.config.get("rope_scaling") or {}
        pairs = np.arange(size // 2)
        speeds, gain = self.config.get("rope_theta", 1e4) ** (-2 * pairs / size), 1
        turns = how.get("original_max_position_embeddings", 0) * speeds / (2 * np.pi)
        kept = np.zeros_like(speeds)
        if how.get("rope_type") == "llama3":
            kept = np.interp(turns, [how["low_freq_factor"], how["high_freq_factor"]], [0, 1])
        if how.get("rope_type") == "yarn":
            edges = [max(np.sum(turns >= 32) - 1, 0), np.sum(turns > 1)]
            kept, gain = np.interp(pairs, edges, [1, 0]), 1 + 0.1 * np.log(how["factor"])
        speeds = speeds * (kept + (1 - kept) / how.get("factor", 1))
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * gain
        turned *= np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
        return np.concatenate([turned.real, turned.imag], -1)

    def attention(self, x, layer):
        config, at, size = self.config, f"model.layers.{layer}.self_attn", self.config["head_dim"]
        q, k, v = (
            self.linear(x, f"{at}.{part}_proj", heads * size, self.family == "qwen2")
            for part, heads in zip("qkv", (HEADS, 2, 2), strict=True)
        )
        q, k, v = (one.reshape(len(x), -1, size) for one in (q, k, v))
        if self.family == "qwen3":
            q, k = self.norm(q, f"{at}.q_norm"), self.norm(k, f"{at}.k_norm")
        slides = {"mistral": True, "gemma2": layer == 0, "qwen2": layer == 1}.get(self.family)
        scale = config.get("query_pre_attn_scalar", size) ** -0.5
        window, cap = slides and config["sliding_window"], config.get("attn_logit_softcapping")
        mixed = attend(self.rotate(q), self.rotate(k), v, scale, window, cap)
        return self.linear(mixed, f"{at}.o_proj", WIDTH)

    def logits(self, ids):
        """After each token."""
        is_gemma = self.family == "gemma2"
        table = self.weight("model.embed_tokens.weight", VOCABULARY, WIDTH)
        x = table[ids] * (np.sqrt(WIDTH) if is_gemma else 1)
        for layer in range(LAYERS):
            at = f"model.layers.{layer}"
            y = self.attention(self.norm(x, f"{at}.input_layernorm"), layer)
            x = x + (self.norm(y, f"{at}.post_attention_layernorm") if is_gemma else y)
            y = self.norm(
                x, f"{at}.{'pre_feedforward' if is_gemma else 'post_attention'}_layernorm"
            )
            gate, up = (self.linear(y, f"{at}.mlp.{part}_proj", WIDE) for part in ("gate", "up"))
            gate = gelu(gate) if is_gemma else gate / (1 + np.exp(-gate))
            y = self.linear(gate * up, f"{at}.mlp.down_proj", WIDTH)
            x = x + (self.norm(y, f"{at}.post_feedforward_layernorm") if is_gemma else y)
        x = self.norm(x, "model.norm")
        is_tied = self.config.get("tie_word_embeddings", is_gemma)
        logits = x @ table.T if is_tied else self.linear(x, "lm_head", VOCABULARY)
        cap = self.config.get("final_logit_softcapping")
        return cap * np.tanh(logits / cap) if cap else logits


class Gpt2(Model):
    def __init__(self):
        super().__init__("gpt2", n_embd=WIDTH, n_head=HEADS, n_layer=LAYERS, n_positions=400)

    def linear(self, x, name, outputs):
        matrix = self.weight(f"{name}.weight", x.shape[-1], outputs, spread=x.shape[-1] ** -0.5)
        return x @ matrix + self.weight(f"{name}.bias", outputs)

    def norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self.weight(f"{name}.weight", WIDTH, mean=1) + self.weight(f"{name}.bias", WIDTH)

    def logits(self, ids):
        table = self.weight("wte.weight", VOCABULARY, WIDTH)
        x = table[ids] + self.weight("wpe.weight", 400, WIDTH)[: len(ids)]
        for at in (f"h.{layer}" for layer in range(LAYERS)):
            y = self.linear(self.norm(x, f"{at}.ln_1"), f"{at}.attn.c_attn", 3 * WIDTH)
            y = attend(*y.reshape(len(x), 3, HEADS, -1).swapaxes(0, 1), (WIDTH / HEADS) ** -0.5)
            x = x + self.linear(y, f"{at}.attn.c_proj", WIDTH)
            y = gelu(self.linear(self.norm(x, f"{at}.ln_2"), f"{at}.mlp.c_fc", 4 * WIDTH))
            x = x + self.linear(y, f"{at}.mlp.c_proj", WIDTH)
        return self.norm(x, "ln_f") @ table.T


class T5(Model):
    def __init__(self):
        sizes = {"d_model": WIDTH, "d_kv": 16, "d_ff": WIDE, "num_heads": HEADS, "num_layers": 1}
        buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 11}
        super().__init__("t5", is_encoder_decoder=True, **sizes, **buckets)

    def attention(self, x, source, at, **how):
        q, k, v = (
            self.linear(one, f"{at}.{part}", 16 * HEADS).reshape(len(one), HEADS, 16)
            for one, part in [(x, "q"), (source, "k"), (source, "v")]
        )
        return self.linear(attend(q, k, v, 1, **how), f"{at}.o", WIDTH)

    def stack(self, name, ids, source=None):
        at, x = f"{name}.block.0.layer", self.weight("shared.weight", VOCABULARY, WIDTH)[ids]
        ahead = np.arange(len(x)) - np.arange(len(x))[:, None]
        exact, far = (2, abs(ahead)) if source is None else (4, np.maximum(-ahead, 0))
        grown = exact * np.log(np.maximum(far, exact) / exact) / np.log(11 / exact)
        buckets = np.minimum(far, exact) + np.minimum(grown.astype(int), exact - 1)
        table = self.weight(f"{at}.0.SelfAttention.relative_attention_bias.weight", 8, HEADS)
        bias = table[buckets + 4 * (ahead > 0) * (source is None)].transpose(2, 0, 1)
        y = self.norm(x, f"{at}.0.layer_norm")
        x = x + self.attention(y, y, f"{at}.0.SelfAttention", bias=bias, causal=source is not None)
        if source is not None:
            y = self.norm(x, f"{at}.1.layer_norm")
            x = x + self.attention(y, source, f"{at}.1.EncDecAttention", causal=False)
        at += ".1" if source is None else ".2"
        y = self.linear(self.norm(x, f"{at}.layer_norm"), f"{at}.DenseReluDense.wi", WIDE)
        x = x + self.linear(np.maximum(y, 0), f"{at}.DenseReluDense.wo", WIDTH)
        return self.norm(x, f"{name}.final_layer_norm")

    def logits(self, ids, source=(0,)):
        x = self.stack("decoder", ids, self.stack("encoder", list(source)))
        return x @ self.weights["shared.weight"].T / np.sqrt(WIDTH)


def prompt(length, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, length).tolist()


def error_of(generator, model, ids, count=12, **source):
    """The largest relative error of any step's logits."""
    generation = generator.generate(ids, max_tokens=count, keep_logits=True)
    found = np.array([generation.logits for _ in generation])
    assert generation.sequence[-count:] == found.argmax(-1).tolist()
    expected = model.logits(generation.sequence[:-1], **source)[-count:]
    return max(np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1))
