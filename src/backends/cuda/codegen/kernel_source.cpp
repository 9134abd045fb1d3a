#include "backends/cuda/codegen/kernel_source.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace tinforge::cuda {
namespace {

std::string_view kernel_text(std::string_view name) {
  static const std::map<std::string_view, std::string_view> texts{
#include "kernel_texts.inc"
  };
  return texts.at(name);
}

}  // namespace

void KernelSource::include(std::string_view name) { body_ += kernel_text(name); }

void KernelSource::constant(std::string_view name, std::int64_t value) {
  line("constexpr int {} = {};", name, value);
}

void KernelSource::size_function(std::string_view name, const Dim& value) {
  line("INLINE long long {}(const Args& a) {{ return {}; }}", name, size(value));
}

std::string KernelSource::size(const Dim& value) {
  if (value.is_constant()) {
    return value.value() == INT64_MIN ? "(-9223372036854775807LL - 1)"
                                      : fmt::format("{}LL", value.value());
  }
  if (!layer_.device_symbol.empty()) {
    const auto [intercept, slope] = linear_in(value, layer_.device_symbol).value();
    if (slope != 0) return fmt::format("({} + {} * device_size(a))", size(intercept), size(slope));
  }
  if (std::ranges::count(sizes_, value) == 0) sizes_.push_back(value);
  return fmt::format("a.size[{}]", std::ranges::find(sizes_, value) - sizes_.begin());
}

KernelSpec KernelSource::finish(std::vector<KernelLaunch> launches) {
  std::string text(kernel_text("prelude"));
  text += kernel_text("scalar");
  text += kernel_text("quantize");
  text += "struct Args {\n";
  for (std::size_t i = 0; i < layer_.inputs.size(); ++i) {
    text += fmt::format("  const {}* in{};\n", stored_type(layer_.inputs[i].dtype), i);
  }
  for (std::size_t i = 0; i < layer_.outputs.size(); ++i) {
    text += fmt::format("  {}* out{};\n", stored_type(layer_.outputs[i].dtype),
                        i > 0 ? std::to_string(i) : "");
  }
  text += fmt::format(
      "  char* scratch;\n  int* fault;\n  long long fault_code;\n"
      "  long long launch;\n  Lookahead lookahead;\n"
      "  long long size[{}];\n}};\n",
      sizes_.size() + 1);
  if (!layer_.device_symbol.empty()) {
    // Not volatile, so that one read serves all uses.
    text += fmt::format(
        "INLINE i64 device_size(const Args& a) {{\nint size;\n"
        "asm(\"ld.global.cg.s32 %0, [%1];\" : \"=r\"(size) : \"l\"(a.in{}));\nreturn size;\n}}\n",
        layer_.inputs.size() - 1);
  }
  text.insert(0, fmt::format("#define HAS_DEVICE_SIZE {:d}\n", !layer_.device_symbol.empty()));
  return {text + body_, sizes_, std::move(launches)};
}

std::string_view stored_type(DataType type) {
  switch (type) {
    case DataType::boolean: return "Boolean";
    case DataType::int8: return "i8";
    case DataType::int16: return "short";
    case DataType::int32: return "int";
    case DataType::int64: return "i64";
    case DataType::uint16: return "u16";
    case DataType::uint32: return "u32";
    case DataType::uint64: return "u64";
    case DataType::float16: return "Half";
    case DataType::bfloat16: return "BFloat16";
    case DataType::float32: return "float";
    case DataType::float64: return "double";
    default: return "u8";
  }
}

std::string_view register_type(DataType type) {
  return type == DataType::boolean ? "bool" : stored_type(type);
}

std::string literal(const Tensor& value) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, value.data(), size_of(value.type()));
  if (value.type() == DataType::boolean) return bits != 0 ? "true" : "false";
  return fmt::format("from_bits<{}>({:#x}ULL)", stored_type(value.type()), bits);
}

std::int64_t widest_vector(const Dim& count, std::int64_t most) {
  while (most > 1 && !count.is_multiple_of(most)) most /= 2;
  return most;
}

}  // namespace tinforge::cuda
