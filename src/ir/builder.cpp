// How a Builder adds nodes and keeps track of sizes. Its typed calls are in builder_calls.cpp.
#include "ir/builder.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "ir/broadcast_size.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostBytesComparedByContent = 4096;

std::string identity_text(const Op& operation, const Values& inputs, const TensorType& type) {
  std::string key = fmt::format("{} {}", to_string(operation), type.dtype);
  for (const Dim& dim : type.shape) key += fmt::format(" {:x}", dim.hash());
  for (const Value& input : inputs) key += fmt::format(" %{}.{}", input.node().id, input.index());
  if (const auto* constant = std::get_if<op::Constant>(&operation)) {
    const Tensor& value = constant->value;
    if (value.bytes() > kMostBytesComparedByContent) return key + fmt::format(" {}", value.data());
    if (value.bytes() > 0) key.append(static_cast<const char*>(value.data()), value.bytes());
  }
  return key;
}

// 120 bits of hash fit inside a string. Longer keys would scatter a large graph over the heap.
std::string identity_key(const Op& operation, const Values& inputs, const TensorType& type) {
  const std::string text = identity_text(operation, inputs, type);
  const std::array halves{hash64(text.data(), text.size(), 1), hash64(text.data(), text.size(), 2)};
  return {reinterpret_cast<const char*>(halves.data()), sizeof halves - 1};
}

void check_limits(const TensorType& type) {
  if (type.shape.size() > kMaxRank) {
    fail<UnsupportedError>("a tensor has {} axes; the limit is {}", type.shape.size(), kMaxRank);
  }
  std::int64_t count = 1;
  for (const Dim& dim : type.shape) {
    if (dim.upper_bound() < 0) fail<ModelError>("{} has a negative size", to_string(type));
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(dim.lower_bound(), 1), &count) ||
        count > kMaxElements) {
      fail<ModelError>("{} is too large: the limit is 2^48 elements", to_string(type));
    }
  }
}

std::vector<TensorType> result_types(const Op& operation, const Values& inputs) {
  std::vector<TensorType> input_types;
  for (const Value& input : inputs) {
    if (!input) fail<ModelError>("{} lacks an input", name_of(operation));
    input_types.push_back(input.type());
  }
  std::vector<TensorType> types = infer_types(operation, input_types);
  std::ranges::for_each(types, check_limits);
  return types;
}

// Such a node is neither folded nor shared, and may have several results.
bool is_opaque_step(const Op& operation) {
  return is_host_step(operation) || is_any<op::External>(operation) || needs_claim(operation);
}

int complexity(const Dim& dim) { return dim.is_constant() ? 0 : dim.as_symbol() ? 1 : 2; }

}  // namespace

Value Builder::input(std::string name, TensorType type) {
  // Aliases are learnt with checks. An input that is added after one keeps its declared sizes.
  const bool uses_aliases = graph_.checks.empty();
  for (Dim& dim : type.shape) {
    while (uses_aliases && dim.as_symbol() && options_.aliases.contains(to_string(dim))) {
      dim = options_.aliases.at(to_string(dim));
    }
    dim.collect_symbols(input_symbols_);
  }
  check_limits(type);
  const Value value = append(op::Input{name, type}, {}, {type}).output();
  graph_.inputs.push_back({std::move(name), value});
  return value;
}

void Builder::output(std::string name, Value value) {
  graph_.outputs.push_back({std::move(name), value});
}

Graph Builder::finish() { return std::move(graph_); }

Value Builder::emit(Op operation, Values inputs) {
  const TensorType type = result_types(operation, inputs).at(0);
  if (is_opaque_step(operation))
    return append(std::move(operation), std::move(inputs), {type}).output();
  if (const auto folded = fold(*this, operation, inputs, type)) {
    if (folded->as<op::Constant>() == nullptr) return *folded;
    // Larger constants are compared by address, so folding twice would give unequal nodes.
    return node_by_key_.try_emplace(identity_key(operation, inputs, type), &folded->node())
        .first->second->output();
  }
  if (const auto rewritten = rewrite(operation, inputs)) {
    if (rewritten->type() != type) {
      fail("internal error: rewriting {} turned {} into {}", to_string(operation), to_string(type),
           to_string(rewritten->type()));
    }
    return *rewritten;
  }
  const Node*& node = node_by_key_[identity_key(operation, inputs, type)];
  if (node == nullptr) node = &append(std::move(operation), std::move(inputs), {type});
  return node->output();
}

Values Builder::emit_all(Op operation, Values inputs) {
  if (!is_opaque_step(operation)) return {emit(std::move(operation), std::move(inputs))};
  std::vector<TensorType> types = result_types(operation, inputs);
  const Node& node = append(std::move(operation), std::move(inputs), std::move(types));
  Values results;
  for (int i = 0; i < std::ssize(node.outputs); ++i) results.push_back(node.output(i));
  return results;
}

const Node& Builder::append(Op operation, Values inputs, std::vector<TensorType> outputs) {
  const bool foldable = outputs.size() == 1 && is_foldable(operation, inputs, outputs[0]);
  return *graph_.nodes.emplace_back(std::make_unique<Node>(static_cast<int>(graph_.nodes.size()),
                                                           std::move(operation), std::move(inputs),
                                                           std::move(outputs), sources_, foldable));
}

void Builder::require(const Dim& left, Relation relation, const Dim& right, std::string_view what) {
  if (relation == Relation::at_most ? provably_at_most(left, right) : left == right) return;
  Check check{left, relation, right, std::string(what)};
  if (left.is_constant() && right.is_constant()) {
    if (!check.holds({})) throw ModelError(check.describe({}));
    return;
  }
  if (relation == Relation::equal) {
    learn_alias(right, left);
    learn_alias(left, right);
  }
  const std::uint64_t hash =
      hash_combine(hash_combine(left.hash(), right.hash()), static_cast<std::uint64_t>(relation));
  if (!check_hashes_.insert(hash).second) return;
  if (!sources_.empty()) check.what = fmt::format("{}: {}", describe_sources(sources_), what);
  graph_.checks.push_back(std::move(check));
}

void Builder::learn_alias(const Dim& from, const Dim& to) {
  const auto is_free_input = [&](const Dim& dim) {
    const auto name = dim.as_symbol();
    return name && input_symbols_.contains(*name) && !options_.aliases.contains(*name);
  };
  if (is_free_input(from) && ((to.is_constant() && to.value() >= 0) || is_free_input(to))) {
    options_.aliases[to_string(from)] = to;
  }
}

Dim Builder::unify(const Dim& a, const Dim& b, std::string_view what) {
  require(a, Relation::equal, b, what);
  return complexity(b) < complexity(a) ? b : a;
}

Value Builder::with_shape(Value x, const Shape& shape, std::string_view what) {
  if (x.shape().size() != shape.size()) {
    fail<ModelError>("{}: shape {} is not {}", what, to_string(x.shape()), to_string(shape));
  }
  for (int axis = 0; axis < x.rank(); ++axis)
    require(x.dim(axis), Relation::equal, shape[axis], what);
  return emit(op::Slice{Shape(shape.size(), 0), Ints(shape.size(), 1), shape}, {x});
}

Dim Builder::broadcast_dims(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (!options_.exact_broadcasts) {
    note_assumption();
    return unify(a, b, "sizes must broadcast");
  }
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  return broadcast_size(a, b);
}

Shape Builder::broadcast_shapes(const Shape& a, const Shape& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  Shape shape(rank);
  for (std::size_t back = 1; back <= rank; ++back) {
    const Dim left = back <= a.size() ? a[a.size() - back] : 1;
    const Dim right = back <= b.size() ? b[b.size() - back] : 1;
    if (left.is_constant() && right.is_constant() && left != right && left != 1 && right != 1) {
      fail<ModelError>("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    shape[rank - back] = broadcast_dims(left, right);
  }
  return shape;
}

Value Builder::fit_to(Value x, const Shape& shape, int axes) {
  constexpr std::string_view kWhat = "sizes must broadcast";
  Shape fitted = x.shape();
  for (int axis = 0; axis < axes; ++axis) {
    if (fitted[axis] == 1 || fitted[axis] == shape[axis]) continue;
    if (options_.exact_broadcasts) {
      require(fitted[axis], Relation::broadcasts_to, shape[axis], kWhat);
    } else {
      note_assumption();
    }
    fitted[axis] = shape[axis];
  }
  if (fitted == x.shape()) return x;
  return options_.exact_broadcasts ? emit(op::Broadcast{fitted}, {x})
                                   : with_shape(x, fitted, kWhat);
}

Dim Builder::fresh_symbol() {
  return Dim::symbol(fmt::format("{}{}", options_.symbol_prefix, symbol_count_++));
}

Shape Builder::read_sizes(Value x) {
  if (const auto known = known_sizes(x)) return *known;
  if (const auto value = constant_value(x)) return to_sizes(*value);
  const std::int64_t count = product(x.shape()).value();
  if (count > kMaxSizeValues) {
    fail<UnsupportedError>("{} run-time values decide shapes; the limit is {}", count,
                           kMaxSizeValues);
  }
  const Value flat = reshape(cast(x, DataType::int64), {count});
  Shape& sizes = sizes_read_by_value_[{flat.node().id, flat.index()}];
  if (std::ssize(sizes) == count) return sizes;
  op::ReadSizes read;
  for (std::int64_t i = 0; i < count; ++i) {
    sizes.push_back(Dim::signed_symbol(read.symbols.emplace_back(to_string(fresh_symbol()))));
  }
  emit_all(read, {flat});
  return sizes;
}

Axes identity_order(int rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Axes moving_order(int rank, int from, int to) {
  Axes order = identity_order(rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Axes inverse_order(const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse.at(order[axis]) = axis;
  return inverse;
}

}  // namespace tinforge
