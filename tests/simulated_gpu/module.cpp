// Stands in for libtinforge_cuda.so. It computes on the CPU, but the host crashes if it touches the
// "device's" memory, so it tests all that lies around the kernels.
#include <cstdlib>
#include <vector>

#include "backends/cpu/cpu_backend.hpp"
#include "backends/cuda/cuda_backend.hpp"
#include "backends/cuda_module.hpp"
#include "backends/reference/reference_backend.hpp"

namespace tinforge::test {
namespace {

// No address with this bit can be followed.
constexpr std::uintptr_t kOnDevice = std::uintptr_t{1} << 62;

void* with_bit(const void* address, std::uintptr_t bit) {
  return reinterpret_cast<void*>((reinterpret_cast<std::uintptr_t>(address) & ~kOnDevice) | bit);
}

void* from_device(const void* address) {
  // An empty tensor may have no memory, and an offset all the same.
  const auto bits = reinterpret_cast<std::uintptr_t>(address);
  if (bits > 1 << 20 && (bits & kOnDevice) == 0) std::abort();
  return with_bit(address, 0);
}

class SimulatedQueue final : public Queue {
 public:
  explicit SimulatedQueue(std::unique_ptr<Queue> host) : host_(std::move(host)) {}

  void copy(void* target, const void* source, std::size_t bytes) override {
    host_->copy(with_bit(target, 0), with_bit(source, 0), bytes);
  }
  void fill(void* target, std::uint8_t byte, std::size_t bytes) override {
    host_->fill(from_device(target), byte, bytes);
  }
  void synchronize() override {}
  double time(const std::function<void()>& work) override { return host_->time(work); }
  std::int32_t* fault() override { return host_->fault(); }

 private:
  std::unique_ptr<Queue> host_;
};

class SimulatedLauncher final : public Launcher {
 public:
  explicit SimulatedLauncher(std::unique_ptr<Launcher> host) : host_(std::move(host)) {}

  std::size_t scratch_bytes() const override { return host_->scratch_bytes(); }
  void launch(const LaunchArgs& args) override {
    inputs_.clear();
    for (const void* input : args.inputs) inputs_.push_back(from_device(input));
    more_outputs_.clear();
    for (const void* output : args.more_outputs) more_outputs_.push_back(from_device(output));
    host_->launch({inputs_, from_device(args.output), from_device(args.scratch), args.queue,
                   args.fault, args.fault_code, more_outputs_});
  }

 private:
  std::unique_ptr<Launcher> host_;
  std::vector<const void*> inputs_;
  std::vector<void*> more_outputs_;
};

class SimulatedTactic final : public Tactic {
 public:
  explicit SimulatedTactic(std::unique_ptr<Tactic> host) : host_(std::move(host)) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    return host_->derive_weight(input, buffer);
  }
  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<SimulatedLauncher>(host_->prepare(sizes));
  }

 private:
  std::unique_ptr<Tactic> host_;
};

bool is_for_gpus_alone(const Layer& layer) {
  const bool is_quantized = layer.as<op::WeightOnlyMatMul>() || is_8_bit_matmul(layer);
  const auto* conv = layer.as<op::Conv>();
  return is_quantized || (conv != nullptr && conv->unread_channels > 0) || layer.mask ||
         (layer.program &&
          (layer.as<op::Attention>() != nullptr || layer.program->may_approximate ||
           layer.program->column_axes > 1 || layer.program->pair_distance > 0 ||
           !layer.program->extra_stores.empty()));
}

class SimulatedBackend final : public Backend {
 public:
  const DeviceInfo& info() const override { return info_; }
  Capabilities capabilities() const override {
    Capabilities capabilities = cuda::capabilities_of({90, 132});
    capabilities.mask_tile = host_->capabilities().mask_tile;
    capabilities.packs_tokens = capabilities.recurs_in_half = false;
    return capabilities;
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const std::shared_ptr<void> memory = host_->allocate(bytes);
    return {memory, with_bit(memory.get(), kOnDevice)};
  }
  std::shared_ptr<const void> upload(const Tensor& tensor) override {
    const std::shared_ptr<void> memory = allocate(tensor.bytes());
    create_queue()->copy(memory.get(), tensor.data(), tensor.bytes());
    return memory;
  }
  std::unique_ptr<Queue> create_queue() override {
    return std::make_unique<SimulatedQueue>(host_->create_queue());
  }

  std::vector<TacticConfig> candidates(const Layer& layer, const TacticContext& context) override {
    if (is_for_gpus_alone(layer)) return {{"reference"}};
    return host_->candidates(layer, context);
  }
  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      const TacticContext& context) override {
    return std::make_unique<SimulatedTactic>(is_for_gpus_alone(layer)
                                                 ? make_reference_tactic(layer)
                                                 : host_->make_tactic(layer, config, context));
  }

 private:
  std::shared_ptr<Backend> host_ = make_cpu_backend(1);
  DeviceInfo info_{.name = "cuda:0",
                   .description = "simulated GPU",
                   .fingerprint = "cuda simulated",
                   .uses_host_memory = false};
};

}  // namespace
}  // namespace tinforge::test

extern "C" tinforge::OpenCudaBackend tinforge_open_cuda_backend;

void tinforge_open_cuda_backend(int /*ordinal*/, std::shared_ptr<tinforge::Backend>& backend) {
  backend = std::make_shared<tinforge::test::SimulatedBackend>();
}
