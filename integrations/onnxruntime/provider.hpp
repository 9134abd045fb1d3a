#pragma once

#include <exception>
#include <string>
#include <vector>

#include "ort.hpp"
#include "tinforge/options.hpp"

namespace tinforge::ort {

inline constexpr const char* kProviderName = "TinforgeExecutionProvider";

/// The execution provider of one session.
class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* session, const OrtLogger* logger);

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
  /// Only Compile can fail a session. After an earlier error the host runs every node itself, so
  /// that error waits here.
  std::exception_ptr failure_;
  std::size_t kernel_count_ = 0;
};

}  // namespace tinforge::ort
