// The fallback GEMM and implicit-GEMM convolution, without tensor cores. It generates the accessors
// of the operands, so any type, strides and number of axes work.

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kTile = 64;

struct GemmSizes {
  Dim batches;
  Dim rows;
  Dim columns;
  Dim k_size;
};

// Where batch number `batch` starts in an operand.
GemmSizes print_matmul(KernelSource& source, const Layer& layer) {
  const Shape& result = layer.anchor_type.shape;
  const std::size_t rank = result.size();
  for (const int side : {0, 1}) {
    const Operand& operand = layer.inputs[side];
    source.line(
        "INLINE Accumulator {}(const Args& a, i64 batch, i64 i, i64 j) {{ return "
        "value_of(a.in{}[{} + i * "
        "{} "
        "+ j * {}]); }}",
        side == 0 ? "left" : "right", side, batch_offset(source, operand, result),
        source.size(operand.strides[rank - 2]), source.size(operand.strides[rank - 1]));
  }
  source.line("#define PLACE row += batch * rows(a)");
  return {product({result.begin(), result.end() - 2}), result[rank - 2], result.back(),
          layer.inputs[0].shape.back()};
}

GemmSizes print_convolution(KernelSource& source, const Layer& layer, const op::Conv& conv) {
  const Operand& x = layer.inputs[0];
  const Window& window = conv.window;
  const Dim channels = layer.inputs[1].shape.back();
  const GemmSizes sizes{conv.groups, x.shape[0] * product(window.output),
                        floor_div(layer.anchor_type.shape.back(), conv.groups),
                        channels * element_count(window.kernel)};
  source.line("INLINE Accumulator left(const Args& a, i64 group, u64 row, u64 k) {{");
  if (conv.unread_channels > 0) {
    const std::int64_t line = window.kernel.back() * channels.value();
    source.line("if (k % {} >= {}) return 0;", line, line - conv.unread_channels);
  }
  source.line("i64 offset = group * {0} + k % {0}, at; k /= {0};", source.size(channels));
  for (std::size_t axis = window.kernel.size(); axis-- > 0;) {
    source.line(
        "at = row % {0} * {1} + k % {2} * {3} - {4}; row /= {0}; k /= {2};\n"
        "if (u64(at) >= {5}) return 0;\noffset += at * {6};",
        source.size(window.output[axis]), window.strides[axis], window.kernel[axis],
        window.dilations[axis], source.size(window.pads_before[axis]),
        source.size(x.shape[axis + 1]), source.size(x.strides[axis + 1]));
  }
  source.line("return value_of(a.in0[offset + row * {}]);\n}}", source.size(x.strides[0]));
  source.line(
      "INLINE Accumulator right(const Args& a, i64 group, i64 k, i64 column) {{ return "
      "value_of(a.in1[(group "
      "* {} + column) * {} + k]); }}",
      source.size(sizes.columns), source.size(sizes.k_size));
  source.line("#define PLACE column += batch * columns(a)");
  return sizes;
}

Configs list(const Layer& layer, const TacticContext& /*context*/, const GpuTarget& /*target*/) {
  const bool suits = (layer.as<op::MatMul>() || layer.as<op::Conv>()) &&
                     !tensor_core_shape(layer) && !simt_shape(layer);
  return suits ? Configs(1) : Configs{};
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& /*config*/,
                         const GpuTarget& /*target*/) {
  KernelSource source(layer);
  source.line("using Accumulator = {};", register_type(compute_type(layer.anchor_type.dtype)));
  source.line("template <class T> INLINE Accumulator value_of(T x) {{ return {}(x); }}",
              is_opaque(layer.inputs[0].dtype) ? "op::from_float8" : "widen");
  const auto* conv = layer.as<op::Conv>();
  const GemmSizes sizes =
      conv != nullptr ? print_convolution(source, layer, *conv) : print_matmul(source, layer);
  source.size_function("rows", sizes.rows);
  source.size_function("columns", sizes.columns);
  source.size_function("k_size", sizes.k_size);
  print_epilogue_by_element(source, layer);
  source.line(
      "INLINE Accumulator with_bias(const Args& a, i64 column, Accumulator sum) {{ return {}; }}",
      layer.has_bias() ? "Accumulator(sum + widen(a.in2[column]))" : "sum");
  source.include("plain_gemm");
  return source.finish(
      {{"gemm", sizes.batches * ceil_div(sizes.rows, kTile) * ceil_div(sizes.columns, kTile),
        256}});
}

}  // namespace

const KernelFamily kPlainGemmFamily{"plain_product", list, generate_gemm};

}  // namespace tinforge::cuda
