#pragma once

#include <functional>

#include "generation/model.hpp"
#include "tinforge/graph.hpp"

namespace tinforge::generation {

/// A model's files, and the types that its graphs are to have.
struct Checkpoint {
  Config config;
  std::string weights_path;
  TensorMap tensors;
  /// Of the operands of matmuls. Sums along the residual path, and norms, are float32.
  DataType type = DataType::float32;
  DataType cache_type = DataType::float32;
};

/// The names of a decoder's inputs and outputs. A cache [batch, heads, capacity, head size] is the
/// input "past.NAME" and the output "present.NAME". What an encoder gives for attention over its
/// source, [batch, source, heads, head size], is "source.NAME" in both graphs.
namespace port {

inline constexpr const char* kIds = "ids";
inline constexpr const char* kStarts = "starts";
inline constexpr const char* kSourceLengths = "source_lengths";
inline constexpr const char* kFeatures = "features";
inline constexpr const char* kLogits = "logits";
inline constexpr const char* kEnds = "ends";
inline constexpr const char* kPast = "past.";
inline constexpr const char* kPresent = "present.";
inline constexpr const char* kSource = "source.";

}  // namespace port

/// The layers that the families share, on a checkpoint's weights. Those are named by their module,
/// such as "model.norm", and get a bias wherever the checkpoint has one.
class Network {
 public:
  Network(GraphBuilder& builder, const Checkpoint& source);

  /// `prefix`, unless the checkpoint has `name` without it, as that of a bare model does.
  std::string prefix_of(const std::string& prefix, const std::string& name) const;
  bool has(const std::string& name) const { return checkpoint_.tensors.contains(name); }
  /// In the type that it is stored in. Throws ModelError if it has another shape.
  GraphValue weight(const std::string& name, const Ints& shape);
  GraphValue floats(const Ints& shape, const std::vector<double>& values);

  /// These give float32.
  GraphValue embed(const std::string& module, const Ints& shape, const GraphValue& ids);
  GraphValue add(const GraphValue& residual, const GraphValue& x);
  /// These give the checkpoint's `type`. The weights of a Conv1D of GPT-2 are [inputs, outputs].
  GraphValue linear(const GraphValue& x, const std::string& module, std::int64_t outputs);
  GraphValue conv1d_linear(const GraphValue& x, const std::string& module, std::int64_t outputs);
  GraphValue rms_norm(const GraphValue& x, const std::string& module, double epsilon,
                      double offset = 0);
  GraphValue layer_norm(const GraphValue& x, const std::string& module, double epsilon);
  /// By its name in transformers.
  GraphValue activation(const std::string& name, const GraphValue& x);

  /// From [batch, tokens, width] to [batch, tokens, heads, head size], and back.
  static GraphValue split_heads(const GraphValue& x, std::int64_t heads);
  static GraphValue merge_heads(const GraphValue& x);

  /// A decoder starts with `read_ids`, and ends with `give_logits` of the `last_token`.
  GraphValue read_ids();
  /// int64 [batch, tokens].
  GraphValue positions();
  /// Appends the keys and values to the layer's cache, and attends to it causally. The `bias` is a
  /// function of the keys' positions less the queries', as [batch, queries, keys].
  GraphValue attend_to_cache(int layer, const GraphValue& q, const GraphValue& k,
                             const GraphValue& v, AttentionOptions options = {},
                             const std::function<GraphValue(const GraphValue&)>& bias = {});
  GraphValue attend_to_source(int layer, const GraphValue& q, std::optional<double> scale = {});
  static GraphValue last_token(const GraphValue& x);
  void give_logits(const GraphValue& logits);
  /// For an encoder: what `attend_to_source` reads.
  void give_source(int layer, const GraphValue& k, const GraphValue& v);

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes): the families write with them.
  GraphBuilder& g;
  const Config& config;
  // NOLINTEND(misc-non-private-member-variables-in-classes)
  const Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  GraphValue project(const GraphValue& x, const GraphValue& matrix, const std::string& module);
  GraphValue in_cache_type(const GraphValue& x) const;

  const Checkpoint& checkpoint_;
  GraphWeights weights_;
  std::optional<GraphValue> starts_;
  std::optional<GraphValue> source_lengths_;
};

/// A linear layer of GPTQ or AWQ as [inputs, outputs], and `x` in the order of its rows.
std::pair<GraphValue, GraphValue> dequantized_linear(Network& network, const GraphValue& x,
                                                     const std::string& module,
                                                     std::int64_t outputs);
/// Throws UnsupportedError for a `quantization_config` of another kind.
void check_quantization(const Config& config);

/// The angles of rotary embedding, with the configuration's `rope_scaling`.
struct Rope {
  std::vector<double> frequencies;
  /// Of the cosines and sines.
  double amplitude = 1;
  /// The positions that the scaling is meant to reach, or 0.
  std::int64_t reach = 0;
};
Rope rope_of(const Config& config, std::int64_t head_size);

/// A `model_type`.
struct Family {
  std::string_view name;
  ModelFacts (*describe)(const Config& config);
  void (*decoder)(Network& network);
  void (*encoder)(Network& network) = nullptr;
};
std::vector<Family> decoder_families();
std::vector<Family> encoder_decoder_families();

}  // namespace tinforge::generation
