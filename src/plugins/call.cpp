#include "plugins/call.hpp"

#include <algorithm>
#include <exception>

#include "base/error.hpp"
#include "ir/printer.hpp"
#include "plugins/kernels.hpp"

namespace tinforge {
namespace {

// One implementation of one layer.
struct Binding {
  const TinforgeOp& op;
  const TinforgeImplementation& implementation;
  std::shared_ptr<const PluginAttributes> attributes;
  Layer layer;
  /// Null on the CPU.
  const ExternalHost* gpu = nullptr;
  std::optional<LoadedKernels> kernels;
};

class PluginLauncher final : public Launcher {
 public:
  PluginLauncher(const Binding& binding, const Sizes& sizes) : binding_(binding) {
    const Layer& layer = binding.layer;
    for (const auto* operands : {&layer.inputs, &layer.outputs}) {
      for (const Operand& operand : *operands) {
        const Ints& shape = shapes_.emplace_back(evaluate(operand.shape, sizes));
        tensors_.push_back(
            {element_code(operand.dtype), static_cast<std::int32_t>(shape.size()), shape.data()});
      }
    }
    call_ = {.host = this,
             .implementation_data = binding.implementation.data,
             .attribute_count = binding.attributes->count(),
             .input_count = static_cast<std::int32_t>(layer.inputs.size()),
             .output_count = static_cast<std::int32_t>(layer.outputs.size()),
             .attributes = binding.attributes->data(),
             .inputs = tensors_.data(),
             .outputs = tensors_.data() + layer.inputs.size(),
             .fail = note_failure,
             .launch = launch_kernel};
    if (binding.implementation.scratch_bytes == nullptr) return;
    scratch_bytes_ = binding.implementation.scratch_bytes(&call_);
    check(static_cast<std::int32_t>(scratch_bytes_ < 0));
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void launch(const LaunchArgs& args) override {
    TinforgeTensor* tensor = tensors_.data();
    for (const void* input : args.inputs) (tensor++)->data = const_cast<void*>(input);
    (tensor++)->data = args.output;
    for (void* output : args.more_outputs) (tensor++)->data = output;
    call_.scratch = args.scratch;
    const auto run = [this] { check(binding_.implementation.run(&call_)); };
    if (binding_.gpu == nullptr) return run();
    is_on_stream_ = true;
    call_.stream = args.queue.stream();
    binding_.gpu->in_context(run);
  }

 private:
  static void note_failure(void* host, const char* message) {
    auto& failure = static_cast<PluginLauncher*>(host)->failure_;
    if (!failure) failure = message == nullptr ? "it gives no reason" : message;
  }

  // No exception may pass through the plugin's frames.
  static std::int32_t launch_kernel(void* host, const TinforgeLaunch* request) {
    auto& self = *static_cast<PluginLauncher*>(host);
    try {
      if (!self.is_on_stream_) throw ExternalFailure("only `run` on a GPU may launch a kernel");
      self.binding_.kernels->launch(*request, self.call_.stream);
      return 0;
    } catch (const DeviceError&) {
      self.device_error_ = std::current_exception();
    } catch (const std::exception& error) {
      note_failure(host, error.what());
    }
    return 1;
  }

  void check(std::int32_t status) {
    if (device_error_) {
      failure_.reset();
      std::rethrow_exception(std::exchange(device_error_, nullptr));
    }
    if (status == 0 && !failure_) return;
    fail<ExternalFailure>(
        "{}: the plugin op '{}' ({}) failed: {}", describe_sources(binding_.layer.sources),
        binding_.op.name, binding_.implementation.name,
        std::exchange(failure_, std::nullopt).value_or(fmt::format("status {}", status)));
  }

  const Binding& binding_;
  std::vector<Ints> shapes_;
  /// The inputs, then the outputs.
  std::vector<TinforgeTensor> tensors_;
  TinforgeCall call_{};
  std::int64_t scratch_bytes_ = 0;
  bool is_on_stream_ = false;
  std::optional<std::string> failure_;
  std::exception_ptr device_error_;
};

class PluginTactic final : public Tactic {
 public:
  explicit PluginTactic(Binding binding) : binding_(std::move(binding)) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<PluginLauncher>(binding_, sizes);
  }

 private:
  Binding binding_;
};

class PluginCall final : public ExternalCall {
 public:
  PluginCall(const PluginLibrary& library, const TinforgeOp& op,
             std::shared_ptr<const PluginAttributes> attributes)
      : library_(library), op_(op), attributes_(std::move(attributes)) {}

  std::vector<TacticConfig> candidates(const Layer& layer, Backend& backend) const override {
    std::vector<TacticConfig> configs;
    for (const TinforgeImplementation* one : usable(layer, backend)) {
      configs.push_back(config_of(*one));
    }
    if (configs.empty()) refuse(layer, backend);
    // The reference must not depend on which is faster.
    if (!backend.capabilities().optimizes) configs.resize(1);
    return configs;
  }

  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      Backend& backend) const override {
    for (const TinforgeImplementation* one : usable(layer, backend)) {
      if (config_of(*one) != config) continue;
      const bool is_on_gpu = one->device == TINFORGE_CUDA;
      Binding binding{op_, *one, attributes_, layer};
      if (is_on_gpu) {
        binding.gpu = &dynamic_cast<const ExternalHost&>(backend);
        binding.kernels.emplace(library_.kernels, words_in(one->kernels), *binding.gpu);
      }
      auto tactic = std::make_unique<PluginTactic>(std::move(binding));
      if (is_on_gpu || backend.info().uses_host_memory) return tactic;
      return make_staged_tactic(layer, std::move(tactic));
    }
    fail<UnsupportedError>("the plugin op '{}' has no '{}'", op_.name, to_string(config));
  }

 private:
  [[noreturn]] void refuse(const Layer& layer, const Backend& backend) const {
    const bool lacks_cpu =
        std::ranges::count(implementations(), TINFORGE_CPU, &TinforgeImplementation::device) == 0;
    const std::string why =
        lacks_cpu && backend.info().uses_host_memory
            ? "the CPU, where the accuracy guard, calibration and the reference run too"
            : fmt::format("{} on {}", layer.inputs.at(0).dtype, backend.info().name);
    fail<UnsupportedError>("{}: the plugin op '{}' has no implementation for {}",
                           describe_sources(layer.sources), op_.name, why);
  }

  std::span<const TinforgeImplementation> implementations() const {
    return {op_.implementations, static_cast<std::size_t>(op_.implementation_count)};
  }

  TacticConfig config_of(const TinforgeImplementation& one) const {
    return {fmt::format("plugin:{}", one.name), {{"index", &one - op_.implementations}}};
  }

  // A GPU falls back on the CPU's implementations only if it has none of its own.
  std::vector<const TinforgeImplementation*> usable(const Layer& layer,
                                                    const Backend& backend) const {
    const std::uint32_t type_bit =
        layer.inputs.empty() ? ~0U : 1U << element_code(layer.inputs[0].dtype);
    std::vector<const TinforgeImplementation*> found;
    for (const int device : {TINFORGE_CUDA, TINFORGE_CPU}) {
      if (!found.empty() || (device == TINFORGE_CUDA && backend.info().uses_host_memory)) continue;
      for (const auto& one : implementations()) {
        const bool takes_type = one.element_types == 0 || (one.element_types & type_bit) != 0;
        if (one.device == device && takes_type) found.push_back(&one);
      }
    }
    return found;
  }

  const PluginLibrary& library_;
  const TinforgeOp& op_;
  std::shared_ptr<const PluginAttributes> attributes_;
};

}  // namespace

std::shared_ptr<const ExternalCall> make_plugin_call(
    const PluginLibrary& library, const TinforgeOp& op,
    std::shared_ptr<const PluginAttributes> attributes) {
  return std::make_shared<PluginCall>(library, op, std::move(attributes));
}

}  // namespace tinforge
