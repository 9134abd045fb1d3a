#pragma once

#include <mutex>

#include "generation/sampler.hpp"

namespace tinforge::generation {

/// What one generation at a time runs on.
struct Lane {
  Lane(const Model& model, SamplingEngines& engines);

  std::unique_ptr<Queue> queue;
  /// Copies a step's tokens to the host, once they are `chosen`, while the next step runs.
  std::unique_ptr<Queue> reader;
  std::unique_ptr<Event> chosen;
  std::unique_ptr<Decoder> decoder;
  Sampler sampler;
};

}  // namespace tinforge::generation

namespace tinforge {

class GeneratorCore {
 public:
  GeneratorCore(generation::Model model, const EngineOptions& options);

  const generation::Model& model() const { return model_; }
  /// The last lane that was given back serves again, with its prepared launches and its scratch.
  std::unique_ptr<generation::Lane> take_lane();
  void give_back(std::unique_ptr<generation::Lane> lane);

 private:
  generation::Model model_;
  generation::SamplingEngines samplers_;
  std::mutex mutex_;
  std::unique_ptr<generation::Lane> idle_;
};

}  // namespace tinforge
