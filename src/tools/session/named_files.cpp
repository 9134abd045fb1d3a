#include "tools/session/named_files.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/targets.hpp"
#include "formats/extensions.hpp"
#include "formats/safetensors.hpp"
#include "frontend/onnx/load.hpp"
#include "tools/session/data_files.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

std::string without_function(const std::string& path) {
  std::error_code missing;
  return fs::exists(path, missing) ? path : path.substr(0, path.rfind(':'));
}

// Whatever reads a damaged file later will say what is wrong with it.
template <class Find>
std::vector<std::string> or_nothing(const Find& find) {
  try {
    return find();
  } catch (const Error&) {
    return {};
  }
}

std::vector<std::string> files_behind(const NamedFile& file) {
  const std::string& path = file.path;
  std::error_code missing;
  // A model that is a folder is a checkpoint, whose reader knows which files are its own.
  if (fs::is_directory(path, missing) && file.flag != "MODEL") return data_files_in(path);
  if (!fs::is_regular_file(path, missing)) return {};
  if (has_extension(path, "index.json")) return or_nothing([&] { return safetensors_files(path); });
  return or_nothing([&] { return external_data_of(path); });
}

}  // namespace

void declare_files(const std::vector<NamedFile>& files) {
  for (const auto& [flag, path, role, may_replace] : files) {
    if (role == FileRole::input) declare_input(without_function(path), flag);
  }
  for (const auto& [flag, path, role, may_replace] : files) {
    if (role == FileRole::input || path.empty()) continue;
    // First, since the folder decides which file a path through `..` names.
    make_folder_for(path);
    (role == FileRole::update ? declare_update : declare_output)(path, flag, may_replace);
    require_writable(path);
  }
  if (!has_existing_outputs()) return;
  for (const NamedFile& file : files) {
    if (file.role != FileRole::input) continue;
    for (const std::string& path : files_behind(file)) declare_input(path);
  }
}

void make_folder_for(const std::string& file) {
  const fs::path path = file;
  if (!path.has_filename() || !path.has_parent_path()) return;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail<FileError>("cannot write '{}': {}", file, error.message());
}

std::vector<std::string> files_in_folder(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (!is_hidden && !entry.is_directory()) files.push_back(entry.path());
  }
  if (error) fail<FileError>("cannot read the folder '{}': {}", folder, error.message());
  std::ranges::sort(files);
  return files;
}

}  // namespace tinforge
