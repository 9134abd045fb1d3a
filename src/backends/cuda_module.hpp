#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/gpu.hpp"

#pragma GCC visibility push(default)

/// The entry points of libtinforge_cuda.so.
namespace tinforge {

/// Throws DeviceError if that GPU cannot be used.
using OpenCudaBackend = void(int ordinal, std::shared_ptr<Backend>& backend);

using OpenAbsentGpu = void(const GpuDescription& description, std::shared_ptr<Backend>& backend);

/// What this machine has of NVIDIA's.
struct CudaReport {
  /// The driver, or a library.
  struct Part {
    std::string name;
    /// Each is empty where it is not known.
    std::string path;
    std::string version;
    /// Why it cannot be used, if so.
    std::string fault;
    /// For pip: the wheel that holds a library for this driver.
    std::string requirement;
  };
  struct Card {
    std::string name;
    int architecture = 0;
    std::int64_t multiprocessors = 0;
    std::string fault;
  };

  Part driver;
  std::vector<Card> cards;
  std::vector<Part> libraries;
};

/// Loads and starts each library, which takes seconds.
using ExamineCuda = void(CudaReport& report);
CudaReport examine_cuda();

/// A user's kernel in CUDA C++.
struct CudaSource {
  std::string path;
  std::string text;
  /// A C++ name, such as "ns::kernel<4>".
  std::string function;
  std::vector<std::string> options;
};

struct CompiledKernel {
  std::string cubin;
  std::string ptx;
  std::string symbol;
  std::string producer;
};

/// Needs NVRTC, but no GPU. Throws FileError, with the compiler's messages, for a bad source.
using CompileCudaSource = void(const CudaSource& source, CompiledKernel& compiled);

/// Loads the module. Throws DeviceError.
void* find_in_cuda_module(const char* entry);

}  // namespace tinforge

#pragma GCC visibility pop
