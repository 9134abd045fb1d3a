#include "backends/cuda/unloaded_tactic.hpp"

#include <utility>

#include "backends/cuda/nvrtc.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

class UnloadedLauncher final : public Launcher {
 public:
  explicit UnloadedLauncher(std::size_t scratch_bytes) : scratch_bytes_(scratch_bytes) {}

  std::size_t scratch_bytes() const override { return scratch_bytes_; }
  void launch(const LaunchArgs& /*args*/) override { throw DeviceError("the GPU is elsewhere"); }

 private:
  std::size_t scratch_bytes_;
};

class UnloadedTactic final : public Tactic {
 public:
  explicit UnloadedTactic(KernelSpec spec) : spec_(std::move(spec)) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    return spec_.derive_weight ? spec_.derive_weight(input, buffer) : std::nullopt;
  }
  std::string packing() const override { return spec_.packing; }
  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<UnloadedLauncher>(
        spec_.scratch_bytes.evaluate(spec_.complete_sizes ? spec_.complete_sizes(sizes) : sizes));
  }

 private:
  KernelSpec spec_;
};

}  // namespace

std::unique_ptr<Tactic> make_unloaded_tactic(const GpuTarget& target, KernelSpec spec,
                                             TuningCache& tuning_cache) {
  compile_kernels(std::exchange(spec.source, {}), target, tuning_cache);
  return std::make_unique<UnloadedTactic>(std::move(spec));
}

}  // namespace tinforge::cuda
