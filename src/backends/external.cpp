#include "backends/external.hpp"

#include "base/error.hpp"
#include "base/tensor.hpp"

namespace tinforge {
namespace {

class StagedLauncher final : public Launcher {
 public:
  StagedLauncher(const Layer& layer, const Sizes& sizes, std::unique_ptr<Launcher> on_host)
      : on_host_(std::move(on_host)), scratch_(allocate_host(on_host_->scratch_bytes())) {
    for (const Operand& input : layer.inputs) {
      inputs_.push_back(uninitialised_tensor(input.dtype, evaluate(input.shape, sizes)));
      input_addresses_.push_back(inputs_.back().data());
    }
    for (const Operand& output : layer.outputs) {
      outputs_.push_back(uninitialised_tensor(output.dtype, evaluate(output.shape, sizes)));
      output_addresses_.push_back(outputs_.back().data());
    }
  }

  void launch(const LaunchArgs& args) override {
    if (args.queue.is_capturing()) {
      fail<InputError>("a layer runs on the CPU, so the engine's work cannot be captured");
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      args.queue.copy(inputs_[i].data(), args.inputs[i], inputs_[i].bytes());
    }
    args.queue.synchronize();
    on_host_->launch({input_addresses_, output_addresses_[0], scratch_.get(), args.queue,
                      args.fault, args.fault_code, std::span(output_addresses_).subspan(1)});
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      args.queue.copy(i == 0 ? args.output : args.more_outputs[i - 1], outputs_[i].data(),
                      outputs_[i].bytes());
    }
    args.queue.synchronize();
  }

 private:
  std::unique_ptr<Launcher> on_host_;
  std::shared_ptr<void> scratch_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<const void*> input_addresses_;
  std::vector<void*> output_addresses_;
};

class StagedTactic final : public Tactic {
 public:
  StagedTactic(Layer layer, std::unique_ptr<Tactic> on_host)
      : layer_(std::move(layer)), on_host_(std::move(on_host)) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<StagedLauncher>(layer_, sizes, on_host_->prepare(sizes));
  }
  bool runs_on_host() const override { return true; }

 private:
  Layer layer_;
  std::unique_ptr<Tactic> on_host_;
};

}  // namespace

std::vector<TacticConfig> candidates_for(Backend& backend, const Layer& layer,
                                         const TacticContext& context) {
  const auto* external = layer.as<op::External>();
  return external ? external->call->candidates(layer, backend) : backend.candidates(layer, context);
}

std::unique_ptr<Tactic> make_tactic_for(Backend& backend, const Layer& layer,
                                        const TacticConfig& config, const TacticContext& context) {
  const auto* external = layer.as<op::External>();
  return external ? external->call->make_tactic(layer, config, backend)
                  : backend.make_tactic(layer, config, context);
}

std::unique_ptr<Tactic> make_staged_tactic(const Layer& layer, std::unique_ptr<Tactic> on_host) {
  return std::make_unique<StagedTactic>(layer, std::move(on_host));
}

}  // namespace tinforge
