#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "ir/program.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Buffers start at a multiple of this many bytes, on every device.
inline constexpr std::int64_t kBufferAlignment = 16;

struct Buffer {
  enum class Kind : std::uint8_t { activation, input, output, constant };

  Kind kind;
  TensorType type;
  /// For a constant, as in op::Constant.
  Tensor value;
  std::shared_ptr<const Recipe> recipe;

  op::Constant constant() const { return {value, recipe}; }
};

Buffer constant_buffer(op::Constant constant);

/// A layer's view of a buffer, in elements. A tactic gets the address with the offset added.
struct Operand {
  int buffer;
  DataType dtype;
  Shape shape;
  Shape strides;
  Dim offset;
  bool is_constant = false;

  /// Whether it is row-major with no gaps. Strides of axes of size 1 do not count.
  bool is_dense() const;
};

Operand dense_operand(int buffer, const TensorType& type);

struct LayerGraph;

/// An Attention's mask as a program, which the kernel evaluates for each score. It has no
/// reductions, and its store is dense.
struct MaskProgram {
  Program program;
  /// As the operand's would be.
  TensorType type;
  /// Which of the mask's four axes each loop walks. They ascend.
  Axes axis_of_loop;
};

/// A size that only the device knows. The host gives the symbol its bound, for buffers and grids.
struct DeviceSize {
  std::string symbol;
  Dim most;
};

/// What one tactic runs: an anchor, a program, or a MatMul or Conv with a program as its epilogue.
/// See also Capabilities::fuses_quantize.
///
/// An anchor's operands are dense, but for two ops. Those of a MatMul have any strides, with 1 on
/// one of the last two axes. Those of an Attention have any strides, with 1 on the last axis of q,
/// k and v. Without an epilogue, the output is dense and of the anchor's type.
///
/// An epilogue has no reductions. It walks the anchor's result in row-major order: its last
/// `column_axes` count the result's last axis, and its others (perhaps none) the result's rows.
struct Layer {
  std::optional<Op> anchor;
  TensorType anchor_type;
  /// How many of `inputs`, from the first, are the anchor's, or are loaded by its `mask`.
  int anchor_inputs = 0;
  std::optional<Program> program;
  std::vector<Operand> inputs;
  /// One for each of the anchor's results, or of the program's stores. A program may fill only a
  /// part. None overlaps an input, unless `is_in_place`.
  std::vector<Operand> outputs;
  Sources sources;
  /// The branches of an If, or the body of a Loop.
  std::vector<std::shared_ptr<const LayerGraph>> subgraphs;
  /// Whether a pass lowered the anchor from float32 to 16 bits, and could not prove that its result
  /// fits. A tactic that rounds the result before the epilogue must then report an overflow.
  bool may_overflow = false;
  /// Whether the first output is the first input's memory, which no later layer reads.
  bool is_in_place = false;
  /// In place of an Attention's mask operand.
  std::optional<MaskProgram> mask;
  /// Unless it is empty, the last input is an int64 that holds this symbol's true value. All sizes
  /// are linear in it, and no operand's offset or strides hold it. A matmul's rows alone do, so one
  /// with no epilogue may ignore it.
  std::string device_symbol;

  template <class Kind>
  const Kind* as() const {
    return anchor ? std::get_if<Kind>(&*anchor) : nullptr;
  }
  bool is_matmul() const { return anchor && tinforge::is_matmul(*anchor); }
  bool is_matmul_or_conv() const { return anchor && tinforge::is_matmul_or_conv(*anchor); }
  bool has_weights() const { return is_matmul_or_conv() && inputs[operand::kWeights].is_constant; }
  bool has_bias() const { return is_matmul_or_conv() && anchor_inputs > operand::kBias; }
  bool is_host_step() const { return anchor && tinforge::is_host_step(*anchor); }
};

struct BufferPort {
  std::string name;
  int buffer;
  TensorType type;
};

/// Layers in an order that can run.
struct LayerGraph {
  std::vector<Buffer> buffers;
  std::vector<Layer> layers;
  std::vector<BufferPort> inputs;
  std::vector<BufferPort> outputs;
  std::vector<Check> checks;
  bool assumes_equal_sizes = false;
  std::optional<DeviceSize> device_size;
};

/// Gives the graph's device size, if it has one, its bound.
void bind_device_size(const LayerGraph& graph, Sizes& sizes);
/// (intercept, slope), if the size is linear in the symbol.
std::optional<std::pair<Dim, Dim>> linear_in(const Dim& size, std::string_view symbol);

/// Whether a run may be given one memory for this input and this output, positions among the ports,
/// if they are of one size. That holds if the input's last reader comes before the output's first
/// writer, or is a scatter into the output, which then copies nothing.
bool can_share_memory(const LayerGraph& graph, int input, int output);

/// For each buffer, how many inputs of layers it is.
std::vector<int> count_readers(const LayerGraph& graph);

/// Whether the layer is a matmul or convolution of 8-bit operands.
bool is_8_bit_matmul(const Layer& layer);

/// A layer with an epilogue as two: the anchor alone, and a program whose last input is its result.
std::pair<Layer, Layer> split_epilogue(const Layer& layer);
/// A layer with a mask program as two: that program, whose inputs are those from `operands()` up to
/// `anchor_inputs`, and the rest with the mask as an operand.
std::pair<Layer, Layer> split_mask(const Layer& layer);
/// That of an Attention's mask, stored or not.
std::optional<TensorType> mask_type(const Layer& layer);

/// A few words on what the layer does, such as "matmul+add+gelu".
std::string summary_of(const Layer& layer);
/// All that decides the layer's work, and no names, buffers or weights: equal problems print alike.
std::string to_string(const Layer& layer);
std::string to_string(const LayerGraph& graph);
void collect_symbols(const Layer& layer, SymbolSet& symbols);
/// Whether the layer stores anything at these sizes.
bool has_work(const Layer& layer, const Sizes& sizes);
std::int64_t byte_count(const TensorType& type, const Sizes& sizes);
/// From the start of its buffer.
std::int64_t byte_offset(const Operand& operand, const Sizes& sizes);
/// Those of a matmul, a convolution, attention or a recurrence; 0 for any other layer.
double multiply_adds(const Layer& layer, const Sizes& sizes);

}  // namespace tinforge

#pragma GCC visibility pop
