// Dispatch for weight-only quantisation, by the number of rows at run time: a GEMV on the quantised
// weights for few, and for more, dequantisation into scratch memory and then a float GEMM.

#include "backends/cuda/weight_only_tactic.hpp"

#include "base/convert.hpp"

namespace tinforge::cuda {
namespace {

using operand::kScales;

constexpr int kInputs = operand::kZeros + 1;

class DequantizingLauncher final : public Launcher {
 public:
  DequantizingLauncher(const WeightOnlyParts& parts, const Sizes& sizes)
      : dequantize_(parts.dequantize->prepare(sizes)),
        gemm_(parts.gemm->prepare(sizes)),
        weight_bytes_(round_up(static_cast<std::int64_t>(dequantize_->scratch_bytes()), 256)) {}

  std::size_t scratch_bytes() const override { return weight_bytes_ + gemm_->scratch_bytes(); }

  void launch(const LaunchArgs& args) override {
    dequantize_->launch(args);
    inputs_.assign(args.inputs.begin(), args.inputs.end());
    inputs_.erase(inputs_.begin() + kScales, inputs_.begin() + kInputs);
    inputs_[1] = args.scratch;
    LaunchArgs rest = args;
    rest.inputs = inputs_;
    rest.scratch = static_cast<std::byte*>(args.scratch) + weight_bytes_;
    gemm_->launch(rest);
  }

 private:
  std::unique_ptr<Launcher> dequantize_;
  std::unique_ptr<Launcher> gemm_;
  std::size_t weight_bytes_;
  std::vector<const void*> inputs_;
};

class WeightOnlyTactic final : public Tactic {
 public:
  WeightOnlyTactic(const Layer& weight_only, WeightOnlyParts parts)
      : result_(weight_only.anchor_type), parts_(std::move(parts)) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input == operand::kBias) return converted(buffer, result_.dtype);
    return parts_.few_rows->derive_weight(input, buffer);
  }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    if (result_.shape[0].evaluate(sizes) <= kMostWeightOnlyRows)
      return parts_.few_rows->prepare(sizes);
    return std::make_unique<DequantizingLauncher>(parts_, sizes);
  }

 private:
  TensorType result_;
  WeightOnlyParts parts_;
};

}  // namespace

Layer with_half_bias(Layer weight_only) {
  weight_only.inputs[operand::kBias].dtype = weight_only.anchor_type.dtype;
  return weight_only;
}

Layer with_dequantized_weights(const Layer& weight_only) {
  Layer layer = with_half_bias(weight_only);
  const Shape& shape = weight_only.inputs[1].shape;
  layer.inputs[1] = {-1, weight_only.anchor_type.dtype, shape, {1, shape[0]}, 0};
  layer.inputs.erase(layer.inputs.begin() + kScales, layer.inputs.begin() + kInputs);
  layer.anchor = op::MatMul{};
  layer.anchor_inputs = kScales;
  if (!layer.program) return layer;
  for (Instruction& step : layer.program->steps) {
    if (step.kind == Instruction::Kind::load) step.input -= kInputs - kScales;
  }
  return layer;
}

std::unique_ptr<Tactic> make_weight_only_tactic(const Layer& weight_only, WeightOnlyParts parts) {
  return std::make_unique<WeightOnlyTactic>(weight_only, std::move(parts));
}

}  // namespace tinforge::cuda
