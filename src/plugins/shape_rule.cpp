#include "plugins/shape_rule.hpp"

#include <exception>

#include "base/error.hpp"

namespace tinforge {
namespace {

// The host's side of one call of a shape rule. A TinforgeSize is a position in `sizes`.
struct RuleHost {
  Builder& builder;
  Shape sizes;
  std::vector<TensorType> outputs;
  std::exception_ptr first_error;

  TinforgeSize add(Dim size) {
    sizes.push_back(std::move(size));
    return static_cast<TinforgeSize>(sizes.size() - 1);
  }

  Dim at(TinforgeSize size) const {
    if (size < 0 || size >= std::ssize(sizes)) {
      fail<ModelError>("the plugin's shape rule uses a size that it was not given");
    }
    return sizes[size];
  }

  TinforgeSize constant(std::int64_t value) { return add(value); }

  TinforgeSize combine(std::int32_t operation, TinforgeSize left, TinforgeSize right) {
    const Dim a = at(left);
    const Dim b = at(right);
    switch (operation) {
      case TINFORGE_ADD: return add(a + b);
      case TINFORGE_SUBTRACT: return add(a - b);
      case TINFORGE_MULTIPLY: return add(a * b);
      case TINFORGE_FLOOR_DIVIDE:
        builder.require(1, Relation::at_most, b, "a divisor in the plugin's shape rule");
        return add(floor_div(a, b));
      case TINFORGE_MINIMUM: return add(min(a, b));
      case TINFORGE_MAXIMUM: return add(max(a, b));
      default: fail<ModelError>("the plugin's shape rule uses an unknown operation, {}", operation);
    }
  }

  std::int64_t value_of(TinforgeSize size) {
    return at(size).is_constant() ? at(size).value() : -1;
  }

  void require_equal(TinforgeSize a, TinforgeSize b, const char* what) {
    builder.require(at(a), Relation::equal, at(b), what == nullptr ? "sizes" : what);
  }

  void add_output(const TinforgeType* type) {
    if (type->rank < 0 || type->rank > kMaxRank) {
      fail<ModelError>("the plugin gives an output {} axes", type->rank);
    }
    TensorType& output = outputs.emplace_back(element_type(type->element));
    for (const TinforgeSize size : std::span(type->sizes, type->rank)) {
      builder.require(0, Relation::at_most, at(size), "the size of a plugin's output");
      output.shape.push_back(at(size));
    }
  }

  void refuse(const char* message) {
    fail<ModelError>("the plugin refuses it: {}", message == nullptr ? "" : message);
  }
};

// No exception may pass through the plugin's frames.
template <auto Method, class Result, class... Args>
Result forward(void* pointer, Args... args) {
  RuleHost& host = *static_cast<RuleHost*>(pointer);
  try {
    return (host.*Method)(args...);
  } catch (...) {
    if (!host.first_error) host.first_error = std::current_exception();
    return Result();
  }
}

}  // namespace

std::vector<TensorType> apply_shape_rule(const TinforgeOp& op, Builder& builder,
                                         const Values& inputs, const PluginAttributes& attributes) {
  RuleHost host{builder};
  std::vector<std::vector<TinforgeSize>> shapes;
  std::vector<TinforgeType> types;
  for (const Value& input : inputs) {
    std::vector<TinforgeSize>& shape = shapes.emplace_back();
    for (const Dim& size : input.shape()) shape.push_back(host.add(size));
    types.push_back({element_code(input.dtype()), input.rank(), shape.data()});
  }
  const TinforgeShapeCall call{.host = &host,
                               .op_data = op.data,
                               .attribute_count = attributes.count(),
                               .input_count = static_cast<std::int32_t>(types.size()),
                               .attributes = attributes.data(),
                               .inputs = types.data(),
                               .constant = forward<&RuleHost::constant>,
                               .combine = forward<&RuleHost::combine>,
                               .value_of = forward<&RuleHost::value_of>,
                               .require_equal = forward<&RuleHost::require_equal>,
                               .add_output = forward<&RuleHost::add_output>,
                               .fail = forward<&RuleHost::refuse>};
  const std::int32_t status = op.shape_rule(&call);
  if (host.first_error) std::rethrow_exception(host.first_error);
  if (status != 0) fail<ModelError>("the plugin refuses it, with status {}", status);
  if (host.outputs.empty()) fail<ModelError>("the plugin's shape rule gives no output");
  return std::move(host.outputs);
}

}  // namespace tinforge
