#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "backends/backend.hpp"

namespace tinforge {

/// Code from outside has reported that it failed.
class ExternalFailure : public Error {
 public:
  using Error::Error;
};

/// The ways to run one op::External, which take the place of a back end's own.
class ExternalCall {
 public:
  virtual ~ExternalCall() = default;
  /// Throws UnsupportedError if there are none.
  virtual std::vector<TacticConfig> candidates(const Layer& layer, Backend& backend) const = 0;
  /// The tactic may refer to the back end, but not to the layer.
  virtual std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                              Backend& backend) const = 0;
};

/// A compiled kernel, and what each of its blocks needs.
struct KernelImage {
  const std::string& cubin;
  const std::string& symbol;
  std::int64_t threads;
  std::int64_t shared_bytes;
};

/// A KernelImage on a GPU.
class ExternalKernel {
 public:
  virtual ~ExternalKernel() = default;
  /// `parameters` holds the address of each value. It does not wait, so it can be captured.
  virtual void launch(const std::array<unsigned, 3>& blocks, void** parameters,
                      void* stream) const = 0;
};

/// What a GPU's back end offers to code from outside.
class ExternalHost {
 public:
  virtual ~ExternalHost() = default;
  /// Runs `work` with the GPU's context current.
  virtual void in_context(const std::function<void()>& work) const = 0;
  /// That of the cubins that it can load, such as 90 for sm_90, or 0 for none.
  virtual int architecture() const { return 0; }
  /// Throws UnsupportedError if a block needs more than the GPU has.
  virtual std::unique_ptr<ExternalKernel> load_kernel(const KernelImage& /*image*/) const {
    throw UnsupportedError("this device cannot load cubins");
  }
};

/// Backend::candidates and Backend::make_tactic, for external layers too.
std::vector<TacticConfig> candidates_for(Backend& backend, const Layer& layer,
                                         const TacticContext& context);
std::unique_ptr<Tactic> make_tactic_for(Backend& backend, const Layer& layer,
                                        const TacticConfig& config, const TacticContext& context);

/// Lets a GPU run a tactic that wants host memory, by copying the layer's operands there and back.
std::unique_ptr<Tactic> make_staged_tactic(const Layer& layer, std::unique_ptr<Tactic> on_host);

}  // namespace tinforge
