#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/tensor_files.hpp"
#include "jit/inputs.hpp"

#pragma GCC visibility push(default)

/// The files and folders that hold inputs and results: those of `formats/`, and ONNX's test data.
/// That is a file `input_N.pb` or `output_N.pb` for each tensor, in a folder `test_data_set_N` for
/// each iteration.
namespace tinforge {

/// The files of a folder's `test_data_set_N` folders if it has any, and otherwise its own.
std::vector<std::string> data_files_in(const std::string& folder);

/// `load_data`, or one of ONNX's tensors.
SavedData load_data_or_tensor(const std::string& path);

/// Gives `take` each set of inputs in the files and folders, and the path that it came from.
void for_each_sample(const std::vector<std::string>& paths, const Ports& inputs,
                     const std::function<void(const std::string& origin, Iteration)>& take);

/// `load_outputs`, or the outputs of ONNX's test data.
std::vector<RunnerResults> load_results(const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
