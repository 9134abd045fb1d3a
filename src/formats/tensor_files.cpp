#include "formats/tensor_files.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "formats/npy.hpp"
#include "formats/polygraphy_json.hpp"
#include "formats/safetensors.hpp"

namespace tinforge {
namespace {

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension) letter = std::tolower(static_cast<unsigned char>(letter));
  return extension;
}

std::vector<TensorMap> parse_inputs(const Tensor& file, const std::string& extension) {
  if (file.bytes() == 0) fail<FileError>("it is empty");
  if (extension == ".npz") return {parse_npz(file)};
  if (extension == ".npy") return {TensorMap{{"", parse_npy(file)}}};
  if (extension == ".safetensors") return {parse_safetensors(file).tensors};
  return parse_polygraphy_inputs(bytes_of(file));
}

std::string serialize(const std::vector<RunnerResults>& results, const std::string& extension) {
  if (extension != ".npz" && extension != ".npy" && extension != ".safetensors") {
    return serialize_polygraphy_results(results);
  }
  const std::vector<Iteration>& iterations = results.at(0).iterations;
  if (iterations.size() != 1) {
    fail<FileError>("it can hold one iteration, not {}; use a .json file", iterations.size());
  }
  const TensorMap& outputs = iterations[0].outputs;
  if (extension == ".npz") return serialize_npz(outputs);
  if (extension == ".safetensors") return serialize_safetensors(outputs);
  if (outputs.size() != 1) {
    fail<FileError>("it can hold one output, not {}; use a .npz file", outputs.size());
  }
  return npy_header(outputs.begin()->second).append(bytes_of(outputs.begin()->second));
}

}  // namespace

std::vector<std::string> names_in_order(const TensorMap& tensors,
                                        const std::vector<std::string>& order) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const std::string& name : order) {
    if (tensors.contains(name) && seen.insert(name).second) names.push_back(name);
  }
  for (const auto& [name, tensor] : tensors) {
    if (!seen.contains(name)) names.push_back(name);
  }
  return names;
}

std::vector<TensorMap> load_inputs(const std::string& path) {
  const Tensor file = map_file(path);
  try {
    return parse_inputs(file, extension_of(path));
  } catch (const Error& error) {
    fail<FileError>("cannot read '{}': {}", path, error.what());
  }
}

void save_outputs(const std::string& path, const std::vector<RunnerResults>& results) {
  std::string content;
  try {
    content = serialize(results, extension_of(path));
  } catch (const FileError& error) {
    fail<FileError>("cannot write '{}': {}", path, error.what());
  }
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace tinforge
