#include "provider.hpp"

#include <algorithm>
#include <memory>
#include <numeric>
#include <string_view>
#include <vector>

#include "kernel.hpp"
#include "partition.hpp"
#include "tinforge/option_text.hpp"

namespace tinforge::ort {
namespace {

EngineOptions options_of(const OrtSessionOptions* session) {
  constexpr std::string_view kPrefix = "ep.tinforgeexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  EngineOptions options;
  std::string ordinal;
  for (const auto& [key, text] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(kPrefix)) continue;
    const std::string name = key.substr(kPrefix.size());
    name == "device_id" ? void(ordinal = text) : set_option_from_text(options, name, text);
  }
  if (!ordinal.empty() && (options.device.empty() || options.device == "cuda"))
    options.device = "cuda:" + ordinal;
  // The host ignores OMP_NUM_THREADS too, which Ultralytics sets to 1.
  if (options.threads == 0) options.threads = available_cores();
  if (!options.weights.empty())
    throw InputError("the provider cannot refit weights: ONNX Runtime has already folded some");
  return options;
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const OrtLogger* logger, GpuMemory* gpu)
    : LaterOrtEp{{ORT_API_VERSION}}, logger_(logger) {
  try {
    options_ = options_of(session);
    if (gpu != nullptr && options_.targets.empty()) {
      options_.device = DeviceMemory(options_.device).device();
      if (options_.device == gpu->name()) gpu_ = gpu;
    }
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
  if (gpu != nullptr) ort_version_supported = kFirstReleaseToAskForMemory;
  GetDefaultMemoryDevice = [](const OrtEp* self, const OrtMemoryDevice** device) {
    return guarded([&] {
      const GpuMemory* own = static_cast<const Provider*>(self)->gpu_;
      *device = Ort::GetEpApi().MemoryInfo_GetMemoryDevice(
          own != nullptr ? own->info() : Ort::AllocatorWithDefaultOptions().GetInfo());
    });
  };
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded(
        [&] { static_cast<Provider*>(self)->claim_nodes(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** kernels, OrtNode** /*context_nodes*/) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->compile(graphs, fused, count, kernels); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<Kernel*>(kernels[i]);
  };
}

void Provider::claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  std::vector<Claim> claims;
  try {
    if (!failure_) claims = find_claims(graph);
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  if (failure_) {
    // Any node will do, to reach Compile.
    const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
    const auto free = std::ranges::find(nodes, "", &Ort::ConstNode::GetEpName);
    if (free != nodes.end()) claims = {{*free}};
  }
  const OrtNodeFusionOptions fusion{ORT_API_VERSION, /*drop_constant_initializers=*/true};
  for (const Claim& claim : claims) {
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, claim.data(),
                                                                        claim.size(), &fusion));
  }
}

std::vector<Provider::Claim> Provider::find_claims(Ort::ConstGraph graph) const {
  if (graph.GetParentNode() == nullptr) {
    check_input_names(graph);
  } else if (supports_parent_of(graph, options_)) {
    // A branch or a body is offered first, and a claim here would hide it from its parent.
    return {};
  }
  HostGraph host(graph);
  for (HostNode& node : host.nodes) {
    const std::string owner = Ort::ConstNode(node.handle).GetEpName();
    if (!owner.empty()) node.refusal = owner + " has taken it";
  }
  std::vector<Claim> claims;
  for (const Group& group : partition(host, options_)) {
    Claim& claim = claims.emplace_back();
    for (const std::size_t position : group) claim.push_back(host.nodes[position].handle);
  }
  for (const HostNode& node : host.nodes) {
    if (node.refusal.empty()) continue;
    log("Tinforge leaves node '" + node.proto.name() + "' (" + node.proto.op_type() +
        "): " + node.refusal);
  }
  return claims;
}

void Provider::compile(const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                       OrtNodeComputeInfo** kernels) {
  if (failure_) std::rethrow_exception(failure_);
  kernel_count_ += count;
  const TacticOptions& tactics = options_.tactics;
  if (kernel_count_ > 1 && !(tactics.load_tactics.empty() && tactics.save_tactics.empty()))
    throw InputError("a tactic file is for one engine, but this model needs several");
  const auto note = [this](const std::string& message) { log(message); };
  std::vector<std::unique_ptr<Kernel>> made;
  for (std::size_t i = 0; i < count; ++i) {
    const HostGraph host{Ort::ConstGraph(graphs[i])};
    Group all(host.nodes.size());
    std::iota(all.begin(), all.end(), 0);
    for (const HostNode& node : host.nodes) {
      if (!node.refusal.empty()) throw UnsupportedError(node.proto.name() + ": " + node.refusal);
    }
    made.push_back(std::make_unique<Kernel>(host.part_of(all), Ort::ConstNode(fused[i]), options_,
                                            gpu_ != nullptr, note));
  }
  for (std::size_t i = 0; i < count; ++i) kernels[i] = made[i].release();
}

void Provider::check_input_names(Ort::ConstGraph graph) const {
  const std::vector<Ort::ConstValueInfo> inputs = graph.GetInputs();
  const auto check_names = [&](const auto& by_name) {
    for (const auto& [name, shapes] : by_name) {
      if (std::ranges::count(inputs, name, &Ort::ConstValueInfo::GetName) == 0)
        throw InputError("the options give shapes for '" + name + "', which is not an input");
    }
  };
  check_names(options_.input_shapes);
  for (const Profile& profile : options_.profiles) check_names(profile);
}

void Provider::log(const std::string& message) const {
  Ort::ThrowOnError(Ort::GetApi().Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_INFO,
                                                    message.c_str(), "tinforge", 0, ""));
}

}  // namespace tinforge::ort
