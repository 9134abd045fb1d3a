#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/error.hpp"
#include "ir/ops.hpp"
#include "ir/printer.hpp"

namespace tinforge {
namespace {

using Types = std::vector<TensorType>;

class ShapeRules {
 public:
  ShapeRules(const Op& operation, const Types& inputs) : operation_(operation), in_(inputs) {}

  Types operator()(const op::Input& input) const { return {input.type}; }
  Types operator()(const op::Constant& constant) const {
    return {{constant.value.type(), to_shape(constant.value.shape())}};
  }
  Types operator()(const op::Iota& iota) const { return {{DataType::int64, {iota.size}}}; }
  Types operator()(const op::SizeValues& sizes) const { return {sizes.type}; }
  Types operator()(const op::Entropy& /*entropy*/) const { return {{DataType::uint64, {}}}; }

  Types operator()(const op::Pointwise& pointwise) const {
    const Opcode opcode = pointwise.opcode;
    expect(std::ssize(in_) == arity(opcode), "wrong number of operands");
    const DataType type = in_.back().dtype;
    Shape shape = in_[0].shape;
    for (std::size_t i = 0; i < in_.size(); ++i) {
      const bool is_condition = opcode == Opcode::select && i == 0;
      expect(in_[i].dtype == (is_condition ? DataType::boolean : type), "the types do not match");
      shape = merged(shape, in_[i].shape);
    }
    expect(accepts(opcode, type, pointwise.result), "it is not defined for these types");
    return {{pointwise.result, shape}};
  }

  Types operator()(const op::Reduce& reduce) const {
    expect(!is_opaque(in_.at(0).dtype), "it is not defined for this type");
    expect(std::ranges::adjacent_find(reduce.axes, std::greater_equal()) == reduce.axes.end(),
           "an axis is repeated");
    Shape shape = in_[0].shape;
    for (const int axis : reduce.axes) shape[checked_axis(axis)] = 1;
    return like_input(shape);
  }

  Types operator()(const op::Cumulative& cumulative) const {
    expect(!is_opaque(in_.at(0).dtype), "it is not defined for this type");
    checked_axis(cumulative.axis);
    return {in_[0]};
  }

  Types operator()(const op::Reshape& reshape) const { return like_input(reshape.shape); }

  Types operator()(const op::Transpose& transpose) const {
    Axes identity(rank());
    std::iota(identity.begin(), identity.end(), 0);
    expect(std::ranges::is_permutation(transpose.order, identity), "it does not permute the axes");
    Shape shape;
    for (const int axis : transpose.order) shape.push_back(in_[0].shape[axis]);
    return like_input(shape);
  }

  Types operator()(const op::Broadcast& broadcast) const { return of_input_rank(broadcast.shape); }

  Types operator()(const op::Slice& slice) const {
    expect(slice.starts.size() == rank() && slice.steps.size() == rank(), "the ranks differ");
    return of_input_rank(slice.shape);
  }

  Types operator()(const op::Concat& concat) const {
    Shape shape = in_.at(0).shape;
    const int axis = checked_axis(concat.axis);
    Dim total;
    for (const TensorType& part : in_) {
      expect(part.shape.size() == rank(), "the ranks differ");
      shape[axis] = part.shape[axis];
      expect(part == TensorType{in_[0].dtype, shape}, "the parts do not match");
      total = total + part.shape[axis];
    }
    shape[axis] = total;
    return like_input(shape);
  }

  Types operator()(const op::Pad& pad) const {
    expect(in_.at(1) == TensorType{in_[0].dtype, {}}, "the fill must be a scalar of the same type");
    expect(pad.before.size() == rank(), "the ranks differ");
    return of_input_rank(pad.shape);
  }

  Types operator()(const op::Gather& gather) const {
    expect(in_.at(1).dtype == DataType::int64, "indices must be int64");
    Shape shape = in_[0].shape;
    const auto place = shape.erase(shape.begin() + checked_axis(gather.axis));
    shape.insert(place, in_[1].shape.begin(), in_[1].shape.end());
    return like_input(shape);
  }

  Types operator()(const op::Scatter& scatter) const {
    expect(rank() == 2 && in_.at(1).dtype == DataType::int64 && in_[1].shape.size() == 1 &&
               in_.at(2) == TensorType{in_[0].dtype, {in_[1].shape[0], in_[0].shape[1]}},
           "it needs data [n,w], int64 rows [m] and updates [m,w]");
    expect(!scatter.combine || !is_opaque(in_[0].dtype), "it is not defined for this type");
    return {in_[0]};
  }

  Types operator()(const op::Assign& assign) const {
    expect(assign.starts.size() == rank() && assign.steps.size() == rank() &&
               in_.at(1).shape.size() == rank(),
           "the ranks differ");
    expect(in_[1].dtype == in_[0].dtype, "the types differ");
    return {in_[0]};
  }

  Types operator()(const op::TopK& top) const {
    expect(rank() >= 1 && !is_opaque(in_[0].dtype), "it needs an axis of numbers");
    Shape shape = in_[0].shape;
    shape.back() = top.k;
    return {{DataType::int64, shape}};
  }

  Types operator()(const op::MatMul& /*matmul*/) const {
    Shape left = in_.at(0).shape;
    Shape right = in_.at(1).shape;
    expect(rank() >= 2 && right.size() == rank(), "it needs matrices of one rank");
    expect(left.back() == right[rank() - 2], "the inner sizes differ");
    left.back() = right[rank() - 2] = 1;
    return contraction(merged(left, right));
  }

  Types operator()(const op::WeightOnlyMatMul& /*matmul*/) const {
    expect(in_.size() == operand::kZeros + 1 && rank() == 2,
           "it needs a matrix and four constants");
    const Shape& weights = in_[operand::kWeights].shape;
    expect(weights.size() == 2 && in_[0].shape[1] == weights[0], "the inner sizes differ");
    return like_input({in_[0].shape[0], weights[1]});
  }

  Types operator()(const op::Conv& conv) const {
    Shape shape = windowed(conv.window);
    const Shape& weights = in_.at(1).shape;
    expect(weights.size() == rank() &&
               Shape(weights.begin() + 1, weights.end() - 1) == to_shape(conv.window.kernel),
           "the weights do not have the kernel's shape");
    expect(conv.groups >= 1 && weights[0].is_multiple_of(conv.groups) &&
               weights.back() * conv.groups == shape.back(),
           "the channels do not match the weights and groups");
    shape.back() = weights[0];
    return contraction(shape);
  }

  Types operator()(const op::Pool& pool) const {
    expect(pool.is_max ? !is_opaque(in_.at(0).dtype) : is_float(in_.at(0).dtype),
           "it is not defined for this type");
    return like_input(windowed(pool.window));
  }

  Types operator()(const op::Softmax& softmax) const {
    checked_axis(softmax.axis);
    return same_floats();
  }

  Types operator()(const op::Normalize& normalize) const {
    for (const int axis : normalize.axes) checked_axis(axis);
    return same_floats();
  }

  Types operator()(const op::Attention& attention) const {
    const auto is_suitable = [](const TensorType& input) {
      return input.shape.size() == 4 && is_float(input.dtype);
    };
    expect(std::ssize(in_) == attention.operands() &&
               (attention.has_mask || !(attention.has_mask_tiles || attention.is_packed)),
           "its operands are not those that it names");
    expect(std::ranges::all_of(in_ | std::views::take(3), is_suitable),
           "it needs float operands of rank 4");
    expect(
        !attention.has_mask || is_suitable(in_[operand::kMask]) ||
            (in_[operand::kMask].shape.size() == 4 && in_[operand::kMask].dtype == kSelectingMask),
        "it needs a mask of rank 4");
    const Shape& q = in_[0].shape;
    const Shape& v = in_[2].shape;
    expect(in_[1] == TensorType{in_[0].dtype, {q[0], v[1], v[2], q[3]}} && v[0] == q[0] &&
               in_[2].dtype == in_[0].dtype && exact_div(q[2], v[2]).has_value(),
           "queries, keys and values do not match");
    expect(!attention.has_lengths ||
               (!attention.is_packed && in_.back() == TensorType{DataType::int64, {q[0]}}),
           "it needs one length for each sequence");
    Shape scores{q[0], q[2], q[1], v[1]};
    if (attention.is_packed) {
      const Dim& length = in_[operand::kMask].shape[3];
      scores = {in_.back().shape.at(0), q[2], length, length};
      expect(q[0] == 1 && q[1] == v[1] && in_.back() == TensorType{DataType::int64, {scores[0], 3}},
             "its tokens are not packed");
    }
    expect(!attention.has_mask || merged(scores, in_[operand::kMask].shape) == scores,
           "the mask does not fit");
    return like_input({q[0], q[1], q[2], v[3]});
  }

  Types operator()(const op::Recurrence& recurrence) const {
    const int end_of_states = op::Recurrence::kFirstState + recurrence.states();
    expect(std::ssize(in_) == end_of_states + recurrence.has_lengths && rank() == 3,
           "its operands are not those that it names");
    const Shape& gates = in_[0].shape;
    const Dim& hidden = in_[operand::kWeights].shape.at(0);
    const TensorType state{in_[0].dtype, {gates[1], hidden}};
    Types results(in_.begin() + op::Recurrence::kFirstState, in_.begin() + end_of_states);
    expect(gates[2] == hidden * recurrence.gates() &&
               in_[operand::kWeights] == TensorType{state.dtype, {hidden, gates[2]}} &&
               in_[operand::kBias] == TensorType{state.dtype, {gates[2]}} &&
               results == Types(results.size(), state) &&
               (!recurrence.has_lengths || in_.back() == TensorType{DataType::int64, {gates[1]}}),
           "its operands do not match");
    results.push_back({state.dtype, {gates[0], gates[1], hidden}});
    return results;
  }

  Types operator()(const op::Fourier& fourier) const {
    const auto& [type, shape] = in_.at(0);
    expect((type == DataType::float32 || type == DataType::float64) && rank() == 3 &&
               (shape[2] == 1 || shape[2] == 2),
           "it needs rows of real or complex numbers");
    return like_input({shape[0], fourier.terms, 2});
  }

  Types operator()(const op::NonZero& non_zero) const {
    expect(in_.at(0).dtype == DataType::boolean && rank() > 0, "it needs booleans with an axis");
    return {{DataType::int64, {std::ssize(in_[0].shape), non_zero.count}}};
  }

  Types operator()(const op::Suppress& suppress) const {
    expect(in_.size() >= op::Suppress::kClasses && rank() == 3, "it lacks an operand");
    const Shape scores{in_[1].shape.at(0), in_[0].shape[1]};
    const Types wanted{{DataType::float32, {in_[0].shape[0], scores[1], 4}},
                       {DataType::float32, scores},
                       {DataType::boolean, scores},
                       {DataType::float32, {}},
                       {DataType::int32, scores}};
    expect(std::ranges::equal(in_, wanted | std::views::take(in_.size())),
           "its operands do not match");
    return {{DataType::int64, {scores[0], suppress.most}}};
  }

  Types operator()(const op::QuantizeWeights& quantize) const {
    const Shape& shape = in_.at(0).shape;
    expect(is_float(in_[0].dtype) && rank() == 2, "it takes a matrix of floats");
    const std::optional<Dim> blocks = exact_div(shape[1], op::QuantizeWeights::kBlock);
    expect(blocks.has_value(), "its rows must be whole blocks");
    if (quantize.gives_scales) return {{DataType::float32, {shape[0], blocks.value()}}};
    return {{DataType::uint8, shape}};
  }

  Types operator()(const op::RoiAlign& align) const {
    const Dim& regions = in_.at(1).shape.at(0);
    expect(in_[0].dtype == DataType::float32 && rank() == 4 &&
               in_[1] == TensorType{DataType::int64, {regions}} &&
               in_.at(2) == TensorType{DataType::float32, {regions, 2, 3}},
           "its operands do not match");
    return like_input({regions, align.rows, align.columns, in_[0].shape[3]});
  }

  Types operator()(const op::ReadSizes& read) const {
    expect(in_.at(0).dtype == DataType::int64 && product(in_[0].shape) == std::ssize(read.symbols),
           "it needs one int64 for each symbol");
    return {};
  }

  Types operator()(const op::External& external) const { return external.results; }

  Types operator()(const op::If& branch) const {
    expect(in_.at(0) == TensorType{DataType::boolean, {}}, "the condition must be one boolean");
    return branch.results;
  }

  Types operator()(const op::Loop& loop) const {
    expect(in_.at(0) == TensorType{DataType::int64, {}} &&
               in_.at(1) == TensorType{DataType::boolean, {}},
           "it needs one int64 trip count and one boolean condition");
    return loop.results;
  }

 private:
  static bool accepts(Opcode opcode, DataType type, DataType result) {
    if (opcode == Opcode::bitcast) {
      return size_of(type) == size_of(result) && result != DataType::boolean;
    }
    if (opcode == Opcode::select) return result == type;
    if (is_opaque(type) || is_opaque(result)) return false;
    if (opcode == Opcode::cast) return true;
    if (result != result_type(opcode, type)) return false;
    if (opcode == Opcode::to_float8 || checks_range(opcode)) return type == DataType::float32;
    if (opcode == Opcode::from_float8) return type == DataType::uint8;
    if (needs_float(opcode)) return is_float(type);
    switch (opcode) {
      case Opcode::bit_not:
      case Opcode::bit_and:
      case Opcode::bit_or:
      case Opcode::bit_xor: return !is_float(type);
      case Opcode::shift_left:
      case Opcode::shift_right: return is_integer(type) && !is_signed_integer(type);
      case Opcode::checked_divisor: return is_integer(type);
      case Opcode::checked_index: return type == DataType::int64;
      case Opcode::min:
      case Opcode::max: return true;
      default: return gives_boolean(opcode) || type != DataType::boolean;
    }
  }

  void expect(bool holds, std::string_view problem) const {
    if (holds) return;
    std::string operands;
    for (const TensorType& input : in_)
      operands += (operands.empty() ? "" : ", ") + to_string(input);
    fail<ModelError>("{} of {}: {}", name_of(operation_), operands, problem);
  }

  std::size_t rank() const { return in_.at(0).shape.size(); }

  int checked_axis(int axis) const {
    expect(axis >= 0 && axis < rank(), "an axis is out of range");
    return axis;
  }

  Types like_input(const Shape& shape) const { return {{in_.at(0).dtype, shape}}; }

  Types of_input_rank(const Shape& shape) const {
    expect(shape.size() == rank(), "the ranks differ");
    return like_input(shape);
  }

  Types same_floats() const {
    expect(is_float(in_.at(0).dtype), "it needs floats");
    return {in_[0]};
  }

  Shape merged(Shape a, const Shape& b) const {
    expect(a.size() == b.size(), "the ranks differ");
    for (std::size_t axis = 0; axis < a.size(); ++axis) {
      if (a[axis] == 1) a[axis] = b[axis];
      expect(b[axis] == 1 || b[axis] == a[axis], "the shapes do not broadcast");
    }
    return a;
  }

  Types contraction(const Shape& shape) const {
    const DataType type = in_[0].dtype;
    if (in_.size() == 2 && is_byte(type) && is_byte(in_[1].dtype))
      return {{DataType::int32, shape}};
    expect(in_[1].dtype == type, "the types do not match");
    if (in_.size() == 2 && type == DataType::float8_e4m3fn) return {{DataType::float32, shape}};
    expect(is_float(type) || is_integer(type), "it is not defined for this type");
    expect(in_.size() == 2 || in_[2] == TensorType{compute_type(type), {shape.back()}},
           "the bias does not fit");
    return like_input(shape);
  }

  Shape windowed(const Window& window) const {
    const std::size_t spatial = window.kernel.size();
    expect(rank() == spatial + 2 && window.strides.size() == spatial &&
               window.dilations.size() == spatial && window.pads_before.size() == spatial &&
               window.output.size() == spatial,
           "the window's rank does not fit the input");
    for (const Ints* sizes : {&window.kernel, &window.strides, &window.dilations}) {
      expect(std::ranges::all_of(*sizes, [](auto size) { return size > 0 && size < (1 << 30); }),
             "kernel sizes, strides and dilations must be positive and below 2^30");
    }
    for (const Dim& pad : window.pads_before) expect(pad.upper_bound() >= 0, "a pad is negative");
    Shape shape = in_[0].shape;
    std::ranges::copy(window.output, shape.begin() + 1);
    return shape;
  }

  const Op& operation_;
  const Types& in_;
};

}  // namespace

std::vector<TensorType> infer_types(const Op& operation, const std::vector<TensorType>& inputs) {
  return std::visit(ShapeRules(operation, inputs), operation);
}

}  // namespace tinforge
