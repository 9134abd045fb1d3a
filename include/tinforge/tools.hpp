#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The command line's flags for inputs.
struct InputOptions {
  std::vector<std::string> files;
  /// A data loader, as "FILE.py" or "FILE.py:FUNCTION".
  std::string script;
  /// With neither, inputs are generated. The range of the empty name is for all that have none.
  ShapeMap shapes;
  std::map<std::string, std::pair<double, double>> ranges;
  std::uint32_t seed = 1;
  int iterations = 1;
  /// Generates Polygraphy's inputs, as any range does, and casts those of files as it does.
  bool like_polygraphy = false;
  /// The plugin libraries that the model needs.
  std::vector<std::string> plugins;
};

/// The inputs that `tinforge run` would give the model or the engine file, for each iteration.
std::vector<TensorMap> make_inputs(const std::string& path, const InputOptions& options = {});

struct BenchmarkOptions {
  /// It measures until both are reached, after a warm-up.
  int iterations = 10;
  double seconds = 2;
  bool profiles_layers = false;
};

struct Benchmark {
  struct Layer {
    std::string summary;
    std::vector<std::string> nodes;
    std::string tactic;
    double seconds = 0;
  };

  std::vector<double> latencies;  ///< Of each run on the device, in seconds, ascending.
  double runs_per_second = 0;
  std::vector<Layer> layers;
};

/// Times runs whose inputs and outputs stay on the device, as `tinforge bench` does.
Benchmark benchmark(const Engine& engine, const TensorMap& inputs,
                    const BenchmarkOptions& options = {});

/// The `metadata_props` of the engine's ONNX model, in their order.
std::vector<std::pair<std::string, std::string>> metadata_of(const Engine& engine);

}  // namespace tinforge

#pragma GCC visibility pop
