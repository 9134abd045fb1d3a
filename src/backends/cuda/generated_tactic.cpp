#include "backends/cuda/generated_tactic.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/tensor_map.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

// In `Args`, after the inputs and outputs: the scratch memory, the fault word, the fault code,
// three for the weights to prefetch, and the launch's number.
constexpr std::size_t kFixedArguments = 7;
// More would push other data out of the cache before it is used.
constexpr std::int64_t kMostPrefetchBytes = 12 << 20;
constexpr std::int64_t kMostPrefetchBytesPerBlock = 128 << 10;
constexpr std::int64_t kLargestPortableCluster = 8;

class GeneratedLauncher final : public Launcher {
 public:
  GeneratedLauncher(const Device& device, const Layer& layer, const KernelSpec& spec,
                    const std::vector<CUfunction>& functions, const Sizes& sizes)
      : device_(device),
        spec_(spec),
        functions_(functions),
        arguments_(layer.inputs.size() + layer.outputs.size() + kFixedArguments),
        scratch_bytes_(spec.scratch_bytes.evaluate(sizes)) {
    for (const Dim& size : spec.sizes) arguments_.push_back(size.evaluate(sizes));
    arguments_.push_back(0);
    for (const KernelLaunch& launch : spec.launches) {
      blocks_.push_back(launch.blocks.evaluate(sizes));
      if (blocks_.back() > std::numeric_limits<std::int32_t>::max()) {
        fail<InputError>("a layer needs {} thread blocks; the limit is 2^31", blocks_.back());
      }
    }
    for (const TileSource& tiles : spec.tiles)
      tensor_maps_.emplace_back(device, layer, tiles, sizes);
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void launch(const LaunchArgs& args) override {
    const Device::Scope scope(device_);
    auto next = std::ranges::transform(args.inputs, arguments_.begin(), device_address).out;
    *next++ = device_address(args.output);
    next = std::ranges::transform(args.more_outputs, next, device_address).out;
    *next++ = device_address(args.scratch);
    *next++ = device_address(args.fault);
    *next++ = args.fault_code;
    const auto* weights =
        spec_.weight_bytes > 0 ? static_cast<const std::byte*>(args.inputs[1]) : nullptr;
    const auto upcoming =
        exchange_weights(args.queue, {weights, static_cast<std::size_t>(spec_.weight_bytes)});
    const std::int64_t blocks =
        std::clamp<std::int64_t>(blocks_[0], 1, device_.target().multiprocessors);
    const std::int64_t bytes = std::min(std::min(std::ssize(upcoming), kMostPrefetchBytes) / blocks,
                                        kMostPrefetchBytesPerBlock) /
                               128 * 128;
    *next++ = device_address(upcoming.data());
    *next++ = bytes;
    *next++ = bytes > 0 ? blocks : 0;
    std::array<void*, 4> parameters{arguments_.data()};
    for (std::size_t i = 0; i < tensor_maps_.size(); ++i)
      parameters.at(i + 1) = tensor_maps_[i].at(args.inputs[spec_.tiles[i].input]);
    for (std::size_t i = 0; i < functions_.size(); ++i) {
      *next = i;
      if (blocks_[i] > 0) start(i, stream_of(args.queue), parameters.data());
    }
  }

 private:
  void start(std::size_t index, CUstream stream, void** parameters) const {
    const KernelLaunch& launch = spec_.launches[index];
    std::array<CUlaunchAttribute, 2> attributes{};
    unsigned count = 0;
    if (launch.is_cooperative) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      attributes[count++].value.cooperative = 1;
    } else if (device_.target().has_dependent_launch()) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (launch.cluster > 1) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[count++].value.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
    }
    const CUlaunchConfig config{static_cast<unsigned>(blocks_[index]),
                                1,
                                1,
                                static_cast<unsigned>(launch.threads),
                                1,
                                1,
                                static_cast<unsigned>(launch.shared_bytes),
                                stream,
                                attributes.data(),
                                count};
    check(driver().cuLaunchKernelEx(&config, functions_[index], parameters, nullptr),
          "launching a kernel");
  }

  const Device& device_;
  const KernelSpec& spec_;
  const std::vector<CUfunction>& functions_;
  std::vector<std::uint64_t> arguments_;
  Ints blocks_;
  std::size_t scratch_bytes_;
  std::vector<TensorMap> tensor_maps_;
};

class GeneratedTactic final : public Tactic {
 public:
  GeneratedTactic(const Device& device, Layer layer, KernelSpec spec, TuningCache& tuning_cache)
      : device_(device), layer_(std::move(layer)), spec_(std::move(spec)) {
    const std::string cubin =
        compile_kernels(std::exchange(spec_.source, {}), device.target(), tuning_cache);
    const Device::Scope scope(device);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, cubin.data()), "loading a kernel");
    module_.reset(module, [&device](CUmodule loaded) {
      const Device::Scope unloading(device);
      driver().cuModuleUnload(loaded);
    });
    for (const KernelLaunch& launch : spec_.launches) {
      CUfunction& function = functions_.emplace_back();
      check(driver().cuModuleGetFunction(&function, module, launch.name.c_str()),
            "loading a kernel");
      check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        static_cast<int>(launch.shared_bytes)),
            "reserving shared memory");
      if (launch.cluster > kLargestPortableCluster) {
        check(driver().cuFuncSetAttribute(function,
                                          CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
              "allowing a large cluster");
      }
      device.check_cluster(function, launch);
      // Kernels overlap best when they all divide a multiprocessor's memory alike.
      if (spec_.wants_cache) continue;
      check(
          driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                      CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
          "reserving shared memory");
    }
  }

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    return spec_.derive_weight ? spec_.derive_weight(input, buffer) : std::nullopt;
  }

  std::string packing() const override { return spec_.packing; }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<GeneratedLauncher>(
        device_, layer_, spec_, functions_,
        spec_.complete_sizes ? spec_.complete_sizes(sizes) : sizes);
  }

 private:
  const Device& device_;
  Layer layer_;
  KernelSpec spec_;
  std::shared_ptr<CUmod_st> module_;
  std::vector<CUfunction> functions_;
};

}  // namespace

std::unique_ptr<Tactic> make_generated_tactic(const Device& device, const Layer& layer,
                                              KernelSpec spec, TuningCache& tuning_cache) {
  return std::make_unique<GeneratedTactic>(device, layer, std::move(spec), tuning_cache);
}

}  // namespace tinforge::cuda
