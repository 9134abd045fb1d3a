#include "backends/cuda/cuda_backend.hpp"

#include <algorithm>
#include <array>

#include "backends/cuda/external_kernel.hpp"
#include "backends/cuda/generated_tactic.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/unloaded_tactic.hpp"
#include "backends/cuda/uploader.hpp"
#include "backends/cuda/vendor/vendor.hpp"
#include "backends/cuda/weight_only_tactic.hpp"
#include "backends/cuda_module.hpp"
#include "backends/external.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::array kVendors{&kCublasFamily, &kCudnnFamily};

std::string hardware_of(const Device& device) {
  return fmt::format("cuda {} sm_{} x{}", device.name(), device.target().architecture,
                     device.target().multiprocessors);
}

GpuDescription description_of(const Device& device) {
  std::string fingerprint = fmt::format("{} driver {}", hardware_of(device), driver_version());
  for (const VendorFamily* vendor : kVendors) {
    const FoundLibrary& library = find_library(vendor->library);
    if (!library.path.empty()) fingerprint += fmt::format(" {} {}", library.name, library.stamp);
  }
  const GpuTarget& target = device.target();
  return {device.name(), target.architecture, target.multiprocessors, target.multiprocessors,
          fingerprint};
}

// It has a device, a description that it was given, or both. Kernels follow the description, so
// that those which were compiled with no device are found again on any card of that architecture.
class CudaBackend final : public Backend, public ExternalHost, public Gpu {
 public:
  CudaBackend(const Device* device, const std::optional<GpuDescription>& given)
      : device_(device),
        is_described_(given.has_value()),
        description_(given ? *given : description_of(*device)),
        target_{description_.architecture, description_.multiprocessors,
                given ? shared_bytes_of(given->architecture) : device->target().shared_bytes},
        info_{.name = fmt::format("sm_{}", target_.architecture),
              .description = description_.name,
              .fingerprint = description_.fingerprint,
              .uses_host_memory = false,
              .is_present = device != nullptr} {
    if (device == nullptr) return;
    uploader_.emplace(*device);
    info_.name = fmt::format("cuda:{}", device->ordinal());
    info_.description = device->name();
    info_.cache_bytes = device->attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    if (!given) info_.compatibility = hardware_of(*device);
  }

  const DeviceInfo& info() const override { return info_; }
  Capabilities capabilities() const override { return capabilities_of(target_); }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return device().allocate(bytes); }
  std::unique_ptr<Queue> create_queue() override { return make_queue(device()); }
  std::unique_ptr<Event> create_event() override { return make_event(device()); }

  std::shared_ptr<const void> upload(const Tensor& tensor) override {
    // The WeightStore counts a weight for as long as its memory lives.
    if (!uploader_) return std::make_shared<char>();
    const std::shared_ptr<void> memory = allocate(tensor.bytes());
    uploader_->upload(memory.get(), tensor.data(), tensor.bytes());
    return memory;
  }

  const GpuDescription& description() const override { return description_; }
  bool is_described() const override { return is_described_; }
  std::shared_ptr<Backend> acting_as(const GpuDescription& description) const override {
    return std::make_shared<CudaBackend>(device_, description);
  }
  std::string compiler() const override { return find_library(Library::nvrtc).stamp; }

  void in_context(const std::function<void()>& work) const override {
    const Device::Scope scope(device());
    work();
  }

  int architecture() const override { return device().real_architecture(); }

  std::unique_ptr<ExternalKernel> load_kernel(const KernelImage& image) const override {
    return load_external_kernel(device(), image);
  }

  Configs candidates(const Layer& layer, const TacticContext& context) override {
    Configs configs = list_generated(layer, context, smallest_target(layer));
    if (configs.empty()) fail<UnsupportedError>("no GPU kernel runs {}", summary_of(layer));
    if (std::ranges::all_of(configs, [](const auto& one) { return one.get("cluster") > 1; })) {
      // A slice of a GPU may have no room for any of them.
      const GpuTarget without_clusters{89, target_.multiprocessors, target_.shared_bytes};
      configs.push_back(list_generated(layer, context, without_clusters).at(0));
    }
    if (!layer.is_matmul_or_conv()) return configs;
    if (layer.as<op::WeightOnlyMatMul>()) {
      const Dim& rows = layer.anchor_type.shape[0];
      if (rows.upper_bound() <= kMostWeightOnlyRows) return configs;
      configs = candidates(with_dequantized_weights(layer), context);
      // Timing few rows would not tell these apart.
      if (rows.evaluate(context.typical) <= kMostWeightOnlyRows) configs.resize(1);
      return configs;
    }
    // Untimed, a library goes first where it is usually the faster.
    const bool leads =
        configs[0].family == kPlainGemmFamily.name ||
        (configs[0].family == kSimtGemmFamily.name && (context.allows_tf32 || layer.is_matmul()));
    if (!leads && (context.optimization_level == 0 || configs[0].family == kWindowFamily.name))
      return configs;
    // cuDNN takes seconds to load, and seldom beats the generated kernels.
    if (!leads && layer.as<op::Conv>() && context.optimization_level < 4) return configs;
    for (const VendorFamily* vendor : kVendors) {
      Configs own;
      if (simple_epilogue(layer)) own = list_in_library(*vendor, layer, context);
      if (own.empty() && layer.program) {
        own = list_in_library(*vendor, split_epilogue(layer).first, context);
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
    const TacticConfig usual = list_generated(epilogue, context, target_).at(0);
    return make_split_tactic(layer, make_in_library(**vendor, anchor, config, context),
                             make_generated(epilogue, usual, context));
  }

 private:
  const Device& device() const {
    if (device_ != nullptr) return *device_;
    fail<DeviceError>(
        "an engine for the target {} cannot run here: save it, and open the file on that GPU",
        description_.name);
  }

  // A recurrence's launch is cooperative: its blocks must all run at once on the smallest card.
  GpuTarget smallest_target(const Layer& layer) const {
    GpuTarget target = target_of_kernel(layer);
    if (layer.as<op::Recurrence>())
      target.multiprocessors =
          std::min(target.multiprocessors, description_.fewest_multiprocessors);
    return target;
  }

  // Its grid, but not its source, follows the card at hand.
  GpuTarget target_of_kernel(const Layer& layer) const {
    return device_ != nullptr && layer.as<op::Recurrence>() ? device_->target() : target_;
  }

  std::unique_ptr<Tactic> make_generated(const Layer& layer, const TacticConfig& config,
                                         const TacticContext& context) const {
    const GpuTarget target = target_of_kernel(layer);
    if (is_described_ && layer.as<op::Recurrence>() &&
        std::ranges::count(list_generated(layer, context, smallest_target(layer)), config) == 0) {
      fail<UnsupportedError>("it was chosen for a GPU with more multiprocessors");
    }
    KernelSpec spec = generate(layer, config, target);
    for (const KernelLaunch& launch : spec.launches) {
      if (launch.shared_bytes > target.shared_bytes)
        fail<UnsupportedError>("it needs {} bytes of shared memory", launch.shared_bytes);
    }
    return device_ != nullptr
               ? make_generated_tactic(*device_, layer, std::move(spec), context.tuning_cache)
               : make_unloaded_tactic(target, std::move(spec), context.tuning_cache);
  }

  std::unique_ptr<Tactic> make_weight_only(const Layer& weight_only, const TacticConfig& config,
                                           const TacticContext& context) {
    const Layer layer = with_half_bias(weight_only);
    const TacticConfig few_rows = list_generated(layer, context, target_).at(0);
    const TacticConfig dequantizes{few_rows.family, {{"decodes", 1}}};
    return make_weight_only_tactic(
        weight_only,
        {make_generated(layer, few_rows, context), make_generated(layer, dequantizes, context),
         make_tactic(with_dequantized_weights(weight_only), config, context)});
  }

  // With no device, a config names only the library, which is asked when the engine is opened.
  Configs list_in_library(const VendorFamily& vendor, const Layer& layer,
                          const TacticContext& context) const {
    if (!vendor.suits(layer, context, target_)) return {};
    if (device_ == nullptr) return Configs(1);
    return can_start(vendor, *device_) ? vendor.list(*device_, layer, context) : Configs();
  }

  std::unique_ptr<Tactic> make_in_library(const VendorFamily& vendor, const Layer& layer,
                                          const TacticConfig& config,
                                          const TacticContext& context) const {
    if (!simple_epilogue(layer)) fail<UnsupportedError>("the library cannot apply this epilogue");
    std::unique_ptr<Tactic> tactic = is_described_ ? load_nearest(vendor, layer, config, context)
                                                   : load(vendor, layer, config, context);
    SymbolSet symbols;
    collect_symbols(layer, symbols);
    if (symbols.empty() && !is_described_) return tactic;
    Layer fallback = layer;
    if (layer.has_bias()) fallback.inputs[operand::kBias].dtype = layer.anchor_type.dtype;
    return with_fallback(layer, std::move(tactic),
                         make_generated(fallback, {std::string(kPlainGemmFamily.name)}, context));
  }

  std::unique_ptr<Tactic> load(const VendorFamily& vendor, const Layer& layer,
                               const TacticConfig& config, const TacticContext& context) const {
    if (!can_start(vendor, *device_)) fail<UnsupportedError>("its library cannot be used");
    std::unique_ptr<Tactic> tactic = vendor.make(*device_, layer, config);
    // Refuses now, and loads the library's kernels, at the sizes that matter most.
    tactic->prepare(context.typical);
    return tactic;
  }

  // The library that a config was chosen for elsewhere may be missing here, or of another version.
  std::unique_ptr<Tactic> load_nearest(const VendorFamily& vendor, const Layer& layer,
                                       const TacticConfig& config,
                                       const TacticContext& context) const {
    if (device_ == nullptr) return nullptr;
    Configs configs = list_in_library(vendor, layer, context);
    configs.insert(configs.begin(), config);
    for (const TacticConfig& candidate : configs) {
      try {
        return load(vendor, layer, candidate, context);
      } catch (const UnsupportedError&) {
        continue;
      }
    }
    return nullptr;
  }

  const Device* device_;
  bool is_described_;
  GpuDescription description_;
  GpuTarget target_;
  DeviceInfo info_;
  std::optional<Uploader> uploader_;
};

}  // namespace
}  // namespace tinforge::cuda

extern "C" [[gnu::visibility("default")]] tinforge::OpenCudaBackend tinforge_open_cuda_backend;
extern "C" [[gnu::visibility("default")]] tinforge::OpenAbsentGpu tinforge_open_absent_gpu;

void tinforge_open_cuda_backend(int ordinal, std::shared_ptr<tinforge::Backend>& backend) {
  using tinforge::cuda::Device;
  backend = std::make_shared<tinforge::cuda::CudaBackend>(&Device::open(ordinal), std::nullopt);
}

void tinforge_open_absent_gpu(const tinforge::GpuDescription& description,
                              std::shared_ptr<tinforge::Backend>& backend) {
  backend = std::make_shared<tinforge::cuda::CudaBackend>(nullptr, description);
}
