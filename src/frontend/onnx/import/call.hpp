#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "frontend/region.hpp"

namespace tinforge::edit {
struct Attribute;
struct Declaration;
struct Node;
}  // namespace tinforge::edit

namespace tinforge::importer {

class Scope;

inline constexpr std::int64_t kLongestList = 4096;

/// Either a list that is known when compiling, or tensors of one shape stacked along a first axis.
struct Sequence {
  Exprs elements;
  Expr stacked;

  Dim length() const { return stacked ? stacked.dim(0) : std::ssize(elements); }
  /// As a list. For a stack that may throw as Region::demand does.
  Exprs listed() const;
  /// As a stack, if it is one, or a list of tensors of one type and shape. Otherwise empty.
  Expr uniform() const;
};

/// What a name in a graph stands for: a tensor, a sequence, or nothing (an absent optional).
struct Item {
  Item() = default;
  Item(Expr value) : tensor(value) {}  // NOLINT(google-explicit-constructor)
  explicit Item(Sequence value);
  /// The result of a node that could not be imported.
  static Item blocked();

  bool exists() const { return tensor || sequence; }
  /// The same, with its tensors in that region.
  Item within(Region& region) const;

  Expr tensor;
  std::shared_ptr<const Sequence> sequence;
  bool is_blocked = false;
};

using Items = std::vector<Item>;

/// Throws unless a subgraph's outputs are `count` tensors.
Exprs tensors_of(const Items& outputs, std::size_t count);

/// One node, as an operator's function sees it. Whatever is missing or of the wrong kind throws.
class Call {
 public:
  Call(Scope& scope, const edit::Node& node, Items inputs)
      : scope_(scope), node_(node), inputs_(std::move(inputs)) {}

  /// Another node in the same place.
  Call instead(const edit::Node& node, Items inputs) const {
    return {scope_, node, std::move(inputs)};
  }

  Region& region() const;
  /// The version of the standard operators that is in force.
  std::int64_t opset() const;
  /// See ImportOptions. Other operators that assume the usual sizes follow it too.
  bool exact_reshapes() const;
  /// The trip number of each loop around the node, as int64 scalars, outermost first.
  const Exprs& trips() const;

  // Inputs and outputs.
  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has(int input) const { return input < input_count() && inputs_[input].exists(); }
  Expr operator[](int input) const;
  /// An empty Expr if the input is absent.
  Expr optional(int input) const { return has(input) ? (*this)[input] : Expr(); }
  Exprs tensors(int first = 0) const;
  const Sequence& sequence(int input) const;
  Items& items() { return inputs_; }
  int output_count() const;
  bool wants(int output) const;

  // Attributes. Those with no fallback are required.
  bool has(std::string_view name) const { return find(name) != nullptr; }
  std::int64_t integer(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::int64_t fallback) const;
  /// An integer from 1 to 2^30.
  std::int64_t positive(std::string_view name, std::int64_t fallback = 0) const;
  bool flag(std::string_view name, bool fallback = false) const;
  /// The attribute "axis", counted from the front.
  int axis(std::int64_t fallback, int rank) const;
  double real(std::string_view name, double fallback) const;
  DataType type(std::string_view name) const;
  DataType type(std::string_view name, DataType fallback) const;
  /// For an attribute that names the type to compute in. Narrower ones are served by float32.
  bool asks_for_float64(std::string_view name) const {
    return type(name, DataType::float32) == DataType::float64;
  }
  std::string_view text(std::string_view name) const;
  /// One of `options`, and the first if the attribute is absent.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> options) const;
  // Lists are empty if they are absent.
  Ints integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  /// A list that is an attribute in older opsets and an input in newer ones.
  Ints fixed_list(std::string_view name, int input) const;
  Shape size_list(std::string_view name, int input) const;

  /// Imports the graph in an attribute into `region`, and returns its outputs. A node that runs
  /// the graph many times gives the `trips` that tell those runs apart.
  Items run(std::string_view name, Region& region, const Items& inputs,
            const Exprs& trips = {}) const;

  /// Those of the graph in an attribute.
  const std::vector<edit::Declaration>& inputs_of(std::string_view name) const;

  /// Null if it is absent. Follows references to the attributes of enclosing function calls.
  const edit::Attribute* find(std::string_view name) const;

 private:
  Scope& scope_;
  const edit::Node& node_;
  Items inputs_;
};

}  // namespace tinforge::importer
