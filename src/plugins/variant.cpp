#include "plugins/variant.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "base/error.hpp"
#include "tinforge/plugin.h"

namespace tinforge {
namespace {

constexpr std::int64_t kMostParameters = 256;
constexpr std::int64_t kGreatestDivisor = 1 << 20;
constexpr std::size_t kLongestName = 100;

void require_range(std::string_view what, std::int64_t value, std::int64_t least,
                   std::int64_t greatest) {
  if (value < least || value > greatest) {
    fail<FileError>("{} must be from {} to {}, not {}", what, least, greatest, value);
  }
}

}  // namespace

KernelParameter kernel_parameter(std::string_view type, std::int64_t divisor) {
  static const std::map<std::string_view, std::int32_t> kElements{{"*void", 0},
                                                                  {"*i1", TINFORGE_BOOL},
                                                                  {"*i8", TINFORGE_INT8},
                                                                  {"*i16", TINFORGE_INT16},
                                                                  {"*i32", TINFORGE_INT32},
                                                                  {"*i64", TINFORGE_INT64},
                                                                  {"*u8", TINFORGE_UINT8},
                                                                  {"*u16", TINFORGE_UINT16},
                                                                  {"*u32", TINFORGE_UINT32},
                                                                  {"*u64", TINFORGE_UINT64},
                                                                  {"*fp16", TINFORGE_FLOAT16},
                                                                  {"*bf16", TINFORGE_BFLOAT16},
                                                                  {"*fp32", TINFORGE_FLOAT32},
                                                                  {"*fp64", TINFORGE_FLOAT64}};
  if (divisor < 1 || divisor > kGreatestDivisor || !std::has_single_bit<std::uint64_t>(divisor)) {
    fail<FileError>("a divisor must be a power of two up to {}, not {}", kGreatestDivisor, divisor);
  }
  const std::string text(type);
  const int bytes = type.ends_with("32") ? 4 : 8;
  if (kElements.contains(type)) return {text, TINFORGE_POINTER, kElements.at(type), 8, divisor};
  if (type == "i32" || type == "i64") return {text, TINFORGE_INTEGER, 0, bytes, divisor};
  if (type != "fp32" && type != "fp64") {
    fail<FileError>("'{}' is not i32, i64, fp32, fp64 or a pointer such as *fp16", type);
  }
  if (divisor != 1) fail<FileError>("only a pointer or an integer can have a divisor");
  return {text, TINFORGE_REAL, 0, bytes, 1};
}

std::string signature_of(const KernelVariant& variant) {
  std::string text;
  for (const KernelParameter& parameter : variant.parameters) {
    text += (text.empty() ? "" : ", ") + parameter.type;
    if (parameter.divisor > 1) text += fmt::format(":{}", parameter.divisor);
  }
  return text;
}

bool is_identifier(std::string_view name) {
  return !name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

void check_variant(const KernelVariant& variant) {
  if (!is_identifier(variant.name)) {
    fail<FileError>("a kernel's name has up to {} letters, digits and underscores, unlike '{}'",
                    kLongestName, variant.name);
  }
  require_range("the number of parameters", std::ssize(variant.parameters), 0, kMostParameters);
  require_range("the number of hidden parameters", variant.hidden_parameters, 0, kMostParameters);
  require_range("threads", variant.threads, 1, 1024);
  require_range("shared_bytes", variant.shared_bytes, 0, INT32_MAX);
  require_range("the length of items_per_block", std::ssize(variant.items_per_block), 0, 3);
  for (const std::int64_t items : variant.items_per_block) {
    require_range("items_per_block", items, 1, INT32_MAX);
  }
}

}  // namespace tinforge
