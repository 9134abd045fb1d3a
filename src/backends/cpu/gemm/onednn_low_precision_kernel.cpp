// oneDNN's int8 and 16-bit matmul (VNNI, AMX) as a microkernel. It multiplies one block at a time,
// so that any epilogue finds the accumulators in cache and a new number of rows compiles nothing.

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/onednn_threads.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "base/error.hpp"

namespace tinforge::cpu {
namespace {

using Description = dnnl::memory::desc;
using Type = dnnl::memory::data_type;

constexpr std::array<std::int64_t, 5> kRowCounts{4, 16, 32, 48, 64};
// oneDNN's layouts for VNNI and AMX are this wide.
constexpr std::int64_t kPanelColumns = 64;

template <int kWidth>
void copy_elements(const void* source, std::int64_t count, void* target) {
  std::memcpy(target, source, count * kWidth);
}

Type onednn_type(DataType type) {
  if (is_half(type)) return type == DataType::float16 ? Type::f16 : Type::bf16;
  return type == DataType::int8 ? Type::s8 : Type::u8;
}

// Each instruction set's number has the bits of all those that it includes.
bool has_instructions(dnnl_cpu_isa_t wanted) {
  return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

class OnednnLowPrecisionKernel final : public LowPrecisionKernel {
 public:
  explicit OnednnLowPrecisionKernel(const LowPrecisionProblem& problem)
      : k_size_(problem.k_size),
        weight_type_(onednn_type(problem.weight_type())),
        layout_{.rows = kRowCounts.back(),
                .row_unit = 16,
                .columns = block_columns(problem, kPanelColumns),
                .left_width = width_of(problem.left_type),
                .left_stride = k_size_ * width_of(problem.left_type),
                .copy_left = is_half(problem.left_type) ? copy_elements<2> : copy_elements<1>},
        weights_({k_size_, layout_.columns}, weight_type_, dnnl::memory::format_tag::any) {
    if (problem.has_bias) bias_ = {{1, layout_.columns}, Type::f32, dnnl::memory::format_tag::ab};
    make_primitives_for(Team(1));
    // The largest block chooses the weights' layout for all.
    for (std::size_t i = kRowCounts.size(); i-- > 0;) {
      const auto description = describe(kRowCounts[i], problem.left_type);
      weights_ = description.weights_desc();
      variants_[i] = {description.src_desc(), description.dst_desc(), description.scratchpad_desc(),
                      dnnl::matmul(description)};
      layout_.workspace_bytes = std::max(layout_.workspace_bytes, bytes_of(variants_[i].scratch));
    }
    layout_.packed_bytes = round_up(bytes_of(weights_), 64);
  }

  const Layout& layout() const override { return layout_; }

  void pack(const void* weights, std::byte* packed) const override {
    make_primitives_for(Team(1));
    dnnl::memory source =
        over({{k_size_, layout_.columns}, weight_type_, Ints{1, k_size_}}, weights);
    dnnl::memory target = over(weights_, packed);
    dnnl::stream stream(engine_);
    dnnl::reorder(source, target).execute(stream, source, target);
    stream.wait();
  }

  void multiply(const Operands& block, std::byte* workspace) const override {
    make_primitives_for(Team(1));
    const Variant& variant =
        variants_[std::ranges::lower_bound(kRowCounts, block.rows) - kRowCounts.begin()];
    dnnl::stream stream(engine_);
    variant.primitive.execute(
        stream, {{DNNL_ARG_SRC, over(variant.left, block.left)},
                 {DNNL_ARG_WEIGHTS, over(weights_, block.packed)},
                 {DNNL_ARG_BIAS, block.bias == nullptr ? dnnl::memory() : over(bias_, block.bias)},
                 {DNNL_ARG_DST, over(variant.result, block.result)},
                 {DNNL_ARG_SCRATCHPAD, over(variant.scratch, workspace)}});
    stream.wait();
  }

 private:
  struct Variant {
    Description left;
    Description result;
    Description scratch;
    dnnl::matmul primitive;
  };

  static std::int64_t bytes_of(const Description& memory) {
    return static_cast<std::int64_t>(memory.get_size());
  }

  dnnl::memory over(const Description& description, const void* data) const {
    return {description, engine_, const_cast<void*>(data)};
  }

  dnnl::matmul::primitive_desc describe(std::int64_t rows, DataType left_type) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const Description left({rows, k_size_}, onednn_type(left_type), Ints{k_size_, 1});
    const Description result({rows, layout_.columns}, is_half(left_type) ? Type::f32 : Type::s32,
                             Ints{Epilogue::staging_stride(layout_.columns), 1});
    return {engine_, left, weights_, bias_, result, attributes};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::int64_t k_size_;
  Type weight_type_;
  Layout layout_;
  Description weights_;
  Description bias_;
  std::array<Variant, kRowCounts.size()> variants_;
};

}  // namespace

std::unique_ptr<LowPrecisionKernel> make_onednn_low_precision_kernel(
    const LowPrecisionProblem& problem) {
  try {
    return std::make_unique<OnednnLowPrecisionKernel>(problem);
  } catch (const dnnl::error& error) {
    fail<UnsupportedError>("oneDNN: {}", error.what());
  }
}

bool has_vnni() {
  return has_instructions(dnnl_cpu_isa_avx2_vnni) ||
         has_instructions(dnnl_cpu_isa_avx512_core_vnni);
}

bool multiplies_natively(DataType type) {
  return has_instructions(type == DataType::bfloat16 ? dnnl_cpu_isa_avx512_core_bf16
                                                     : dnnl_cpu_isa_avx512_core_fp16);
}

}  // namespace tinforge::cpu
