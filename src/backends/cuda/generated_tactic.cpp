#include "backends/cuda/generated_tactic.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/tensor_map.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

// In `Args`, after the inputs and outputs: the scratch memory, the fault word, the fault code and
// the launch's number. The Lookahead follows them.
constexpr std::size_t kFixedArguments = 4;
constexpr std::size_t kLookaheadWords = sizeof(Lookahead) / sizeof(std::uint64_t);
constexpr std::int64_t kLargestPortableCluster = 8;

class GeneratedLauncher final : public Launcher {
 public:
  GeneratedLauncher(const Device& device, const Layer& layer, const KernelSpec& spec,
                    const std::vector<CUfunction>& functions, const Sizes& sizes)
      : device_(device),
        spec_(spec),
        functions_(functions),
        arguments_(layer.inputs.size() + layer.outputs.size() + kFixedArguments + kLookaheadWords),
        peeks_(!layer.device_symbol.empty()),
        output_bytes_(byte_count({layer.outputs[0].dtype, layer.outputs[0].shape}, sizes)),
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
    std::array<void*, 4> parameters{arguments_.data()};
    for (std::size_t i = 0; i < tensor_maps_.size(); ++i)
      parameters.at(i + 1) = tensor_maps_[i].at(args.inputs[spec_.tiles[i].input]);
    for (std::size_t i = 0; i < functions_.size(); ++i) {
      if (blocks_[i] == 0 || (spec_.launches[i].only_copies && args.inputs[0] == args.output))
        continue;
      const Lookahead lookahead = announce_launch(args.queue, [&] { return use_of(i, args); });
      *next = i;
      std::memcpy(&next[1], &lookahead, sizeof lookahead);
      start(i, args, lookahead, parameters.data());
    }
  }

 private:
  WeightUse use_of(std::size_t index, const LaunchArgs& args) const {
    const std::int64_t multiprocessors = device_.target().multiprocessors;
    const std::int64_t held =
        spec_.wants_cache ? 0 : blocks_[index] * spec_.launches[index].shared_bytes;
    WeightUse use{
        .output_bytes = output_bytes_,
        .preloaded_bytes = std::min(held, multiprocessors * device_.target().shared_bytes / 2),
        .blocks = std::min(blocks_[index], multiprocessors),
        .peeks = peeks_};
    for (const auto& [input, bytes] : spec_.streamed)
      use.weights.emplace_back(static_cast<const std::byte*>(args.inputs[input]), bytes);
    return use;
  }

  void start(std::size_t index, const LaunchArgs& args, const Lookahead& lookahead,
             void** parameters) const {
    const KernelLaunch& launch = spec_.launches[index];
    std::array<CUlaunchAttribute, 3> attributes{};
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
    if (lookahead.streams != 0) {
      const auto& [input, bytes] = spec_.streamed.back();
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
      attributes[count++].value.accessPolicyWindow = {
          const_cast<void*>(args.inputs[input]),
          static_cast<std::size_t>(std::min<std::int64_t>(
              bytes, device_.attribute(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE))),
          1, CU_ACCESS_PROPERTY_STREAMING, CU_ACCESS_PROPERTY_STREAMING};
    }
    const CUlaunchConfig config{static_cast<unsigned>(blocks_[index]),
                                1,
                                1,
                                static_cast<unsigned>(launch.threads),
                                1,
                                1,
                                static_cast<unsigned>(launch.shared_bytes),
                                stream_of(args.queue),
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
  bool peeks_;
  std::int64_t output_bytes_;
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
