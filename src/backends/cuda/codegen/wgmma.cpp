#include "backends/cuda/codegen/wgmma.hpp"

namespace tinforge::cuda {

void print_wgmma(Source& source, std::string_view name, DataType type, std::int64_t columns,
                 WgmmaForm form) {
  const std::int64_t count = columns / 2;
  std::string sums;
  std::string bindings;
  for (std::int64_t i = 0; i < count; ++i) {
    sums += fmt::format("{}%{}", i > 0 ? "," : "", i);
    bindings += fmt::format("{}\"+f\"(d[{}])", i > 0 ? "," : "", i);
  }
  const bool is_shared = form == WgmmaForm::shared;
  const std::string left =
      is_shared ? fmt::format("%{}", count + 2)
                : fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5);
  source.line("INLINE void {}(float (&d)[{}], {}, u64 right, bool adds) {{", name, count,
              is_shared ? "u64 left" : "const u32 (&left)[4]");
  source.line(R"(asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; ")", count + 1);
  source.line(
      R"("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, {3}, %{4}, p, 1, 1, {5}; }}")",
      columns, type == DataType::float16 ? "f16" : "bf16", sums, left, count,
      is_shared                             ? "0, 0"
      : form == WgmmaForm::right_transposed ? "1"
                                            : "0");
  source.line(
      R"(: {} : "l"(right), "r"(int(adds)), {}); }})", bindings,
      is_shared ? R"x("l"(left))x" : R"x("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))x");
}

}  // namespace tinforge::cuda
