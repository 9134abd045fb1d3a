#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A named run of bytes with a checksum of its own. Names need not be unique.
struct Section {
  std::string name;  ///< At most 16 bytes.
  Tensor bytes;
};

using ByteSink = std::function<void(std::string_view)>;

bool is_section_file(std::string_view bytes);

/// The container of engine files: a header, a table, and the sections at multiples of 64 bytes.
void write_sections(const std::vector<Section>& sections, const ByteSink& sink);

/// The sections, which refer to `file`. Throws FileError if any byte of the file has changed.
std::vector<Section> read_sections(const Tensor& file);

}  // namespace tinforge

#pragma GCC visibility pop
