#pragma once

#include <string>
#include <vector>

#include "base/tensor.hpp"
#include "tinforge/results.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The tensors' names: first those of `order`, then the others.
std::vector<std::string> names_in_order(const TensorMap& tensors,
                                        const std::vector<std::string>& order);

/// What a file of inputs or of outputs holds.
struct SavedData {
  /// Otherwise there is one runner, with no name.
  bool has_runners = false;
  std::vector<RunnerResults> runners;
};

/// These throw FileError. Pickles are recognised by their content, and never loaded.
SavedData load_data(const std::string& path);
void save_data(const std::string& path, const SavedData& data);
/// `load_inputs`, with the order of the names.
std::vector<Iteration> load_samples(const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
