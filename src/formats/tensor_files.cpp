#include "formats/tensor_files.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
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

// A pickle ends with a full stop. The older protocols start with an opcode, not with a mark.
bool is_pickle(std::string_view bytes) {
  const bool is_safetensors = bytes.size() > 8 && bytes.substr(6, 3) == std::string("\0\0{", 3);
  if (is_safetensors) return false;
  return bytes.starts_with('\x80') || (bytes.find_first_of("(]}c") == 0 && bytes.ends_with('.'));
}

SavedData parse_data(const Tensor& file, const std::string& extension) {
  if (file.bytes() == 0) fail<FileError>("it is empty");
  if (is_pickle(bytes_of(file))) {
    fail<FileError>(
        "it is a Python pickle, which is never loaded, as that could run any code; save the data "
        "again as JSON, with Polygraphy 0.27 or later");
  }
  const auto only = [](TensorMap tensors) {
    // The caller keeps them, so they must not follow later writes to the file.
    for (auto& [name, tensor] : tensors) {
      if (find_mapped_file(tensor.data(), tensor.bytes()) != nullptr) tensor = copy_of(tensor);
    }
    return SavedData{false, {RunnerResults{"", {Iteration{std::move(tensors)}}}}};
  };
  if (extension == ".npz") return only(parse_npz(file));
  if (extension == ".npy") return only({{"", parse_npy(file)}});
  if (extension == ".safetensors") return only(parse_safetensors(file).tensors);
  return parse_polygraphy_data(bytes_of(file));
}

std::string serialize_arrays(const std::vector<Iteration>& iterations,
                             const std::string& extension) {
  if (iterations.size() != 1) {
    fail<FileError>("it can hold one iteration, not {}; use a .json file", iterations.size());
  }
  const TensorMap& tensors = iterations[0].outputs;
  if (extension == ".npz") return serialize_npz(tensors);
  if (extension == ".safetensors") return serialize_safetensors(tensors);
  if (tensors.size() != 1) {
    fail<FileError>("it can hold one array, not {}; use a .npz file", tensors.size());
  }
  return npy_header(tensors.begin()->second).append(bytes_of(tensors.begin()->second));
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

SavedData load_data(const std::string& path) {
  const auto file = MappedFile::open(path);
  return while_unchanged({file.get()}, [&] {
    try {
      return parse_data(byte_tensor(file->bytes(), file), extension_of(path));
    } catch (const Error& error) {
      fail<FileError>("cannot read '{}': {}", path, error.what());
    }
  });
}

void save_data(const std::string& path, const SavedData& data) {
  const std::string extension = extension_of(path);
  AtomicFile file(path);
  try {
    if (extension != ".npz" && extension != ".npy" && extension != ".safetensors") {
      write_polygraphy_data(data, [&](std::string_view text) { file.write(text); });
    } else if (data.runners.empty()) {
      fail<FileError>("there are no results");
    } else {
      file.write(serialize_arrays(data.runners[0].iterations, extension));
    }
  } catch (const FileError& error) {
    if (std::string_view(error.what()).starts_with("cannot write")) throw;
    fail<FileError>("cannot write '{}': {}", path, error.what());
  }
  file.commit();
}

std::vector<Iteration> load_samples(const std::string& path) {
  SavedData data = load_data(path);
  if (data.has_runners) {
    fail<FileError>("cannot read '{}': it holds outputs; `data to-input` makes inputs of them",
                    path);
  }
  return std::move(data.runners[0].iterations);
}

std::vector<TensorMap> load_inputs(const std::string& path) {
  std::vector<TensorMap> inputs;
  for (Iteration& one : load_samples(path)) inputs.push_back(std::move(one.outputs));
  return inputs;
}

void save_inputs(const std::string& path, const std::vector<TensorMap>& inputs) {
  SavedData data{false, {RunnerResults()}};
  for (const TensorMap& tensors : inputs) data.runners[0].iterations.push_back({tensors});
  save_data(path, data);
}

std::vector<RunnerResults> load_outputs(const std::string& path) {
  SavedData data = load_data(path);
  if (!data.has_runners) data.runners[0].runner = path;
  return std::move(data.runners);
}

void save_outputs(const std::string& path, const std::vector<RunnerResults>& results) {
  save_data(path, {true, results});
}

}  // namespace tinforge
