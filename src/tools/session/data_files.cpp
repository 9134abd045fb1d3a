#include "tools/session/data_files.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "formats/extensions.hpp"
#include "frontend/onnx/edit/messages.hpp"
#include "tools/session/named_files.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

// The N of PREFIX_N.
std::optional<std::size_t> number_in(const fs::path& path, std::string_view prefix) {
  const std::string stem = path.stem();
  if (!has_extension(stem.substr(0, prefix.size()), prefix)) return std::nullopt;
  std::size_t number = 0;
  const auto [end, error] =
      std::from_chars(stem.data() + prefix.size(), stem.data() + stem.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

// Polygraphy's JSON may have any name, and no protobuf starts as that does.
bool is_tensor_file(const std::string& path) {
  return has_extension(path, ".pb") &&
         bytes_of(map_file(path)).substr(0, 1).find_first_of("[{") == std::string_view::npos;
}

std::pair<std::string, Tensor> load_tensor(const std::string& path) {
  const auto file = MappedFile::open(path);
  return while_unchanged({file.get()}, [&] {
    try {
      return edit::parse_tensor(file->bytes());
    } catch (const Error& error) {
      fail<FileError>("cannot read '{}': {}", path, error.what());
    }
  });
}

std::vector<std::string> files_at(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code missing;
    const std::vector<std::string> inside =
        fs::is_directory(path, missing) ? data_files_in(path) : std::vector{path};
    if (inside.empty()) fail<InputError>("the folder '{}' has no samples", path);
    files.insert(files.end(), inside.begin(), inside.end());
  }
  return files;
}

bool is_output_file(const std::string& path) {
  return has_extension(path, ".pb") && number_in(path, "output_");
}

// ONNX's own runner goes by the files' numbers alone, so the tensors' names may be any.
std::string input_for(const std::string& path, const std::string& name, std::size_t taken,
                      const Ports& inputs) {
  const std::optional<std::size_t> number = number_in(path, "input_");
  if (std::ranges::count(inputs, name, &OnnxSignature::Port::name) > 0) return name;
  if (!number && !name.empty()) return name;
  if (number.value_or(taken) >= inputs.size()) {
    fail<InputError>("'{}' is input {}, but the model has {} input(s)", path,
                     number.value_or(taken), inputs.size());
  }
  return inputs[number.value_or(taken)].name;
}

void add_output(const std::string& path, Iteration& iteration) {
  auto [name, tensor] = load_tensor(path);
  if (name.empty() || iteration.outputs.contains(name)) name = fs::path(path).stem();
  iteration.outputs[iteration.order.emplace_back(name)] = std::move(tensor);
}

}  // namespace

std::vector<std::string> data_files_in(const std::string& folder) {
  std::multimap<std::size_t, std::string> sets;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const std::optional<std::size_t> number = number_in(entry, "test_data_set_");
    if (number && entry.is_directory()) sets.emplace(*number, entry.path());
  }
  if (sets.empty()) return files_in_folder(folder);
  std::vector<std::string> files;
  for (const auto& [number, path] : sets)
    std::ranges::move(files_in_folder(path), std::back_inserter(files));
  return files;
}

SavedData load_data_or_tensor(const std::string& path) {
  if (!is_tensor_file(path)) return load_data(path);
  SavedData data{false, {{"", {Iteration()}}}};
  add_output(path, data.runners[0].iterations[0]);
  return data;
}

void for_each_sample(const std::vector<std::string>& paths, const Ports& inputs,
                     const std::function<void(const std::string&, Iteration)>& take) {
  // Tensors add up to a sample until their folder ends, or an input comes again.
  Iteration pending;
  std::string origin;
  bool has_any = false;
  const auto finish = [&] {
    if (!pending.outputs.empty()) take(origin, std::exchange(pending, {}));
  };
  for (const std::string& path : files_at(paths)) {
    if (is_output_file(path)) continue;
    has_any = true;
    if (!is_tensor_file(path)) {
      finish();
      for (Iteration& sample : load_samples(path)) take(path, std::move(sample));
      continue;
    }
    const auto [own_name, tensor] = load_tensor(path);
    const bool is_elsewhere = fs::path(origin).parent_path() != fs::path(path).parent_path();
    const bool is_unplaced = own_name.empty() && !number_in(path, "input_");
    if (is_elsewhere || (is_unplaced && pending.outputs.size() >= inputs.size())) finish();
    const std::string name = input_for(path, own_name, pending.outputs.size(), inputs);
    if (pending.outputs.contains(name)) finish();
    if (pending.outputs.empty()) origin = path;
    pending.outputs[name] = tensor;
  }
  finish();
  if (!has_any) fail<InputError>("'{}' holds only outputs", paths.at(0));
}

std::vector<RunnerResults> load_results(const std::string& path) {
  std::error_code missing;
  if (!fs::is_directory(path, missing)) {
    if (!is_tensor_file(path)) return load_outputs(path);
    return {{path, load_data_or_tensor(path).runners[0].iterations}};
  }
  std::vector<std::string> files = data_files_in(path);
  std::erase_if(files, std::not_fn(is_output_file));
  if (files.empty()) fail<FileError>("the folder '{}' has no output_N.pb", path);
  RunnerResults results{path};
  for (auto first = files.begin(); first != files.end();) {
    const auto last = std::find_if(first, files.end(), [&](const fs::path& file) {
      return file.parent_path() != fs::path(*first).parent_path();
    });
    std::ranges::sort(first, last, {}, [](const auto& file) { return number_in(file, "output_"); });
    Iteration& iteration = results.iterations.emplace_back();
    for (; first != last; ++first) add_output(*first, iteration);
  }
  return {results};
}

}  // namespace tinforge
