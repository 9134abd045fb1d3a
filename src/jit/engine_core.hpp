#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "compiler/compile.hpp"
#include "jit/inputs.hpp"
#include "store/cache.hpp"
#include "tinforge/engine.hpp"

namespace tinforge {

/// The most plans that an engine, or executors that a context, keeps for particular input values.
inline constexpr std::size_t kMostVariants = 16;

/// The inputs that a plan is wanted for.
struct PlanRequest {
  int profile = 0;
  bool exact_broadcasts = false;
  ShapeMap shapes;
  /// Brings an input's value to the host. Without it, a model that needs one has no plan.
  std::function<Tensor(int input)> value_of;
  /// Tried once `exact_broadcasts` has not been enough.
  bool exact_reshapes = false;
};

/// Changes each imported graph before it is compiled, as a probe that gives it other outputs does.
using GraphEdit = std::function<void(Graph& graph)>;

/// A source and its plans: one for each profile, and variants that are compiled at first sight.
class EngineCore {
 public:
  /// Compiles each profile's plan. What `choices` holds is neither timed nor compiled again.
  EngineCore(Source source, BuildSettings settings, std::shared_ptr<Backend> backend,
             std::shared_ptr<Cache> cache, TuningEntries choices, const Progress& progress,
             GraphEdit edit = {}, CompileControls controls = {});

  const Source& source() const { return source_; }
  const BuildSettings& settings() const { return settings_; }
  Backend& backend() const { return *backend_; }
  Cache& cache() const { return *cache_; }
  const OnnxSignature& declared() const { return declared_; }
  const Signature& signature() const { return signature_; }

  /// Null if the plan depends on values that the request cannot give.
  std::shared_ptr<const Plan> plan_for(const PlanRequest& request);
  /// Null if the model has no plan until its inputs are seen.
  const std::shared_ptr<const Plan>& plan_of_profile(int profile) const { return plans_[profile]; }
  int profile_count() const { return static_cast<int>(plans_.size()); }

  /// What makes the present plans again.
  TuningEntries choices() const;
  EngineInfo info() const;
  /// Records what the guard has measured on it.
  void note_errors(std::map<std::string, double> errors) {
    settings_.findings.errors = std::move(errors);
  }

  CacheReport cache_report;

 private:
  struct Variant {
    std::string key;
    std::shared_ptr<const Plan> plan;
  };

  std::shared_ptr<const Plan> find_or_compile(const PlanRequest& request, const Progress& progress);
  std::optional<ImportOptions> import_options(const PlanRequest& request) const;
  std::shared_ptr<const Plan> compile_plan(ImportOptions options, const PlanRequest& request,
                                           const Progress& callback);
  std::vector<std::shared_ptr<const Plan>> all_plans() const;

  Source source_;
  BuildSettings settings_;
  std::shared_ptr<Backend> backend_;
  WeightStore weights_{backend_};
  std::shared_ptr<Cache> cache_;
  TuningEntries given_choices_;
  GraphEdit edit_;
  CompileControls controls_;
  OnnxSignature declared_;
  Signature signature_;
  std::vector<std::shared_ptr<const Plan>> plans_;

  mutable std::mutex variants_mutex_;
  std::list<Variant> variants_;  ///< The most recently used first.
  /// The inputs whose values, or shapes, the graph's structure has been found to depend on.
  std::set<std::string> deciding_values_;
  std::set<std::string> deciding_shapes_;
};

/// Names the code that compiles for the back end: the release, and the builds of its libraries.
std::string build_of(const Backend& backend);

}  // namespace tinforge
