#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/dim.hpp"
#include "ir/scalar.hpp"

namespace tinforge {

class ExternalCall;
struct Graph;
struct Recipe;

struct TensorType {
  DataType dtype;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

using Axes = std::vector<int>;

/// How a convolution or a pool walks the spatial axes. What lies outside the input is padding.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Shape pads_before;  ///< Never negative.
  Shape output;
};

/// An attention mask of this type holds the bits of float32 values, but for the lowest bit. Where
/// that is set, the value replaces the score, and otherwise it is added.
inline constexpr DataType kSelectingMask = DataType::uint32;

/// What a tile of an attention mask holds. A hidden one is too far below the rest of its rows to
/// count, as long as the queries, keys and values are tame: finite, and below kTameMagnitude.
enum class MaskTile : std::uint8_t { zeros, mixed, hidden };
inline constexpr float kTameMagnitude = 0x1p16F;
/// A mask element this far below the largest of its row gets a softmax weight of 0, because tame
/// scores stay below 2^32 times the head size and the scale.
inline constexpr double kHiddenMaskGap = -1e20;

/// The positions of the operands of matmuls and convolutions, and of attention's mask.
namespace operand {

inline constexpr int kWeights = 1;
inline constexpr int kBias = 2;
inline constexpr int kScales = 3;
inline constexpr int kZeros = 4;

inline constexpr int kMask = 3;

}  // namespace operand

/// The core ops. Each lists its attributes in `fields`, which printing and comparing use.
namespace op {

struct Input {
  static constexpr std::string_view kName = "input";
  std::string name;
  TensorType type;
  void fields(auto&& field) const { field("name", name); }
};

struct Constant {
  static constexpr std::string_view kName = "constant";
  Tensor value;
  /// Set if a pass computed a large value from others.
  std::shared_ptr<const Recipe> recipe;
  void fields(auto&& field) const { field("value", value); }
};

/// int64 0, 1, ..., size - 1.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Dim size;
  void fields(auto&& field) const { field("size", size); }
};

/// A small tensor whose elements are sizes.
struct SizeValues {
  static constexpr std::string_view kName = "sizes";
  TensorType type;
  Shape values;
  void fields(auto&& field) const { field("values", values); }
};

/// A uint64 scalar that is new at every run. Random ops hash it with an element's position.
struct Entropy {
  static constexpr std::string_view kName = "entropy";
  void fields(auto&& /*field*/) const {}
};

/// Operands have one rank, and on each axis the result's size or a literal 1.
struct Pointwise {
  static constexpr std::string_view kName = "pointwise";
  Opcode opcode;
  DataType result;
  void fields(auto&& /*field*/) const {}
};

/// Keeps the reduced axes, with size 1. Axes ascend.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  ReduceKind kind;
  Axes axes;
  void fields(auto&& field) const {
    field("kind", kind);
    field("axes", axes);
  }
};

/// An inclusive running reduction.
struct Cumulative {
  static constexpr std::string_view kName = "cumulative";
  ReduceKind kind;
  int axis;
  void fields(auto&& field) const {
    field("kind", kind);
    field("axis", axis);
  }
};

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;
  void fields(auto&& /*field*/) const {}
};

/// Axis i of the result is axis `order[i]` of the input.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Axes order;
  void fields(auto&& field) const { field("order", order); }
};

/// Keeps the rank. An input size that is not the result's is 1, or one of the two at run time.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;
  void fields(auto&& /*field*/) const {}
};

/// result[i] = input[starts + i * steps], which must be in range.
struct Slice {
  static constexpr std::string_view kName = "slice";
  Shape starts;
  Ints steps;
  Shape shape;
  void fields(auto&& field) const {
    field("starts", starts);
    field("steps", steps);
  }
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int axis;
  void fields(auto&& field) const { field("axis", axis); }
};

/// (input, scalar fill): result[i] = input[i - before] where that is in range, otherwise the fill.
/// `before` may be negative.
struct Pad {
  static constexpr std::string_view kName = "pad";
  Shape before;
  Shape shape;
  void fields(auto&& field) const { field("before", before); }
};

/// (data, int64 indices known to be in range): the indices' axes replace `axis`.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int axis;
  void fields(auto&& field) const { field("axis", axis); }
};

/// (data [n,w], int64 rows [m] known to be in range, updates [m,w]): the data with each update
/// combined into its row. With no `combine`, the last update of a row replaces it.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  std::optional<ReduceKind> combine;
  /// Whether no row has two updates.
  bool is_unique = false;
  void fields(auto&& field) const {
    if (combine) field("combine", *combine);
    if (is_unique) field("is_unique", is_unique);
  }
};

/// (data, update of the same rank): the data, but result[starts + i * steps] = update[i], which
/// must be in range. Steps are positive. A pass turns it into concatenations or a Scatter.
struct Assign {
  static constexpr std::string_view kName = "assign";
  Shape starts;
  Ints steps;
  void fields(auto&& field) const {
    field("starts", starts);
    field("steps", steps);
  }
};

/// The int64 positions of the `k` largest or smallest along the last axis, best first. Ties keep
/// their order, and NaN counts as larger than any number.
struct TopK {
  static constexpr std::string_view kName = "top_k";
  Dim k;
  bool largest;
  void fields(auto&& field) const { field("largest", largest); }
};

/// (a [...,m,k], b [...,k,n], optional bias [n]). Batch axes broadcast as in Pointwise. A bias,
/// here and in Conv, is a constant of the compute type, and only passes add one. In both, operands
/// of 8-bit integers, signed or not, accumulate in int32, and those of float8_e4m3fn in float32.
/// Neither takes a bias.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  void fields(auto&& /*field*/) const {}
};

/// Weight-only quantisation: (float32 a [m,k], uint8 or uint4 weights [k,n], bias [n], float32
/// scales [blocks,n], float32 zeros [blocks,n]). A weight stands for (value - zero) * scale, and
/// equal blocks of rows share a row of scales, or of zeros. Only a pass makes one, of constants,
/// for a back end that multiplies bytes. Where that gains from 16 bits, `a` and the result may have
/// them.
struct WeightOnlyMatMul {
  static constexpr std::string_view kName = "weight_only_matmul";
  /// Unless it is empty, what each of the 16 values of uint4 weights stands for, as in NormalFloat.
  std::vector<double> levels;
  void fields(auto&& field) const {
    if (!levels.empty()) field("levels", levels);
  }
};

/// Rounds finite floats [n,k] to nearest, in symmetric blocks along k. It gives their uint8 values,
/// whose zero point is half their range, or else the float32 scales [n,blocks]. It stands only in
/// recipes: every load runs it, and in plain ops it takes several times as long.
struct QuantizeWeights {
  static constexpr std::string_view kName = "quantize_weights";
  static constexpr std::int64_t kBlock = 32;
  int bits;
  bool gives_scales;
  void fields(auto&& field) const {
    field("bits", bits);
    field("gives_scales", gives_scales);
  }
};

/// Channels last: (x [n,spatial...,c], weights [k,kernel...,c/groups], optional bias [k]). Padding
/// is zeros. Kernels may skip it, so passes leave none beside weights that may not be finite.
struct Conv {
  static constexpr std::string_view kName = "conv";
  Window window;
  std::int64_t groups;
  /// The last tap along the last axis does not read so many of the last channels. Its weights there
  /// are zeros, which would spread a NaN. Only `widen_channels` sets it.
  std::int64_t unread_channels = 0;
  /// What 8-bit integers are padded with: their zero point (Capabilities::pads_with_zero_point).
  std::int64_t pad_value = 0;
  void fields(auto&& field) const {
    field("window", window);
    field("groups", groups);
    if (unread_channels > 0) field("unread_channels", unread_channels);
    if (pad_value != 0) field("pad_value", pad_value);
  }
};

/// Channels last. The maximum ignores padding; the average counts it as zeros.
struct Pool {
  static constexpr std::string_view kName = "pool";
  Window window;
  bool is_max;
  void fields(auto&& field) const {
    field("window", window);
    field("is_max", is_max);
  }
};

/// Work that code from outside does: a plugin's op, or a collective. It is never folded.
struct External {
  static constexpr std::string_view kName = "external";
  std::string op;
  /// Equal only for calls that compute the same.
  std::string identity;
  std::shared_ptr<const ExternalCall> call;
  std::vector<TensorType> results;
  void fields(auto&& field) const {
    field("op", op);
    field("identity", identity);
  }
};

// Composites: a back end claims them, or they are replaced by their decomposition.

struct Softmax {
  static constexpr std::string_view kName = "softmax";
  int axis;
  void fields(auto&& field) const { field("axis", axis); }
};

/// x / sqrt(mean(x * x) + epsilon) over `axes`, after subtracting the mean if `centered`.
struct Normalize {
  static constexpr std::string_view kName = "normalize";
  Axes axes;
  double epsilon;
  bool centered;
  void fields(auto&& field) const {
    field("axes", axes);
    field("epsilon", epsilon);
    field("centered", centered);
  }
};

/// (q [b,queries,heads,d], k [b,keys,kv_heads,d], v [b,keys,kv_heads,e], the operands that its
/// flags name) gives softmax(scale * q k' + mask) v as [b,queries,heads,e]. Neighbouring heads
/// share a kv head.
struct Attention {
  static constexpr std::string_view kName = "attention";
  double scale;
  /// Rows whose probabilities are NaN, as when every key is masked by -inf, give zeros.
  bool zeroes_nan_rows;
  /// At operand::kMask: a float or a kSelectingMask that broadcasts to [b,heads,queries,keys].
  bool has_mask = false;
  /// At `tiles_at`: a uint8 MaskTile for each square of the mask (Capabilities::mask_tile).
  bool has_mask_tiles = false;
  /// Self-attention over packed tokens: q, k and v are [1,tokens,...], and the mask keeps its
  /// padding. At `extents_at`, int64 [sequences,3] holds each sequence's first row among the
  /// tokens, that row's position in the mask, and its length. Only `pack_tokens` sets it.
  bool is_packed = false;
  /// At `extents_at`: int64 [b], known to be in range. Keys and values past them are never read, so
  /// a cache may hold anything there. A length of 0 gives zeros.
  bool has_lengths = false;
  /// Unless it is 0, a scaled score s becomes softcap * tanh(s / softcap) before the mask.
  double softcap = 0;
  /// Rows whose scores are all -inf give zeros, but a NaN stays one.
  bool zeroes_hidden_rows = false;

  int tiles_at() const { return operand::kMask + has_mask; }
  int extents_at() const { return tiles_at() + has_mask_tiles; }
  int operands() const { return extents_at() + (is_packed || has_lengths); }
  void fields(auto&& field) const {
    field("scale", scale);
    field("zeroes_nan_rows", zeroes_nan_rows);
    if (zeroes_hidden_rows) field("zeroes_hidden_rows", zeroes_hidden_rows);
    if (is_packed) field("is_packed", is_packed);
    if (has_lengths) field("has_lengths", has_lengths);
    if (softcap != 0) field("softcap", softcap);
  }
};

// Composites whose formula is the front end's, as it may hold loops and read sizes. A front end
// emits one only where Capabilities::claims takes it.

/// One direction of an RNN, GRU or LSTM with ONNX's order of gates and its default activations. A
/// GRU applies its reset gate after the matmul. It takes (the inputs' part of the gates [steps,
/// batch, gates * hidden], constant weights [hidden, gates * hidden], constant bias, each first
/// state [batch, hidden], int64 lengths [batch] if `has_lengths`), and gives (each last state,
/// outputs [steps, batch, hidden]). Past its length, a row keeps its state and outputs zeros.
struct Recurrence {
  static constexpr std::string_view kName = "recurrence";
  static constexpr int kFirstState = 3;
  enum class Cell : std::uint8_t { rnn, gru, lstm };
  Cell cell;
  bool backwards;
  bool has_lengths;

  int gates() const { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }
  int states() const { return cell == Cell::lstm ? 2 : 1; }
  void fields(auto&& field) const {
    field("gates", gates());
    field("backwards", backwards);
    field("has_lengths", has_lengths);
  }
};

/// The discrete Fourier transform of float32 or float64 [rows, length, 1 or 2], real or complex, as
/// its first `terms`: [rows, terms, 2]. The inverse is not scaled.
struct Fourier {
  static constexpr std::string_view kName = "fourier";
  Dim terms;
  bool is_inverse;
  void fields(auto&& field) const { field("is_inverse", is_inverse); }
};

/// The int64 coordinates [rank, count] of a boolean tensor's true elements, which number `count`.
struct NonZero {
  static constexpr std::string_view kName = "non_zero";
  Dim count;
  void fields(auto&& /*field*/) const {}
};

/// Greedy non-maximum suppression. It takes (float32 corners [images, boxes, 4], the smaller two
/// first; float32 scores [groups, boxes], of which neighbouring groups share an image; boolean
/// candidates of that shape; a float32 threshold of overlap; optional int32 classes of that shape,
/// which then suppress only their own). It gives the int64 positions [groups, most] of the boxes
/// that are kept, best first and then -1.
struct Suppress {
  static constexpr std::string_view kName = "suppress";
  static constexpr int kClasses = 4;
  Dim most;
  /// Added to each width and height.
  double pixel;
  void fields(auto&& field) const { field("pixel", pixel); }
};

/// Channels last: (float32 x [n,h,w,c], int64 images [regions] known to be in range, float32 bins
/// [regions,2,3]) gives [regions,rows,columns,c]. For each axis, the bins hold where the first one
/// starts, their width, and their number of samples.
struct RoiAlign {
  static constexpr std::string_view kName = "roi_align";
  std::int64_t rows;
  std::int64_t columns;
  bool is_max;
  void fields(auto&& field) const { field("is_max", is_max); }
};

// Host steps: the runtime waits for the device, and may learn new sizes.

/// Binds symbols to the elements of an int64 tensor. It has no result.
struct ReadSizes {
  static constexpr std::string_view kName = "read_sizes";
  std::vector<std::string> symbols;
  /// If it is not empty, an upper bound for each symbol, at which layers are tuned.
  Shape most;
  void fields(auto&& field) const { field("symbols", symbols); }
};

/// (boolean scalar, captures...). Both branches take the captures and see the outer symbols. A
/// size in `results` that is a new symbol gets its value from the branch that ran.
struct If {
  static constexpr std::string_view kName = "if";
  std::shared_ptr<const Graph> then_branch;
  std::shared_ptr<const Graph> else_branch;
  std::vector<TensorType> results;
  void fields(auto&& /*field*/) const {}
};

/// (int64 most trips, boolean first condition, carried..., captures...). The body maps
/// (int64 trip, carried..., captures...) to (condition, carried..., rows...). Results are the last
/// carried values, then each row stacked along a new first axis. New symbols, in `results` and in
/// the body's inputs, are bound as for If.
struct Loop {
  static constexpr std::string_view kName = "loop";
  /// How the body gives a carried value: whole; only what to append along `axis`, before which all
  /// sizes are 1; or by updating its input's memory.
  struct Carry {
    enum class Mode : std::uint8_t { replaced, appended, in_place };
    Mode mode = Mode::replaced;
    int axis = 0;
  };

  std::shared_ptr<const Graph> body;
  int carried;
  std::vector<TensorType> results;
  /// Lowering sets these two: one for each carried value, and whether the condition is always true.
  std::vector<Carry> carries;
  bool is_counted = false;
  void fields(auto&& field) const { field("carried", carried); }
};

}  // namespace op

using Op =
    std::variant<op::Input, op::Constant, op::Iota, op::SizeValues, op::Entropy, op::Pointwise,
                 op::Reduce, op::Cumulative, op::Reshape, op::Transpose, op::Broadcast, op::Slice,
                 op::Concat, op::Pad, op::Gather, op::Scatter, op::Assign, op::TopK, op::MatMul,
                 op::WeightOnlyMatMul, op::QuantizeWeights, op::Conv, op::Pool, op::External,
                 op::Softmax, op::Normalize, op::Attention, op::Recurrence, op::Fourier,
                 op::NonZero, op::Suppress, op::RoiAlign, op::ReadSizes, op::If, op::Loop>;

template <class... Kinds>
bool is_any(const Op& operation) {
  return (std::holds_alternative<Kinds>(operation) || ...);
}
inline bool is_view(const Op& operation) {
  return is_any<op::Reshape, op::Transpose, op::Broadcast, op::Slice>(operation);
}
inline bool is_matmul(const Op& operation) {
  return is_any<op::MatMul, op::WeightOnlyMatMul>(operation);
}
inline bool is_matmul_or_conv(const Op& operation) {
  return is_matmul(operation) || is_any<op::Conv>(operation);
}
/// One of a single result, which `decompose` can replace.
inline bool is_composite(const Op& operation) {
  return is_any<op::Softmax, op::Normalize, op::Attention>(operation);
}
/// One that only a front end can replace.
inline bool needs_claim(const Op& operation) {
  return is_any<op::Recurrence, op::Fourier, op::NonZero, op::Suppress, op::RoiAlign>(operation);
}
inline bool is_host_step(const Op& operation) {
  return is_any<op::Entropy, op::ReadSizes, op::If, op::Loop>(operation);
}

/// The types of the op's results. Throws ModelError if the inputs do not suit it.
std::vector<TensorType> infer_types(const Op& operation, const std::vector<TensorType>& inputs);

}  // namespace tinforge
