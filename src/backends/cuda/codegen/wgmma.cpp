#include "backends/cuda/codegen/wgmma.hpp"

namespace tinforge::cuda {

namespace {

std::string_view form_of(DataType type) {
  switch (type) {
    case DataType::float16: return "k16.f32.f16.f16";
    case DataType::bfloat16: return "k16.f32.bf16.bf16";
    case DataType::int8: return "k32.s32.s8.s8";
    case DataType::uint8: return "k32.s32.u8.s8";
    default: return "k32.f32.e4m3.e4m3";
  }
}

// Floats have a sign for each operand, and 16-bit ones may be transposed.
std::string_view options_of(DataType type, WgmmaForm form) {
  if (!is_half(type)) return is_byte(type) ? "" : ", 1, 1";
  if (form == WgmmaForm::shared) return ", 1, 1, 0, 0";
  return form == WgmmaForm::right_transposed ? ", 1, 1, 1" : ", 1, 1, 0";
}

}  // namespace

void print_wgmma(KernelSource& source, std::string_view name, DataType type, std::int64_t columns,
                 WgmmaForm form) {
  const std::int64_t count = columns / 2;
  std::string accumulators;
  std::string bindings;
  for (std::int64_t i = 0; i < count; ++i) {
    accumulators += fmt::format("{}%{}", i > 0 ? "," : "", i);
    bindings += fmt::format("{}\"+{}\"(d[{}])", i > 0 ? "," : "", is_byte(type) ? 'r' : 'f', i);
  }
  const bool is_shared = form == WgmmaForm::shared;
  const std::string left =
      is_shared ? fmt::format("%{}", count + 2)
                : fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5);
  source.line("INLINE void {}({} (&d)[{}], {}, u64 right, bool adds) {{", name,
              is_byte(type) ? "int" : "float", count,
              is_shared ? "u64 left" : "const u32 (&left)[4]");
  source.line(R"(asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; ")", count + 1);
  source.line(R"("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}; }}")", columns,
              form_of(type), accumulators, left, count, options_of(type, form));
  source.line(
      R"(: {} : "l"(right), "r"(int(adds)), {}); }})", bindings,
      is_shared ? R"x("l"(left))x" : R"x("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))x");
}

}  // namespace tinforge::cuda
