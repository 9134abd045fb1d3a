#include "backends/cuda/decoding_tactic.hpp"

#include "base/convert.hpp"
#include "ir/coded_product.hpp"

namespace tinforge::cuda {
namespace {

using coded_product::kInputs;
using coded_product::kScales;

class DecodingLauncher final : public Launcher {
 public:
  DecodingLauncher(const DecodingParts& parts, const Sizes& sizes)
      : decode_(parts.decode->prepare(sizes)),
        product_(parts.product->prepare(sizes)),
        weight_bytes_(round_up(static_cast<std::int64_t>(decode_->scratch_bytes()), 256)) {}

  std::size_t scratch_bytes() const override { return weight_bytes_ + product_->scratch_bytes(); }

  void launch(const LaunchArgs& args) override {
    decode_->launch(args);
    inputs_.assign(args.inputs.begin(), args.inputs.end());
    inputs_.erase(inputs_.begin() + kScales, inputs_.begin() + kInputs);
    inputs_[1] = args.scratch;
    LaunchArgs rest = args;
    rest.inputs = inputs_;
    rest.scratch = static_cast<std::byte*>(args.scratch) + weight_bytes_;
    product_->launch(rest);
  }

 private:
  std::unique_ptr<Launcher> decode_;
  std::unique_ptr<Launcher> product_;
  std::size_t weight_bytes_;
  std::vector<const void*> inputs_;
};

class DecodingTactic final : public Tactic {
 public:
  DecodingTactic(const Layer& coded, DecodingParts parts)
      : result_(coded.anchor_type), parts_(std::move(parts)) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input == 2) return converted(buffer, result_.dtype);
    return parts_.few_rows->derive_weight(input, buffer);
  }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    if (result_.shape[0].evaluate(sizes) <= kMostRowsByCodes)
      return parts_.few_rows->prepare(sizes);
    return std::make_unique<DecodingLauncher>(parts_, sizes);
  }

 private:
  TensorType result_;
  DecodingParts parts_;
};

}  // namespace

Layer with_narrow_bias(Layer coded) {
  coded.inputs[2].dtype = coded.anchor_type.dtype;
  return coded;
}

Layer with_decoded_weights(const Layer& coded) {
  Layer layer = with_narrow_bias(coded);
  const Shape& shape = coded.inputs[1].shape;
  layer.inputs[1] = {-1, coded.anchor_type.dtype, shape, {1, shape[0]}, 0};
  layer.inputs.erase(layer.inputs.begin() + kScales, layer.inputs.begin() + kInputs);
  layer.anchor_inputs = kScales;
  if (!layer.program) return layer;
  for (Instruction& step : layer.program->steps) {
    if (step.kind == Instruction::Kind::load) step.input -= kInputs - kScales;
  }
  return layer;
}

std::unique_ptr<Tactic> make_decoding_tactic(const Layer& coded, DecodingParts parts) {
  return std::make_unique<DecodingTactic>(coded, std::move(parts));
}

}  // namespace tinforge::cuda
