// The families that are a decoder alone. Defaults are those of transformers.
#include <cmath>

#include "generation/network.hpp"

namespace tinforge::generation {
namespace {

// Llama, and what Mistral, Qwen and Gemma 2 change in it.
class Llama {
 public:
  explicit Llama(const Config& config)
      : config_(config),
        family_(config.text("model_type")),
        is_gemma_(family_ == "gemma2"),
        width_(config.size("hidden_size")),
        heads_(config.size("num_attention_heads")),
        shared_heads_(config.size("num_key_value_heads", heads_)),
        head_size_(config.size("head_dim", is_gemma_            ? 256
                                           : family_ == "qwen3" ? 128
                                                                : width_ / heads_)),
        epsilon_(config.number("rms_norm_eps", 1e-6)),
        rope_(rope_of(config, head_size_)) {}

  ModelFacts describe() const {
    return {
        {.vocabulary = config_.size("vocab_size"),
         .context_length = std::max(config_.size("max_position_embeddings", 2048), rope_.reach)}};
  }

  void write(Network& n) const {
    const std::string root = n.prefix_of("model.", "embed_tokens.weight");
    const std::int64_t vocabulary = config_.size("vocab_size");
    GraphValue x = n.embed(root + "embed_tokens", {vocabulary, width_}, n.read_ids());
    if (is_gemma_) x = x * std::sqrt(width_);
    const GraphValue angles =
        n.positions().reshape({"batch", "tokens", 1}).cast(DataType::float32) *
        n.floats({head_size_ / 2}, rope_.frequencies);
    const auto table = [&](const GraphValue& unit) {
      return rope_.amplitude == 1 ? unit : unit * rope_.amplitude;
    };
    const Turn turn{table(n.g.cos(angles)), table(n.g.sin(angles))};
    for (int layer = 0; layer < config_.size("num_hidden_layers"); ++layer) {
      const std::string at = fmt::format("{}layers.{}.", root, layer);
      GraphValue y =
          attention(n, layer, at + "self_attn.", norm(n, x, at + "input_layernorm"), turn);
      x = n.add(x, is_gemma_ ? norm(n, y, at + "post_attention_layernorm") : y);
      y = norm(n, x, at + (is_gemma_ ? "pre_feedforward_layernorm" : "post_attention_layernorm"));
      y = feed_forward(n, at + "mlp.", y);
      x = n.add(x, is_gemma_ ? norm(n, y, at + "post_feedforward_layernorm") : y);
    }
    const bool is_tied = config_.flag("tie_word_embeddings", is_gemma_) &&
                         !n.has("lm_head.weight") && !n.has("lm_head.qweight");
    const GraphValue logits = n.linear(norm(n, Network::last_token(x), root + "norm"),
                                       is_tied ? root + "embed_tokens" : "lm_head", vocabulary);
    const double cap = gemma_cap("final_logit_softcapping", 30);
    n.give_logits(cap == 0 ? logits : n.g.tanh(logits.cast(DataType::float32) / cap) * cap);
  }

 private:
  struct Turn {
    GraphValue cosines;
    GraphValue sines;
  };

  double gemma_cap(const std::string& key, double otherwise) const {
    return is_gemma_ && !config_.is_null(key) ? config_.number(key, otherwise) : 0;
  }

  GraphValue norm(Network& n, const GraphValue& x, const std::string& module) const {
    return n.rms_norm(x, module, epsilon_, is_gemma_ ? 1 : 0);
  }

  // 0 for a layer that sees all keys.
  std::int64_t window_of(int layer) const {
    const bool is_qwen = family_.starts_with("qwen");
    if (family_ == "llama" || config_.is_null("sliding_window") ||
        (is_qwen && !config_.flag("use_sliding_window", false))) {
      return 0;
    }
    bool slides =
        is_gemma_ ? layer % 2 == 0 : !is_qwen || layer >= config_.whole("max_window_layers", 28);
    if (const auto kinds = config_.texts("layer_types"); !kinds.empty()) {
      const std::string kind = layer < std::ssize(kinds) ? kinds[layer] : "";
      slides = kind == "sliding_attention";
      if (!slides && kind != "full_attention")
        fail<UnsupportedError>("layer {} has the kind '{}' in layer_types", layer, kind);
    }
    return slides ? config_.size("sliding_window", 4096) : 0;
  }

  GraphValue attention(Network& n, int layer, const std::string& at, const GraphValue& x,
                       const Turn& turn) const {
    const auto project = [&](const char* module, std::int64_t heads) {
      return Network::split_heads(n.linear(x, at + module, element_count(Ints{heads, head_size_})),
                                  heads);
    };
    GraphValue q = project("q_proj", heads_);
    GraphValue k = project("k_proj", shared_heads_);
    const GraphValue v = project("v_proj", shared_heads_);
    if (family_ == "qwen3") {
      q = norm(n, q, at + "q_norm");
      k = norm(n, k, at + "k_norm");
    }
    q = n.g.rotary(q, turn.cosines, turn.sines);
    k = n.g.rotary(k, turn.cosines, turn.sines);
    AttentionOptions options{.window = window_of(layer),
                             .softcap = gemma_cap("attn_logit_softcapping", 50)};
    if (is_gemma_) options.scale = 1 / std::sqrt(config_.size("query_pre_attn_scalar", 256));
    return n.linear(n.attend_to_cache(layer, q, k, v, options), at + "o_proj", width_);
  }

  GraphValue feed_forward(Network& n, const std::string& at, const GraphValue& x) const {
    const std::int64_t wide = config_.size("intermediate_size");
    const std::string activation = is_gemma_
                                       ? config_.text("hidden_activation", "gelu_pytorch_tanh")
                                       : config_.text("hidden_act", "silu");
    const GraphValue gate = n.activation(activation, n.linear(x, at + "gate_proj", wide));
    return n.linear(gate * n.linear(x, at + "up_proj", wide), at + "down_proj", width_);
  }

  const Config& config_;
  std::string family_;
  bool is_gemma_;
  std::int64_t width_;
  std::int64_t heads_;
  std::int64_t shared_heads_;
  std::int64_t head_size_;
  double epsilon_;
  Rope rope_;
};

ModelFacts describe_gpt2(const Config& config) {
  return {{.vocabulary = config.size("vocab_size", 50257),
           .context_length = config.size("n_positions", 1024)}};
}

void write_gpt2(Network& n) {
  const Config& config = n.config;
  const ModelFacts facts = describe_gpt2(config);
  const std::string root = n.prefix_of("transformer.", "wte.weight");
  const std::int64_t width = config.size("n_embd", 768);
  const std::int64_t heads = config.size("n_head", 12);
  const double epsilon = config.number("layer_norm_epsilon", 1e-5);
  GraphValue x = n.embed(root + "wte", {facts.vocabulary, width}, n.read_ids());
  x = x + n.embed(root + "wpe", {facts.context_length, width}, n.positions());
  for (int layer = 0; layer < config.size("n_layer", 12); ++layer) {
    const std::string at = fmt::format("{}h.{}.", root, layer);
    const GraphValue all =
        n.conv1d_linear(n.layer_norm(x, at + "ln_1", epsilon), at + "attn.c_attn", 3 * width);
    std::vector<GraphValue> parts;
    for (const int part : {0, 1, 2})
      parts.push_back(Network::split_heads(all.slice(2, part * width, width), heads));
    double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(width / heads) : 1;
    if (config.flag("scale_attn_by_inverse_layer_idx", false)) scale /= layer + 1;
    GraphValue y = n.attend_to_cache(layer, parts[0], parts[1], parts[2], {.scale = scale});
    x = n.add(x, n.conv1d_linear(y, at + "attn.c_proj", width));
    y = n.conv1d_linear(n.layer_norm(x, at + "ln_2", epsilon), at + "mlp.c_fc",
                        config.size("n_inner", 4 * width));
    y = n.activation(config.text("activation_function", "gelu_new"), y);
    x = n.add(x, n.conv1d_linear(y, at + "mlp.c_proj", width));
  }
  const bool is_tied = config.flag("tie_word_embeddings", true) && !n.has("lm_head.weight");
  n.give_logits(n.linear(n.layer_norm(Network::last_token(x), root + "ln_f", epsilon),
                         is_tied ? root + "wte" : "lm_head", facts.vocabulary));
}

}  // namespace

std::vector<Family> decoder_families() {
  std::vector<Family> families{{"gpt2", describe_gpt2, write_gpt2}};
  for (const char* name : {"gemma2", "llama", "mistral", "qwen2", "qwen3"}) {
    families.push_back({name, [](const Config& config) { return Llama(config).describe(); },
                        [](Network& network) { Llama(network.config).write(network); }});
  }
  return families;
}

}  // namespace tinforge::generation
