#pragma once

#include <zip.h>

#include <memory>
#include <string_view>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

/// Zip archives in memory, through libzip.
namespace tinforge {

template <auto kRelease>
struct Releaser {
  void operator()(auto* object) const { kRelease(object); }
};
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using ZipSource = std::unique_ptr<zip_source_t, Releaser<zip_source_free>>;

ZipSource memory_source(std::string_view bytes);
/// Throws FileError, saying that it is not a whole `kind`.
Archive open_archive(const ZipSource& source, int flags, std::string_view kind);
/// As uint8. Throws FileError.
Tensor read_member(zip_t* archive, const zip_stat_t& member, std::size_t archive_bytes);

}  // namespace tinforge

#pragma GCC visibility pop
