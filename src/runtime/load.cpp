#include "runtime/load.hpp"

#include <algorithm>
#include <map>

#include "backends/external.hpp"
#include "base/bytes.hpp"
#include "base/log.hpp"
#include "base/mapped_file.hpp"
#include "base/parallel.hpp"
#include "runtime/offloaded_weights.hpp"

namespace tinforge {
namespace {

// For a GPU, threads pack some weights while others are being uploaded. This share of all weights
// is in host memory at once.
constexpr std::int64_t kBatchesForGpu = 8;
constexpr std::int64_t kMostBatchBytes = 512 << 20;

// One constant, and the inputs of layers that it is.
struct WeightJob {
  struct Use {
    int layer;
    int input;
  };
  int routine;
  int buffer;
  std::int64_t bytes;
  std::vector<Use> uses;
  std::size_t streamed_bytes = 0;
};

class Loader {
 public:
  Loader(Executable& executable, const std::shared_ptr<Backend>& backend,
         const LoadOptions& options)
      : executable_(executable),
        backend_(backend),
        options_(options),
        own_store_(backend),
        store_(options.store != nullptr ? *options.store : own_store_) {}

  std::shared_ptr<const Plan> run(const Tactics& tactics) {
    for (const Executable::Routine& routine : executable_.routines) add_plan(routine, tactics);
    store_.forget_unused();
    load_weights();
    for (const WeightJob& job : jobs_) plans_[job.routine]->streamed_bytes += job.streamed_bytes;
    for (const auto& plan : plans_) note_streaming(*plan);
    return plans_.back();
  }

 private:
  void add_plan(const Executable::Routine& routine, const Tactics& tactics) {
    const auto plan =
        std::make_shared<Plan>(Plan{backend_, routine.graph, {}, executable_.typical});
    for (Buffer& buffer : plan->graph.buffers) buffer = {buffer.kind, buffer.type};
    std::map<int, std::size_t> job_of_buffer;
    for (int layer = 0; layer < std::ssize(routine.steps); ++layer) {
      const Executable::Step& stored = routine.steps[layer];
      const std::vector<Operand>& inputs = routine.graph.layers[layer].inputs;
      Step& step = plan->steps.emplace_back();
      step.name = stored.name;
      step.weights.resize(inputs.size());
      for (const int callee : stored.callees) step.subplans.push_back(plans_.at(callee));
      if (stored.choice != Executable::Step::kHostStep) {
        step.config = executable_.choices.at(stored.choice).config;
        step.tactic = tactics.at(stored.choice);
      }
      for (int input = 0; input < std::ssize(inputs); ++input) {
        if (!inputs[input].is_constant) continue;
        const int buffer = inputs[input].buffer;
        const auto [job, is_new] = job_of_buffer.try_emplace(buffer, jobs_.size());
        if (is_new) {
          jobs_.push_back({static_cast<int>(plans_.size()), buffer,
                           byte_count(routine.graph.buffers[buffer].type, {})});
        }
        jobs_[job->second].uses.push_back({layer, input});
      }
    }
    plans_.push_back(plan);
  }

  void load_weights() {
    std::int64_t total = 0;
    for (const WeightJob& job : jobs_) total += job.bytes;
    const auto [share, bytes] = options_.budget;
    if (share < 1 || bytes != WeightBudget().bytes) {
      room_ =
          share < 1 ? std::min<std::uint64_t>(bytes, share * static_cast<double>(total)) : bytes;
    }
    // A budget is spent in the layers' order.
    const std::int64_t batch_bytes = room_ || backend_->info().uses_host_memory
                                         ? -1
                                         : std::min(total / kBatchesForGpu, kMostBatchBytes);
    const int count = static_cast<int>(jobs_.size());
    for (int first = 0, end = 0; first < count; first = end) {
      if (options_.progress) options_.progress("loading weights", first, count);
      for (std::int64_t used = jobs_[end++].bytes;
           end < count && (used += jobs_[end].bytes) <= batch_bytes;) {
        ++end;
      }
      if (end == first + 1) {
        load_weight(jobs_[first]);
      } else {
        parallel_jobs(end - first, [&](std::int64_t i) { load_weight(jobs_[first + i]); });
      }
    }
  }

  void load_weight(WeightJob& job) {
    Executable::Routine& routine = executable_.routines[job.routine];
    Buffer& buffer = routine.graph.buffers[job.buffer];
    std::vector<Step>& steps = plans_[job.routine]->steps;
    const auto value = [&]() -> const Tensor& {
      if (buffer.recipe && buffer.value.data() == nullptr)
        buffer.value = evaluate(*buffer.recipe, options_.weights);
      return buffer.value;
    };
    // A host step hands its constants on to whole subplans, so they must stay.
    const bool plain_may_stream =
        std::ranges::all_of(job.uses, [&](auto use) { return steps[use.layer].tactic != nullptr; });
    std::optional<Step::Weight> plain;
    std::map<std::pair<const Tactic*, int>, WeightJob::Use> first_uses;
    for (const auto [layer, input] : job.uses) {
      const Tactic* tactic = steps[layer].tactic.get();
      Step::Weight& weight = steps[layer].weights[input];
      std::optional<int>& prepacked = routine.steps[layer].prepacked.at(input);
      if (const auto [first, is_new] = first_uses.try_emplace({tactic, input}, layer, input);
          !is_new) {
        weight = steps[first->second.layer].weights[input];
        prepacked = routine.steps[first->second.layer].prepacked[input];
        continue;
      }
      const std::optional<Tensor> packed = prepacked ? aligned(options_.weights[*prepacked])
                                           : tactic != nullptr
                                               ? tactic->derive_weight(input, value())
                                               : std::nullopt;
      if (packed) {
        if (!prepacked && buffer.recipe) prepacked = weight_equal_to(*packed, *buffer.recipe);
        weight = place(job, *packed, true);
        weight.is_derived = true;
      } else {
        if (!plain) plain = place(job, value(), plain_may_stream);
        weight = *plain;
      }
      if (tactic != nullptr && input == operand::kWeights && weight.memory)
        store_.note_packing(buffer.value, packed ? tactic->packing() : "", weight.memory);
    }
    release_mapped_pages(buffer.value.data(), buffer.value.bytes());
    buffer.value = {};
  }

  // A packed weight is aligned as Backend::allocate aligns, and the host may use it where it lies.
  Tensor aligned(const Tensor& bytes) const {
    const bool is_misaligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % 64 != 0;
    return is_misaligned && backend_->info().uses_host_memory ? copy_of(bytes) : bytes;
  }

  // Importing may unpack and transpose what the tactic then packs as it was.
  std::optional<int> weight_equal_to(const Tensor& packed, const Recipe& recipe) const {
    for (const Recipe::Step& step : recipe.steps) {
      if (!step.reference) continue;
      const Tensor& own = options_.weights[step.reference->weight];
      if (own.bytes() != packed.bytes()) continue;
      const bool is_equal = bytes_of(own) == bytes_of(packed);
      release_mapped_pages(own.data(), own.bytes());
      if (is_equal) return step.reference->weight;
    }
    return std::nullopt;
  }

  Step::Weight place(WeightJob& job, const Tensor& value, bool may_stream) {
    Step::Weight weight;
    if (room_ && value.bytes() > *room_ && may_stream) {
      if (!offloaded_) offloaded_ = std::make_shared<OffloadedWeights>(backend_->info());
      job.streamed_bytes += value.bytes();
      weight.offload_index = offloaded_->add(value);
    } else {
      if (room_) *room_ -= std::min<std::uint64_t>(*room_, value.bytes());
      weight.memory = store_.upload(value);
    }
    release_mapped_pages(value.data(), value.bytes());
    return weight;
  }

  void note_streaming(Plan& plan) const {
    for (const Step& step : plan.steps) {
      for (const auto& subplan : step.subplans) {
        plan.streamed_bytes += subplan->streamed_bytes;
        plan.staging_bytes = std::max(plan.staging_bytes, subplan->staging_bytes);
      }
      std::size_t staged = 0;
      for (const Step::Weight& weight : step.weights) {
        if (weight.offload_index) staged += offloaded_->staged_bytes(*weight.offload_index);
      }
      plan.staging_bytes = std::max(plan.staging_bytes, staged);
    }
    if (plan.streamed_bytes > 0) plan.offloaded = offloaded_;
  }

  Executable& executable_;
  const std::shared_ptr<Backend>& backend_;
  const LoadOptions& options_;
  WeightStore own_store_;
  WeightStore& store_;
  std::vector<std::shared_ptr<Plan>> plans_;
  /// In the order of their first uses.
  std::vector<WeightJob> jobs_;
  /// What is left of the budget, if there is one.
  std::optional<std::uint64_t> room_;
  std::shared_ptr<OffloadedWeights> offloaded_;
};

}  // namespace

std::optional<Tactics> make_tactics(const Executable& executable, Backend& backend,
                                    TuningCache& tuning_cache) {
  std::vector<const Layer*> layers(executable.choices.size());
  for (const Executable::Routine& routine : executable.routines) {
    for (std::size_t i = 0; i < routine.steps.size(); ++i) {
      const int choice = routine.steps[i].choice;
      if (choice != Executable::Step::kHostStep && layers.at(choice) == nullptr)
        layers[choice] = &routine.graph.layers.at(i);
    }
  }
  Tactics tactics(layers.size());
  try {
    parallel_jobs(std::ssize(layers), [&](std::int64_t i) {
      const auto& [config, typical] = executable.choices[i];
      tactics[i] = make_tactic_for(backend, *layers[i], config,
                                   {typical, executable.allows_tf32, executable.optimization_level,
                                    tuning_cache, executable.runs_once});
    });
  } catch (const UnsupportedError& error) {
    log(LogLevel::debug, "a stored tactic is not available: {}", error.what());
    return std::nullopt;
  }
  return tactics;
}

std::shared_ptr<const Plan> load(Executable& executable, const Tactics& tactics,
                                 const std::shared_ptr<Backend>& backend,
                                 const LoadOptions& options) {
  return Loader(executable, backend, options).run(tactics);
}

}  // namespace tinforge
