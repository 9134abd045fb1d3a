#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ir/claims.hpp"
#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The most axes that a tensor may have.
inline constexpr int kMaxRank = 32;

struct BuilderOptions {
  /// Unless set, unlike symbolic sizes that meet in a broadcast are assumed to be equal, which
  /// keeps shapes simple. See AssumptionFailed.
  bool exact_broadcasts = false;
  /// Replacements for input symbols, from `aliases()` of an earlier try at the same graph.
  std::map<std::string, Dim> aliases;
  /// Starts the names of new symbols. Each subgraph needs its own.
  std::string symbol_prefix = "#";
  Claims claims;
};

/// Makes a Graph. It infers types, shares equal nodes, merges views, and folds arithmetic on sizes
/// and small constants, so a call may return an older value. Misuse throws ModelError.
/// Axes are non-negative; pointwise calls and matmul broadcast as NumPy does.
class Builder {
 public:
  explicit Builder(BuilderOptions options = {}) : options_(std::move(options)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  Value input(std::string name, TensorType type);
  void output(std::string name, Value value);
  Graph finish();

  /// The user's nodes that the following calls stand for.
  void set_sources(Sources sources) { sources_ = std::move(sources); }
  const BuilderOptions& options() const { return options_; }

  /// Adds any op, whose inputs must already meet its rules in ops.hpp.
  Value emit(Op operation, Values inputs);
  Values emit_all(Op operation, Values inputs);

  // Sizes.
  /// Throws now if the relation cannot hold, and otherwise has runs check it.
  void require(const Dim& left, Relation relation, const Dim& right, std::string_view what);
  /// Requires equality, and returns the simpler of the two.
  Dim unify(const Dim& a, const Dim& b, std::string_view what);
  /// The same tensor with its sizes written as `shape`, which they are required to equal.
  Value with_shape(Value x, const Shape& shape, std::string_view what);
  Shape broadcast_shapes(const Shape& a, const Shape& b);
  /// A non-negative symbol for a host step to bind.
  Dim fresh_symbol();
  /// The elements of an integer tensor of fixed shape. Those that are not known here are read from
  /// the device at run time, as symbols that may be negative.
  Shape read_sizes(Value x);
  /// Input symbols found to equal a constant or another one.
  const std::map<std::string, Dim>& aliases() const { return options_.aliases; }
  /// Records that a subgraph has assumed sizes to be equal.
  void note_assumption() { graph_.assumes_equal_sizes = true; }

  // Sources.
  Value constant(Tensor value);
  Value constant(op::Constant value) { return emit(std::move(value), {}); }
  Value scalar(DataType type, double value);
  Value integer(DataType type, std::int64_t value);
  /// An int64 scalar, and an int64 vector.
  Value size_value(const Dim& size);
  Value size_values(const Shape& sizes);
  Value iota(const Dim& size);
  /// Positions along `axis`, with size 1 on the other axes.
  Value iota(const Dim& size, int axis, int rank);

  // Arithmetic.
  Value pointwise(Opcode opcode, Values operands);
  Value unary(Opcode opcode, Value x) { return pointwise(opcode, {x}); }
  Value binary(Opcode opcode, Value a, Value b) { return pointwise(opcode, {a, b}); }
  Value binary(Opcode opcode, Value a, double b) { return binary(opcode, a, scalar(a.dtype(), b)); }
  Value add(Value a, auto b) { return binary(Opcode::add, a, b); }
  Value sub(Value a, auto b) { return binary(Opcode::sub, a, b); }
  Value mul(Value a, auto b) { return binary(Opcode::mul, a, b); }
  Value div(Value a, auto b) { return binary(Opcode::div, a, b); }
  Value select(Value condition, Value if_true, Value if_false);
  Value cast(Value x, DataType type);
  Value bitcast(Value x, DataType type);
  /// Keeps the reduced axes, with size 1.
  Value reduce(ReduceKind kind, Value x, Axes axes);
  Value mean(Value x, const Axes& axes);
  /// Operands have two axes or more.
  Value matmul(Value a, Value b);

  // Movement.
  Value reshape(Value x, const Shape& shape);
  /// Puts axes of size 1 in front.
  Value with_rank(Value x, int rank);
  Value transpose(Value x, Axes order);
  Value broadcast_to(Value x, const Shape& shape);
  /// The caller makes sure that the elements are in range.
  Value slice(Value x, int axis, const Dim& start, const Dim& size, std::int64_t step = 1);
  Value concat(Values parts, int axis);
  Value pad(Value x, const Shape& before, const Shape& after, Value fill);
  /// Integers of any type as int64 in [0, extent); negative ones count from the end.
  Value checked_indices(Value indices, const Dim& extent);
  /// The divisor of the user's own division. If it is an integer, zero makes the run fail.
  Value checked_divisor(Value divisor);
  /// `indices` are int64 and in range.
  Value gather(Value x, Value indices, int axis);

 protected:
  /// A pass's chance to replace an op that is about to be added.
  virtual std::optional<Value> rewrite(const Op& /*operation*/, const Values& /*inputs*/) {
    return std::nullopt;
  }
  Graph& graph() { return graph_; }
  Sources& sources() { return sources_; }

 private:
  const Node& append(Op operation, Values inputs, std::vector<TensorType> outputs);
  Dim broadcast_dims(const Dim& a, const Dim& b);
  /// Makes each size on the first `axes` axes the one in `shape`, or a literal 1.
  Value fit_to(Value x, const Shape& shape, int axes);
  void learn_alias(const Dim& from, const Dim& to);

  BuilderOptions options_;
  Graph graph_;
  Sources sources_;
  std::unordered_map<std::string, const Node*> node_by_key_;
  std::map<std::pair<int, int>, Shape> sizes_read_by_value_;
  SymbolSet input_symbols_;
  std::set<std::uint64_t> check_hashes_;
  int symbol_count_ = 0;
};

Axes identity_order(int rank);
Axes inverse_order(const Axes& order);
/// The order that moves one axis, and keeps the others in theirs.
Axes moving_order(int rank, int from, int to);

}  // namespace tinforge

#pragma GCC visibility pop
