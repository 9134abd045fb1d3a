#include "support/cases.hpp"

#include <fmt/format.h>

#include <cmath>

#include "passes/pipeline.hpp"

namespace tinforge::test {

std::vector<Tensor> Sample::inputs(const Sizes& sizes, unsigned seed) const {
  std::mt19937 random(seed);
  std::vector<Tensor> tensors;
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    const Value input = graph.inputs[i].value;
    tensors.push_back(
        random_tensor(input.dtype(), evaluate(input.shape(), sizes), ranges[i], random));
  }
  return tensors;
}

Value CaseBuilder::in(DataType type, const Shape& shape, std::optional<Range> range) {
  ranges_.push_back(range.value_or(usual_range(type)));
  return input(fmt::format("in{}", ranges_.size() - 1), {type, shape});
}

Value CaseBuilder::weights(DataType type, const Ints& shape, std::int64_t fan_in) {
  const double bound = std::sqrt(3.0 / static_cast<double>(std::max<std::int64_t>(fan_in, 1)));
  const Range range = is_float(type) ? Range{-bound, bound} : usual_range(type);
  return constant(random_tensor(type, shape, range, random_));
}

void CaseBuilder::out(Value value) { output(fmt::format("out{}", outputs_++), value); }

Sample CaseBuilder::done() { return {finish(), ranges_}; }

Window WindowSpec::over(Value x) const {
  Window window{kernel, strides, dilations};
  window.strides.resize(kernel.size(), 1);
  window.dilations.resize(kernel.size(), 1);
  for (int axis = 0; axis < std::ssize(kernel); ++axis) {
    const std::int64_t reach = (kernel[axis] - 1) * window.dilations[axis];
    const std::int64_t before = pads.empty() ? reach / 2 : pads[axis];
    const std::int64_t both = pads.empty() ? reach : 2 * before;
    window.pads_before.emplace_back(before);
    window.output.push_back(ceil_div(x.dim(axis + 1) + (both - reach), Dim(window.strides[axis])));
  }
  return window;
}

Sample Case::sample() const {
  CaseBuilder builder(precision.type, 1);
  build(builder);
  return builder.done();
}

LayerGraph Case::layers(const Capabilities& capabilities) const {
  return to_layers(
      sample().graph,
      {capabilities, {precision.storage_type, precision.quantized_type}, {}, false, sizes[0]});
}

Precisions single() { return {{DataType::float32}}; }

Precisions single_and_half() { return {{DataType::float32}, {DataType::float16}}; }

Precisions all_floats() {
  using enum DataType;
  return {{float32}, {float16}, {bfloat16}, {float32, float16}, {float32, bfloat16}};
}

Precisions integers() { return {{DataType::int32}, {DataType::int64}, {DataType::uint8}}; }

void CaseList::add(const std::string& name, const Precisions& precisions,
                   const std::function<void(CaseBuilder&)>& build,
                   const std::vector<Sizes>& sizes) {
  for (const Precision& precision : precisions) {
    std::string full = fmt::format("{}_{}", name, precision.type);
    if (precision.storage_type) full += fmt::format("_in_{}", *precision.storage_type);
    if (precision.quantized_type) full += "_roughly";
    cases_.push_back({full, precision, build, sizes});
  }
}

const std::vector<Case>& all_cases() {
  static const CaseList list = [] {
    CaseList made;
    add_matmul_cases(made);
    add_window_cases(made);
    add_quantized_cases(made);
    add_attention_cases(made);
    add_mask_cases(made);
    add_program_cases(made);
    add_indexing_cases(made);
    add_fusion_cases(made);
    add_epilogue_cases(made);
    return made;
  }();
  return list.cases();
}

}  // namespace tinforge::test
