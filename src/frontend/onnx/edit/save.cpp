// The reverse of lift_weights.cpp: puts the weights back, on the wire format.
#include "frontend/onnx/edit/save.hpp"

#include <algorithm>
#include <filesystem>
#include <list>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "base/mapped_file.hpp"
#include "frontend/onnx/load.hpp"
#include "frontend/onnx/wire.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLargestProtobuf = (std::uint64_t{1} << 31) - 16;
constexpr std::uint64_t kDataAlignment = 64;

// A file's content, as views that are joined only by writing them.
struct Rope {
  std::vector<std::string_view> pieces;
  std::uint64_t size = 0;

  void append(std::string_view piece) {
    pieces.push_back(piece);
    size += piece.size();
  }
  void append(const Rope& more) {
    for (const std::string_view piece : more.pieces) append(piece);
  }
};

class Layout {
 public:
  // With no `data_name`, all weights go into the model.
  Layout(const OnnxModel& source, const OnnxSaveOptions& options, std::string data_name)
      : source_(source), options_(options), data_name_(std::move(data_name)) {
    model = rewrite(wire::Message::model, source.structure);
  }

  Rope model;
  std::map<std::string, Rope> data_by_name;

 private:
  std::string_view keep(std::string text) { return texts_.emplace_back(std::move(text)); }

  void append_header(Rope& out, std::uint64_t field, std::uint64_t length) {
    std::string header;
    wire::put_header(header, field, length);
    out.append(keep(std::move(header)));
  }

  Rope rewrite(wire::Message message, std::string_view bytes) {
    if (message == wire::Message::tensor) return rewrite_tensor(bytes);
    Rope out;
    for (wire::FieldReader reader(bytes); const auto field = reader.next();) {
      const std::optional<wire::Message> child = wire::child_of(message, *field);
      if (!child || child == wire::Message::note) {
        out.append(field->whole);
        continue;
      }
      const Rope inner = rewrite(*child, field->payload);
      append_header(out, field->number, inner.size);
      out.append(inner);
    }
    return out;
  }

  Rope rewrite_tensor(std::string_view bytes) {
    Rope out;
    ExternalData external;
    std::optional<std::string_view> content;
    for (wire::FieldReader reader(bytes); const auto field = reader.next();) {
      switch (field->number) {
        case wire::kRawData: content = field->payload; break;
        case wire::kExternalData: wire::read_entry(field->payload, external); break;
        case wire::kDataLocation: break;
        default: out.append(field->whole);
      }
    }
    if (external.location.starts_with(kUnreadMark)) {
      external.location.erase(0, kUnreadMark.size());
      append_reference(out, external);
    } else if (!external.location.empty()) {
      append_content(out, bytes_of(source_.weights.at(std::stoull(external.location)).bytes));
    } else if (content) {
      append_content(out, *content);
    }
    return out;
  }

  void append_content(Rope& tensor, std::string_view content) {
    if (data_name_.empty() || content.empty() || content.size() < options_.external_threshold) {
      append_header(tensor, wire::kRawData, content.size());
      tensor.append(content);
      return;
    }
    const std::string name = options_.splits_external_data
                                 ? fmt::format("{}.{}", data_name_, data_by_name.size())
                                 : data_name_;
    Rope& data = data_by_name[name];
    data.append(keep(std::string(-data.size % kDataAlignment, '\0')));
    append_reference(tensor, {.location = name, .offset = data.size, .length = content.size()});
    data.append(content);
  }

  void append_reference(Rope& tensor, const ExternalData& data) {
    std::string fields;
    wire::put_external(fields, data);
    tensor.append(keep(std::move(fields)));
  }

  const OnnxModel& source_;
  const OnnxSaveOptions& options_;
  std::string data_name_;
  std::list<std::string> texts_;
};

void write_rope(const Rope& rope, AtomicFile& file) {
  constexpr std::size_t kLongestWrite = std::size_t{4} << 20;
  constexpr std::size_t kShortestWrite = std::size_t{64} << 10;
  std::string buffer;
  for (const std::string_view piece : rope.pieces) {
    for (std::size_t done = 0; done < piece.size(); done += kLongestWrite) {
      const std::string_view part = piece.substr(done, kLongestWrite);
      if (buffer.size() + part.size() > kShortestWrite) file.write(std::exchange(buffer, {}));
      if (part.size() > kShortestWrite) {
        file.write(part);
      } else {
        buffer += part;
      }
      if (part.size() >= kFewestBytesLifted) release_mapped_pages(part.data(), part.size());
    }
  }
  file.write(buffer);
}

void write_file(const Rope& rope, const std::string& path, const MappedFiles& sources) {
  std::error_code missing;
  // Waiting for the disk matters only where a crash could lose an older file.
  const Durability durability =
      fs::exists(path, missing) ? Durability::synced : Durability::unsynced;
  AtomicFile file(path);
  while_unchanged(sources, [&] { write_rope(rope, file); });
  file.commit(durability);
}

std::string owner_of_data(const fs::path& model) {
  return fmt::format("the external data of '{}'", model.string());
}

// The first data file that the command uses for something else.
std::optional<fs::path> find_clash(const Layout& layout, const fs::path& path) {
  for (const auto& [name, data] : layout.data_by_name) {
    const fs::path file = path.parent_path() / name;
    if (name == path.filename() || !is_free_for(file, owner_of_data(path))) return file;
  }
  return std::nullopt;
}

// Two files cannot be replaced at once, so data that is being read keeps its file.
std::unique_ptr<Layout> lay_out_with_data(const OnnxModel& model, const fs::path& path,
                                          const OnnxSaveOptions& options) {
  const std::string chosen = fs::path(options.external_data.value_or("")).lexically_normal();
  if (chosen.starts_with('/') || chosen.starts_with("../")) {
    fail<FileError>("the external data '{}' must be a path inside the model's folder", chosen);
  }
  for (int attempt = 0;; ++attempt) {
    const std::string name = !chosen.empty() ? chosen
                             : attempt == 0
                                 ? fmt::format("{}.data", path.filename().string())
                                 : fmt::format("{}.{}.data", path.filename().string(), attempt);
    auto layout = std::make_unique<Layout>(model, options, name);
    const std::optional<fs::path> clash = find_clash(*layout, path);
    if (!clash) return layout;
    if (chosen.empty()) continue;
    fail<FileError>("cannot write the external data '{}': this command uses that file",
                    clash->string());
  }
}

}  // namespace

std::vector<std::string> save_onnx(const OnnxModel& model, const std::string& path,
                                   const OnnxSaveOptions& options) {
  auto layout = std::make_unique<Layout>(model, options, "");
  if (options.external_data || layout->model.size > kLargestProtobuf) {
    if (!options.external_data) {
      log(LogLevel::notice, "the model is above 2 GB, so its weights are saved as external data");
    }
    layout = lay_out_with_data(model, path, options);
  }
  if (layout->model.size > kLargestProtobuf) {
    fail<FileError>("cannot write '{}': the tensors below the size threshold exceed 2 GB", path);
  }
  MappedFiles sources = files_of(options.weights_read);
  for (const MappedFile* file : files_of(model.weights)) {
    if (std::ranges::count(sources, file) == 0) sources.push_back(file);
  }
  std::vector<std::string> data_files;
  for (const auto& [name, data] : layout->data_by_name) {
    declare_output(data_files.emplace_back(fs::path(path).parent_path() / name),
                   owner_of_data(path));
    // If it cannot be made, the write says so.
    std::error_code ignored;
    fs::create_directories(fs::path(data_files.back()).parent_path(), ignored);
    write_file(data, data_files.back(), sources);
  }
  write_file(layout->model, path, sources);
  return data_files;
}

}  // namespace tinforge
