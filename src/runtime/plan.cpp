#include "runtime/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "runtime/dependencies.hpp"
#include "runtime/memory_plan.hpp"
#include "runtime/schedule.hpp"

namespace tinforge {
namespace {

[[noreturn]] void refuse_sizes(const LayerGraph& graph, std::int64_t a, std::int64_t b,
                               const std::string& message) {
  if (graph.assumes_equal_sizes && (a == 1 || b == 1)) throw AssumptionFailed(message);
  throw InputError(message);
}

}  // namespace

bool Plan::has_host_steps() const {
  return std::ranges::any_of(graph.layers, &Layer::is_host_step);
}

std::optional<int> bind_sizes(const Shape& declared, const Ints& actual, Sizes& sizes) {
  for (std::size_t axis = 0; axis < declared.size(); ++axis) {
    if (const auto name = declared[axis].as_symbol()) sizes.try_emplace(*name, actual[axis]);
  }
  for (int axis = 0; axis < std::ssize(declared); ++axis) {
    if (declared[axis].evaluate(sizes) != actual[axis]) return axis;
  }
  return std::nullopt;
}

void enforce(const Check& check, const LayerGraph& graph, const Sizes& sizes) {
  if (check.holds(sizes)) return;
  if (check.relation != Relation::equal) throw InputError(check.describe(sizes));
  refuse_sizes(graph, check.left.evaluate(sizes), check.right.evaluate(sizes),
               check.describe(sizes));
}

Sizes bind_input_sizes(const Plan& plan, std::span<const Ints> shapes) {
  const std::vector<BufferPort>& ports = plan.graph.inputs;
  if (shapes.size() != ports.size()) {
    fail<InputError>("the model takes {} inputs, not {}", ports.size(), shapes.size());
  }
  Sizes sizes;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Shape& declared = ports[i].type.shape;
    const auto complaint = [&] {
      return fmt::format("input '{}' has shape {}, but the model needs {}", ports[i].name,
                         to_string(shapes[i]), to_string(declared));
    };
    if (declared.size() != shapes[i].size()) throw InputError(complaint());
    element_count(shapes[i]);
    if (const auto axis = bind_sizes(declared, shapes[i], sizes)) {
      const Dim& dim = declared[*axis];
      const std::int64_t wanted = dim.evaluate(sizes);
      refuse_sizes(
          plan.graph, wanted, shapes[i][*axis],
          complaint() + (dim.is_constant() ? "" : fmt::format(" with {} = {}", dim, wanted)));
    }
  }
  bind_device_size(plan.graph, sizes);
  return sizes;
}

std::size_t activation_bytes(const Plan& plan, Sizes sizes) {
  bind_device_size(plan.graph, sizes);
  std::vector<Lifetime> blocks;
  for (const Segment& segment : schedule(plan.graph, {})) {
    if (segment.first_layer > 0 &&
        !bind_to_bounds(plan.graph.layers[segment.first_layer - 1], sizes))
      break;
    if (!std::ranges::all_of(segment.checks, [&](const Check* one) { return one->holds(sizes); }))
      break;
    std::ranges::copy(lifetimes_of(plan, segment, sizes), std::back_inserter(blocks));
    for (const int buffer : segment.kept) {
      blocks.push_back({byte_count(plan.graph.buffers[buffer].type, sizes), 0,
                        static_cast<int>(plan.steps.size())});
    }
  }
  return plan_memory(blocks).bytes;
}

}  // namespace tinforge
