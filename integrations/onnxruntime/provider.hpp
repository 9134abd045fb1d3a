#pragma once

#include <array>
#include <exception>
#include <string>
#include <vector>

#include "gpu_memory.hpp"
#include "ort.hpp"
#include "tinforge/options.hpp"

namespace tinforge::ort {

inline constexpr const char* kProviderName = "TinforgeExecutionProvider";

/// Before it, a provider's memory cannot follow the session's options, so it is the host's.
inline constexpr int kFirstReleaseToAskForMemory = 27;

/// OrtEp as that release has extended it. The headers are those of the oldest host.
struct LaterOrtEp : OrtEp {
  std::array<void*, 8> unused{};
  OrtStatus* (*GetDefaultMemoryDevice)(const OrtEp*, const OrtMemoryDevice**) = nullptr;
};
static_assert(ORT_API_VERSION == 24);

/// The execution provider of one session.
class Provider : public LaterOrtEp {
 public:
  /// The session can allocate in `gpu`, unless that is null.
  Provider(const OrtSessionOptions* session, const OrtLogger* logger, GpuMemory* gpu);

 private:
  using Claim = std::vector<const OrtNode*>;

  void claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  std::vector<Claim> find_claims(Ort::ConstGraph graph) const;
  void compile(const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** kernels);
  void check_input_names(Ort::ConstGraph graph) const;
  void log(const std::string& message) const;

  const OrtLogger* logger_;
  EngineOptions options_;
  /// Where the host keeps our tensors, unless that is its own memory.
  GpuMemory* gpu_ = nullptr;
  /// Only Compile can fail a session. After an earlier error the host runs every node itself, so
  /// that error waits here.
  std::exception_ptr failure_;
  std::size_t kernel_count_ = 0;
};

}  // namespace tinforge::ort
