// Mask fusion, as in FlexAttention: the nodes that have an element for each score become a program
// inside the attention kernel, and only what they read for each query or key is stored. The steps
// and their order stay, so it assumes nothing of values.

#include "passes/fusion/mask_program.hpp"

#include <algorithm>
#include <set>

namespace tinforge {
namespace {

constexpr std::size_t kMostNodes = 64;
// Every head computes again what all of them share, so that is stored if it takes more.
constexpr std::size_t kMostSharedNodes = 16;

class MaskFinder {
 public:
  MaskFinder(const Node& attention, const std::function<bool(const Node&)>& may_inline)
      : may_inline_(may_inline),
        scores_(attention.inputs[operand::kMask].dim(2) * attention.inputs[operand::kMask].dim(3)),
        heads_(attention.inputs[0].dim(2)) {}

  void refuse(const Node& node) { refused_.insert(&node); }

  std::set<const Node*> nodes_of(const Node& root, bool spares_costly) const {
    std::set<const Node*> found;
    for (std::vector<const Node*> waiting{&root}; !waiting.empty() && found.size() <= kMostNodes;) {
      const Node& node = *waiting.back();
      waiting.pop_back();
      if (found.contains(&node) || !can_inline(node) || (spares_costly && is_costly(node)))
        continue;
      found.insert(&node);
      for (const Value& input : node.inputs) waiting.push_back(&input.node());
    }
    return found;
  }

 private:
  static bool is_index(const Node& node) {
    return is_view(node.op) || is_any<op::Iota, op::SizeValues>(node.op);
  }

  bool can_inline(const Node& node) const {
    if (refused_.contains(&node) || !may_inline_(node)) return false;
    return is_index(node) || exact_div(product(node.outputs[0].shape), scores_).has_value();
  }

  bool is_costly(const Node& node) const {
    if (is_index(node) || exact_div(product(node.outputs[0].shape), heads_ * scores_)) return false;
    const std::set<const Node*> parts = nodes_of(node, false);
    const auto is_slow = [](const Node* part) {
      const auto* pointwise = std::get_if<op::Pointwise>(&part->op);
      return pointwise != nullptr && is_expensive(pointwise->opcode);
    };
    const auto computes = [](const Node* part) { return !is_index(*part); };
    return std::ranges::count_if(parts, computes) > kMostSharedNodes ||
           std::ranges::any_of(parts, is_slow);
  }

  const std::function<bool(const Node&)>& may_inline_;
  Dim scores_;
  Dim heads_;
  std::set<const Node*> refused_;
};

}  // namespace

std::optional<WrittenMask> write_mask(const Node& attention,
                                      const std::function<bool(const Node&)>& may_inline) {
  const Value mask = attention.inputs[operand::kMask];
  // Unrelated strides keep the loops of unlike axes apart, and show which axis each walks.
  const Shape strides{Dim::symbol("#batch stride"), Dim::symbol("#head stride"),
                      Dim::symbol("#query stride"), Dim::symbol("#key stride")};
  const std::function<bool(const Node&)> is_no_reduction = [&](const Node& node) {
    return may_inline(node) && !is_any<op::Reduce>(node.op);
  };
  for (MaskFinder finder(attention, is_no_reduction);;) {
    const std::set<const Node*> nodes = finder.nodes_of(mask.node(), true);
    const auto only_moves = [](const Node* node) { return is_view(node->op); };
    if (nodes.size() > kMostNodes || std::ranges::all_of(nodes, only_moves)) return std::nullopt;
    auto written =
        write_program(mask, {0, strides}, [&](const Node& node) { return nodes.contains(&node); });
    if (const auto* refused = std::get_if<const Node*>(&written)) {
      finder.refuse(**refused);
      continue;
    }
    auto& [program, inputs, computed] = std::get<WrittenProgram>(written);
    Axes axis_of_loop;
    for (const Dim& stride : program.store.strides) {
      const auto divides = [&](const Dim& own) { return exact_div(stride, own).has_value(); };
      axis_of_loop.push_back(
          static_cast<int>(std::ranges::find_if(strides, divides) - strides.begin()));
    }
    program.store = {0, dense_strides(program.extents)};
    return WrittenMask{
        {std::move(program), mask.type(), axis_of_loop}, std::move(inputs), std::move(computed)};
  }
}

}  // namespace tinforge
