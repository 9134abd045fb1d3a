#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/external.hpp"
#include "plugins/bundle.hpp"
#include "tinforge/plugin.h"

namespace tinforge {

/// Every variant of some kernels, loaded on one GPU. Any thread may launch them.
class LoadedKernels {
 public:
  /// The bundle must outlive it. Throws UnsupportedError if a kernel has no cubin for that GPU.
  LoadedKernels(const KernelBundle& bundle, const std::vector<std::string>& names,
                const ExternalHost& gpu);

  /// Starts the most specialised variant that takes the arguments. Throws ExternalFailure if none
  /// does.
  void launch(const TinforgeLaunch& request, void* stream) const;

 private:
  struct Loaded {
    const KernelVariant* variant;
    std::unique_ptr<ExternalKernel> kernel;
  };
  const Loaded& choose(const TinforgeLaunch& request) const;

  std::vector<Loaded> loaded_;
};

}  // namespace tinforge
