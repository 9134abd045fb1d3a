#pragma once

#include <string>
#include <vector>

#include "base/tensor.hpp"

namespace tinforge {

struct Iteration {
  TensorMap outputs;
  double seconds = 0;
  /// The outputs' names in the model's order, where that is known.
  std::vector<std::string> order;
};

/// The tensors' names: first those of `order`, then the others.
std::vector<std::string> names_in_order(const TensorMap& tensors,
                                        const std::vector<std::string>& order);

struct RunnerResults {
  std::string runner;
  std::vector<Iteration> iterations;
};

/// One set of inputs for each iteration. The extension picks the format: .npz, .safetensors, .npy
/// (one tensor, whose name is empty), or otherwise Polygraphy's JSON. Throws FileError.
std::vector<TensorMap> load_inputs(const std::string& path);

/// Writes Polygraphy's JSON, or by extension a .npz or .safetensors file, which holds the one
/// iteration of the first runner. Throws FileError, and then leaves an older file as it was.
void save_outputs(const std::string& path, const std::vector<RunnerResults>& results);

}  // namespace tinforge
