#include "backends/reference/reference_backend.hpp"

#include "backends/host_backend.hpp"
#include "backends/reference/interpreter.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/composites.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge {
namespace {

Tensor dense_tensor(const Operand& operand, const void* address, const Sizes& sizes) {
  Tensor view(operand.dtype, evaluate(operand.shape, sizes), const_cast<void*>(address));
  if (operand.is_dense()) return view;
  Tensor copy = uninitialised_tensor(view.type(), view.shape());
  copy_strided(view, 0, evaluate(operand.strides, sizes), copy);
  return copy;
}

class Decomposer final : public Builder {
 protected:
  std::optional<Value> rewrite(const Op& operation, const Values& inputs) override {
    if (!is_composite(operation)) return std::nullopt;
    return decompose(*this, operation, inputs);
  }
};

void run_composite(const Op& composite, const std::vector<Tensor>& inputs, Tensor& result) {
  Decomposer builder;
  Values operands;
  for (const Tensor& input : inputs) operands.push_back(builder.constant(input));
  copy_strided(evaluate_constants(builder.emit(composite, operands)), 0,
               dense_strides(result.shape()), result);
}

class ReferenceLauncher final : public Launcher {
 public:
  ReferenceLauncher(const Layer& layer, Sizes sizes) : layer_(layer), sizes_(std::move(sizes)) {}

  void launch(const LaunchArgs& args) override {
    if (!layer_.anchor) return interpret(layer_, sizes_, args);
    std::vector<Tensor> inputs;
    inputs.reserve(layer_.anchor_inputs);
    for (int i = 0; i < layer_.anchor_inputs; ++i) {
      inputs.push_back(dense_tensor(layer_.inputs[i], args.inputs[i], sizes_));
    }
    Tensor result = dense_tensor(layer_.outputs[0], args.output, sizes_);
    if (is_composite(*layer_.anchor)) return run_composite(*layer_.anchor, inputs, result);
    try {
      run_reference(*layer_.anchor, inputs, result, sizes_);
    } catch (const InputError& error) {
      fail<InputError>("{}: {}", describe_sources(layer_.sources), error.what());
    }
  }

 private:
  const Layer& layer_;
  Sizes sizes_;
};

class ReferenceTactic final : public Tactic {
 public:
  explicit ReferenceTactic(Layer layer) : layer_(std::move(layer)) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<ReferenceLauncher>(layer_, sizes);
  }

 private:
  Layer layer_;
};

// Runs the two layers of `split_mask`, with the mask in scratch memory.
class MaskedLauncher final : public Launcher {
 public:
  MaskedLauncher(const std::pair<Layer, Layer>& parts, const Tactic& rest, const Sizes& sizes)
      : mask_(parts.first, sizes),
        rest_(rest.prepare(sizes)),
        first_(parts.second.anchor_inputs - 1),
        count_(std::ssize(parts.first.inputs)),
        mask_bytes_(round_up(byte_count(mask_type(parts.second).value(), sizes), 256)) {}

  std::size_t scratch_bytes() const override { return mask_bytes_ + rest_->scratch_bytes(); }

  void launch(const LaunchArgs& args) override {
    LaunchArgs part = args;
    part.inputs = args.inputs.subspan(first_, count_);
    part.output = args.scratch;
    if (mask_bytes_ > 0) mask_.launch(part);
    std::vector inputs(args.inputs.begin(), args.inputs.end());
    inputs.erase(inputs.begin() + first_, inputs.begin() + first_ + count_);
    inputs.insert(inputs.begin() + operand::kMask, args.scratch);
    part.inputs = inputs;
    part.output = args.output;
    part.scratch = static_cast<std::byte*>(args.scratch) + mask_bytes_;
    rest_->launch(part);
  }

 private:
  ReferenceLauncher mask_;
  std::unique_ptr<Launcher> rest_;
  std::ptrdiff_t first_;
  std::ptrdiff_t count_;
  std::size_t mask_bytes_;
};

class MaskedTactic final : public Tactic {
 public:
  explicit MaskedTactic(const Layer& layer)
      : parts_(split_mask(layer)), rest_(make_reference_tactic(parts_.second)) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<MaskedLauncher>(parts_, *rest_, sizes);
  }

 private:
  std::pair<Layer, Layer> parts_;
  std::unique_ptr<Tactic> rest_;
};

class ReferenceBackend final : public HostBackend {
 public:
  explicit ReferenceBackend(Capabilities capabilities) : capabilities_(std::move(capabilities)) {}

  const DeviceInfo& info() const override { return info_; }
  Capabilities capabilities() const override { return capabilities_; }

  std::vector<TacticConfig> candidates(const Layer& /*layer*/,
                                       const TacticContext& /*context*/) override {
    return {{"reference"}};
  }

  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& /*config*/,
                                      const TacticContext& /*context*/) override {
    return make_reference_tactic(layer);
  }

 private:
  Capabilities capabilities_;
  DeviceInfo info_{"reference", "plain reference kernels", "reference"};
};

}  // namespace

std::shared_ptr<Backend> make_reference_backend() {
  return make_reference_backend({.optimizes = false});
}

std::shared_ptr<Backend> make_reference_backend(Capabilities capabilities) {
  return std::make_shared<ReferenceBackend>(std::move(capabilities));
}

std::unique_ptr<Tactic> make_reference_tactic(const Layer& layer) {
  if (layer.mask) return std::make_unique<MaskedTactic>(layer);
  if (!layer.anchor || !layer.program) return std::make_unique<ReferenceTactic>(layer);
  const auto [anchor, epilogue] = split_epilogue(layer);
  return make_split_tactic(layer, make_reference_tactic(anchor), make_reference_tactic(epilogue));
}

}  // namespace tinforge
