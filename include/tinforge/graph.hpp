#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class GraphBuilder;
class GraphRecorder;

/// A tensor of a graph that is being built. Negative axes count from the end. A call that does not
/// suit its operands throws ModelError at once.
class GraphValue {
 public:
  GraphBuilder graph() const;
  DataType type() const;
  /// Sizes that runs decide have names, which any call that takes a Dimension accepts.
  std::vector<Dimension> shape() const;

  GraphValue cast(DataType type) const;
  /// One size may be -1, for whatever is left.
  GraphValue reshape(const std::vector<Dimension>& shape) const;
  /// Axis i of the result is axis `order[i]`. With no order, swaps the last two.
  GraphValue transpose(const std::vector<std::int64_t>& order = {}) const;
  GraphValue broadcast_to(const std::vector<Dimension>& shape) const;
  /// `count` elements from `start`, which counts from the end if it is negative.
  GraphValue slice(int axis, const Dimension& start, const Dimension& count) const;

 private:
  friend class GraphRecorder;
  GraphValue(std::shared_ptr<GraphRecorder> graph, int id) : graph_(std::move(graph)), id_(id) {}

  std::shared_ptr<GraphRecorder> graph_;
  int id_;
};

/// A tensor, or a number that takes the type of the tensor that it meets. Tensors that meet must
/// have one type, and broadcast as in NumPy.
using GraphOperand = std::variant<std::int64_t, double, GraphValue>;

GraphValue operator+(const GraphOperand& a, const GraphOperand& b);
GraphValue operator-(const GraphOperand& a, const GraphOperand& b);
GraphValue operator*(const GraphOperand& a, const GraphOperand& b);
/// Integers truncate.
GraphValue operator/(const GraphOperand& a, const GraphOperand& b);
GraphValue operator<(const GraphOperand& a, const GraphOperand& b);
GraphValue operator<=(const GraphOperand& a, const GraphOperand& b);
GraphValue operator>(const GraphOperand& a, const GraphOperand& b);
GraphValue operator>=(const GraphOperand& a, const GraphOperand& b);
GraphValue operator&(const GraphOperand& a, const GraphOperand& b);
GraphValue operator|(const GraphOperand& a, const GraphOperand& b);
/// For unsigned integers.
GraphValue operator>>(const GraphOperand& a, const GraphOperand& b);
GraphValue operator-(const GraphValue& x);
GraphValue operator~(const GraphValue& x);

/// The tensors of safetensors files, mapped, as constants of a graph.
class GraphWeights {
 public:
  GraphValue operator[](const std::string& name) const;
  bool contains(const std::string& name) const { return tensors_.contains(name); }
  std::vector<std::string> names() const;
  /// Where files disagree, the first wins.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

 private:
  friend class GraphBuilder;

  std::shared_ptr<GraphRecorder> graph_;
  TensorMap tensors_;
  std::map<std::string, std::string> metadata_;
};

/// How a convolution or a pool walks the spatial axes. A list has a value for each, or one for all.
struct WindowOptions {
  std::vector<std::int64_t> strides{1};
  std::vector<std::int64_t> padding{0};  ///< On both sides.
  std::vector<std::int64_t> dilations{1};
};

struct AttentionOptions {
  /// Broadcasts to [batch, heads, queries, keys]. A boolean is true where a key counts; a float is
  /// added to the scores. A query with no key that counts gives zeros.
  std::optional<GraphValue> mask;
  /// Each query sees no later keys. The last query lines up with the last key.
  bool causal = false;
  /// By default 1 / sqrt(head size).
  std::optional<double> scale;
  /// int64 [batch]: how many keys and values count. The rest, as of a cache, are never read, and
  /// the last query lines up with the last key that counts. Queries before the first key see it
  /// alone.
  std::optional<GraphValue> lengths;
  /// Unless it is 0, a causal query sees only so many keys, its own among them.
  std::int64_t window = 0;
  /// Unless it is 0, a scaled score s becomes softcap * tanh(s / softcap).
  double softcap = 0;
};

/// As in ONNX, a scale and a zero point are for a whole tensor, for each slice along `axis`, or for
/// each `block_size` elements along it.
struct QuantizeOptions {
  std::optional<GraphValue> zero_point;
  int axis = 1;
  std::int64_t block_size = 0;
};

using PluginAttribute =
    std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>>;

/// Defines a model in code. The tensors' own types set the precision.
class GraphBuilder {
 public:
  using Axes = std::vector<std::int64_t>;
  using Optional = std::optional<GraphValue>;

  /// For Tinforge's own use; `open_engine` passes one to your function.
  explicit GraphBuilder(std::shared_ptr<GraphRecorder> graph) : graph_(std::move(graph)) {}

  /// Sizes with one name are equal. -1 is a size of its own.
  GraphValue input(const std::string& name, DataType type, const std::vector<Dimension>& shape);
  void output(const std::string& name, const GraphValue& value);
  /// Copies the tensor.
  GraphValue constant(const Tensor& value);
  /// Safetensors files or `.index.json` files of shards; by default, EngineOptions::weights.
  GraphWeights weights(const std::vector<std::string>& paths = {});
  /// An int64 scalar, and the int64 vector 0, 1, ..., size - 1.
  GraphValue size(const Dimension& size);
  GraphValue arange(const Dimension& size);

  GraphValue abs(const GraphValue& x);
  GraphValue floor(const GraphValue& x);
  GraphValue exp(const GraphValue& x);
  GraphValue log(const GraphValue& x);
  GraphValue sqrt(const GraphValue& x);
  GraphValue sin(const GraphValue& x);
  GraphValue cos(const GraphValue& x);
  GraphValue tanh(const GraphValue& x);
  GraphValue erf(const GraphValue& x);
  GraphValue sigmoid(const GraphValue& x);
  GraphValue relu(const GraphValue& x);
  GraphValue silu(const GraphValue& x);
  GraphValue gelu(const GraphValue& x);
  /// GELU's approximation by tanh.
  GraphValue gelu_tanh(const GraphValue& x);
  GraphValue pow(const GraphOperand& base, const GraphOperand& exponent);
  GraphValue minimum(const GraphOperand& a, const GraphOperand& b);
  GraphValue maximum(const GraphOperand& a, const GraphOperand& b);
  GraphValue equal(const GraphOperand& a, const GraphOperand& b);
  /// At least one of the choices is a tensor.
  GraphValue where(const GraphValue& condition, const GraphOperand& a, const GraphOperand& b);

  GraphValue sum(const GraphValue& x, const Axes& axes, bool keepdims = false);
  GraphValue mean(const GraphValue& x, const Axes& axes, bool keepdims = false);
  GraphValue max(const GraphValue& x, const Axes& axes, bool keepdims = false);
  GraphValue min(const GraphValue& x, const Axes& axes, bool keepdims = false);
  GraphValue argmax(const GraphValue& x, int axis, bool keepdims = false);
  GraphValue cumsum(const GraphValue& x, int axis);
  /// The int64 positions of the `k` largest along the last axis, largest first.
  GraphValue top_k(const GraphValue& x, const Dimension& k);

  GraphValue concat(const std::vector<GraphValue>& parts, int axis);
  /// As NumPy's `take`. An index out of range makes the run fail.
  GraphValue gather(const GraphValue& x, const GraphValue& indices, int axis = 0);
  /// As ONNX's TensorScatter: `cache`, with each item of the batch `update` written along `axis`
  /// from its own of the int64 `starts` [batch]. A Context can do that in place.
  GraphValue scatter(const GraphValue& cache, const GraphValue& update, const GraphValue& starts,
                     int axis);
  /// With zeros.
  GraphValue pad(const GraphValue& x, int axis, std::int64_t before, std::int64_t after);

  /// round(x / scale) + zero point, saturated to `type`.
  GraphValue quantize(const GraphValue& x, const GraphValue& scale, DataType type,
                      const QuantizeOptions& options = {});
  /// (codes - zero point) * scale, in the scale's type.
  GraphValue dequantize(const GraphValue& codes, const GraphValue& scale,
                        const QuantizeOptions& options = {});

  GraphValue matmul(const GraphValue& a, const GraphValue& b);
  GraphValue softmax(const GraphValue& x, int axis = -1);
  /// Both normalise the last axis.
  GraphValue layer_norm(const GraphValue& x, const GraphValue& scale, const Optional& bias = {},
                        double epsilon = 1e-5);
  GraphValue rms_norm(const GraphValue& x, const GraphValue& scale, double epsilon = 1e-6);
  /// All are [batch, length, heads, head size]. Neighbouring heads may share a head of `k` and `v`.
  GraphValue attention(const GraphValue& q, const GraphValue& k, const GraphValue& v,
                       const AttentionOptions& options = {});
  /// Rotary embedding of such a tensor: element i of a head pairs with element i + pairs. The
  /// tables are [batch or 1, length, pairs].
  GraphValue rotary(const GraphValue& x, const GraphValue& cosines, const GraphValue& sines);
  /// `x` is [batch, channels, spatial...], and `weight` [filters, channels / groups, kernel...].
  GraphValue conv(const GraphValue& x, const GraphValue& weight, const Optional& bias = {},
                  const WindowOptions& window = {}, std::int64_t groups = 1);
  GraphValue max_pool(const GraphValue& x, const std::vector<std::int64_t>& kernel,
                      const WindowOptions& window = {});
  /// Padding counts as zeros.
  GraphValue average_pool(const GraphValue& x, const std::vector<std::int64_t>& kernel,
                          const WindowOptions& window = {});

  /// The results of an op from one of EngineOptions::plugins.
  std::vector<GraphValue> plugin(const std::string& op, const std::vector<GraphValue>& inputs,
                                 const std::map<std::string, PluginAttribute>& attributes = {});

 private:
  std::shared_ptr<GraphRecorder> graph_;
};

using GraphFunction = std::function<void(GraphBuilder&)>;

/// Opens, through the cache, the model that `define` builds.
Engine open_engine(const GraphFunction& define, const EngineOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
