// Reads a model's files.
#include "frontend/onnx/load.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/mapped_file.hpp"
#include "frontend/onnx/edit/model.hpp"
#include "frontend/onnx/lift_weights.hpp"
#include "frontend/onnx/stored_tensor.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;
using File = std::shared_ptr<const MappedFile>;

void reject_lfs_pointer(std::string_view bytes, std::string_view subject) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail<FileError>("{} is a Git LFS pointer, not the file itself: run 'git lfs pull'", subject);
  }
}

// What a file is, if its first bytes show one of the kinds that are mistaken for a model.
std::string_view other_kind_of(std::string_view bytes) {
  if (bytes.starts_with("\x1f\x8b")) return "it is compressed with gzip, so run 'gunzip' on it";
  if (bytes.starts_with("\x28\xb5\x2f\xfd"))
    return "it is compressed with zstd, so run 'unzstd' on it";
  if (bytes.starts_with("\xfd"
                        "7zXZ"))
    return "it is compressed with xz, so run 'unxz' on it";
  if (bytes.starts_with("BZh")) return "it is compressed with bzip2, so run 'bunzip2' on it";
  if (bytes.starts_with("PK\x03\x04"))
    return "it is a zip archive, or a checkpoint of PyTorch or Keras, so unpack or export it";
  if (bytes.size() >= 8 && bytes.substr(4, 4) == "ORTM")
    return "it is in ONNX Runtime's own format, so use the .onnx file that it was made from";
  return {};
}

Tensor view_of(const File& file, std::string_view bytes) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): weights are only ever read.
  return {DataType::uint8, {std::ssize(bytes)}, const_cast<char*>(bytes.data()), file};
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

class ExternalFiles {
 public:
  explicit ExternalFiles(const std::string& model) : model_(model) {}

  Tensor read(const ExternalData& data) {
    File& file = files_[data.location];
    if (!file) {
      const fs::path path = locate(data);
      declare_input(path);
      file = MappedFile::open(path);
      reject_lfs_pointer(file->bytes(), fmt::format("the external data '{}'", data.location));
    }
    const std::string_view bytes = file->bytes();
    if (data.offset > bytes.size() || data.length.value_or(0) > bytes.size() - data.offset) {
      fail<FileError>(
          "the external data '{}' is truncated: it has {} bytes, and tensor '{}' needs {} at "
          "offset {}",
          data.location, bytes.size(), data.tensor, data.length.value_or(0), data.offset);
    }
    return view_of(file, bytes.substr(data.offset, data.length.value_or(bytes.size())));
  }

  // The saved model will still need it.
  void leave_unread(const ExternalData& data) const {
    declare_input(model_.parent_path() / data.location);
  }

  MappedFiles opened() const {
    MappedFiles all;
    for (const auto& [location, file] : files_) all.push_back(file.get());
    return all;
  }

 private:
  // A download cache makes the model and its data links into one other folder. So links may lead
  // to the folder where the model really is, but nowhere else.
  fs::path locate(const ExternalData& data) const {
    const fs::path location = fs::path(data.location).lexically_normal();
    if (location.empty() || data.location.find('\0') != std::string::npos) {
      fail<FileError>("tensor '{}' of '{}' does not name the file of its external data",
                      data.tensor, model_.string());
    }
    if (location.is_absolute() || *location.begin() == "..") refuse_escape(data);
    std::error_code error;
    const fs::path named = fs::canonical(fs::absolute(model_, error).parent_path(), error);
    const fs::path real = fs::weakly_canonical(named / model_.filename(), error).parent_path();
    for (const fs::path& folder : {named, real}) {
      fs::path target = fs::canonical(folder / location, error);
      if (error || named.empty() || real.empty()) continue;
      if (!is_inside(target, named) && !is_inside(target, real)) refuse_escape(data);
      return target;
    }
    fail<FileError>("the external data of '{}' is missing: tensor '{}' is in '{}' ({})",
                    model_.string(), data.tensor, (model_.parent_path() / location).string(),
                    error.message());
  }

  [[noreturn]] void refuse_escape(const ExternalData& data) const {
    fail<FileError>("the external data path '{}' of tensor '{}' leaves the folder of '{}'",
                    data.location, data.tensor, model_.string());
  }

  fs::path model_;
  std::map<std::string, File> files_;
};

OnnxModel read_model(std::string_view bytes, std::string_view subject, const WeightSource& source) {
  if (bytes.empty()) fail<FileError>("{} is empty", subject);
  reject_lfs_pointer(bytes, subject);
  try {
    OnnxModel model = lift_weights(bytes, source);
    edit::check_structure(model.structure);
    return model;
  } catch (const MalformedModel& error) {
    if (const std::string_view kind = other_kind_of(bytes); !kind.empty()) {
      fail<FileError>("{} is not an ONNX model: {}", subject, kind);
    }
    // Every writer starts with field 1, the IR version.
    if (bytes[0] != '\x08') fail<FileError>("{} is not an ONNX model", subject);
    fail<FileError>("{} is {} ONNX model: {}", subject,
                    error.is_truncated ? "a truncated" : "a damaged file, or not an", error.what());
  }
}

}  // namespace

OnnxModel load_onnx(const std::string& path, const OnnxLoadOptions& options) {
  const File file = MappedFile::open(path);
  ExternalFiles external(options.external_data_folder.empty()
                             ? fs::path(path)
                             : options.external_data_folder / fs::path(path).filename());
  WeightSource source{.inside =
                          [&](std::string_view bytes) {
                            // Reading a tensor's header brings in the pages around it.
                            release_mapped_pages(bytes.data(), bytes.size());
                            return view_of(file, bytes);
                          },
                      .keeps_notes = options.keeps_notes,
                      .unread = [&](const ExternalData& data) { external.leave_unread(data); }};
  if (!options.ignores_external_data) {
    source.outside = [&](const ExternalData& data) { return external.read(data); };
  }
  OnnxModel model = while_unchanged(
      {file.get()}, [&] { return read_model(file->bytes(), fmt::format("'{}'", path), source); });
  if (MappedFiles files = external.opened(); !files.empty()) {
    files.push_back(file.get());
    require_in_place(files);
    require_unchanged(files);
  }
  release_mapped_pages(file->bytes().data(), file->bytes().size());
  return model;
}

OnnxModel load_onnx(const std::string& path) { return load_onnx(path, {}); }

std::vector<std::string> external_data_of(const std::string& path) {
  const File file = MappedFile::open(path);
  if (!file->bytes().starts_with('\x08')) return {};
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  std::set<std::string> paths;
  const auto inside = [&](std::string_view bytes) {
    release_mapped_pages(bytes.data(), bytes.size());
    return Tensor();
  };
  const auto unread = [&](const ExternalData& data) {
    paths.insert(fs::path(path).parent_path() / data.location);
    paths.insert(real.parent_path() / data.location);
  };
  lift_weights(file->bytes(), {.inside = inside, .unread = unread});
  return {paths.begin(), paths.end()};
}

MappedFiles files_of(const std::vector<OnnxModel::Weight>& weights) {
  MappedFiles files;
  std::set<const MappedFile*> seen{nullptr};
  for (const OnnxModel::Weight& weight : weights) {
    const MappedFile* file = find_mapped_file(weight.bytes.data(), weight.bytes.bytes());
    if (seen.insert(file).second) files.push_back(file);
  }
  return files;
}

OnnxModel parse_onnx(std::string_view bytes) {
  const auto refuse = [](const ExternalData& data) -> Tensor {
    fail<FileError>("tensor '{}' is in the external data '{}': load the model from its file",
                    data.tensor, data.location);
  };
  return read_model(bytes, "the model", {syntax::copy_bytes, refuse});
}

}  // namespace tinforge
