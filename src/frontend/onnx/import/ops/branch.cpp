#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

// The tensors in the outputs of a branch, with each list spread out.
Exprs spread(const Items& items) {
  Exprs tensors;
  for (const Item& item : items) {
    if (item.tensor) tensors.push_back(item.tensor);
    if (!item.sequence) continue;
    if (item.sequence->stacked) tensors.push_back(item.sequence->stacked);
    tensors.insert(tensors.end(), item.sequence->elements.begin(), item.sequence->elements.end());
  }
  return tensors;
}

// The reverse: items like these, that hold those tensors.
Items regrouped(Items items, Region& region, const Values& tensors) {
  auto next = tensors.begin();
  for (Item& item : items) {
    if (item.tensor) item.tensor = region.wrap(*next++);
    if (!item.sequence) continue;
    Sequence sequence = *item.sequence;
    if (sequence.stacked) sequence.stacked = region.wrap(*next++);
    for (Expr& element : sequence.elements) element = region.wrap(*next++);
    item = Item(std::move(sequence));
  }
  return items;
}

// What the two branches must agree on.
std::string outline(const Items& items) {
  std::string text;
  for (const Item& item : items) {
    text += !item.sequence ? "" : item.sequence->stacked ? "stack " : "list ";
    for (const Expr& x : spread({item})) text += fmt::format("{} of rank {} ", x.dtype(), x.rank());
    text += "| ";
  }
  return text;
}

Items run_time_branch(Call& n, Expr condition) {
  Region& outer = n.region();
  Region yes(&outer);
  const Items if_true = n.run("then_branch", yes, {});
  // Both branches take the same captures, in the same order.
  Region no(&outer);
  for (const Value& capture : yes.captures()) no.local(outer.wrap(capture));
  const Items if_false = n.run("else_branch", no, {});
  for (const Value& capture : no.captures()) yes.local(outer.wrap(capture));
  if (outline(if_true) != outline(if_false)) {
    fail<UnsupportedError>("its branches differ in type or rank, and its condition is computed");
  }
  const Exprs left = spread(if_true);
  const Exprs right = spread(if_false);
  op::If node;
  for (std::size_t i = 0; i < left.size(); ++i) {
    Shape& shape = node.results.emplace_back(left[i].value().type()).shape;
    for (int axis = 0; axis < left[i].rank(); ++axis) {
      if (shape[axis] != right[i].dim(axis)) shape[axis] = outer.fresh_symbol();
    }
  }
  node.then_branch = yes.close(left);
  node.else_branch = no.close(right);
  Values inputs{condition};
  inputs.insert(inputs.end(), yes.captures().begin(), yes.captures().end());
  return regrouped(if_true, outer, outer.emit_all(node, inputs));
}

Items branch(Call& n) {
  const Expr condition = n[0].scalar().cast(DataType::boolean);
  if (const auto known = known_sizes(condition); known && is_static(*known)) {
    return n.run(known->at(0) == 0 ? "else_branch" : "then_branch", n.region(), {});
  }
  try {
    return run_time_branch(n, condition);
  } catch (const ModelError&) {
    // One branch may make no sense for inputs that never take it.
    n.region().demand_if_possible({condition}, {}, "which branch runs");
    throw;
  }
}

}  // namespace

Operators branch_operators() {
  return {{"If", 1, branch, "else_branch then_branch",
           "Specialises on the condition if the branches differ in rank."}};
}

}  // namespace tinforge::importer
