// oneDNN multiplies one block at a time, so that any epilogue finds the sums in cache and a new
// number of rows compiles nothing.
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/product/byte_product.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "base/error.hpp"

namespace tinforge::cpu {
namespace {

using Description = dnnl::memory::desc;
using Type = dnnl::memory::data_type;

constexpr std::array<std::int64_t, 5> kRowCounts{4, 16, 32, 48, 64};
// oneDNN's layouts for VNNI and AMX are this wide.
constexpr std::int64_t kPanelColumns = 64;

void copy_bytes(const void* source, std::int64_t count, void* target) {
  std::memcpy(target, source, count);
}

class OnednnByteKernel final : public ByteKernel {
 public:
  explicit OnednnByteKernel(const ByteProblem& problem)
      : depth_(problem.depth),
        layout_{.rows = kRowCounts.back(),
                .columns = block_columns(problem, kPanelColumns),
                .left_width = 1,
                .left_stride = depth_,
                .copy_left = copy_bytes},
        weights_({depth_, layout_.columns}, Type::s8, dnnl::memory::format_tag::any) {
    const TeamScope alone(Team(1));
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

  void pack(const std::int8_t* weights, std::byte* packed) const override {
    const TeamScope alone(Team(1));
    dnnl::memory source = over({{depth_, layout_.columns}, Type::s8, Ints{1, depth_}}, weights);
    dnnl::memory target = over(weights_, packed);
    dnnl::stream stream(engine_);
    dnnl::reorder(source, target).execute(stream, source, target);
    stream.wait();
  }

  void multiply(const std::byte* left, std::int64_t rows, const std::byte* packed,
                std::int32_t* result, std::byte* workspace) const override {
    const TeamScope alone(Team(1));
    const Variant& variant =
        variants_[std::ranges::lower_bound(kRowCounts, rows) - kRowCounts.begin()];
    dnnl::stream stream(engine_);
    variant.primitive.execute(stream, {{DNNL_ARG_SRC, over(variant.left, left)},
                                       {DNNL_ARG_WEIGHTS, over(weights_, packed)},
                                       {DNNL_ARG_DST, over(variant.result, result)},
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
    const Description left({rows, depth_}, left_type == DataType::int8 ? Type::s8 : Type::u8,
                           Ints{layout_.left_stride, 1});
    const Description result({rows, layout_.columns}, Type::s32,
                             Ints{Epilogue::staging_stride(layout_.columns), 1});
    return {engine_, left, weights_, result, attributes};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::int64_t depth_;
  Layout layout_;
  Description weights_;
  std::array<Variant, kRowCounts.size()> variants_;
};

}  // namespace

std::unique_ptr<ByteKernel> make_onednn_byte_kernel(const ByteProblem& problem) {
  try {
    return std::make_unique<OnednnByteKernel>(problem);
  } catch (const dnnl::error& error) {
    fail<UnsupportedError>("oneDNN: {}", error.what());
  }
}

bool has_vnni() {
  // Each instruction set's number has the bits of all those that it includes.
  const auto includes = [](dnnl_cpu_isa_t wanted) {
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
  };
  return includes(dnnl_cpu_isa_avx2_vnni) || includes(dnnl_cpu_isa_avx512_core_vnni);
}

}  // namespace tinforge::cpu
