#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct KernelParameter {
  /// As a signature spells it, such as "*fp32" or "i64".
  std::string type;
  /// TINFORGE_POINTER, TINFORGE_INTEGER or TINFORGE_REAL.
  std::int32_t kind;
  /// What a pointer points to, or 0 for anything.
  std::int32_t element;
  int bytes;
  /// The variant takes only an address or an integer that is a multiple of this.
  std::int64_t divisor;
};

/// Throws FileError.
KernelParameter kernel_parameter(std::string_view type, std::int64_t divisor);

/// One kernel, compiled for one architecture and one kind of arguments.
struct KernelVariant {
  std::string name;
  int architecture = 0;
  std::string symbol;
  std::vector<KernelParameter> parameters;
  /// Null pointers that follow the parameters, as Triton's kernels want.
  std::int64_t hidden_parameters = 0;
  std::int64_t threads = 0;
  std::int64_t shared_bytes = 0;
  /// For up to three axes.
  Ints items_per_block;
  /// A JSON object.
  std::string constants;
  std::string producer;
  std::string source_sha256;
  /// From the bundle's folder.
  std::string file;
  std::string cubin;
};

/// Such as "*fp32:16, i64".
std::string signature_of(const KernelVariant& variant);
/// Whether it has only the letters, digits and underscores that suit a file's name and a macro's.
bool is_identifier(std::string_view name);
/// Throws FileError unless its name and what a launch needs are in range.
void check_variant(const KernelVariant& variant);

}  // namespace tinforge

#pragma GCC visibility pop
