#pragma once

#include <memory>
#include <vector>

#include "backends/backend.hpp"

namespace tinforge {

/// Whether the layer stays in bounds on made-up data, as one that follows indices may not.
bool can_try(const Layer& layer);

/// What the trials of one build share.
struct Testbed {
  Backend& backend;
  std::unique_ptr<Queue> queue;
  /// Memory whose filling pushes weights out of the cache. Null if the model's weights stay there.
  std::shared_ptr<void> cache_filler;
  std::size_t cache_filler_bytes = 0;
};

Testbed make_testbed(Backend& backend, std::size_t weight_bytes);

/// Runs and times tactics for one layer on made-up data, so that the results hold for any weights.
class Trial {
 public:
  /// A tactic made ready to launch.
  struct Entry {
    std::unique_ptr<Launcher> launcher;
    /// For each input, its own copies if the tactic derives it.
    std::vector<std::vector<std::shared_ptr<const void>>> derived;
    std::unique_ptr<CudaGraph> cuda_graph;
  };

  Trial(Testbed& bed, const LayerGraph& graph, const Layer& layer, Sizes sizes);

  /// The first entry sets how many launches in a row make one sample.
  Entry enter(const Tactic& tactic);
  /// The seconds that one launch takes in a row of them, as it would run in a plan.
  double sample(Entry& entry);
  /// Parts of each output from its start to its end; what was not written is NaN or all ones.
  using Outputs = std::vector<std::vector<double>>;
  Outputs outputs_of(Entry& entry);
  bool agree(const Outputs& a, const Outputs& b, bool allows_tf32) const;

 private:
  using Copies = std::vector<std::shared_ptr<const void>>;

  void launch(Entry& entry, int turn);
  std::int64_t output_bytes(std::size_t output) const;
  std::vector<double> parts_of(std::size_t output);
  void add_copies(Copies& copies, std::size_t bytes);
  std::shared_ptr<const void> made_up(DataType type, std::int64_t count, int seed);

  Testbed& bed_;
  const LayerGraph& graph_;
  const Layer& layer_;
  Sizes sizes_;
  std::vector<Tensor> weights_;
  std::vector<Copies> inputs_;
  std::vector<std::shared_ptr<void>> outputs_;
  /// The last is the largest. CUDA graphs may refer to the others.
  std::vector<std::shared_ptr<void>> scratch_;
  std::size_t scratch_bytes_ = 0;
  int launches_per_sample_ = 0;
  bool wants_cold_weights_ = false;
};

}  // namespace tinforge
