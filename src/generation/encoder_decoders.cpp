// T5 and Whisper. An encoder reads one source, and ends in the keys and values that each layer of
// the decoder attends to. Defaults are those of transformers.
#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "generation/network.hpp"

namespace tinforge::generation {
namespace {

class T5 {
 public:
  // Relative positions set no limit, but the encoder's bias grows with the square of the length.
  static constexpr std::int64_t kContextLength = 1 << 14;

  explicit T5(Network& network)
      : n_(network),
        config_(network.config),
        width_(config_.size("d_model", 512)),
        heads_(config_.size("num_heads", 8)),
        head_size_(config_.size("d_kv", 64)),
        layers_(config_.size("num_layers", 6)),
        decoder_layers_(config_.size("num_decoder_layers", layers_)),
        vocabulary_(describe(config_).vocabulary) {}

  static ModelFacts describe(const Config& config) {
    ModelFacts facts{
        {.vocabulary = config.size("vocab_size", 32128), .context_length = kContextLength}};
    facts.source = ModelFacts::Source::tokens;
    facts.first_token = config.whole("decoder_start_token_id", config.whole("pad_token_id", 0));
    return facts;
  }

  void write_encoder() {
    GraphBuilder& g = n_.g;
    GraphValue x = embed(g.input(port::kIds, DataType::int64, {1, "source"}));
    const GraphValue positions = g.arange("source");
    const GraphValue bias =
        position_bias("encoder", positions - positions.reshape({1, "source", 1}));
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string at = fmt::format("encoder.block.{}.layer.", layer);
      const auto [q, k, v] = project_all(norm(x, at + "0.layer_norm"), at + "0.SelfAttention.");
      const GraphValue y = g.attention(q, k, v, {.mask = bias.cast(q.type()), .scale = 1.0});
      x = n_.add(x, n_.linear(Network::merge_heads(y), at + "0.SelfAttention.o", width_));
      x = feed_forward(x, at + "1.");
    }
    x = norm(x, "encoder.final_layer_norm");
    for (int layer = 0; layer < decoder_layers_; ++layer) {
      const std::string at = fmt::format("decoder.block.{}.layer.1.EncDecAttention.", layer);
      const GraphValue k = project(x, at + "k");
      n_.give_source(layer, k, project(x, at + "v"));
    }
  }

  void write_decoder() {
    GraphValue x = embed(n_.read_ids());
    std::optional<GraphValue> bias;
    const auto shared_bias = [&](const GraphValue& distances) {
      if (!bias) bias = position_bias("decoder", distances);
      return *bias;
    };
    for (int layer = 0; layer < decoder_layers_; ++layer) {
      const std::string at = fmt::format("decoder.block.{}.layer.", layer);
      const auto [q, k, v] = project_all(norm(x, at + "0.layer_norm"), at + "0.SelfAttention.");
      GraphValue y = n_.attend_to_cache(layer, q, k, v, {.scale = 1.0}, shared_bias);
      x = n_.add(x, n_.linear(y, at + "0.SelfAttention.o", width_));
      y = project(norm(x, at + "1.layer_norm"), at + "1.EncDecAttention.q");
      y = n_.attend_to_source(layer, y, 1.0);
      x = n_.add(x, n_.linear(y, at + "1.EncDecAttention.o", width_));
      x = feed_forward(x, at + "2.");
    }
    x = norm(Network::last_token(x), "decoder.final_layer_norm");
    if (config_.flag("scale_decoder_outputs", config_.flag("tie_word_embeddings", true)))
      x = x * (1 / std::sqrt(width_));
    const bool is_tied = config_.flag("tie_word_embeddings", true) && !n_.has("lm_head.weight");
    n_.give_logits(n_.linear(x, is_tied ? "shared" : "lm_head", vocabulary_));
  }

 private:
  GraphValue embed(const GraphValue& ids) { return n_.embed("shared", {vocabulary_, width_}, ids); }

  GraphValue norm(const GraphValue& x, const std::string& module) {
    return n_.rms_norm(x, module, config_.number("layer_norm_epsilon", 1e-6));
  }

  GraphValue project(const GraphValue& x, const std::string& module) {
    return Network::split_heads(n_.linear(x, module, element_count(Ints{heads_, head_size_})),
                                heads_);
  }

  std::array<GraphValue, 3> project_all(const GraphValue& x, const std::string& at) {
    return {project(x, at + "q"), project(x, at + "k"), project(x, at + "v")};
  }

  GraphValue feed_forward(const GraphValue& x, const std::string& at) {
    const std::string kind = config_.text("feed_forward_proj", "relu");
    const bool is_gated = kind.starts_with("gated-");
    const std::string activation =
        kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
    const std::int64_t wide = config_.size("d_ff", 2048);
    const std::string dense = at + "DenseReluDense.";
    const GraphValue normal = norm(x, at + "layer_norm");
    GraphValue y =
        n_.activation(activation, n_.linear(normal, dense + (is_gated ? "wi_0" : "wi"), wide));
    if (is_gated) y = y * n_.linear(normal, dense + "wi_1", wide);
    return n_.add(x, n_.linear(y, dense + "wo", width_));
  }

  // Half of the buckets hold one distance each, and the rest grow geometrically. It rounds as
  // transformers does, in float32, because some distances lie on the edge of a bucket.
  static std::int64_t bucket_of(std::int64_t distance, std::int64_t buckets,
                                std::int64_t farthest) {
    const std::int64_t exact = buckets / 2;
    if (distance < exact) return distance;
    const float share =
        std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
        static_cast<float>(std::log(static_cast<double>(farthest) / static_cast<double>(exact)));
    const auto step = static_cast<std::int64_t>(share * static_cast<float>(buckets - exact));
    return std::min(exact + step, buckets - 1);
  }

  // From the keys' positions less the queries', [batch, queries, keys], to a bias for each head.
  GraphValue position_bias(const std::string& stack, const GraphValue& distances) {
    GraphBuilder& g = n_.g;
    const std::int64_t buckets = config_.size("relative_attention_num_buckets", 32);
    const std::int64_t farthest = config_.size("relative_attention_max_distance", 128);
    if (buckets < 4 || farthest <= buckets / 2 || farthest > kContextLength)
      fail<ModelError>("{} buckets cannot cover distances up to {}", buckets, farthest);
    Ints rows;
    for (std::int64_t ahead = -farthest; ahead <= farthest; ++ahead) {
      rows.push_back(stack == "decoder"
                         ? bucket_of(std::max<std::int64_t>(-ahead, 0), buckets, farthest)
                         : bucket_of(std::abs(ahead), buckets / 2, farthest) +
                               (ahead > 0 ? buckets / 2 : 0));
    }
    const GraphValue table = n_.embed(
        stack + ".block.0.layer.0.SelfAttention.relative_attention_bias", {buckets, heads_},
        g.constant(integer_tensor(DataType::int64, {std::ssize(rows)}, rows)));
    const GraphValue places = g.minimum(g.maximum(distances, -farthest), farthest) + farthest;
    return g.gather(table.transpose(), places, 1).transpose({1, 0, 2, 3});
  }

  Network& n_;
  const Config& config_;
  std::int64_t width_;
  std::int64_t heads_;
  std::int64_t head_size_;
  std::int64_t layers_;
  std::int64_t decoder_layers_;
  std::int64_t vocabulary_;
};

class Whisper {
 public:
  explicit Whisper(Network& network)
      : n_(network),
        config_(network.config),
        facts_(describe(config_)),
        root_(network.prefix_of("model.", "encoder.conv1.weight")),
        width_(config_.size("d_model", 384)),
        decoder_heads_(config_.size("decoder_attention_heads", 6)),
        decoder_layers_(config_.size("decoder_layers", 4)) {}

  static ModelFacts describe(const Config& config) {
    ModelFacts facts{{.vocabulary = config.size("vocab_size", 51865),
                      .context_length = config.size("max_target_positions", 448)}};
    facts.source = ModelFacts::Source::features;
    facts.feature_shape = {config.size("num_mel_bins", 80),
                           2 * config.size("max_source_positions", 1500)};
    return facts;
  }

  void write_encoder() {
    const std::string root = root_ + "encoder.";
    const Ints& features = facts_.feature_shape;
    GraphValue x = n_.g.input(port::kFeatures, DataType::float32, {1, features[0], features[1]});
    x = convolve(convolve(x, root + "conv1", 1), root + "conv2", 2);
    x = n_.add(n_.weight(root + "embed_positions.weight", {features[1] / 2, width_})
                   .cast(DataType::float32),
               x.transpose());
    for (int layer = 0; layer < config_.size("encoder_layers", 4); ++layer) {
      const std::string at = fmt::format("{}layers.{}.", root, layer);
      const auto [q, k, v] = project_all(x, at, config_.size("encoder_attention_heads", 6));
      const GraphValue y = Network::merge_heads(n_.g.attention(q, k, v));
      x = n_.add(x, n_.linear(y, at + "self_attn.out_proj", width_));
      x = feed_forward(x, at, config_.size("encoder_ffn_dim", 1536));
    }
    x = norm(x, root + "layer_norm");
    for (int layer = 0; layer < decoder_layers_; ++layer) {
      const std::string at = fmt::format("{}decoder.layers.{}.encoder_attn.", root_, layer);
      const GraphValue k = project(x, at + "k_proj", decoder_heads_);
      n_.give_source(layer, k, project(x, at + "v_proj", decoder_heads_));
    }
  }

  void write_decoder() {
    const std::string root = root_ + "decoder.";
    GraphValue x = n_.embed(root + "embed_tokens", {facts_.vocabulary, width_}, n_.read_ids());
    x = x + n_.embed(root + "embed_positions", {facts_.context_length, width_}, n_.positions());
    for (int layer = 0; layer < decoder_layers_; ++layer) {
      const std::string at = fmt::format("{}layers.{}.", root, layer);
      const auto [q, k, v] = project_all(x, at, decoder_heads_);
      GraphValue y = n_.attend_to_cache(layer, q, k, v);
      x = n_.add(x, n_.linear(y, at + "self_attn.out_proj", width_));
      y = project(norm(x, at + "encoder_attn_layer_norm"), at + "encoder_attn.q_proj",
                  decoder_heads_);
      x = n_.add(x, n_.linear(n_.attend_to_source(layer, y), at + "encoder_attn.out_proj", width_));
      x = feed_forward(x, at, config_.size("decoder_ffn_dim", 1536));
    }
    n_.give_logits(n_.linear(norm(Network::last_token(x), root + "layer_norm"),
                             n_.has("proj_out.weight") ? "proj_out" : root + "embed_tokens",
                             facts_.vocabulary));
  }

 private:
  GraphValue norm(const GraphValue& x, const std::string& module) {
    return n_.layer_norm(x, module, 1e-5);
  }

  GraphValue convolve(const GraphValue& x, const std::string& module, std::int64_t stride) {
    const DataType type = n_.checkpoint().type;
    const GraphValue filters = n_.weight(module + ".weight", {width_, x.shape()[1].size, 3});
    const GraphValue bias = n_.weight(module + ".bias", {width_});
    const GraphValue input = x.cast(type);
    const GraphValue kernel = filters.cast(type);
    return n_.g.gelu(n_.g.conv(input, kernel, bias.cast(type), {{stride}, {1}}));
  }

  GraphValue project(const GraphValue& x, const std::string& module, std::int64_t heads) {
    return Network::split_heads(n_.linear(x, module, width_), heads);
  }

  std::array<GraphValue, 3> project_all(const GraphValue& x, const std::string& at,
                                        std::int64_t heads) {
    const GraphValue normal = norm(x, at + "self_attn_layer_norm");
    return {project(normal, at + "self_attn.q_proj", heads),
            project(normal, at + "self_attn.k_proj", heads),
            project(normal, at + "self_attn.v_proj", heads)};
  }

  GraphValue feed_forward(const GraphValue& x, const std::string& at, std::int64_t wide) {
    const GraphValue y = n_.linear(norm(x, at + "final_layer_norm"), at + "fc1", wide);
    const std::string activation = config_.text("activation_function", "gelu");
    return n_.add(x, n_.linear(n_.activation(activation, y), at + "fc2", width_));
  }

  Network& n_;
  const Config& config_;
  ModelFacts facts_;
  std::string root_;
  std::int64_t width_;
  std::int64_t decoder_heads_;
  std::int64_t decoder_layers_;
};

template <class Writer>
Family family_of(std::string_view name) {
  return {name, Writer::describe, [](Network& network) { Writer(network).write_decoder(); },
          [](Network& network) { Writer(network).write_encoder(); }};
}

}  // namespace

std::vector<Family> encoder_decoder_families() {
  return {family_of<T5>("t5"), family_of<Whisper>("whisper")};
}

}  // namespace tinforge::generation
