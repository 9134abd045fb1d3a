#include <algorithm>
#include <filesystem>
#include <map>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "formats/zip.hpp"
#include "plugins/elf.hpp"
#include "tools/plugins/bundles.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

using FileReader = std::function<std::optional<std::string>(const fs::path& path)>;

std::optional<std::string> read_from_disk(const fs::path& path) {
  std::error_code missing;
  if (!fs::is_regular_file(path, missing)) return std::nullopt;
  return std::string(bytes_of(map_file(path)));
}

// Version control may have changed the ends of lines.
bool has_same_lines(const std::string& a, const std::string& b) {
  return lines_of(trimmed(decoded_text(a))) == lines_of(trimmed(b));
}

KernelBundle read_folder(const fs::path& folder, const FileReader& read) {
  const std::optional<std::string> manifest = read(folder / kManifestName);
  if (!manifest) fail<FileError>("it has no {}", kManifestName);
  KernelBundle bundle = read_bundle(
      *manifest, [&](const std::string& file, std::size_t) { return read(folder / file); });
  const std::optional<std::string> source = read(folder / kEmbeddingName);
  if (source && !has_same_lines(*source, embedding_source(bundle))) {
    fail<FileError>("its {} does not embed the kernels of its manifest", kEmbeddingName);
  }
  return bundle;
}

bool names_library(const fs::path& member) {
  return member.extension() == ".so" ||
         member.filename().string().find(".so.") != std::string::npos;
}

// Another tool's file may have the manifest's name.
bool is_manifest(const fs::path& member, const FileReader& read) {
  return member.filename() == kManifestName &&
         read(member)->find("\"bundle_sha256\"") != std::string::npos;
}

void require_embedded(const std::vector<FoundBundle>& found) {
  if (std::ranges::none_of(found, &FoundBundle::is_embedded)) return;
  for (const FoundBundle& one : found) {
    const auto embeds_it = [&](const FoundBundle& other) {
      return other.is_embedded && other.bundle.digest == one.bundle.digest;
    };
    if (std::ranges::none_of(found, embeds_it)) {
      fail<FileError>("none of its libraries embeds its bundle '{}'", one.place);
    }
  }
}

std::vector<FoundBundle> read_wheel(std::string_view bytes) {
  const ZipSource source = memory_source(bytes);
  const Archive archive = open_archive(source, ZIP_RDONLY, "wheel");
  std::map<fs::path, zip_stat_t> members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, 0, &member) != 0) {
      fail<FileError>("{}", zip_strerror(archive.get()));
    }
    if (!members.try_emplace(member.name, member).second) {
      fail<FileError>("'{}' is in it twice", member.name);
    }
  }
  const FileReader read = [&](const fs::path& path) -> std::optional<std::string> {
    if (!members.contains(path)) return std::nullopt;
    return std::string(bytes_of(read_member(archive.get(), members.at(path), bytes.size())));
  };
  std::vector<FoundBundle> found;
  for (const auto& [path, member] : members) {
    try {
      if (is_manifest(path, read)) {
        found.push_back({path, read_folder(path.parent_path(), read), false});
      } else if (names_library(path)) {
        const std::string library = *read(path);
        const auto bundle = is_elf(library) ? embedded_bundle(library) : std::nullopt;
        if (bundle) found.push_back({path, *bundle, true});
      }
    } catch (const FileError& error) {
      fail<FileError>("'{}': {}", path.string(), error.what());
    }
  }
  require_embedded(found);
  return found;
}

std::vector<FoundBundle> read_any(const fs::path& path) {
  std::error_code missing;
  if (fs::is_directory(path, missing)) return {{path, read_folder(path, read_from_disk), false}};
  const Tensor file = map_file(path);
  const std::string_view bytes = bytes_of(file);
  if (path.filename() == kManifestName) {
    return {{path, read_folder(path.parent_path(), read_from_disk), false}};
  }
  if (bytes.starts_with("PK")) return read_wheel(bytes);
  if (!is_elf(bytes)) fail<FileError>("it is not a kernel bundle, a library or a wheel");
  check_shared_library(bytes);
  const std::optional<KernelBundle> bundle = embedded_bundle(bytes);
  if (!bundle) return {};
  return {{path, *bundle, true}};
}

}  // namespace

std::vector<FoundBundle> inspect_bundles(const std::string& path) {
  try {
    std::vector<FoundBundle> found = read_any(path);
    if (found.empty()) fail<FileError>("it holds no kernel bundle");
    return found;
  } catch (const FileError& error) {
    fail<FileError>("cannot verify '{}': {}", path, error.what());
  }
}

}  // namespace tinforge
