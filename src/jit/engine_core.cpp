#include "jit/engine_core.hpp"

#include <algorithm>
#include <variant>

#include "base/build_id.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "base/float_mode.hpp"
#include "base/forks.hpp"
#include "base/hash.hpp"
#include "ir/printer.hpp"
#include "jit/precision_report.hpp"
#include "jit/signature.hpp"

namespace tinforge {
namespace {

// The symbols' values at `shapes`, or the reason why the graph cannot run at them.
std::variant<Sizes, std::string> sizes_at(const Graph& graph, const ShapeMap& shapes) {
  Sizes sizes;
  for (const Port& input : graph.inputs) {
    if (!shapes.contains(input.name)) continue;
    const Ints& shape = shapes.at(input.name);
    const Shape& declared = input.value.shape();
    if (declared.size() != shape.size() || bind_sizes(declared, shape, sizes)) {
      return fmt::format("input '{}' has shape {}, but the model needs {}{}", input.name,
                         to_string(shape), to_string(declared),
                         is_static(declared) || declared.size() != shape.size()
                             ? ""
                             : ", which is " + to_string(evaluate(declared, sizes)) + " here");
    }
  }
  for (const Check& check : graph.checks) {
    const bool is_decided = evaluate_if_known({check.left, check.right}, sizes).has_value();
    if (is_decided && !check.holds(sizes)) return check.describe(sizes);
  }
  return sizes;
}

std::string key_of(int profile, const ImportOptions& options) {
  std::string key =
      fmt::format("{} {} {}", profile, options.exact_broadcasts, options.exact_reshapes);
  for (const auto& [name, shape] : options.input_shapes) key += digest(name) + to_string(shape);
  for (const auto& [name, value] : options.input_values) {
    key += digest(name) + digest(bytes_of(value));
  }
  return key;
}

void add_layers(const Plan& plan, EngineInfo& info) {
  info.layers += std::ssize(plan.graph.layers);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    const Layer& layer = plan.graph.layers[i];
    if (step.tactic && step.tactic->runs_on_host() && !plan.backend->info().uses_host_memory) {
      info.host_layers.push_back(
          fmt::format("{} of {}", summary_of(layer), describe_sources(layer.sources)));
    }
    for (const auto& subplan : step.subplans) add_layers(*subplan, info);
  }
}

}  // namespace

EngineCore::EngineCore(Source source, BuildSettings settings, std::shared_ptr<Backend> backend,
                       std::shared_ptr<Cache> cache, TuningEntries choices,
                       const Progress& progress, GraphEdit edit, CompileControls controls)
    : source_(std::move(source)),
      settings_(std::move(settings)),
      backend_(std::move(backend)),
      cache_(std::move(cache)),
      given_choices_(std::move(choices)),
      edit_(std::move(edit)),
      controls_(std::move(controls)),
      declared_(signature_of(source_)) {
  check_settings(declared_.inputs, settings_);
  const std::vector<Profile> profiles =
      settings_.profiles.empty() ? std::vector<Profile>(1) : settings_.profiles;
  // At worst, each profile's tactics pack the weights in another way.
  controls_.weight_budget.bytes /= profiles.size();
  for (int index = 0; index < std::ssize(profiles); ++index) {
    const PlanRequest request{index, false,
                              typical_shapes(profiles[index], settings_.input_shapes)};
    std::shared_ptr<const Plan> plan = find_or_compile(request, progress);
    const bool is_general = deciding_shapes_.empty() && deciding_values_.empty();
    if (is_general) variants_.clear();
    plans_.push_back(is_general ? std::move(plan) : nullptr);
  }
  controls_.replay.reset();  // It names no layers of the plans that runs will ask for.
  signature_ = describe_ports(declared_, profiles, plans_);
}

std::shared_ptr<const Plan> EngineCore::plan_for(const PlanRequest& request) {
  if (plans_[request.profile] && !request.exact_broadcasts) return plans_[request.profile];
  const ForkBarrier barrier;
  const std::scoped_lock lock(variants_mutex_);
  std::shared_ptr<const Plan> plan = find_or_compile(request, {});
  cache_->tidy();
  return plan;
}

std::shared_ptr<const Plan> EngineCore::find_or_compile(const PlanRequest& request,
                                                        const Progress& progress) {
  while (const std::optional<ImportOptions> options = import_options(request)) {
    const std::string key = key_of(request.profile, *options);
    const auto known = std::ranges::find(variants_, key, &Variant::key);
    if (known != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, known);
      return known->plan;
    }
    try {
      const auto build = [&] { return compile_plan(*options, request, progress); };
      variants_.push_front({key, while_unchanged(files_of(source_), build)});
      if (variants_.size() > kMostVariants) variants_.pop_back();
      return variants_.front().plan;
    } catch (const NeedsInputs& need) {
      const std::size_t before = deciding_values_.size() + deciding_shapes_.size();
      deciding_values_.insert(need.values.begin(), need.values.end());
      deciding_shapes_.insert(need.values.begin(), need.values.end());
      deciding_shapes_.insert(need.shapes.begin(), need.shapes.end());
      if (deciding_values_.size() + deciding_shapes_.size() == before) throw;
    }
  }
  return nullptr;
}

std::optional<ImportOptions> EngineCore::import_options(const PlanRequest& request) const {
  ImportOptions options{.exact_broadcasts = request.exact_broadcasts,
                        .exact_reshapes = request.exact_reshapes};
  if (!settings_.profiles.empty()) {
    options.input_shapes = narrowed_shapes(declared_.inputs, settings_.profiles[request.profile]);
  }
  for (const std::string& name : deciding_shapes_) {
    if (!request.shapes.contains(name)) return std::nullopt;
    options.input_shapes[name] = to_shape(request.shapes.at(name));
  }
  for (const std::string& name : deciding_values_) {
    if (!request.value_of) return std::nullopt;
    options.input_values[name] = request.value_of(index_of(declared_.inputs, name));
  }
  return options;
}

std::shared_ptr<const Plan> EngineCore::compile_plan(ImportOptions options,
                                                     const PlanRequest& request,
                                                     const Progress& callback) {
  const ForkBarrier barrier;
  const StandardFloatMode mode;
  const Progress progress = [&](std::string_view stage, int done, int total) {
    if (!callback) return;
    const ForkBarrier::Lifted lifted;
    callback(stage, done, total);
  };
  // The plan outlives the caller's memory.
  for (auto& [name, value] : options.input_values) value = copy_of(value);
  progress("importing", 0, 1);
  Graph graph = import_source(source_, options);
  auto sizes = sizes_at(graph, request.shapes);
  while (std::holds_alternative<std::string>(sizes) && graph.assumes_equal_sizes &&
         !options.exact_reshapes) {
    options.exact_reshapes = options.exact_broadcasts;
    options.exact_broadcasts = true;
    graph = import_source(source_, options);
    sizes = sizes_at(graph, request.shapes);
  }
  if (const auto* refusal = std::get_if<std::string>(&sizes)) throw InputError(*refusal);
  if (edit_) edit_(graph);

  const std::string suffix =
      request.profile == 0 ? "" : fmt::format(" [profile {}]", request.profile);
  const CompileOptions how{.precision = policy_of(settings_),
                           .allows_tf32 = settings_.tf32,
                           .optimization_level = settings_.optimization_level,
                           .typical = std::get<Sizes>(std::move(sizes)),
                           .progress = progress,
                           .workspace_limit = settings_.workspace_limit,
                           .knobs = settings_.knobs,
                           .controls = controls_,
                           .name_suffix = suffix,
                           .weights = &weights_};
  LayeredTuningCache tuning_cache(cache_.get(), given_choices_);
  return compile(std::move(graph), backend_, how, tuning_cache);
}

std::vector<std::shared_ptr<const Plan>> EngineCore::all_plans() const {
  std::vector<std::shared_ptr<const Plan>> plans = plans_;
  std::erase(plans, nullptr);
  const ForkBarrier barrier;
  const std::scoped_lock lock(variants_mutex_);
  for (const Variant& variant : variants_) plans.push_back(variant.plan);
  return plans;
}

TuningEntries EngineCore::choices() const {
  TuningEntries choices;
  for (const auto& plan : all_plans()) choices.insert(plan->choices.begin(), plan->choices.end());
  if (!plans_[0]) choices.insert(given_choices_.begin(), given_choices_.end());
  return choices;
}

EngineInfo EngineCore::info() const {
  EngineInfo info{backend_->info().name, backend_->info().description, settings_.precision,
                  settings_.tf32, declared_.nodes};
  const std::vector<std::shared_ptr<const Plan>> plans = all_plans();
  if (!plans.empty()) add_layers(*plans[0], info);
  info.accuracy = report_precision(settings_, plans.empty() ? nullptr : plans[0].get());
  const ForkBarrier barrier;
  info.weight_bytes = weights_.bytes();
  for (const auto& plan : plans) {
    info.timed_layers += plan->timed_layers;
    info.activation_bytes = std::max(info.activation_bytes, activation_bytes(*plan, plan->typical));
  }
  return info;
}

std::string build_of(const Backend& backend) {
  return fmt::format("{} {:.12} {:.12}", TINFORGE_VERSION, build_id_at(&typeid(Cache)),
                     build_id_at(&typeid(backend)));
}

}  // namespace tinforge
