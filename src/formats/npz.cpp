#include <array>
#include <deque>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "formats/npy.hpp"
#include "formats/zip.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr std::string_view kKind = ".npz archive";

}  // namespace

TensorMap parse_npz(const Tensor& file) {
  if (file.bytes() == 0) fail<FileError>("it is empty");
  const ZipSource source = memory_source(bytes_of(file));
  const Archive archive = open_archive(source, ZIP_RDONLY, kKind);
  TensorMap tensors;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, 0, &member) != 0) {
      fail<FileError>("{}", zip_strerror(archive.get()));
    }
    std::string name = member.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    if (tensors.contains(name)) fail<FileError>("array '{}' appears twice", name);
    try {
      tensors[name] = parse_npy(read_member(archive.get(), member, file.bytes()));
    } catch (const Error& error) {
      fail<FileError>("array '{}': {}", name, error.what());
    }
  }
  return tensors;
}

std::string serialize_npz(const TensorMap& tensors) {
  const ZipSource target = memory_source({});
  std::deque<std::string> headers;
  Archive archive = open_archive(target, ZIP_TRUNCATE, kKind);
  zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  for (const auto& [name, tensor] : tensors) {
    std::string& header = headers.emplace_back(npy_header(tensor));
    const std::array<zip_buffer_fragment_t, 2> parts{
        {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
         {static_cast<zip_uint8_t*>(const_cast<void*>(tensor.data())), tensor.bytes()}}};
    zip_source_t* content = zip_source_buffer_fragment(archive.get(), parts.data(), 2, 0);
    const zip_int64_t index = zip_file_add(archive.get(), (name + std::string(kSuffix)).c_str(),
                                           content, ZIP_FL_ENC_GUESS);
    if (index < 0) {
      zip_source_free(content);
      fail<FileError>("array '{}': {}", name, zip_strerror(archive.get()));
    }
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) fail<FileError>("{}", zip_strerror(archive.get()));
  std::ignore = archive.release();

  zip_stat_t written;
  if (zip_source_stat(target.get(), &written) != 0 || zip_source_open(target.get()) != 0) {
    throw std::bad_alloc();
  }
  std::string bytes(written.size, '\0');
  zip_source_read(target.get(), bytes.data(), bytes.size());
  zip_source_close(target.get());
  return bytes;
}

}  // namespace tinforge
