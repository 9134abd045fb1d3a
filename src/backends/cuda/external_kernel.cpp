#include "backends/cuda/external_kernel.hpp"

#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

int attribute_of(CUfunction function, CUfunction_attribute which) {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, which, function), "examining a plugin's kernel");
  return value;
}

class CudaKernel final : public ExternalKernel {
 public:
  CudaKernel(const Device& device, const KernelImage& image)
      : device_(device),
        launching_(fmt::format("launching the plugin's kernel '{}'", image.symbol)),
        threads_(static_cast<unsigned>(image.threads)),
        shared_bytes_(static_cast<int>(image.shared_bytes)) {
    const Device::Scope scope(device);
    const std::string loading = fmt::format("loading the plugin's kernel '{}'", image.symbol);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, image.cubin.data()), loading);
    module_.reset(module, [&device](CUmodule loaded) {
      const Device::Scope unloading(device);
      driver().cuModuleUnload(loaded);
    });
    check(driver().cuModuleGetFunction(&function_, module, image.symbol.c_str()), loading);
    const int most_threads = attribute_of(function_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    const std::int64_t most_bytes =
        device.target().shared_bytes - attribute_of(function_, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    if (image.threads > most_threads || image.shared_bytes > most_bytes) {
      fail<UnsupportedError>(
          "the plugin's kernel '{}' wants {} threads and {} bytes of shared memory, and {} can "
          "give it {} and {}",
          image.symbol, image.threads, image.shared_bytes, device.name(), most_threads, most_bytes);
    }
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      shared_bytes_),
          loading);
  }

  void launch(const std::array<unsigned, 3>& blocks, void** parameters,
              void* stream) const override {
    const Device::Scope scope(device_);
    const CUlaunchConfig config{.gridDimX = blocks[0],
                                .gridDimY = blocks[1],
                                .gridDimZ = blocks[2],
                                .blockDimX = threads_,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = static_cast<unsigned>(shared_bytes_),
                                .hStream = static_cast<CUstream>(stream)};
    check(driver().cuLaunchKernelEx(&config, function_, parameters, nullptr), launching_);
  }

 private:
  const Device& device_;
  std::string launching_;
  unsigned threads_;
  int shared_bytes_;
  std::shared_ptr<CUmod_st> module_;
  CUfunction function_ = nullptr;
};

}  // namespace

std::unique_ptr<ExternalKernel> load_external_kernel(const Device& device,
                                                     const KernelImage& image) {
  return std::make_unique<CudaKernel>(device, image);
}

}  // namespace tinforge::cuda
