#include "tools/session/runners.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/fold.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "jit/context_core.hpp"
#include "jit/made_up.hpp"
#include "tools/external/hooks.hpp"
#include "tools/external/onnx_runtime.hpp"
#include "tools/session/feed.hpp"

namespace tinforge {
namespace {

using Run = std::function<Iteration(const TensorMap&)>;

Run run_of(const std::shared_ptr<EngineCore>& engine, std::optional<int> profile) {
  return
      [engine, context = std::make_shared<ContextCore>(engine, profile)](const TensorMap& inputs) {
        require_calibrated_for(*engine, &inputs);
        const Stopwatch clock;
        Iteration iteration{context->run(inputs)};
        iteration.seconds = clock.seconds();
        for (const auto& port : engine->declared().outputs) iteration.order.push_back(port.name);
        return iteration;
      };
}

EngineOptions plain_options(const std::vector<std::string>& plugins) {
  return {.device = "reference", .cache = {.mode = CacheMode::off}, .plugins = plugins};
}

// Both generators give the same for these.
bool are_fixed_floats(const Ports& inputs) {
  return std::ranges::all_of(inputs, [](const OnnxSignature::Port& port) {
    return is_float(*port.dtype) && port.shape && is_static(*port.shape);
  });
}

}  // namespace

std::string_view name_of(RunnerKind kind) {
  return std::array{"trt", "reference", "onnxrt", "tf"}[static_cast<int>(kind)];
}

bool RunnerOptions::has(RunnerKind kind) const { return std::ranges::count(kinds, kind) > 0; }

Runners::Runners(SessionOptions session, RunnerOptions options)
    : session_options_(std::move(session)),
      options_(std::move(options)),
      type_(type_of_model(session_options_.path, options_.model)) {
  const std::string& path = session_options_.path;
  ModelRequest unmarked = options_.model;
  unmarked.outputs = {};
  const bool reads_onnx =
      options_.kinds != std::vector(options_.kinds.size(), RunnerKind::tensorflow);
  if (type_ == ModelType::network_script) {
    scripted_ = source_from_script(path);
  } else if (reads_onnx && changes_model(path, unmarked)) {
    loaded_ = load_model(path, unmarked);
  }
  if (options_.has(RunnerKind::tensorflow)) {
    tensorflow_ = std::make_unique<TensorFlowSession>(path, tensorflow_options(path, unmarked));
  }
  if (options_.has(RunnerKind::engine) || options_.has(RunnerKind::reference)) {
    SessionOptions how = session_options_;
    how.source = options_.has(RunnerKind::engine) ? engine_source()
                                                  : source_with(options_.reference_outputs());
    if (!options_.has(RunnerKind::engine)) how.engine.device = "reference";
    session_.emplace(how);
  }
  if (session_) ports_ = session_->engine()->declared().inputs;
  inputs_ = session_ ? session_->inputs(options_.profile) : inputs_without_engine();
}

Runners::~Runners() = default;

std::shared_ptr<EngineCore> Runners::engine() const {
  return session_ ? session_->engine() : nullptr;
}

LoadedModel Runners::onnx_model(const OutputChoice& outputs) const {
  if (scripted_ && scripted_->kind != SourceKind::onnx) {
    fail<UnsupportedError>("'{}' builds a graph in code, but this needs an ONNX model",
                           session_options_.path);
  }
  ModelRequest unmarked = options_.model;
  unmarked.outputs = {};
  LoadedModel loaded = scripted_ ? LoadedModel{edit::from_onnx(scripted_->model)}
                       : loaded_ ? *loaded_
                                 : load_model(session_options_.path, unmarked);
  choose_outputs(loaded.model, outputs);
  return loaded;
}

// Nothing if it is the file as it stands.
std::optional<Source> Runners::source_with(const OutputChoice& outputs) const {
  if (outputs.is_default() && !loaded_) return scripted_;
  return Source{SourceKind::onnx, edit::to_onnx(onnx_model(outputs).model)};
}

std::optional<Source> Runners::engine_source() const {
  const bool is_edited =
      loaded_ || !options_.engine_outputs.is_default() || !options_.network_scripts.empty();
  if (is_edited && type_ == ModelType::engine) {
    fail<InputError>("'{}' is a built engine, so its model and outputs cannot be changed",
                     session_options_.path);
  }
  if (options_.network_scripts.empty()) return source_with(options_.engine_outputs);
  return source_after_scripts(onnx_model({}).model, options_.network_scripts,
                              options_.engine_outputs);
}

std::vector<TensorMap> Runners::inputs_without_engine() {
  SessionOptions how = session_options_;
  if (!tensorflow_) {
    how.source = source_with({});
    if (!how.source) how.source = load_source(how.path, {options_.model.type});
  }
  const OnnxSignature model = tensorflow_ ? tensorflow_->signature() : signature_of(*how.source);
  ports_ = model.inputs;
  how = forgiven(how, ports_, false);
  const Ports optional = how.source ? optional_inputs_of(how, *how.source) : Ports();
  if (const SampleSource given = given_inputs(how, model, optional)) return all_of(given);
  if (!tensorflow_ && !uses_random_state(how, model.inputs) && !are_fixed_floats(model.inputs)) {
    // The same inputs as the engine would get, so that saved outputs can be compared with its own.
    try {
      how.engine = plain_options(session_options_.engine.plugins);
      how.engine.profiles = session_options_.engine.profiles;
      return Session(how).inputs();
    } catch (const ModelError&) {
      log(LogLevel::notice, "Tinforge cannot compile this model, so the inputs are Polygraphy's");
    }
  }
  std::vector<TensorMap> all;
  for (int i = 0; i < how.iterations; ++i) {
    all.push_back(random_state_inputs(how, model.inputs, how.engine.profiles, i));
  }
  return all;
}

Run Runners::start(RunnerKind kind) {
  if (kind == RunnerKind::tensorflow) {
    return [this](const TensorMap& inputs) { return tensorflow_->run(inputs); };
  }
  if (kind == RunnerKind::onnx_runtime) {
    const auto runtime =
        std::make_shared<OnnxRuntime>(options_.providers, session_options_.engine.threads);
    if (type_ == ModelType::onnx && !loaded_ && options_.model.outputs.is_default()) {
      runtime->load_file(session_options_.path);
    } else {
      runtime->load(edit::to_onnx(onnx_model(options_.model.outputs).model));
    }
    return [runtime](const TensorMap& inputs) { return runtime->run(inputs); };
  }
  if (kind == RunnerKind::engine || !options_.has(RunnerKind::engine)) {
    return run_of(engine(), options_.profile);
  }
  const bool is_same = options_.network_scripts.empty() && options_.model.outputs.is_default();
  const std::optional<Source> own =
      is_same ? std::nullopt : source_with(options_.reference_outputs());
  const EngineOptions plain = plain_options(session_options_.engine.plugins);
  return run_of(is_same || own ? open_core(own.value_or(engine()->source()), "", plain)
                               : open_core(session_options_.path, plain),
                std::nullopt);
}

RunnerResults Runners::run(RunnerKind kind) {
  const Run run_once = start(kind);
  RunnerResults results{std::string(name_of(kind))};
  explain_generated(session_options_, ports_, [&] {
    for (int i = 0; i < options_.warm_up && !inputs_.empty(); ++i) run_once(inputs_[0]);
    for (const TensorMap& inputs : inputs_) results.iterations.push_back(run_once(inputs));
  });
  return results;
}

std::vector<Iteration> Runners::ordered_inputs() const {
  std::vector<std::string> order;
  for (const OnnxSignature::Port& port : ports_) order.push_back(port.name);
  std::vector<Iteration> all;
  for (const TensorMap& inputs : inputs_) all.push_back({inputs, 0, order});
  return all;
}

void Runners::mention_random_numbers() const {
  if (session_) return tinforge::mention_random_numbers(engine()->source());
  if (loaded_ || scripted_ || type_ == ModelType::onnx)
    tinforge::mention_random_numbers({SourceKind::onnx, edit::to_onnx(onnx_model({}).model)});
}

void mention_random_numbers(const Source& source) {
  if (source.kind != SourceKind::onnx) return;
  edit::Model model = edit::from_onnx(source.model);
  edit::remove_unused(model.graph);
  std::vector<const edit::Graph*> graphs{&model.graph};
  for (const edit::Function& function : model.functions) graphs.push_back(&function.body);
  for (const edit::Graph* graph : graphs) {
    const auto node = std::ranges::find_if(graph->nodes, edit::draws_random_numbers);
    if (node == graph->nodes.end()) continue;
    return log(LogLevel::warning,
               "the model {} random numbers in node '{}', so what follows it can differ from run "
               "to run and between runners",
               node->is("Dropout") ? "may draw" : "draws", node->label());
  }
}

std::shared_ptr<EngineCore> open_reference(const Source& source) {
  return open_core(source, "", plain_options({}));
}

void follow_saved_results(const std::vector<RunnerResults>& loaded, SessionOptions& session) {
  const bool generates = session.input_files.empty() && session.data_loader_script.empty();
  for (const RunnerResults& results : loaded) {
    if (generates && results.runner.find("-runner-N") != std::string::npos) {
      session.generator = InputGenerator::random_state;
    }
  }
}

double error_limit(const EngineCore& engine) {
  return error_limit(engine.settings(), !engine.backend().info().uses_host_memory);
}

double error_limit(const BuildSettings& settings, bool is_on_gpu) {
  if (settings.weight_bits == 4) return 0.5;
  if (settings.precision == Precision::bf16 || settings.quantization != Quantization::none ||
      settings.weight_bits != 0) {
    return 1e-1;
  }
  return settings.precision == Precision::fp16 || (settings.tf32 && is_on_gpu) ? 3e-2 : 1e-4;
}

}  // namespace tinforge
