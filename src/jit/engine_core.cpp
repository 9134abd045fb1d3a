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
#include "frontend/onnx/optional_inputs.hpp"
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

Sizes declared_sizes(const OnnxSignature& declared, const ShapeMap& shapes) {
  Sizes sizes;
  for (const auto& [name, type, shape] : declared.inputs) {
    if (shape && shapes.contains(name) && shapes.at(name).size() == shape->size())
      bind_sizes(*shape, shapes.at(name), sizes);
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

// Whether two axes of one name get unlike sizes. Exporters often name unrelated axes alike.
bool parts_namesakes(const auto& ports, const auto& shape_of, const ShapeMap& shapes) {
  Sizes sizes;
  for (const auto& port : ports) {
    const std::optional<Shape>& shape = shape_of(port);
    const auto given = shapes.find(port.name);
    if (!shape || given == shapes.end() || given->second.size() != shape->size()) continue;
    for (std::size_t axis = 0; axis < shape->size(); ++axis) {
      const std::optional<std::string> name = (*shape)[axis].as_symbol();
      const std::int64_t size = given->second[axis];
      if (name && sizes.try_emplace(*name, size).first->second != size) return true;
    }
  }
  return false;
}

bool parts_namesakes(const OnnxSignature& declared, const ShapeMap& shapes) {
  return parts_namesakes(declared.inputs, std::mem_fn(&OnnxSignature::Port::shape), shapes);
}

bool parts_namesakes(const Plan& plan, const ShapeMap& shapes) {
  return parts_namesakes(
      plan.graph.inputs, [](const BufferPort& port) { return port.type.shape; }, shapes);
}

void name_axes_apart(const Ports& inputs, std::map<std::string, Shape>& shapes) {
  for (const OnnxSignature::Port& input : inputs) {
    if (!input.shape) continue;
    Shape& shape = shapes.try_emplace(input.name, *input.shape).first->second;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!shape[axis].is_constant())
        shape[axis] = Dim::symbol(fmt::format("{}[{}]", input.name, axis));
    }
  }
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

EngineCore::EngineCore(Source source, BuildSettings settings, Findings findings,
                       BuildContext context, std::string_view compiled)
    : tuned_for(context.backend->info().fingerprint),
      source_(std::move(source)),
      settings_(std::move(settings)),
      findings_(std::move(findings)),
      context_(std::move(context)) {
  const std::vector<Profile> profiles =
      settings_.profiles.empty() ? std::vector<Profile>(1) : settings_.profiles;
  // At worst, each profile's tactics pack the weights in another way.
  std::uint64_t& budget = context_.controls.weight_budget.bytes;
  if (budget != WeightBudget().bytes) budget /= profiles.size();
  was_loaded_ = !compiled.empty() && load_profiles(parse_compiled_engine(compiled));
  if (was_loaded_) {
    compiled_ = compiled;
  } else {
    compile_profiles(profiles);
  }
  signature_ = describe_ports(declared_, profiles, plans_);
  // These were for the profiles' plans, and not for those that runs will ask for.
  context_.progress = {};
  context_.controls.replay.reset();
  context_.keeps_executables = false;
}

bool EngineCore::load_profiles(const CompiledEngine& compiled) {
  const ForkBarrier barrier;
  const StandardFloatMode mode;
  LayeredTuningCache kernels(context_.cache.get(), context_.choices);
  std::vector<std::shared_ptr<const Plan>> plans;
  for (const std::string& bytes : compiled.executables) {
    Executable executable = parse_executable(bytes);
    const std::optional<Tactics> tactics = make_tactics(executable, backend(), kernels);
    if (!tactics) return false;
    plans.push_back(
        while_unchanged(files_of(source_), [&] { return load_plan(executable, *tactics); }));
  }
  plans_ = std::move(plans);
  declared_ = compiled.declared;
  choices_ = std::exchange(context_.choices, {});
  return true;
}

void EngineCore::compile_profiles(const std::vector<Profile>& profiles) {
  declared_ = signature_of(source_);
  check_settings(declared_.inputs, settings_);
  CompiledEngine compiled{declared_};
  for (int index = 0; index < std::ssize(profiles); ++index) {
    Variant* variant =
        find_or_compile({index, false, typical_shapes(profiles[index], settings_.input_shapes)});
    const bool is_general = deciding_shapes_.empty() && deciding_values_.empty();
    plans_.push_back(is_general ? variant->plan : nullptr);
    if (!is_general) continue;
    choices_.merge(variant->choices);
    timed_layers_ += variant->timed_layers;
    if (!variant->executable.empty())
      compiled.executables.push_back(std::move(variant->executable));
    variants_.clear();
  }
  if (compiled.executables.size() == profiles.size())
    compiled_ = serialize_compiled_engine(std::move(compiled));
}

std::shared_ptr<const Plan> EngineCore::load_plan(Executable& executable, const Tactics& tactics) {
  return load(executable, tactics, context_.backend,
              {source_weights_, weights_.get(), context_.controls.weight_budget,
               std::bind_front(&EngineCore::report, this)});
}

void EngineCore::report(std::string_view stage, int done, int total) const {
  if (!context_.progress) return;
  const ForkBarrier::Lifted lifted;
  context_.progress(stage, done, total);
}

Ports EngineCore::inputs_for(const ShapeMap& given) const {
  Ports inputs = declared_.inputs;
  if (given.size() <= inputs.size() || source_.kind != SourceKind::onnx) return inputs;
  const ForkBarrier barrier;
  std::call_once(finds_optional_inputs_,
                 [&] { optional_inputs_ = optional_inputs_of(source_.model); });
  for (const OnnxSignature::Port& input : optional_inputs_) {
    if (!given.contains(input.name)) continue;
    if (is_reduced(settings_)) {
      fail<InputError>(
          "'{}' replaces an initializer, which this engine's lower precision was checked with; "
          "refit the engine, or open it in fp32",
          input.name);
    }
    inputs.push_back(input);
  }
  return inputs;
}

std::shared_ptr<const Plan> EngineCore::plan_for(const PlanRequest& request) {
  const std::shared_ptr<const Plan>& usual = plans_[request.profile];
  if (usual && !request.exact_broadcasts && request.shapes.size() <= declared_.inputs.size() &&
      !(parts_namesakes(declared_, request.shapes) && parts_namesakes(*usual, request.shapes))) {
    return usual;
  }
  const ForkBarrier barrier;
  const std::scoped_lock lock(variants_mutex_);
  const Variant* variant = find_or_compile(request);
  cache().tidy();
  return variant != nullptr ? variant->plan : nullptr;
}

EngineCore::Variant* EngineCore::find_or_compile(const PlanRequest& request) {
  while (const std::optional<ImportOptions> options = import_options(request)) {
    const std::string key = key_of(request.profile, *options);
    const auto known = std::ranges::find(variants_, key, &Variant::key);
    if (known != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, known);
      return &*known;
    }
    try {
      const auto build = [&] { return compile_variant(*options, request); };
      variants_.emplace_front(while_unchanged(files_of(source_), build)).key = key;
      if (variants_.size() > kMostVariants) variants_.pop_back();
      return &variants_.front();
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
  // A claimed composite computes in float32, so a request for less needs the formula.
  const auto asks_for_less = [](const LayerPrecision& one) { return size_of(one.type) < 4; };
  if (std::ranges::none_of(settings_.layer_precisions, asks_for_less)) {
    options.claims = {backend().capabilities().claims, declared_sizes(declared_, request.shapes),
                      !context_.edit};
  }
  if (!settings_.profiles.empty()) {
    options.input_shapes = narrowed_shapes(declared_.inputs, settings_.profiles[request.profile]);
  }
  if (parts_namesakes(declared_, request.shapes))
    name_axes_apart(declared_.inputs, options.input_shapes);
  const Ports inputs = inputs_for(request.shapes);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const std::string& name = inputs[i].name;
    if (deciding_shapes_.contains(name) || i >= std::ssize(declared_.inputs)) {
      if (!request.shapes.contains(name)) return std::nullopt;
      options.input_shapes[name] = to_shape(request.shapes.at(name));
    }
    if (!deciding_values_.contains(name)) continue;
    if (!request.value_of) return std::nullopt;
    options.input_values[name] = request.value_of(i);
  }
  return options;
}

EngineCore::Variant EngineCore::compile_variant(ImportOptions options, const PlanRequest& request) {
  const ForkBarrier barrier;
  const StandardFloatMode mode;
  // The plan outlives the caller's memory.
  for (auto& [name, value] : options.input_values) value = copy_of(value);
  report("importing", 0, 1);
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
  if (context_.edit) context_.edit(graph);

  const std::string suffix =
      request.profile == 0 ? "" : fmt::format(" [profile {}]", request.profile);
  CompileOptions how{.precision = policy_of(settings_, findings_),
                     .allows_tf32 = settings_.tf32,
                     .zeroes_padding = settings_.skip_padding,
                     .optimization_level = settings_.optimization_level,
                     .typical = std::get<Sizes>(std::move(sizes)),
                     .progress = std::bind_front(&EngineCore::report, this),
                     .workspace_limit = settings_.workspace_limit,
                     .knobs = settings_.knobs,
                     .controls = context_.controls,
                     .name_suffix = suffix,
                     .store = weights_.get()};
  if (settings_.precision == Precision::bf16 && !backend().capabilities().multiplies_bfloat16)
    how.precision.storage_type.reset();
  if (context_.keeps_executables && deciding_shapes_.empty()) how.weights = source_weights_;
  TuningEntries known = context_.choices;
  known.insert(choices_.begin(), choices_.end());
  LayeredTuningCache tuning_cache(context_.cache.get(), std::move(known));
  auto [executable, tactics, choices, timed_layers] =
      compile(std::move(graph), backend(), how, tuning_cache);
  Variant variant{{}, load_plan(executable, tactics), std::move(choices), timed_layers};
  if (executable.can_be_stored) variant.executable = serialize_executable(executable);
  return variant;
}

TuningEntries EngineCore::choices() const {
  TuningEntries choices = choices_;
  const ForkBarrier barrier;
  const std::scoped_lock lock(variants_mutex_);
  for (const Variant& variant : variants_)
    choices.insert(variant.choices.begin(), variant.choices.end());
  if (!plans_[0]) choices.insert(context_.choices.begin(), context_.choices.end());
  return choices;
}

EngineInfo EngineCore::info() const {
  EngineInfo info{backend().info().name, backend().info().description, settings_.precision,
                  settings_.tf32, declared_.nodes};
  info.timed_layers = timed_layers_;
  std::vector<std::shared_ptr<const Plan>> plans = plans_;
  std::erase(plans, nullptr);
  const ForkBarrier barrier;
  {
    const std::scoped_lock lock(variants_mutex_);
    for (const Variant& variant : variants_) {
      plans.push_back(variant.plan);
      info.timed_layers += variant.timed_layers;
    }
  }
  if (!plans.empty()) add_layers(*plans[0], info);
  info.accuracy = report_precision(settings_, findings_, plans.empty() ? nullptr : plans[0].get());
  info.weight_bytes = weights_->bytes();
  for (const auto& plan : plans) {
    info.activation_bytes = std::max(info.activation_bytes, activation_bytes(*plan, plan->typical));
    info.streamed_bytes += plan->streamed_bytes;
    info.staging_bytes = std::max(info.staging_bytes, plan->staging_bytes);
  }
  return info;
}

std::string build_of(const Backend& backend) {
  return fmt::format("{} {:.12} {:.12}", TINFORGE_VERSION, build_id_at(&typeid(Cache)),
                     build_id_at(&typeid(backend)));
}

}  // namespace tinforge
