#pragma once

#include <memory>
#include <span>

#include "backends/cpu/tactics.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cpu {

/// The weights [K,columns] of a GEMM of 8-bit integers or 16-bit floats.
struct LowPrecisionProblem {
  std::int64_t k_size;
  std::int64_t columns;
  DataType left_type;
  bool has_bias = false;

  DataType weight_type() const { return is_half(left_type) ? left_type : DataType::int8; }
};

/// Multiplies a block of left rows by a block of columns of weights, on one thread.
class LowPrecisionKernel {
 public:
  /// How it wants its operands. It may compute a whole block where only a part is used.
  struct Layout {
    std::int64_t rows;
    std::int64_t row_unit;  ///< Divides `rows`. Multiples of it waste nothing.
    std::int64_t columns;
    std::int64_t left_width;   ///< The bytes of an element in a block of left rows.
    std::int64_t left_stride;  ///< In bytes. What follows a row's elements may be anything.
    std::int64_t packed_bytes;
    std::int64_t workspace_bytes;
    /// Puts elements of the left operand into such a block.
    void (*copy_left)(const void* source, std::int64_t count, void* target);
    /// Whether it reads left rows as they are stored, any even distance apart, and no more.
    bool reads_in_place = false;
    /// Whether it writes only the rows that it is given, any distance apart.
    bool writes_in_place = false;
  };

  /// Only a kernel that works in place takes other strides than its layout's and an Epilogue's.
  struct Operands {
    const std::byte* left;
    std::int64_t left_stride;  ///< In bytes.
    std::int64_t rows;
    const std::byte* packed;
    const float* bias;
    void* result;                ///< int32 or float32.
    std::int64_t result_stride;  ///< In elements.
    /// Our own kernels can also gather the rows, as in PairGemm. The runs divide K evenly.
    const std::int64_t* row_offsets = nullptr;
    std::span<const std::int64_t> run_offsets;
  };

  virtual ~LowPrecisionKernel() = default;
  virtual const Layout& layout() const = 0;
  /// `weights` is dense [layout().columns,K].
  virtual void pack(const void* weights, std::byte* packed) const = 0;
  virtual void multiply(const Operands& block, std::byte* workspace) const = 0;
};

/// The width, a multiple of `unit`, of the fewest equal blocks that cover the columns.
std::int64_t block_columns(const LowPrecisionProblem& problem, std::int64_t unit);

/// Each block of columns of the dense weights [columns,K], as the kernel wants it.
Tensor pack_blocks(const LowPrecisionKernel& kernel, const Tensor& by_column);
/// Names that form.
std::string packing_of(const LowPrecisionKernel& kernel);

/// For integers. It is exact on every processor.
std::unique_ptr<LowPrecisionKernel> make_pair_kernel(const LowPrecisionProblem& problem);
/// The same with AVX-512's VNNI, only where `has_quad_kernel`.
std::unique_ptr<LowPrecisionKernel> make_quad_kernel(const LowPrecisionProblem& problem);
bool has_quad_kernel();
/// For integers it is exact only where `has_vnni`, or for weights of 7 bits.
std::unique_ptr<LowPrecisionKernel> make_onednn_low_precision_kernel(
    const LowPrecisionProblem& problem);
bool has_vnni();
/// Whether the processor has instructions for GEMMs of this 16-bit type.
bool multiplies_natively(DataType type);

/// Nothing unless the layer is a MatMul of one matrix, or a Conv of one group, with constant
/// weights: of 8-bit integers by int8, or of 16-bit floats.
std::optional<LowPrecisionProblem> low_precision_problem(const Layer& layer);
std::unique_ptr<Tactic> make_low_precision_tactic(const Layer& layer,
                                                  std::unique_ptr<LowPrecisionKernel> kernel,
                                                  Team team);

/// An 8-bit Conv in one or two dimensions, which reads its windows in place from a padded copy of a
/// band of its input.
bool suits_bands(const Layer& layer);
/// Whether they take a Conv with weights of this shape.
bool bands_take(const op::Conv& conv, const Shape& weights);
std::unique_ptr<Tactic> make_band_tactic(const Layer& layer, Team team);

}  // namespace tinforge::cpu

#pragma GCC visibility pop
