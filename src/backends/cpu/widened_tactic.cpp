// Emulation of 16-bit floats: converts the operands to float32 (weights once, at load), runs a
// float32 tactic, and rounds the result in the epilogue.

#include <algorithm>

#include "backends/cpu/tactics.hpp"
#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

// A layer that copies `source` into a dense tensor of `type`.
Layer conversion(const Operand& source, DataType type) {
  const Instruction load{.kind = Instruction::Kind::load,
                         .type = compute_type(source.dtype),
                         .affine = {0, source.strides},
                         .input = 0};
  Program program{
      .extents = source.shape, .steps = {load}, .store = {0, dense_strides(source.shape)}};
  merge_axes(program, 0);
  return {
      .program = program, .inputs = {source}, .outputs = {dense_operand(-1, {type, source.shape})}};
}

// Runs parts in turn. Each but the last leaves its result in scratch memory, in place of an input.
class WidenedLauncher final : public Launcher {
 public:
  void add_conversion(int input, std::unique_ptr<Launcher> launcher, std::int64_t elements) {
    parts_bytes_ = std::max(parts_bytes_, launcher->scratch_bytes());
    conversions_.push_back({input, results_.add<float>(elements), std::move(launcher)});
  }

  void set_anchor(std::unique_ptr<Launcher> launcher) {
    parts_bytes_ = std::max(parts_bytes_, launcher->scratch_bytes());
    anchor_ = std::move(launcher);
  }

  std::size_t scratch_bytes() const override { return results_.bytes() + parts_bytes_; }

  void launch(const LaunchArgs& args) override {
    inputs_.assign(args.inputs.begin(), args.inputs.end());
    LaunchArgs part = args;
    part.scratch = part_of<std::byte>(args.scratch, results_.bytes());
    for (const Conversion& conversion : conversions_) {
      part.inputs = args.inputs.subspan(conversion.input, 1);
      part.output = part_of<std::byte>(args.scratch, conversion.offset);
      conversion.launcher->launch(part);
      inputs_[conversion.input] = part.output;
    }
    part.inputs = inputs_;
    part.output = args.output;
    anchor_->launch(part);
  }

 private:
  struct Conversion {
    int input;
    std::int64_t offset;
    std::unique_ptr<Launcher> launcher;
  };

  std::vector<Conversion> conversions_;
  std::unique_ptr<Launcher> anchor_;
  WorkspaceLayout results_;
  std::size_t parts_bytes_ = 0;
  std::vector<const void*> inputs_;
};

// Widens the inputs of `wide`: weights once, and the others at each launch.
class WideningTactic final : public Tactic {
 public:
  WideningTactic(const Layer& layer, std::unique_ptr<Tactic> wide, Team team)
      : inputs_(layer.inputs), wide_(std::move(wide)) {
    for (int i = 0; i < layer.anchor_inputs; ++i) {
      if (!is_half(inputs_[i].dtype) || is_fixed_weight(inputs_[i])) continue;
      conversions_[i] = make_program_tactic(conversion(inputs_[i], DataType::float32), team);
    }
  }

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (!is_half(inputs_[input].dtype)) return wide_->derive_weight(input, buffer);
    if (conversions_.contains(input)) return std::nullopt;
    const Tensor wide = converted(dense_weight(inputs_[input], buffer), DataType::float32);
    return wide_->derive_weight(input, wide).value_or(wide);
  }

  std::string packing() const override { return "widened " + wide_->packing(); }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    auto launcher = std::make_unique<WidenedLauncher>();
    for (const auto& [input, tactic] : conversions_) {
      const std::int64_t elements = product(inputs_[input].shape).evaluate(sizes);
      if (elements > 0) launcher->add_conversion(input, tactic->prepare(sizes), elements);
    }
    launcher->set_anchor(wide_->prepare(sizes));
    return launcher;
  }

 private:
  std::vector<Operand> inputs_;
  std::unique_ptr<Tactic> wide_;
  std::map<int, std::unique_ptr<Tactic>> conversions_;
};

}  // namespace

Layer widened_anchor(const Layer& layer) {
  Layer wide = layer.program ? split_epilogue(layer).first : layer;
  for (Operand& input : wide.inputs) {
    if (!is_half(input.dtype)) continue;
    const bool is_constant = is_fixed_weight(input);
    input = dense_operand(input.buffer, {DataType::float32, input.shape});
    input.is_constant = is_constant;
  }
  wide.anchor_type.dtype = compute_type(wide.anchor_type.dtype);
  wide.outputs = {dense_operand(-1, wide.anchor_type)};
  return wide;
}

std::unique_ptr<Tactic> make_widened_tactic(const Layer& layer, std::unique_ptr<Tactic> wide,
                                            Team team) {
  Layer whole = layer;
  whole.anchor_type.dtype = compute_type(layer.anchor_type.dtype);
  const Layer rest = layer.program
                         ? split_epilogue(whole).second
                         : conversion(dense_operand(-1, whole.anchor_type), layer.outputs[0].dtype);
  return make_split_tactic(whole, std::make_unique<WideningTactic>(layer, std::move(wide), team),
                           make_program_tactic(rest, team));
}

}  // namespace tinforge::cpu
