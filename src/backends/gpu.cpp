// The GPUs that can be built for by name.
#include "backends/gpu.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "backends/cuda_module.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

struct KnownGpu {
  std::string_view name;
  int architecture;
  std::int64_t multiprocessors;
  std::int64_t fewest_multiprocessors = multiprocessors;
};

// An architecture has the multiprocessors of a common card. An H100 for PCIe has 114.
constexpr auto kKnownGpus = std::to_array<KnownGpu>({{"sm_75", 75, 40, 1},
                                                     {"sm_80", 80, 108, 1},
                                                     {"sm_86", 86, 72, 1},
                                                     {"sm_89", 89, 58, 1},
                                                     {"sm_90", 90, 132, 1},
                                                     {"sm_100", 100, 148, 1},
                                                     {"sm_120", 120, 84, 1},
                                                     {"t4", 75, 40},
                                                     {"a10", 86, 72},
                                                     {"a100", 80, 108},
                                                     {"l4", 89, 58},
                                                     {"h100", 90, 132, 114},
                                                     {"rtx4090", 89, 128},
                                                     {"rtx5090", 120, 170}});

}  // namespace

GpuDescription describe_gpu(std::string_view name) {
  std::string lower(name);
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto* gpu = std::ranges::find(kKnownGpus, lower, &KnownGpu::name);
  if (gpu == kKnownGpus.end()) {
    fail<InputError>("'{}' is not one of the GPUs {}", name,
                     fmt::join(kKnownGpus | std::views::transform(&KnownGpu::name), ", "));
  }
  return {lower, gpu->architecture, gpu->multiprocessors, gpu->fewest_multiprocessors,
          "cuda " + lower};
}

std::int64_t shared_bytes_of(int architecture) {
  switch (architecture) {
    case 75: return 64 << 10;
    case 80: return 163 << 10;
    case 90:
    case 100: return 227 << 10;
    default: return 99 << 10;
  }
}

std::shared_ptr<Backend> open_absent_gpu(const GpuDescription& description) {
  std::shared_ptr<Backend> backend;
  reinterpret_cast<OpenAbsentGpu*>(find_in_cuda_module("tinforge_open_absent_gpu"))(description,
                                                                                    backend);
  return backend;
}

CudaReport examine_cuda() {
  CudaReport report;
  reinterpret_cast<ExamineCuda*>(find_in_cuda_module("tinforge_examine_cuda"))(report);
  return report;
}

}  // namespace tinforge
