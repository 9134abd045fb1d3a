#pragma once

#include <map>
#include <mutex>

#include "generation/model.hpp"

namespace tinforge::generation {

enum class Method : std::uint8_t { greedy, by_temperature, among_likeliest };

/// A model's engines that choose tokens, each built at its first use. Any thread may call it.
class SamplingEngines {
 public:
  SamplingEngines(ModelFacts facts, const EngineOptions& options, const std::string& device);

  const ModelFacts& facts() const { return facts_; }
  Engine engine_for(Method method);

 private:
  ModelFacts facts_;
  EngineOptions options_;
  std::mutex mutex_;
  std::map<Method, Engine> engines_;
};

/// Chooses each sequence's next token from the Feed's logits, on the device, and feeds it back.
class Sampler {
 public:
  Sampler(SamplingEngines& engines, Backend& backend, Queue& queue)
      : engines_(engines), backend_(backend), queue_(queue) {}

  /// No position is fed back that is not below `limit`.
  void prepare(const GenerateOptions& options, const Feed& feed, std::int64_t batch,
               std::int64_t limit);
  void enqueue(bool follows_prompt);
  /// int64 on the device: each sequence's token, or -1 if its logits were not finite.
  const void* tokens() const { return buffers_.at("tokens"); }

 private:
  void* upload(const Tensor& value);
  void give(const std::string& input, const Tensor& value);

  SamplingEngines& engines_;
  Backend& backend_;
  Queue& queue_;
  std::vector<std::shared_ptr<void>> memory_;
  ShapeMap shapes_;
  Context::Buffers buffers_;
  /// After a prompt, and later. Null if the model suppresses no token.
  std::array<void*, 2> biases_{};
  Method method_ = Method::greedy;
  /// Last, so that their destructors wait for the runs before the memory goes.
  std::map<Method, Context> contexts_;
};

}  // namespace tinforge::generation
