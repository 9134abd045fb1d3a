#pragma once

// The vector kernels. Each function here returns those for the best instruction set present.

#include <cstddef>
#include <cstdint>
#include <limits>

#include "ir/scalar.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cpu {

/// Rows of adjacent elements.
struct Tile {
  std::byte* data = nullptr;
  std::int64_t row_bytes = 0;  ///< From one row to the next; 0 if all rows are the same.
  bool is_splat = false;       ///< Whether a row's one element stands for all its columns.

  template <class T = std::byte>
  T* row(std::int64_t index) const {
    return reinterpret_cast<T*>(data + index * row_bytes);
  }
};

struct TileSize {
  std::int64_t rows;
  std::int64_t columns;
};

/// Works row by row, so `result` may be an operand.
using TileKernel = void (*)(const Tile* operands, Tile result, TileSize size);
/// For a float32 operation with a float32 result; null if there is none.
TileKernel float_kernel(Opcode opcode);
/// Each takes one float32 operand, which is no splat.
struct FoldKernels {
  TileKernel columns = nullptr;  ///< Reduces each row to one element.
  TileKernel rows = nullptr;     ///< Folds all rows into the one of the result.
};
FoldKernels float_fold_kernels(ReduceKind kind);

/// Copies its operand, which is no splat, and returns whether every element passes.
using CheckKernel = bool (*)(Tile operand, Tile result, TileSize size);
/// Null unless the opcode `checks_range`.
CheckKernel check_kernel(Opcode opcode);

using ArrayKernel = void (*)(const void* const* operands, void* result, std::int64_t count);
/// For the common operations on other types; null for the rest. `type` is the last operand's.
ArrayKernel array_kernel(Opcode opcode, DataType type, DataType result);

/// Reduces `count` elements, one at least, to one. For int64 and float64; null for the rest.
ArrayKernel array_fold_kernel(ReduceKind kind, DataType type);
/// Opcode::checked_index against one extent. Returns whether every index is in range.
bool check_indices(const std::int64_t* indices, std::int64_t extent, std::int64_t* result,
                   std::int64_t count);

/// Row i of `result` gets the 4-byte elements of row i of `source`, from the int64 `offsets` of
/// that row on.
void gather_word_rows(Tile source, Tile offsets, Tile result, TileSize size);
/// Copies 4-byte elements if one side's rows are dense and the other's reversed or every second
/// element, as in complex numbers. Returns how many columns it copied, from the first on.
std::int64_t copy_near_words(Tile source, std::int64_t source_stride, Tile target,
                             std::int64_t target_stride, TileSize size);
/// Row i of `source`, which has `size` elements of `width` bytes, becomes column i of `target`.
void transpose_tile(Tile source, Tile target, TileSize size, std::int64_t width);

/// Where a kernel puts rows of results, and what it does to them on the way: it adds the residual,
/// if there is one, and then clamps.
struct Destination {
  float* data = nullptr;
  std::int64_t stride = 0;
  const float* residual = nullptr;
  std::int64_t residual_stride = 0;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  Destination at(std::int64_t row, std::int64_t column) const {
    Destination moved = *this;
    moved.data += row * stride + column;
    if (residual != nullptr) moved.residual += row * residual_stride + column;
    return moved;
  }
  bool clamps() const { return low != Destination{}.low || high != Destination{}.high; }
};

/// Rows that are `stride` elements apart.
struct Rows {
  const float* data = nullptr;
  std::int64_t stride = 0;
};

/// result = start + left [rows,K] * right [K,columns], for at most one panel of columns.
struct PanelGemm {
  Rows left;
  Rows right;  ///< Each row can be read up to a whole number of vectors.
  Rows start;  ///< Null for zeros, a bias with stride 0, or the result itself.
  Destination result;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t k_size;
  /// Memory to bring into cache meanwhile.
  const void* upcoming = nullptr;
  std::int64_t upcoming_bytes = 0;
};

/// Rows of a GEMM are computed in strips of this many.
inline constexpr std::int64_t kStripRows = 6;

struct GemmKernels {
  const char* instruction_set;
  std::int64_t lanes;
  std::int64_t panel_columns;
  std::int64_t row_columns;
  void (*multiply)(const PanelGemm& gemm);
  /// The same for one row and `row_columns`, which lie in whole panels `panel_step` apart.
  void (*multiply_row)(const PanelGemm& gemm, std::int64_t panel_step);
  /// Copies `size` from a strided matrix into rows `target_stride` apart, and fills each row up to
  /// a whole number of vectors with zeros.
  void (*pack)(const float* source, std::int64_t row_stride, std::int64_t column_stride,
               TileSize size, float* target, std::int64_t target_stride);
  /// result[i] = `vector` . row i of `matrix`.
  void (*dots)(const float* vector, Rows matrix, TileSize size, float* result);
  /// Replaces `scores` by exp(s - max(s)), where s = scale * scores + mask, and returns their sum,
  /// which is 0 if every s is -inf. `mask` may be null, and holds the bits of a kSelectingMask if
  /// `selects`.
  float (*exponentiate)(float* scores, std::int64_t count, float scale, const float* mask,
                        bool selects);
  /// The sum of the squares of a matrix, each times its column's weight unless `weights` is null.
  float (*sum_squares)(Rows matrix, TileSize size, const float* weights);
};
const GemmKernels& gemm_kernels();

/// One position of a window, as offsets in elements.
struct Tap {
  std::int64_t input;
  std::int64_t weights;
};

/// Neighbouring output pixels whose windows have the same taps inside the input.
struct WindowRun {
  const std::byte* input;
  std::int64_t pixel_step;  ///< From one window to the next.
  const Tap* taps;
  std::int64_t tap_count;
  std::int64_t taps_across;  ///< In a row of the window.
  std::int64_t tap_step;     ///< From one of those to the next.
  std::int64_t pixels;
  std::int64_t channels;
  const float* weights;  ///< For a convolution, [taps,channels].
  const float* bias;     ///< May be null.
  float divisor;         ///< For an average.
  Destination result;
  /// For an input of bytes.
  bool is_signed = false;
  std::int32_t zero_point = 0;
};

/// `byte_depthwise` takes the zero point from each byte, and gives int32. Its weights and its bias
/// are whole numbers, with which the sums must be exact in float32.
enum class WindowKind : std::uint8_t { depthwise, byte_depthwise, max, average };
using WindowKernel = void (*)(const WindowRun& run);
WindowKernel window_kernel(WindowKind kind);
/// The maxima of windows of bytes, which go densely to `result` and not to the run's own.
void pool_bytes(const WindowRun& run, std::byte* result);

/// A depthwise convolution that reads each pixel once for all the taps of a window's row. The run
/// has the first tap of each row that is inside the input, and may itself reach into the padding:
/// counted from that tap in `tap_step`s, only the pixels from `first` up to `end` are inside.
using SlidingKernel = void (*)(const WindowRun& run, std::int64_t first, std::int64_t end);
/// For rows of so many adjacent taps; null if there is none.
SlidingKernel sliding_kernel(WindowKind kind, std::int64_t taps, std::int64_t stride);

/// Winograd's F(n,3) evaluates polynomials at 0 and infinity, and for n = 2 at 1 and -1. For n = 4
/// it takes both signs of these, which lose less precision than the usual 1 and 2.
inline constexpr float kNearPoint = 0.625F;
inline constexpr float kFarPoint = 1.5F;

/// The pixels under a tile, row by row, for each patch of the filters in turn.
struct TileInput {
  const float* const* pixels;
  std::int64_t patches;
  /// How many of the first patches have all their taps.
  std::int64_t whole_patches;
  std::int64_t channels;
  const float* weights;  ///< Of the squares, [patches,channels].
};

/// Weighted sums of the squares of a tile's inputs, over the channels.
struct TileEnergy {
  float total;
  /// Of the pixels in the middle, one of which lies under every window.
  float least_central;
};

/// The transforms of a tile of n outputs a side, which has n + 2 points a side.
struct WinogradKernels {
  /// To points `stride` apart, each [patches,channels] with room for a last whole vector.
  TileEnergy (*to_points)(const TileInput& input, float* points, std::int64_t stride);
  /// Adds the bias, which may be null, and delivers the first `size` pixels of the tile, which lie
  /// `steps` of the Destination's rows apart.
  void (*to_pixels)(Rows points, std::int64_t channels, const float* bias, TileSize size,
                    TileSize steps, const Destination& result);
};
/// `side` is 2 or 4. A tile that is no square is one row.
WinogradKernels winograd_kernels(std::int64_t side, bool is_square);

}  // namespace tinforge::cpu

#pragma GCC visibility pop
