#include "generation/network.hpp"

#include "base/convert.hpp"
#include "frontend/builder/recorder.hpp"

namespace tinforge::generation {
namespace {

std::int64_t width_of_last_axis(const GraphValue& x) { return x.shape().back().size; }

GraphValue heads_first(const GraphValue& x) { return x.transpose({0, 2, 1, 3}); }

}  // namespace

Network::Network(GraphBuilder& builder, const Checkpoint& source)
    : g(builder),
      config(source.config),
      checkpoint_(source),
      weights_(builder.weights({source.weights_path})) {}

std::string Network::prefix_of(const std::string& prefix, const std::string& name) const {
  return has(name) ? "" : prefix;
}

GraphValue Network::weight(const std::string& name, const Ints& shape) {
  const GraphValue value = weights_[name];
  const Tensor& stored = checkpoint_.tensors.at(name);
  if (stored.shape() != shape) {
    fail<ModelError>("the tensor '{}' has shape {}, but config.json implies {}", name,
                     to_string(stored.shape()), to_string(shape));
  }
  if (name.ends_with(".weight") && !is_float(stored.type()))
    fail<UnsupportedError>("the tensor '{}' is {}, not a float of 16 bits or more", name,
                           stored.type());
  return value;
}

GraphValue Network::floats(const Ints& shape, const std::vector<double>& values) {
  return g.constant(float_tensor(DataType::float32, shape, values));
}

GraphValue Network::embed(const std::string& module, const Ints& shape, const GraphValue& ids) {
  return g.gather(weight(module + ".weight", shape), ids).cast(DataType::float32);
}

GraphValue Network::add(const GraphValue& residual, const GraphValue& x) {
  return residual + x.cast(DataType::float32);
}

GraphValue Network::project(const GraphValue& x, const GraphValue& matrix,
                            const std::string& module) {
  const GraphValue y = g.matmul(x.cast(checkpoint_.type), matrix);
  if (!has(module + ".bias")) return y;
  return y + weight(module + ".bias", {width_of_last_axis(y)}).cast(checkpoint_.type);
}

GraphValue Network::linear(const GraphValue& x, const std::string& module, std::int64_t outputs) {
  if (has(module + ".qweight")) {
    const auto [matrix, ordered] = dequantized_linear(*this, x, module, outputs);
    return project(ordered, matrix, module);
  }
  const GraphValue rows = weight(module + ".weight", {outputs, width_of_last_axis(x)});
  return project(x, rows.cast(checkpoint_.type).transpose(), module);
}

GraphValue Network::conv1d_linear(const GraphValue& x, const std::string& module,
                                  std::int64_t outputs) {
  if (has(module + ".qweight")) return linear(x, module, outputs);
  const GraphValue matrix = weight(module + ".weight", {width_of_last_axis(x), outputs});
  return project(x, matrix.cast(checkpoint_.type), module);
}

GraphValue Network::rms_norm(const GraphValue& x, const std::string& module, double epsilon,
                             double offset) {
  GraphValue scale = weight(module + ".weight", {width_of_last_axis(x)}).cast(DataType::float32);
  if (offset != 0) scale = scale + offset;
  return g.rms_norm(x.cast(DataType::float32), scale, epsilon).cast(checkpoint_.type);
}

GraphValue Network::layer_norm(const GraphValue& x, const std::string& module, double epsilon) {
  const auto vector = [&](const char* part) {
    return weight(module + part, {width_of_last_axis(x)}).cast(DataType::float32);
  };
  return g.layer_norm(x, vector(".weight"), vector(".bias"), epsilon).cast(checkpoint_.type);
}

GraphValue Network::activation(const std::string& name, const GraphValue& x) {
  if (name == "silu" || name == "swish") return g.silu(x);
  if (name == "gelu") return g.gelu(x);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return g.gelu_tanh(x);
  if (name == "relu") return g.relu(x);
  fail<UnsupportedError>("the activation '{}' is not supported", name);
}

GraphValue Network::split_heads(const GraphValue& x, std::int64_t heads) {
  const std::vector<Dimension> shape = x.shape();
  if (shape[2].size % heads != 0)
    fail<ModelError>("a width of {} cannot have {} heads", shape[2].size, heads);
  return x.reshape({shape[0], shape[1], heads, shape[2].size / heads});
}

GraphValue Network::merge_heads(const GraphValue& x) {
  const std::vector<Dimension> shape = x.shape();
  return x.reshape({shape[0], shape[1], shape[2].size * shape[3].size});
}

GraphValue Network::read_ids() {
  const GraphValue ids = g.input(port::kIds, DataType::int64, {"batch", "tokens"});
  starts_ = g.input(port::kStarts, DataType::int64, {"batch"});
  return ids;
}

GraphValue Network::positions() {
  return starts_.value().reshape({"batch", 1}) + g.arange("tokens");
}

// Where the cache has fewer bits than the graph, an overflow must fail the run.
GraphValue Network::in_cache_type(const GraphValue& x) const {
  const bool may_overflow =
      x.type() == DataType::float32 && checkpoint_.cache_type == DataType::float16;
  return (may_overflow ? GraphRecorder::of(x).add({"checked_float16"}, {x}) : x)
      .cast(checkpoint_.cache_type);
}

GraphValue Network::attend_to_cache(int layer, const GraphValue& q, const GraphValue& k,
                                    const GraphValue& v, AttentionOptions options,
                                    const std::function<GraphValue(const GraphValue&)>& bias) {
  const auto append = [&](const char* part, const GraphValue& tokens) {
    const std::string name = fmt::format("{}.{}", layer, part);
    const GraphValue past = g.input(port::kPast + name, checkpoint_.cache_type,
                                    {"batch", tokens.shape()[2], "capacity", tokens.shape()[3]});
    const GraphValue present =
        g.scatter(past, heads_first(in_cache_type(tokens)), starts_.value(), 2);
    g.output(port::kPresent + name, present);
    return heads_first(present);
  };
  const GraphValue keys = append("key", k);
  const GraphValue values = append("value", v);
  options.causal = true;
  options.lengths = starts_.value() + g.size("tokens");
  if (bias) options.mask = bias(g.arange("capacity") - positions().reshape({"batch", "tokens", 1}));
  return merge_heads(g.attention(in_cache_type(q), keys, values, options));
}

GraphValue Network::attend_to_source(int layer, const GraphValue& q, std::optional<double> scale) {
  if (!source_lengths_) source_lengths_ = g.input(port::kSourceLengths, DataType::int64, {"batch"});
  const auto read = [&](const char* part) {
    return g.input(fmt::format("{}{}.{}", port::kSource, layer, part), checkpoint_.cache_type,
                   {"batch", "source", q.shape()[2], q.shape()[3]});
  };
  const GraphValue keys = read("key");
  return merge_heads(g.attention(in_cache_type(q), keys, read("value"),
                                 {.scale = scale, .lengths = source_lengths_}));
}

void Network::give_source(int layer, const GraphValue& k, const GraphValue& v) {
  g.output(fmt::format("{}{}.key", port::kSource, layer), in_cache_type(k));
  g.output(fmt::format("{}{}.value", port::kSource, layer), in_cache_type(v));
}

GraphValue Network::last_token(const GraphValue& x) {
  return x.slice(1, -1, 1).reshape({"batch", width_of_last_axis(x)});
}

void Network::give_logits(const GraphValue& logits) {
  g.output(port::kLogits, logits.cast(DataType::float32));
  g.output(port::kEnds, starts_.value() + g.size("tokens"));
}

}  // namespace tinforge::generation
