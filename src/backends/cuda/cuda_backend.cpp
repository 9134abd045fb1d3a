#include "backends/cuda/cuda_backend.hpp"

#include <algorithm>
#include <array>

#include "backends/cuda/external_kernel.hpp"
#include "backends/cuda/generated_tactic.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/uploader.hpp"
#include "backends/cuda/vendor/vendor.hpp"
#include "backends/cuda/weight_only_tactic.hpp"
#include "backends/cuda_module.hpp"
#include "backends/external.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::array kVendors{&kCublasFamily, &kCudnnFamily};

// A library may refuse sizes that it was not tuned for; a generated kernel then takes over.
class TacticWithFallback final : public Tactic {
 public:
  TacticWithFallback(std::unique_ptr<Tactic> first, std::unique_ptr<Tactic> fallback)
      : first_(std::move(first)), fallback_(std::move(fallback)) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    return first_->derive_weight(input, buffer);
  }

  std::string packing() const override { return first_->packing(); }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    try {
      return first_->prepare(sizes);
    } catch (const UnsupportedError&) {
      return fallback_->prepare(sizes);
    }
  }

 private:
  std::unique_ptr<Tactic> first_;
  std::unique_ptr<Tactic> fallback_;
};

class CudaBackend final : public Backend, public ExternalHost {
 public:
  explicit CudaBackend(int ordinal) : device_(Device::open(ordinal)) {
    const GpuTarget& target = device_.target();
    info_ = {.name = fmt::format("cuda:{}", ordinal),
             .description = device_.name(),
             .fingerprint =
                 fmt::format("cuda {} sm_{} x{} driver {}", device_.name(), target.architecture,
                             target.multiprocessors, device_.driver_version()),
             .uses_host_memory = false,
             .cache_bytes =
                 static_cast<std::size_t>(device_.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)),
             .compatibility = fmt::format("cuda {} sm_{} x{}", device_.name(), target.architecture,
                                          target.multiprocessors)};
  }

  const DeviceInfo& info() const override { return info_; }
  Capabilities capabilities() const override { return capabilities_of(device_.target()); }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return device_.allocate(bytes); }
  std::unique_ptr<Queue> create_queue() override { return make_queue(device_); }
  std::unique_ptr<Event> create_event() override { return make_event(device_); }

  std::shared_ptr<const void> upload(const Tensor& tensor) override {
    const std::shared_ptr<void> memory = allocate(tensor.bytes());
    uploader_.upload(memory.get(), tensor.data(), tensor.bytes());
    return memory;
  }

  void in_context(const std::function<void()>& work) const override {
    const Device::Scope scope(device_);
    work();
  }

  int architecture() const override { return device_.target().architecture; }

  std::unique_ptr<ExternalKernel> load_kernel(const KernelImage& image) const override {
    return load_external_kernel(device_, image);
  }

  Configs candidates(const Layer& layer, const TacticContext& context) override {
    Configs configs = list_generated(layer, context, device_.target());
    if (configs.empty()) fail<UnsupportedError>("no GPU kernel runs {}", summary_of(layer));
    if (!layer.is_matmul_or_conv()) return configs;
    if (layer.as<op::WeightOnlyMatMul>()) {
      const Dim& rows = layer.anchor_type.shape[0];
      if (rows.upper_bound() <= kMostWeightOnlyRows) return configs;
      configs = candidates(with_dequantized_weights(layer), context);
      // Timing few rows would not tell these apart.
      if (rows.evaluate(context.typical) <= kMostWeightOnlyRows) configs.resize(1);
      return configs;
    }
    // Untimed, a library goes before the plain kernel and after the others.
    const bool leads = configs[0].family == kPlainGemmFamily.name;
    if (!leads && (context.optimization_level == 0 || configs[0].family == kWindowFamily.name))
      return configs;
    // cuDNN takes seconds to load, and seldom beats the generated kernels.
    if (!leads && layer.as<op::Conv>() && context.optimization_level < 4) return configs;
    for (const VendorFamily* vendor : kVendors) {
      Configs own;
      if (simple_epilogue(layer)) own = vendor->list(device_, layer, context);
      if (own.empty() && layer.program) {
        own = vendor->list(device_, split_epilogue(layer).first, context);
        for (TacticConfig& config : own) config.parameters["split"] = 1;
      }
      for (TacticConfig& config : own) config.family = vendor->name;
      configs.insert(leads ? configs.begin() : configs.end(), own.begin(), own.end());
    }
    return configs;
  }

  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      const TacticContext& context) override {
    if (layer.as<op::WeightOnlyMatMul>() && config.family != kWeightOnlyGemmFamily.name)
      return make_weight_only(layer, config, context);
    const auto vendor = std::ranges::find(kVendors, config.family, &VendorFamily::name);
    if (vendor == kVendors.end()) return make_generated(layer, config, context);
    if (config.get("split") == 0) return make_in_library(**vendor, layer, config, context);
    const auto [anchor, epilogue] = split_after_library(layer);
    const TacticConfig usual = list_generated(epilogue, context, device_.target()).at(0);
    return make_split_tactic(layer, make_in_library(**vendor, anchor, config, context),
                             make_generated(epilogue, usual, context));
  }

 private:
  std::unique_ptr<Tactic> make_generated(const Layer& layer, const TacticConfig& config,
                                         const TacticContext& context) const {
    return make_generated_tactic(device_, layer, generate(layer, config, device_.target()),
                                 context.tuning_cache);
  }

  std::unique_ptr<Tactic> make_weight_only(const Layer& weight_only, const TacticConfig& config,
                                           const TacticContext& context) {
    const Layer layer = with_half_bias(weight_only);
    const TacticConfig few_rows = list_generated(layer, context, device_.target()).at(0);
    const TacticConfig dequantizes{few_rows.family, {{"decodes", 1}}};
    return make_weight_only_tactic(
        weight_only,
        {make_generated(layer, few_rows, context), make_generated(layer, dequantizes, context),
         make_tactic(with_dequantized_weights(weight_only), config, context)});
  }

  std::unique_ptr<Tactic> make_in_library(const VendorFamily& vendor, const Layer& layer,
                                          const TacticConfig& config,
                                          const TacticContext& context) const {
    if (!simple_epilogue(layer)) fail<UnsupportedError>("the library cannot apply this epilogue");
    std::unique_ptr<Tactic> tactic = vendor.make(device_, layer, config);
    // Refuses now, and loads the library's kernels, at the sizes that matter most.
    tactic->prepare(context.typical);
    SymbolSet symbols;
    collect_symbols(layer, symbols);
    if (symbols.empty()) return tactic;
    Layer fallback = layer;
    if (layer.has_bias()) fallback.inputs[operand::kBias].dtype = layer.anchor_type.dtype;
    return std::make_unique<TacticWithFallback>(
        std::move(tactic), make_generated(fallback, {std::string(kPlainGemmFamily.name)}, context));
  }

  const Device& device_;
  Uploader uploader_{device_};
  DeviceInfo info_;
};

}  // namespace
}  // namespace tinforge::cuda

extern "C" [[gnu::visibility("default")]] tinforge::OpenCudaBackend tinforge_open_cuda_backend;

void tinforge_open_cuda_backend(int ordinal, std::shared_ptr<tinforge::Backend>& backend) {
  backend = std::make_shared<tinforge::cuda::CudaBackend>(ordinal);
}
