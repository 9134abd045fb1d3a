// The public graph builder. Each call becomes a GraphCall, whose meaning is in operations.cpp.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "formats/safetensors.hpp"
#include "frontend/builder/plugin_call.hpp"
#include "frontend/builder/recorder.hpp"
#include "frontend/source.hpp"

namespace tinforge {
namespace {

GraphValue record(GraphCall call, const GraphValue& x, const std::vector<Dimension>& sizes = {}) {
  return GraphRecorder::of(x).add(std::move(call), {x}, sizes);
}

bool fits(std::int64_t number, DataType type) {
  if (type == DataType::boolean) return number == 0 || number == 1;
  if (!is_integer(type)) return true;
  const std::int64_t bits = 8 * width_of(type);
  if (!is_signed_integer(type)) return number >= 0 && (bits == 64 || number >> bits == 0);
  return number >> (bits - 1) == (number < 0 ? -1 : 0);
}

GraphValue beside(const GraphOperand& operand, const GraphOperand& other) {
  if (const auto* value = std::get_if<GraphValue>(&operand)) return *value;
  const auto* tensor = std::get_if<GraphValue>(&other);
  if (tensor == nullptr) fail<ModelError>("one of two operands must be a tensor");
  const DataType type = tensor->type();
  GraphCall call{.op = "number", .texts = {std::string(name_of(type))}};
  if (const auto* whole = std::get_if<std::int64_t>(&operand)) {
    if (!fits(*whole, type)) fail<ModelError>("{} does not fit in {}", *whole, type);
    call.op = "integer";
    call.integers = {*whole};
  } else {
    call.number = std::get<double>(operand);
    if (!is_float(type))
      fail<ModelError>("cast the {} tensor before it meets the float {}", type, call.number);
  }
  return GraphRecorder::of(*tensor).add(std::move(call));
}

GraphValue combine(std::string op, const GraphOperand& a, const GraphOperand& b) {
  const std::vector inputs{beside(a, b), beside(b, a)};
  return GraphRecorder::of(inputs[0]).add({std::move(op)}, inputs);
}

GraphValue reduce(std::string op, const GraphValue& x, Ints axes, bool keepdims) {
  axes.push_back(keepdims ? 1 : 0);
  return record({.op = std::move(op), .integers = std::move(axes)}, x);
}

GraphCall window_call(std::string op, const GraphValue& x, const Ints& kernel,
                      const WindowOptions& window) {
  GraphCall call{std::move(op)};
  const std::int64_t spatial = std::ssize(x.shape()) - 2;
  for (std::int64_t axis = 0; axis < spatial; ++axis) {
    for (const Ints* list : {&kernel, &window.strides, &window.padding, &window.dilations}) {
      if (list->size() != 1 && std::ssize(*list) != spatial) {
        fail<ModelError>("{}: {} does not suit {} spatial axes", call.op, to_string(*list),
                         spatial);
      }
      call.integers.push_back((*list)[list->size() == 1 ? 0 : axis]);
    }
  }
  return call;
}

std::vector<GraphValue> with_optional(std::vector<GraphValue> inputs,
                                      const std::optional<GraphValue>& last) {
  if (last) inputs.push_back(*last);
  return inputs;
}

}  // namespace

GraphBuilder GraphValue::graph() const { return GraphBuilder(graph_); }
DataType GraphValue::type() const { return graph_->value_of(*this).dtype(); }
std::vector<Dimension> GraphValue::shape() const {
  return dimensions_of(graph_->value_of(*this).shape());
}
GraphValue GraphValue::cast(DataType type) const {
  return record({.op = "cast", .texts = {std::string(name_of(type))}}, *this);
}
GraphValue GraphValue::reshape(const std::vector<Dimension>& shape) const {
  return record({"reshape"}, *this, shape);
}
GraphValue GraphValue::transpose(const Ints& order) const {
  return record({.op = "transpose", .integers = order}, *this);
}
GraphValue GraphValue::broadcast_to(const std::vector<Dimension>& shape) const {
  return record({"broadcast_to"}, *this, shape);
}
GraphValue GraphValue::slice(int axis, const Dimension& start, const Dimension& count) const {
  return record({.op = "slice", .integers = {axis}}, *this, {start, count});
}

GraphValue operator+(const GraphOperand& a, const GraphOperand& b) { return combine("add", a, b); }
GraphValue operator-(const GraphOperand& a, const GraphOperand& b) {
  return combine("subtract", a, b);
}
GraphValue operator*(const GraphOperand& a, const GraphOperand& b) {
  return combine("multiply", a, b);
}
GraphValue operator/(const GraphOperand& a, const GraphOperand& b) {
  return combine("divide", a, b);
}
GraphValue operator<(const GraphOperand& a, const GraphOperand& b) { return combine("less", a, b); }
GraphValue operator<=(const GraphOperand& a, const GraphOperand& b) {
  return combine("less_equal", a, b);
}
GraphValue operator>(const GraphOperand& a, const GraphOperand& b) { return combine("less", b, a); }
GraphValue operator>=(const GraphOperand& a, const GraphOperand& b) {
  return combine("less_equal", b, a);
}
GraphValue operator&(const GraphOperand& a, const GraphOperand& b) { return combine("and", a, b); }
GraphValue operator|(const GraphOperand& a, const GraphOperand& b) { return combine("or", a, b); }
GraphValue operator>>(const GraphOperand& a, const GraphOperand& b) {
  return combine("shift_right", a, b);
}
GraphValue operator-(const GraphValue& x) { return record({"negative"}, x); }
GraphValue operator~(const GraphValue& x) { return record({"invert"}, x); }

GraphValue GraphWeights::operator[](const std::string& name) const {
  if (contains(name)) return graph_->add_constant(name, tensors_.at(name));
  const auto alike = std::ranges::find_if(tensors_, [&](const auto& entry) {
    return entry.first.ends_with(name) || name.ends_with(entry.first);
  });
  fail<ModelError>("the weights have no tensor '{}'{}", name,
                   alike == tensors_.end() ? "" : fmt::format("; they have '{}'", alike->first));
}

std::vector<std::string> GraphWeights::names() const {
  std::vector<std::string> all;
  for (const auto& [name, tensor] : tensors_) all.push_back(name);
  return all;
}

GraphValue GraphBuilder::input(const std::string& name, DataType type,
                               const std::vector<Dimension>& shape) {
  GraphCall call{.op = "input", .texts = {std::string(name_of(type)), name}};
  for (const Dimension& size : shape) {
    if (size.size < -1) fail<ModelError>("input '{}' cannot have size {}", name, size.size);
    call.texts.push_back(size.size < 0 && size.name.empty()
                             ? fmt::format("{}[{}]", name, call.integers.size())
                             : size.name);
    call.integers.push_back(size.size);
  }
  graph_->claim_port_name(name);
  return graph_->add(std::move(call));
}

void GraphBuilder::output(const std::string& name, const GraphValue& value) {
  graph_->claim_port_name(name);
  graph_->add({.op = "output", .texts = {name}}, {value});
}

GraphValue GraphBuilder::constant(const Tensor& value) {
  return graph_->add_constant("", copy_of(value));
}

GraphWeights GraphBuilder::weights(const std::vector<std::string>& paths) {
  Safetensors content = load_safetensors(graph_->weight_files(paths));
  GraphWeights weights;
  weights.graph_ = graph_;
  weights.tensors_ = std::move(content.tensors);
  weights.metadata_ = std::move(content.metadata);
  return weights;
}

GraphValue GraphBuilder::size(const Dimension& size) { return graph_->add({"size"}, {}, {size}); }
GraphValue GraphBuilder::arange(const Dimension& size) {
  return graph_->add({"arange"}, {}, {size});
}

GraphValue GraphBuilder::abs(const GraphValue& x) { return graph_->add({"abs"}, {x}); }
GraphValue GraphBuilder::floor(const GraphValue& x) { return graph_->add({"floor"}, {x}); }
GraphValue GraphBuilder::exp(const GraphValue& x) { return graph_->add({"exp"}, {x}); }
GraphValue GraphBuilder::log(const GraphValue& x) { return graph_->add({"log"}, {x}); }
GraphValue GraphBuilder::sqrt(const GraphValue& x) { return graph_->add({"sqrt"}, {x}); }
GraphValue GraphBuilder::sin(const GraphValue& x) { return graph_->add({"sin"}, {x}); }
GraphValue GraphBuilder::cos(const GraphValue& x) { return graph_->add({"cos"}, {x}); }
GraphValue GraphBuilder::tanh(const GraphValue& x) { return graph_->add({"tanh"}, {x}); }
GraphValue GraphBuilder::erf(const GraphValue& x) { return graph_->add({"erf"}, {x}); }
GraphValue GraphBuilder::sigmoid(const GraphValue& x) { return graph_->add({"sigmoid"}, {x}); }
GraphValue GraphBuilder::relu(const GraphValue& x) { return graph_->add({"relu"}, {x}); }
GraphValue GraphBuilder::silu(const GraphValue& x) { return graph_->add({"silu"}, {x}); }
GraphValue GraphBuilder::gelu(const GraphValue& x) { return graph_->add({"gelu"}, {x}); }
GraphValue GraphBuilder::gelu_tanh(const GraphValue& x) { return graph_->add({"gelu_tanh"}, {x}); }
GraphValue GraphBuilder::pow(const GraphOperand& base, const GraphOperand& exponent) {
  return combine("pow", base, exponent);
}
GraphValue GraphBuilder::minimum(const GraphOperand& a, const GraphOperand& b) {
  return combine("minimum", a, b);
}
GraphValue GraphBuilder::maximum(const GraphOperand& a, const GraphOperand& b) {
  return combine("maximum", a, b);
}
GraphValue GraphBuilder::equal(const GraphOperand& a, const GraphOperand& b) {
  return combine("equal", a, b);
}
GraphValue GraphBuilder::where(const GraphValue& condition, const GraphOperand& a,
                               const GraphOperand& b) {
  return graph_->add({"where"}, {condition, beside(a, b), beside(b, a)});
}

GraphValue GraphBuilder::sum(const GraphValue& x, const Axes& axes, bool keepdims) {
  return reduce("sum", x, axes, keepdims);
}
GraphValue GraphBuilder::mean(const GraphValue& x, const Axes& axes, bool keepdims) {
  return reduce("mean", x, axes, keepdims);
}
GraphValue GraphBuilder::max(const GraphValue& x, const Axes& axes, bool keepdims) {
  return reduce("max", x, axes, keepdims);
}
GraphValue GraphBuilder::min(const GraphValue& x, const Axes& axes, bool keepdims) {
  return reduce("min", x, axes, keepdims);
}
GraphValue GraphBuilder::argmax(const GraphValue& x, int axis, bool keepdims) {
  return reduce("argmax", x, {axis}, keepdims);
}
GraphValue GraphBuilder::cumsum(const GraphValue& x, int axis) {
  return graph_->add({.op = "cumsum", .integers = {axis}}, {x});
}
GraphValue GraphBuilder::top_k(const GraphValue& x, const Dimension& k) {
  return graph_->add({"top_k"}, {x}, {k});
}

GraphValue GraphBuilder::concat(const std::vector<GraphValue>& parts, int axis) {
  return graph_->add({.op = "concat", .integers = {axis}}, parts);
}
GraphValue GraphBuilder::gather(const GraphValue& x, const GraphValue& indices, int axis) {
  return graph_->add({.op = "gather", .integers = {axis}}, {x, indices});
}
GraphValue GraphBuilder::scatter(const GraphValue& cache, const GraphValue& update,
                                 const GraphValue& starts, int axis) {
  return graph_->add({.op = "scatter", .integers = {axis}}, {cache, update, starts});
}
GraphValue GraphBuilder::pad(const GraphValue& x, int axis, std::int64_t before,
                             std::int64_t after) {
  return graph_->add({.op = "pad", .integers = {axis, before, after}}, {x});
}

GraphValue GraphBuilder::quantize(const GraphValue& x, const GraphValue& scale, DataType type,
                                  const QuantizeOptions& options) {
  return graph_->add({.op = "quantize",
                      .integers = {options.axis, options.block_size},
                      .texts = {std::string(name_of(type))}},
                     with_optional({x, scale}, options.zero_point));
}
GraphValue GraphBuilder::dequantize(const GraphValue& codes, const GraphValue& scale,
                                    const QuantizeOptions& options) {
  return graph_->add({.op = "dequantize", .integers = {options.axis, options.block_size}},
                     with_optional({codes, scale}, options.zero_point));
}

GraphValue GraphBuilder::matmul(const GraphValue& a, const GraphValue& b) {
  return graph_->add({"matmul"}, {a, b});
}
GraphValue GraphBuilder::softmax(const GraphValue& x, int axis) {
  return graph_->add({.op = "softmax", .integers = {axis}}, {x});
}
GraphValue GraphBuilder::layer_norm(const GraphValue& x, const GraphValue& scale,
                                    const Optional& bias, double epsilon) {
  return graph_->add({.op = "layer_norm", .number = epsilon}, with_optional({x, scale}, bias));
}
GraphValue GraphBuilder::rms_norm(const GraphValue& x, const GraphValue& scale, double epsilon) {
  return graph_->add({.op = "rms_norm", .number = epsilon}, {x, scale});
}
GraphValue GraphBuilder::attention(const GraphValue& q, const GraphValue& k, const GraphValue& v,
                                   const AttentionOptions& options) {
  GraphCall call{.op = "attention",
                 .integers = {options.causal ? 1 : 0},
                 .number = options.scale.value_or(NAN)};
  if (options.lengths || options.window != 0 || options.softcap != 0) {
    call.op = "decoder_attention";
    call.integers.insert(call.integers.end(), {options.lengths ? 1 : 0, options.window,
                                               std::bit_cast<std::int64_t>(options.softcap)});
  }
  return graph_->add(std::move(call),
                     with_optional(with_optional({q, k, v}, options.lengths), options.mask));
}
GraphValue GraphBuilder::rotary(const GraphValue& x, const GraphValue& cosines,
                                const GraphValue& sines) {
  return graph_->add({"rotary"}, {x, cosines, sines});
}

GraphValue GraphBuilder::conv(const GraphValue& x, const GraphValue& weight, const Optional& bias,
                              const WindowOptions& window, std::int64_t groups) {
  const std::vector<Dimension> shape = weight.shape();
  Ints kernel;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) kernel.push_back(shape[axis].size);
  GraphCall call = window_call("conv", x, kernel, window);
  call.integers.push_back(groups);
  return graph_->add(std::move(call), with_optional({x, weight}, bias));
}
GraphValue GraphBuilder::max_pool(const GraphValue& x, const Ints& kernel,
                                  const WindowOptions& window) {
  return graph_->add(window_call("max_pool", x, kernel, window), {x});
}
GraphValue GraphBuilder::average_pool(const GraphValue& x, const Ints& kernel,
                                      const WindowOptions& window) {
  return graph_->add(window_call("average_pool", x, kernel, window), {x});
}

std::vector<GraphValue> GraphBuilder::plugin(
    const std::string& op, const std::vector<GraphValue>& inputs,
    const std::map<std::string, PluginAttribute>& attributes) {
  const GraphValue first = graph_->add(plugin_call(op, attributes), inputs);
  std::vector results{first};
  while (results.size() < graph_->value_of(first).node().outputs.size()) {
    results.push_back(graph_->add({.op = "result", .integers = {std::ssize(results)}}, {first}));
  }
  return results;
}

}  // namespace tinforge
