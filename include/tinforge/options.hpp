#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinforge/cache.hpp"
#include "tinforge/defaulted.hpp"
#include "tinforge/precision.hpp"
#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The shapes that one input may have, and the one to tune for. An empty `min` or `max` sets no
/// bound. An empty `opt` stands for EngineOptions::input_shapes, or else `max`, or else `min`.
struct ShapeRange {
  std::vector<std::int64_t> min;
  std::vector<std::int64_t> opt;
  std::vector<std::int64_t> max;

  static ShapeRange fixed(const std::vector<std::int64_t>& shape) { return {shape, shape, shape}; }
  bool operator==(const ShapeRange&) const = default;
};

/// Ranges by input name. Inputs that it leaves out may have any shape that the model allows.
using Profile = std::map<std::string, ShapeRange>;

/// A fixed size, or one that runs decide, which has -1 and perhaps a name.
struct Dimension {
  std::int64_t size = -1;
  std::string name;

  // NOLINTBEGIN(google-explicit-constructor): shapes are written as {"batch", 768}.
  template <std::integral Integer>
  Dimension(Integer fixed) : size(fixed) {}
  Dimension(std::string symbol) : name(std::move(symbol)) {}
  Dimension(const char* symbol) : name(symbol) {}
  // NOLINTEND(google-explicit-constructor)
  bool operator==(const Dimension&) const = default;
};

/// An input or output. What is not known before a run is left unset.
struct TensorSpec {
  std::string name;
  std::optional<DataType> type;
  std::optional<std::vector<Dimension>> shape;
};

struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

/// Told of each stage of a build, on the thread that started it. It may throw to stop the build.
using ProgressHandler = std::function<void(std::string_view stage, int done, int total)>;

/// An empty list among the options leaves an engine file's own in place. These drop the file's.
struct ClearedLists {
  bool input_shapes = false;
  bool profiles = false;
  bool layer_precisions = false;
  bool knobs = false;
};

/// Where tactics come from and go to, beside the cache. An empty path means none.
struct TacticOptions {
  /// A timing cache holds choices and kernels. Nothing that it holds is timed or compiled, and
  /// saving adds to it.
  std::string load_timing_cache;
  std::string save_timing_cache;
  /// Makes it an error that a layer would have to be timed.
  bool fails_on_timing_cache_miss = false;
  /// Tactic replay: each layer's tactic, in Polygraphy's JSON. It bypasses the cache, both ways.
  std::string load_tactics;
  std::string save_tactics;
  /// Leaves out the knobs that `tinforge tune` has stored.
  bool ignores_tuned_knobs = false;
  /// Tunes an engine file again if it was tuned for other threads or another driver.
  bool retunes = false;
};

/// New members are only ever added at the end, so designated initialisers keep compiling.
struct EngineOptions {
  /// "auto", "cpu", "cuda", "cuda:N" or "reference". By default TINFORGE_DEVICE, or else "auto".
  std::string device;
  Defaulted<Precision> precision = Defaulted<Precision>::unset(Precision::fp32);
  /// Lets a GPU round the operands of float32 matmuls to 10 bits of mantissa.
  Defaulted<bool> tf32 = Defaulted<bool>::unset(false);
  /// CPU threads; 0 for the cores that the affinity mask, the cgroup and OMP_NUM_THREADS allow.
  int threads = 0;
  /// 0 times nothing, and 5 tries the most candidates.
  Defaulted<int> optimization_level = Defaulted<int>::unset(3);
  /// The shapes to tune for, where a profile gives none. They are not a bound.
  ShapeMap input_shapes;
  /// The engine holds a plan tuned for each, and refuses shapes that fit none.
  std::vector<Profile> profiles;
  /// The most scratch memory that one layer may use at the shapes tuned for. It is not part of the
  /// cache's key: an entry that needs more is built again.
  std::optional<std::uint64_t> workspace_limit;
  /// What the caller relies on. Opening fails if the engine's inputs or outputs differ from it.
  std::optional<Signature> signature;
  /// Labels the cache entry, and is part of its key.
  std::string name;
  /// For a graph in code. With a name and a version, a hit does not even call its function, so the
  /// version must change when the function does. Without one, any change is seen.
  std::string graph_version;
  /// That graph's safetensors files. With a version, it may use no others.
  std::vector<std::string> weights;
  CacheOptions cache;
  ProgressHandler progress;
  /// Layers that are not quantised use `precision`.
  Defaulted<Quantization> quantization = Defaulted<Quantization>::unset(Quantization::none);
  Calibration calibration;
  /// Where several patterns match a node, the last one counts.
  std::vector<LayerPrecision> layer_precisions;
  /// Whether those outrank the guard, and a build fails if it cannot follow them.
  Defaulted<bool> obeys_layer_precisions = Defaulted<bool>::unset(false);
  Guard guard;
  /// Values of the compiler's knobs by name, in place of the defaults or of those that were tuned.
  std::map<std::string, std::string> knobs;
  /// Paths of plugin libraries. No other is ever loaded, so an engine file needs them again.
  std::vector<std::string> plugins;
  ClearedLists clears;

  TacticOptions tactics;
  /// The weights that stay on the device, such as "25%" or "512MiB". The rest are copied there for
  /// each launch. By default all stay.
  std::string weight_streaming_budget;
  /// Lets an output hold zeros for the tokens that attention's masks hide, so that they need not be
  /// computed. Where they reach no output, they are skipped anyway.
  Defaulted<bool> skip_padding = Defaulted<bool>::unset(false);
  /// 4 or 8: quantises the weights of a float model's matmuls. 0 leaves them as they are.
  Defaulted<int> weight_bits = Defaulted<int>::unset(0);
  /// GPUs to build for that need not be present, such as "sm_86" or "l4".
  std::vector<std::string> targets;
};

/// The options that are plain data, as Python names them.
std::vector<std::string_view> option_names();
/// Gives one of those a value in JSON, such as `"fp16"` with its quotes, or `{"x": [1, 3]}`. Throws
/// InputError.
void set_option(EngineOptions& options, std::string_view name, std::string_view json);

}  // namespace tinforge

#pragma GCC visibility pop
