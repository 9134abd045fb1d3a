#include <zip.h>

#include <array>
#include <deque>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "formats/npy.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kSuffix = ".npy";
// Deflate cannot shrink data by more than this, so a larger claim is false.
constexpr std::uint64_t kGreatestCompression = 1032;

template <auto kRelease>
struct Releaser {
  void operator()(auto* object) const { kRelease(object); }
};
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using ZipSource = std::unique_ptr<zip_source_t, Releaser<zip_source_free>>;

ZipSource memory_source(std::string_view bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const ZipSource& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail<FileError>("it is not a whole .npz archive ({})", reason);
  zip_source_keep(source.get());
  return archive;
}

Tensor read_member(zip_t* archive, const zip_stat_t& member, std::size_t archive_bytes) {
  if (member.size / kGreatestCompression > archive_bytes) {
    fail<FileError>("it claims {} bytes, more than the archive can hold", member.size);
  }
  const std::unique_ptr<zip_file_t, Releaser<zip_fclose>> file(
      zip_fopen_index(archive, member.index, 0));
  if (!file) fail<FileError>("{}", zip_strerror(archive));
  // Asking for one byte too many reaches the end, where the checksum is compared.
  Tensor bytes =
      uninitialised_tensor(DataType::uint8, {static_cast<std::int64_t>(member.size) + 1});
  std::uint64_t filled = 0;
  while (filled <= member.size) {
    const zip_int64_t count =
        zip_fread(file.get(), static_cast<char*>(bytes.data()) + filled, bytes.bytes() - filled);
    if (count < 0) fail<FileError>("it is damaged ({})", zip_file_strerror(file.get()));
    if (count == 0) break;
    filled += count;
  }
  if (filled != member.size) fail<FileError>("it is not of the size that the archive states");
  return byte_range(bytes, 0, filled);
}

}  // namespace

TensorMap parse_npz(const Tensor& file) {
  if (file.bytes() == 0) fail<FileError>("it is empty");
  const ZipSource source = memory_source(bytes_of(file));
  const Archive archive = open_archive(source, ZIP_RDONLY);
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
  Archive archive = open_archive(target, ZIP_TRUNCATE);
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
