#include "tools/sharding/writer.hpp"

#include <fmt/format.h>

#include <numeric>

#include "base/convert.hpp"
#include "collectives/collective.hpp"
#include "frontend/onnx/edit/constants.hpp"

namespace tinforge {
namespace {

edit::Attribute integer(std::string name, std::int64_t value) {
  return {.name = std::move(name), .integers = {value}};
}
edit::Attribute integers(std::string name, Ints values) {
  return {.name = std::move(name), .is_list = true, .integers = std::move(values)};
}
edit::Attribute text(std::string name, std::string value) {
  return {.name = std::move(name), .strings = {std::move(value)}};
}

}  // namespace

ShardWriter::ShardWriter(const edit::Graph& original, const ShardHints& hints)
    : hints_(hints), names_(original) {}

std::string ShardWriter::fresh(const std::string& stem) {
  while (true) {
    const int uses = uses_of_stem_[stem]++;
    std::string name = uses == 0 ? stem + "_md" : fmt::format("{}_{}_md", stem, uses);
    if (names_.fresh(name) == name) return name;
  }
}

std::string ShardWriter::emit(const std::string& op, edit::Names inputs,
                              std::vector<edit::Attribute> attributes, std::string result) {
  if (result.empty()) result = fresh(op);
  add({.name = op == kCollectiveOp ? "" : fresh(op + "_node"),
       .op = op,
       .inputs = std::move(inputs),
       .outputs = {result},
       .attributes = std::move(attributes)});
  return result;
}

std::string ShardWriter::shared(const std::string& op, const edit::Names& inputs) {
  std::string& result = shared_[{op, inputs}];
  if (result.empty()) result = emit(op, inputs);
  return result;
}

// Collectives work along the first axis.
std::string ShardWriter::collective(const std::string& operation, const std::string& reduction,
                                    const std::string& tensor, int axis, int rank,
                                    const std::string& result) {
  const std::string op(kCollectiveOp);
  const std::vector<edit::Attribute> attributes{
      text("collective_operation", operation), text("reduce_op", reduction),
      integer("root", hints_.root), integer("group_size", hints_.group_size),
      integers("groups", {hints_.groups.begin(), hints_.groups.end()})};
  if (axis == 0) return emit(op, {tensor}, attributes, result);
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order.at(axis));
  const std::string swapped = emit("Transpose", {tensor}, {integers("perm", order)});
  return emit("Transpose", {emit(op, {swapped}, attributes)}, {integers("perm", order)}, result);
}

std::string ShardWriter::scatter(const std::string& tensor, int axis, int rank,
                                 const std::string& reduction) {
  return collective("reduce_scatter", reduction, tensor, axis, rank, fresh(tensor));
}

void ShardWriter::gather(const std::string& part, int axis, int rank, const std::string& result) {
  collective("all_gather", "none", part, axis, rank, result);
}

std::string ShardWriter::number(std::int64_t value) {
  std::string& name = numbers_[value];
  if (name.empty()) {
    name = fresh("number");
    constants_.push_back(edit::make_constant(name, integer_tensor(DataType::int64, {1}, {value})));
  }
  return name;
}

std::string ShardWriter::element(const std::string& vector, int index) {
  return shared("Gather", {vector, number(index)});
}

std::string ShardWriter::size(const std::string& tensor, int axis) {
  return element(shared("Shape", {tensor}), axis);
}

// The number of ranks is the length of a gathered number. Only its shape is used, so it never runs.
std::string ShardWriter::times_ranks(const std::string& size) {
  if (ranks_.empty()) gather(number(1), 0, 1, ranks_ = fresh("ranks"));
  return shared("Mul", {size, shared("Shape", {ranks_})});
}

std::string ShardWriter::join(const edit::Names& sizes, std::string result) {
  return emit("Concat", sizes, {integer("axis", 0)}, std::move(result));
}

void ShardWriter::finish(edit::Graph& graph) {
  graph.nodes = std::move(nodes_);
  graph.initializers.insert(graph.initializers.end(), constants_.begin(), constants_.end());
  edit::remove_unused(graph);
  int count = 0;
  for (edit::Node& node : graph.nodes) {
    if (node.is(kCollectiveOp)) node.name = names_.fresh(fmt::format("{}_{}", node.op, count++));
  }
}

}  // namespace tinforge
