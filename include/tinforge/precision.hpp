#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinforge/defaulted.hpp"
#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The lowest precision that a model's float32 tensors may be stored in. Inputs and outputs keep
/// their types, and matmuls accumulate in float32.
enum class Precision : std::uint8_t { fp32, fp16, bf16 };

/// The 8-bit type in which matmuls and convolutions with float weights may multiply.
enum class Quantization : std::uint8_t { none, int8, fp8 };

std::string_view name_of(Precision precision);
std::string_view name_of(Quantization quantization);

/// Calls `take` with each set of a model's inputs. It is called once in an open, and no two sets
/// need to be in memory together.
using SampleSource = std::function<void(const std::function<void(const TensorMap&)>& take)>;

enum class CalibrationMethod : std::uint8_t { min_max, entropy, percentile };

/// How Quantization finds the range of each activation.
struct Calibration {
  /// By default the guard's. With neither those nor a cache, inputs are made up: the engine can
  /// then be timed, but gives results for no other inputs.
  SampleSource samples;
  /// By default, `min_max`.
  std::optional<CalibrationMethod> method;
  /// The share of the values, in percent, that the method `percentile` keeps in range.
  Defaulted<double> percentile = Defaulted<double>::unset(99.999);
  /// A TensorRT calibration cache. It is written if it holds no ranges. Otherwise it is read,
  /// unless it was written for other weights.
  std::string cache;
  /// Says that `samples` are generated too, and no real data.
  bool samples_are_made_up = false;
};

/// The type for the layers made from the nodes that `pattern` names. A `*` stands for any text.
struct LayerPrecision {
  std::string pattern;
  DataType type = DataType::float32;

  bool operator==(const LayerPrecision&) const = default;
};

/// Compares a build in reduced precision with float32, and widens layers where it must.
struct Guard {
  Defaulted<bool> enabled = Defaulted<bool>::unset(true);
  /// By default the calibration's samples, or else generated inputs.
  SampleSource samples;
  /// The largest error allowed. By default an engine file's own, or else 0.05, or 0.25 in 8 bits.
  /// A `metric` has no default: then only new NaNs and infinities count.
  std::optional<double> max_error;
  /// The error of one sample's outputs, in place of the relative L2 error. The mean over the
  /// samples counts. No key can cover a function, so such an engine gets no cache entry.
  std::function<double(const TensorMap& outputs, const TensorMap& in_float32)> metric;
};

/// What became of the precisions that were permitted.
struct PrecisionReport {
  Quantization quantization = Quantization::none;
  /// The guard's error by output, and by each tensor that a selection reads. Empty if it did not
  /// run.
  std::map<std::string, double> errors;
  /// The nodes whose layers the guard widened.
  std::vector<std::string> widened;
  /// The shares, from 0 to 1, of the multiplications in matmuls, convolutions and attention.
  double share_in_16_bits = 0;
  double share_in_8_bits = 0;
  /// Quantisations whose result no 8-bit kernel reads. They are computed in floats.
  std::int64_t unabsorbed_pairs = 0;
  /// The largest error that was asked for, which later refits must meet too.
  std::optional<double> max_error;
  /// Whether it was calibrated on made-up inputs, and so gives results for no others.
  bool only_for_timing = false;
};

}  // namespace tinforge

#pragma GCC visibility pop
