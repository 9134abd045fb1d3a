#include "formats/zip.hpp"

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tinforge {

ZipSource memory_source(std::string_view bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const ZipSource& source, int flags, std::string_view kind) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail<FileError>("it is not a whole {} ({})", kind, reason);
  zip_source_keep(source.get());
  return archive;
}

Tensor read_member(zip_t* archive, const zip_stat_t& member, std::size_t archive_bytes) {
  // Deflate cannot shrink data by more than this, so a larger claim is false.
  constexpr std::uint64_t kGreatestCompression = 1032;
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

}  // namespace tinforge
