#include "ir/recipe.hpp"

#include <map>

#include "base/bytes.hpp"
#include "base/mapped_file.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge {
namespace {

// Smaller results are cheaper to hold than to describe and compute again.
constexpr std::size_t kMostBytesWithoutRecipe = 16 << 10;

Recipe::Step leaf_of(const op::Constant& constant) {
  return {constant, {constant.value.type(), to_shape(constant.value.shape())}};
}

Tensor viewed_as(const Tensor& tensor, DataType type, Ints shape) {
  const auto owner = std::make_shared<Tensor>(tensor);
  return {type, std::move(shape), owner->data(), owner};
}

Tensor run_step(const Recipe::Step& step, std::span<const Tensor> inputs,
                std::span<const Tensor> weights) {
  const DataType type = step.type.dtype;
  Ints shape = evaluate(step.type.shape);
  if (step.reference) {
    const auto [weight, bits] = *step.reference;
    return bits < 8 ? unpacked(weights[weight], type, std::move(shape), bits)
                    : typed_view(weights[weight], type, std::move(shape));
  }
  if (const auto* constant = std::get_if<op::Constant>(&step.op)) return constant->value;
  const auto* pointwise = std::get_if<op::Pointwise>(&step.op);
  const bool keeps_bytes =
      pointwise == nullptr ? is_any<op::Reshape>(step.op)
                           : pointwise->opcode == Opcode::bitcast ||
                                 (pointwise->opcode == Opcode::cast && inputs[0].type() == type);
  if (keeps_bytes) return viewed_as(inputs[0], type, std::move(shape));
  Tensor result = uninitialised_tensor(type, std::move(shape));
  run_reference(step.op, inputs, result, {});
  for (const Tensor& input : inputs) release_mapped_pages(input.data(), input.bytes());
  return result;
}

// The nodes that a value depends on, down to the constants.
Recipe steps_behind(Value value) {
  std::map<int, const Node*> needed;
  for (std::vector<const Node*> stack{&value.node()}; !stack.empty();) {
    const Node* node = stack.back();
    stack.pop_back();
    if (!needed.try_emplace(node->id, node).second) continue;
    for (const Value& input : node->inputs) stack.push_back(&input.node());
  }
  Recipe recipe;
  std::map<int, int> step_of_node;
  for (const auto& [id, node] : needed) {
    step_of_node[id] = static_cast<int>(recipe.steps.size());
    Recipe::Step& step = recipe.steps.emplace_back(node->op, node->outputs[0]);
    for (const Value& input : node->inputs) step.inputs.push_back(step_of_node.at(input.node().id));
  }
  return recipe;
}

// With the steps of each constant that has a recipe in its place.
Recipe expanded(const Recipe& recipe) {
  Recipe whole;
  std::vector<int> places;
  for (Recipe::Step step : recipe.steps) {
    const auto* constant = std::get_if<op::Constant>(&step.op);
    if (constant != nullptr && constant->recipe) {
      const int first = static_cast<int>(whole.steps.size());
      for (const Recipe::Step& inner : constant->recipe->steps) {
        for (int& input : whole.steps.emplace_back(inner).inputs) input += first;
      }
    } else {
      for (int& input : step.inputs) input = places[input];
      whole.steps.push_back(std::move(step));
    }
    places.push_back(static_cast<int>(whole.steps.size()) - 1);
  }
  return whole;
}

op::Constant result_of(const Recipe& recipe) {
  op::Constant result{evaluate(recipe)};
  if (result.value.bytes() > kMostBytesWithoutRecipe)
    result.recipe = std::make_shared<Recipe>(expanded(recipe));
  return result;
}

}  // namespace

Tensor evaluate(const Recipe& recipe, std::span<const Tensor> weights) {
  std::vector<int> uses(recipe.steps.size());
  for (const Recipe::Step& step : recipe.steps) {
    for (const int input : step.inputs) ++uses[input];
  }
  std::vector<Tensor> values;
  for (const Recipe::Step& step : recipe.steps) {
    std::vector<Tensor> inputs;
    inputs.reserve(step.inputs.size());
    for (const int input : step.inputs)
      inputs.push_back(--uses[input] == 0 ? std::move(values[input]) : values[input]);
    values.push_back(run_step(step, inputs, weights));
  }
  return values.back();
}

Tensor evaluate_constants(Value value) { return evaluate(steps_behind(value)); }

op::Constant fold_constants(Value value) {
  const auto* constant = value.as<op::Constant>();
  return constant != nullptr ? *constant : result_of(steps_behind(value));
}

op::Constant derive(const Op& operation, const std::vector<op::Constant>& inputs) {
  Recipe recipe;
  Recipe::Step last{operation};
  std::vector<TensorType> types;
  for (const op::Constant& input : inputs) {
    last.inputs.push_back(static_cast<int>(types.size()));
    types.push_back(recipe.steps.emplace_back(leaf_of(input)).type);
  }
  last.type = infer_types(operation, types).at(0);
  recipe.steps.push_back(std::move(last));
  return result_of(recipe);
}

Recipe recipe_of(const op::Constant& constant) {
  return constant.recipe ? *constant.recipe : Recipe{{leaf_of(constant)}};
}

}  // namespace tinforge
