#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

/// The entry points of libtinforge_cuda.so.
namespace tinforge {

/// Throws DeviceError if that GPU cannot be used.
using OpenCudaBackend = void(int ordinal, std::shared_ptr<Backend>& backend);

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
