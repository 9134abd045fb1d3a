#include "tools/session/session.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "accuracy/generate.hpp"
#include "accuracy/made_up_cache.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "engine/engine_file.hpp"
#include "engine/open.hpp"
#include "frontend/external_ops.hpp"
#include "runtime/executor.hpp"
#include "tools/session/feed.hpp"

namespace tinforge {
namespace {

bool calibrates(const SessionOptions& options) {
  return options.engine.quantization != Quantization::none && !options.engine.calibration.samples &&
         !options.generates();
}

// Calibration data may have other sizes than those that the engine is tuned for.
SampleSource inputs_to_build_with(SessionOptions options, const OnnxSignature& model,
                                  const Ports& optional = {}) {
  if (!calibrates(options)) return given_inputs(options, model, optional);
  options.input_shapes.clear();
  return given_inputs(options, model);
}

// Polygraphy gives the values of a list of sizes where a shape would stand.
void drop_values(EngineOptions& options, const Ports& inputs) {
  for (const OnnxSignature::Port& port : inputs) {
    std::erase_if(options.input_shapes, [&](const auto& entry) {
      return entry.first == port.name && gives_values(port, entry.second);
    });
    for (Profile& profile : options.profiles) {
      std::erase_if(profile, [&](const auto& entry) {
        const auto& [min, opt, max] = entry.second;
        return entry.first == port.name &&
               (gives_values(port, min) || gives_values(port, opt) || gives_values(port, max));
      });
    }
  }
}

// A RangeError has a remedy of its own.
bool may_be_due_to_inputs(const Error& error) {
  return dynamic_cast<const RangeError*>(&error) == nullptr &&
         dynamic_cast<const DeviceError*>(&error) == nullptr &&
         dynamic_cast<const FileError*>(&error) == nullptr &&
         dynamic_cast<const UnsupportedError*>(&error) == nullptr;
}

}  // namespace

void explain_generated(const SessionOptions& options, const Ports& inputs,
                       const std::function<void()>& run, std::string_view shapes_flag,
                       std::string_view values_flag) {
  try {
    run();
  } catch (const Error& error) {
    if (!options.generates() || inputs.empty() || !may_be_due_to_inputs(error)) throw;
    fail<InputError>("{}. {}", error.what(), advice_on_generated(inputs, shapes_flag, values_flag));
  }
}

void set_weight_budget(EngineOptions& options, std::string_view text) {
  options.weight_streaming_budget = text == "-1" || text == "-2" ? "" : text;
  parse_weight_budget(options.weight_streaming_budget);
}

Session::Session(const SessionOptions& options) : options_(options) {
  if (!options.source && is_engine_file(options.path)) {
    const EngineFile file = read_engine_file(map_file(options.path),
                                             fmt::format("cannot load engine '{}'", options.path));
    const bool takes_samples = calibrates(options) || !options.guard_files.empty();
    const EngineOptions how =
        takes_samples
            ? engine_options(signature_of(with_plugins(file.source, options.engine.plugins)))
            : options.engine;
    engine_ = open_core(file, how);
    options_ = forgiven(options, engine_->declared().inputs, true);
    optional_ = optional_inputs_of(options, file.source);
    load_inputs_for(engine_->declared());
    return;
  }
  const Source source =
      options.source ? *options.source : Source{SourceKind::onnx, load_onnx(options.path)};
  const OnnxSignature model = signature_of(source);
  options_ = forgiven(options, model.inputs, true);
  EngineOptions how = engine_options(model);
  how.input_shapes = options_.input_shapes;
  drop_values(how, model.inputs);
  optional_ = optional_inputs_of(options, source);
  for (const auto& [name, tensor] : load_inputs_for(model)) {
    if (std::ranges::count(optional_, name, &OnnxSignature::Port::name) > 0) continue;
    if (!calibrates(options) || !how.input_shapes.contains(name))
      how.input_shapes[name] = tensor.shape();
  }
  const std::string cache = how.calibration.cache;
  const bool writes_cache = options.caches_made_up_ranges && how.calibration.samples_are_made_up &&
                            !cache.empty() && !holds_ranges(cache);
  if (writes_cache) how.calibration.cache.clear();
  engine_ = open_core(source, options.path, how);
  if (writes_cache) cache_made_up_ranges(*engine_, cache);
}

EngineOptions Session::engine_options(const OnnxSignature& model) const {
  EngineOptions how = options_.engine;
  if (calibrates(options_)) how.calibration.samples = inputs_to_build_with(options_, model);
  if (how.quantization != Quantization::none && !how.calibration.samples &&
      options_.guard_files.empty() && uses_random_state(options_, model.inputs)) {
    // An engine gives results only for those made-up inputs that it was calibrated on.
    how.calibration.samples_are_made_up = true;
    how.calibration.samples = [options = options_, inputs = model.inputs](const auto& take) {
      for (int i = 0; i < std::max(options.iterations, 1); ++i)
        take(random_state_inputs(options, inputs, options.engine.profiles, i));
    };
  }
  if (!options_.guard_files.empty()) {
    how.guard.samples = given_inputs({.input_files = options_.guard_files}, model);
  }
  return how;
}

TensorMap Session::load_inputs_for(const OnnxSignature& model) {
  const SampleSource given = inputs_to_build_with(options_, model, optional_);
  if (!given) return {};
  // Calibration data may be more than memory holds.
  if (options_.input_files.empty() || calibrates(options_)) return first_of(given);
  loaded_ = all_of(given);
  return loaded_[0];
}

std::vector<TensorMap> Session::inputs(std::optional<int> profile) const {
  if (has_loaded_inputs()) return loaded_;
  const OnnxSignature& model = engine_->declared();
  if (const SampleSource script = given_inputs(options_, model, optional_)) return all_of(script);
  std::vector<Profile> profiles = engine_->settings().profiles;
  ShapeMap shapes = options_.input_shapes;
  if (profile && *profile < std::ssize(profiles)) {
    profiles = {profiles[*profile]};
    shapes.merge(shapes_to_generate(profiles[0], false));
  }
  std::vector<TensorMap> all;
  for (int i = 0; i < options_.iterations; ++i) {
    all.push_back(uses_random_state(options_, model.inputs)
                      ? random_state_inputs(options_, model.inputs, profiles, i)
                      : generate_inputs(*engine_, shapes, options_.seed + i));
  }
  return all;
}

}  // namespace tinforge
