#include "tools/sharding/shapes.hpp"

#include <algorithm>

namespace tinforge {
namespace {

class ShapeNode {
 public:
  ShapeNode(const edit::Node& node, const TensorFacts& facts, Parts& parts, ShardWriter& writer)
      : node_(node),
        facts_(facts),
        parts_(parts),
        writer_(writer),
        part_(*parts.find(node.inputs[0])),
        from_(facts.shape(node.inputs[0])),
        to_(facts.shape(node.outputs[0])) {}

  bool add() {
    if (node_.is("Shape")) return read_shape();
    if (node_.is("Expand")) return expand();
    // Without axes, it would also drop a part of length 1.
    if (node_.is("Squeeze") && facts_.integers(node_, "axes", 1).value_or(Ints()).empty()) {
      return false;
    }
    const bool regroups =
        node_.is("Reshape") || node_.is("Flatten") || node_.is("Squeeze") || node_.is("Unsqueeze");
    const std::optional<Part> result = regroups ? regrouped() : std::nullopt;
    if (!result) return false;
    if (!node_.is("Reshape")) return emit(*result, {});
    const std::optional<edit::Names> target = reshape_target(result->axis);
    return target && emit(*result, *target);
  }

 private:
  bool emit(const Part& result, const edit::Names& target) {
    edit::Node rewritten = node_;
    rewritten.inputs[0] = part_.name;
    if (rewritten.inputs.size() > 1) {
      rewritten.inputs[1] = target.empty() ? parts_.whole(node_.inputs[1]) : writer_.join(target);
    }
    parts_.add_split(node_, std::move(rewritten), result);
    return true;
  }

  std::string whole_size(int axis) {
    if (axis != part_.axis) return writer_.size(part_.name, axis);
    if (from_[axis] == part_.length) return writer_.size(part_.measured, part_.measured_axis);
    return writer_.times_ranks(writer_.size(part_.name, axis));
  }

  bool read_shape() {
    const std::int64_t rank = std::ssize(from_);
    const auto bound = [&](std::string_view name, std::int64_t otherwise) {
      const std::int64_t given = node_.integer(name, otherwise);
      return static_cast<int>(std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank));
    };
    edit::Names sizes;
    for (int axis = bound("start", 0); axis < bound("end", rank); ++axis) {
      sizes.push_back(whole_size(axis));
    }
    if (!sizes.empty()) writer_.join(sizes, node_.outputs[0]);
    return !sizes.empty();
  }

  bool expand() {
    const int added = static_cast<int>(to_.size() - from_.size());
    Part result = part_;
    result.axis += added;
    const Dim count = product(facts_.shape(node_.inputs.at(1)));
    if (to_[result.axis] != from_[part_.axis] || !count.is_constant()) return false;
    const std::string given = parts_.whole(node_.inputs[1]);
    edit::Names target;
    for (int i = 0; i < count.value(); ++i) {
      const bool is_split = i + std::ssize(to_) - count.value() == result.axis;
      target.push_back(is_split ? writer_.number(1) : writer_.element(given, i));
    }
    return emit(result, target);
  }

  // The result's axis that holds the whole sequence, if there is one.
  std::optional<Part> regrouped() const {
    const Dim before = product({from_.begin(), from_.begin() + part_.axis}) * part_.outer;
    Part result = part_;
    for (result.axis = 0; result.axis < std::ssize(to_); ++result.axis) {
      const auto outer = exact_div(before, product({to_.begin(), to_.begin() + result.axis}));
      if (!outer || !exact_div(to_[result.axis], *outer * part_.length)) continue;
      result.outer = *outer;
      return result;
    }
    return std::nullopt;
  }

  // The size of an axis of the result that the model leaves to be inferred.
  std::optional<std::string> inferred_size(int axis) {
    if (to_[axis].is_constant()) return writer_.number(to_[axis].value());
    for (int source = 0; source < std::ssize(from_); ++source) {
      if (source != part_.axis && from_[source] == to_[axis]) return whole_size(source);
    }
    return std::nullopt;
  }

  std::optional<edit::Names> reshape_target(int split_axis) {
    const std::optional<Shape> given = facts_.elements(node_.inputs.at(1));
    if (!given) return std::nullopt;
    const bool keeps_size = to_[split_axis] == from_[part_.axis];
    edit::Names target;
    for (int axis = 0; axis < std::ssize(to_); ++axis) {
      const Dim& size = given->at(axis);
      std::optional<std::string> entry;
      if (axis == split_axis) {
        entry = keeps_size ? writer_.size(part_.name, part_.axis) : writer_.number(-1);
      } else if (size == -1) {
        entry = keeps_size ? writer_.number(-1) : inferred_size(axis);
      } else if (size == 0 && node_.integer("allowzero", 0) == 0) {
        entry = whole_size(axis);
      } else if (size == to_[axis]) {
        entry = writer_.element(parts_.whole(node_.inputs[1]), axis);
      }
      if (!entry) return std::nullopt;
      target.push_back(*entry);
    }
    return target;
  }

  const edit::Node& node_;
  const TensorFacts& facts_;
  Parts& parts_;
  ShardWriter& writer_;
  Part part_;
  const Shape& from_;
  const Shape& to_;
};

}  // namespace

bool add_shape_node(const edit::Node& node, const TensorFacts& facts, Parts& parts,
                    ShardWriter& writer) {
  return !node.inputs.empty() && parts.find(node.inputs[0]) != nullptr &&
         node.outputs.size() == 1 && facts.has(node.outputs[0]) &&
         ShapeNode(node, facts, parts, writer).add();
}

}  // namespace tinforge
