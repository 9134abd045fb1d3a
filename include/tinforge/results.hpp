#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

/// Saved inputs and outputs, and Polygraphy's rules for comparing them. Where a setting is a map by
/// name, that of the empty name is for all tensors that have none.
namespace tinforge {

struct Iteration {
  TensorMap outputs;
  double seconds = 0;
  /// The outputs' names in the model's order, where that is known.
  std::vector<std::string> order;
};

struct RunnerResults {
  std::string runner;
  std::vector<Iteration> iterations;
};

/// A file's extension picks its format: .npz, .safetensors, .npy (one tensor, whose name is empty),
/// or otherwise Polygraphy's JSON. Only JSON holds several iterations, and runners after the first.
/// These throw FileError, and then leave an older file as it was.
std::vector<TensorMap> load_inputs(const std::string& path);
void save_inputs(const std::string& path, const std::vector<TensorMap>& inputs);
std::vector<RunnerResults> load_outputs(const std::string& path);
void save_outputs(const std::string& path, const std::vector<RunnerResults>& results);

enum class CompareRule : std::uint8_t {
  simple,       ///< Fails if both the absolute and the relative difference exceed their limits.
  indices,      ///< Each value is in the other's row, within `index_tolerance` places.
  relative_l2,  ///< Within `max_error`, and with equal integers, NaNs and infinities.
  distance,     ///< The L2 distance is at most 1e-5 and the cosine at least 0.997.
  quality,      ///< The PSNR is at least 30 dB and the SNR at least 20 dB.
};

/// What `simple` holds against the limits: each element's differences, or one figure of them all.
enum class ErrorStatistic : std::uint8_t { elemwise, max, mean, median, quantile };

/// Replaces an output by the indices of its `count` largest values.
struct TopIndices {
  std::int64_t count = 1;
  int axis = -1;
};

struct CompareOptions {
  CompareRule rule = CompareRule::simple;
  std::map<std::string, double> atol;  ///< Both are 1e-5 by default.
  std::map<std::string, double> rtol;
  std::map<std::string, ErrorStatistic> statistic;
  std::map<std::string, double> quantile;  ///< 0.99 by default.
  std::map<std::string, std::int64_t> index_tolerance;
  std::map<std::string, TopIndices> top;
  /// Raised to 3e-2 for an output in float16, and to 1e-1 for one in bfloat16.
  double max_error = 1e-4;
  /// Otherwise the reference is transposed or reshaped to fit.
  bool checks_shapes = true;
  bool infinities_equal = false;
};

struct OutputVerdict {
  std::string output;
  std::string reference;  ///< The output that it was paired with.
  bool passed = false;
  std::string detail;
  /// Over the elements that are finite on both sides.
  double max_absolute_error = 0;
  double relative_l2_error = 0;
};

/// Pairs outputs by name, else by a part of the name, else by position, and judges each pair.
/// Throws InputError if none can be paired.
std::vector<OutputVerdict> compare(const Iteration& candidate, const Iteration& reference,
                                   const CompareOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
