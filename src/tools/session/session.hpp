#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jit/engine_core.hpp"
#include "tools/compare/by_name.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Both ends are included.
struct ValueRange {
  double least = 0;
  double greatest = 1;
};

enum class InputGenerator : std::uint8_t {
  by_use,        ///< Integers suit their use. Given ranges or values still choose `random_state`.
  random_state,  ///< NumPy's numbers, bit for bit as Polygraphy draws them.
};

/// A model or an engine file, how to build it, and what to feed it.
struct SessionOptions {
  std::string path;
  EngineOptions engine;
  std::vector<std::string> input_files;
  /// Inputs for the accuracy guard alone.
  std::vector<std::string> guard_files;
  /// For generated inputs.
  ShapeMap input_shapes;
  std::uint32_t seed = 1;
  int iterations = 1;
  ByName<ValueRange> value_ranges;
  /// For all inputs of that kind, whatever `value_ranges` says.
  std::optional<ValueRange> integer_range;
  std::optional<ValueRange> float_range;
  /// "FILE.py" or "FILE.py:FUNCTION", in place of `input_files`.
  std::string data_loader_script;
  InputGenerator generator = InputGenerator::by_use;
  /// Casts, transposes and reshapes given inputs to fit, even where that loses or moves values.
  bool coerces_inputs = false;
  /// Names and shapes that suit no input are passed over or guessed at, with a warning.
  bool forgives_inputs = false;
  /// Writes a calibration cache from generated inputs too. It is marked, and never read as ranges.
  bool caches_made_up_ranges = false;
  /// A model that was edited, in place of the file's.
  std::optional<Source> source;

  bool has_ranges() const { return !value_ranges.empty() || integer_range || float_range; }
  bool generates() const { return input_files.empty() && data_loader_script.empty(); }
};

/// An open engine with inputs for it.
class Session {
 public:
  /// A model is tuned for the inputs' shapes. An engine file stays as it was tuned.
  explicit Session(const SessionOptions& options);

  const std::shared_ptr<EngineCore>& engine() const { return engine_; }
  bool has_loaded_inputs() const { return !loaded_.empty(); }
  /// One set for each iteration: those of the files or the script, or else generated ones,
  /// which fit the `profile` or the first.
  std::vector<TensorMap> inputs(std::optional<int> profile = std::nullopt) const;

 private:
  EngineOptions engine_options(const OnnxSignature& model) const;
  /// Returns the first set of inputs, or an empty one if they are generated.
  TensorMap load_inputs_for(const OnnxSignature& model);

  SessionOptions options_;
  std::shared_ptr<EngineCore> engine_;
  std::vector<TensorMap> loaded_;
  Ports optional_;
};

/// Calls `run`. If that fails on inputs that were generated, its error says which ones to give.
void explain_generated(const SessionOptions& options, const Ports& inputs,
                       const std::function<void()>& run,
                       std::string_view shapes_flag = "--input-shapes",
                       std::string_view values_flag = "--load-inputs");

/// Takes the value of a flag, where -1 (automatic) and -2 (off) keep all weights on the device.
/// Throws InputError.
void set_weight_budget(EngineOptions& options, std::string_view text);

}  // namespace tinforge

#pragma GCC visibility pop
