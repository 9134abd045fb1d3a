#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "compiler/compile.hpp"
#include "jit/compiled_engine.hpp"
#include "jit/inputs.hpp"
#include "jit/settings.hpp"
#include "store/cache.hpp"
#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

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

/// Where and how an engine's plans are made.
struct BuildContext {
  std::shared_ptr<Backend> backend;
  std::shared_ptr<Cache> cache;
  Progress progress;
  CompileControls controls;
  /// What it holds is neither timed nor compiled again.
  TuningEntries choices;
  GraphEdit edit;
  /// Whether the engine may be stored, and so must keep its executables.
  bool keeps_executables = false;
  /// Another engine's, on the same back end, if the two are to share their weights.
  std::shared_ptr<WeightStore> weights;
};

/// A source and its plans: one for each profile, and variants that are compiled at first sight.
class EngineCore {
 public:
  /// Loads each profile's plan from `compiled`, which an engine like this one gave. Compiles them
  /// if that is empty, or if one of its tactics is gone.
  EngineCore(Source source, BuildSettings settings, Findings findings, BuildContext context,
             std::string_view compiled = {});

  const Source& source() const { return source_; }
  const BuildSettings& settings() const { return settings_; }
  const Findings& findings() const { return findings_; }
  Backend& backend() const { return *context_.backend; }
  Cache& cache() const { return *context_.cache; }
  /// Has a build share this engine's back end and weights.
  void share_with(BuildContext& other) const {
    other.backend = context_.backend;
    other.weights = weights_;
  }
  const OnnxSignature& declared() const { return declared_; }
  const Signature& signature() const { return signature_; }

  /// The declared inputs, and then the named ones that replace an initializer, as a plan takes
  /// them.
  std::vector<OnnxSignature::Port> inputs_for(const ShapeMap& given) const;

  /// Null if the plan depends on values that the request cannot give.
  std::shared_ptr<const Plan> plan_for(const PlanRequest& request);
  /// Null if the model has no plan until its inputs are seen.
  const std::shared_ptr<const Plan>& plan_of_profile(int profile) const { return plans_[profile]; }
  int profile_count() const { return static_cast<int>(plans_.size()); }

  /// The choices and kernels of the present plans.
  TuningEntries choices() const;
  /// A serialised CompiledEngine. It is empty if a profile has no plan or one that cannot be
  /// stored.
  const std::string& compiled() const { return compiled_; }
  /// Whether its plans came from one, and so from no importer and no pass.
  bool was_loaded() const { return was_loaded_; }
  EngineInfo info() const;
  /// Records what the guard has measured on it.
  void note_errors(Errors errors) { findings_.errors = std::move(errors); }

  CacheReport cache_report;
  /// The fingerprint of the device that its tactics were chosen on.
  std::string tuned_for;
  /// In a build for several GPUs that are elsewhere, the engines for all but the first.
  std::vector<std::shared_ptr<EngineCore>> other_targets;

 private:
  struct Variant {
    std::string key;
    std::shared_ptr<const Plan> plan;
    TuningEntries choices;
    int timed_layers = 0;
    /// Serialised, if it is kept.
    std::string executable;
  };

  bool load_profiles(const CompiledEngine& compiled);
  void compile_profiles(const std::vector<Profile>& profiles);
  std::shared_ptr<const Plan> load_plan(Executable& executable, const Tactics& tactics);
  Variant* find_or_compile(const PlanRequest& request);
  std::optional<ImportOptions> import_options(const PlanRequest& request) const;
  Variant compile_variant(ImportOptions options, const PlanRequest& request);
  void report(std::string_view stage, int done, int total) const;

  Source source_;
  std::vector<Tensor> source_weights_ = weight_bytes_of(source_);
  BuildSettings settings_;
  Findings findings_;
  BuildContext context_;
  std::shared_ptr<WeightStore> weights_ =
      context_.weights ? context_.weights : std::make_shared<WeightStore>(context_.backend);
  OnnxSignature declared_;
  Signature signature_;

  /// Of the profiles.
  std::vector<std::shared_ptr<const Plan>> plans_;
  TuningEntries choices_;
  std::string compiled_;
  bool was_loaded_ = false;
  int timed_layers_ = 0;

  /// Found when one is first given.
  mutable std::once_flag finds_optional_inputs_;
  mutable std::vector<OnnxSignature::Port> optional_inputs_;

  mutable std::mutex variants_mutex_;
  std::list<Variant> variants_;  ///< The most recently used first.
  /// The inputs whose values, or shapes, the graph's structure has been found to depend on.
  std::set<std::string> deciding_values_;
  std::set<std::string> deciding_shapes_;
};

/// Names the code that compiles for the back end: the release, and the builds of its libraries.
std::string build_of(const Backend& backend);

}  // namespace tinforge

#pragma GCC visibility pop
