#include "tools/sharding/flows.hpp"

#include <algorithm>
#include <map>
#include <ranges>

namespace tinforge {
namespace {

constexpr std::string_view kElementwise =
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
    "BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu Greater "
    "GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max "
    "Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin "
    "Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor "
    "com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu com.microsoft.QuickGelu";
constexpr std::string_view kReductions =
    "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
    "ReduceProd ReduceSum ReduceSumSquare";
constexpr std::int64_t kFirstOpsetWithSoftmaxOfOneAxis = 13;

class Rules {
 public:
  Rules(const edit::Node& node, const TensorFacts& facts, std::int64_t opset)
      : node_(node), facts_(facts), opset_(opset) {
    for (const std::string& name : node.inputs) {
      flows_.emplace_back(facts.has(name) ? facts.rank(name) : 0, kMixes);
    }
  }

  Flows apply() {
    const auto is_known = [&](const std::string& name) { return name.empty() || facts_.has(name); };
    const auto rule = table().find(node_.is_standard() ? node_.op : node_.domain + "." + node_.op);
    if (rule != table().end() && !node_.inputs.empty() && !node_.outputs.empty() &&
        facts_.has(node_.outputs[0]) && std::ranges::all_of(node_.inputs, is_known)) {
      rank_ = facts_.rank(node_.outputs[0]);
      (this->*rule->second)();
    }
    return flows_;
  }

 private:
  using Rule = void (Rules::*)();

  static const std::map<std::string, Rule>& table() {
    static const std::map<std::string, Rule> rules = [] {
      std::map<std::string, Rule> all;
      const auto add = [&](std::string_view ops, Rule rule) {
        for (const auto op : std::views::split(ops, ' ')) all[{op.begin(), op.end()}] = rule;
      };
      add(kElementwise, &Rules::elementwise);
      add(kReductions, &Rules::reduce);
      add("Attention", &Rules::attention);
      add("Concat", &Rules::concat);
      add("DequantizeLinear QuantizeLinear", &Rules::quantize);
      add("Gather", &Rules::gather);
      add("Gemm", &Rules::gemm);
      add("Hardmax LogSoftmax Softmax", &Rules::softmax);
      add("LayerNormalization RMSNormalization SimplifiedLayerNormalization", &Rules::normalize);
      add("MatMul", &Rules::matmul);
      add("RotaryEmbedding", &Rules::rotary);
      add("Slice", &Rules::slice);
      add("Split", &Rules::split);
      add("Transpose", &Rules::transpose);
      return all;
    }();
    return rules;
  }

  int rank_of(std::size_t input) const { return static_cast<int>(flows_.at(input).size()); }
  int counted(std::int64_t axis) const {
    return static_cast<int>(axis + (axis < 0 ? rank_of(0) : 0));
  }
  int axis_or(std::int64_t otherwise) const { return counted(node_.integer("axis", otherwise)); }

  // As broadcasting lines it up with the output.
  void align(std::size_t input) {
    if (rank_of(input) > rank_) return;
    for (int axis = 0; axis < rank_of(input); ++axis) {
      flows_[input][axis] = axis + rank_ - rank_of(input);
    }
  }

  // The output's axes from `first` up to `end`.
  void mix(int first, int end) {
    for (Axes& axes : flows_) {
      std::ranges::replace_if(axes, [&](int axis) { return axis >= first && axis < end; }, kMixes);
    }
  }
  void mix(int axis) { mix(axis, axis + 1); }

  void elementwise() {
    for (std::size_t input = 0; input < flows_.size(); ++input) align(input);
  }

  void reduce() {
    const std::optional<Ints> given =
        node_.op.starts_with("Arg") ? Ints{axis_or(0)} : facts_.integers(node_, "axes", 1);
    if (!given || given->empty()) return;
    const bool keeps_axes = node_.integer("keepdims", 1) != 0;
    int next = 0;
    for (int axis = 0; axis < rank_of(0); ++axis) {
      const bool is_reduced =
          std::ranges::any_of(*given, [&](std::int64_t one) { return counted(one) == axis; });
      if (!is_reduced) flows_[0][axis] = next;
      if (!is_reduced || keeps_axes) ++next;
    }
  }

  void softmax() {
    align(0);
    if (opset_ < kFirstOpsetWithSoftmaxOfOneAxis) return mix(axis_or(1), rank_);
    mix(axis_or(-1));
  }

  void normalize() {
    elementwise();
    mix(axis_or(-1), rank_);
  }

  void concat() {
    elementwise();
    mix(axis_or(0));
  }

  void split() {
    align(0);
    mix(axis_or(0));
  }

  // A forward slice that keeps an axis's length takes all of it, and so of any part of it.
  void slice() {
    const std::optional<Ints> steps = facts_.integers(node_, "steps", 4);
    if (!steps || std::ranges::any_of(*steps, [](std::int64_t step) { return step < 0; })) return;
    align(0);
    for (int axis = 0; axis < rank_; ++axis) {
      if (facts_.shape(node_.inputs[0])[axis] != facts_.shape(node_.outputs[0])[axis]) mix(axis);
    }
  }

  void transpose() {
    const edit::Attribute* order = node_.find("perm");
    for (int axis = 0; axis < rank_; ++axis) {
      flows_[0].at(order == nullptr ? rank_ - 1 - axis : counted(order->integers.at(axis))) = axis;
    }
  }

  void gather() {
    const int indexed = axis_or(0);
    for (int axis = 0; axis < rank_of(0); ++axis) {
      if (axis != indexed) flows_[0][axis] = axis < indexed ? axis : axis + rank_of(1) - 1;
    }
    for (int axis = 0; axis < rank_of(1); ++axis) flows_[1][axis] = indexed + axis;
  }

  void matmul() {
    if (rank_of(0) < 2 || rank_of(1) < 2) return;
    elementwise();
    flows_[0].back() = flows_[1][rank_of(1) - 2] = kMixes;
  }

  void gemm() {
    flows_[0].at(node_.integer("transA", 0) != 0 ? 1 : 0) = 0;
    flows_.at(1).at(node_.integer("transB", 0) != 0 ? 0 : 1) = 1;
    if (flows_.size() > 2) align(2);
  }

  void quantize() {
    if (node_.integer("block_size", 0) != 0) return;
    align(0);
    if (product(facts_.shape(node_.inputs.at(1))) != 1) mix(axis_or(1));
  }

  // A causal mask or a window counts from the first query, which only the first rank would have.
  void attention() {
    const auto is_window = [](const edit::Attribute& one) {
      return one.name.find("window") != std::string::npos;
    };
    if (std::ranges::any_of(node_.attributes, is_window)) return;
    const auto is_wanted = [](const std::string& name) { return !name.empty(); };
    if (node_.integer("is_causal", 0) != 0 || std::ranges::count_if(node_.outputs, is_wanted) > 1) {
      return;
    }
    flows_[0].at(rank_ - 2) = rank_ - 2;
    if (flows_.size() > 3 && rank_of(3) >= 2) flows_[3][rank_of(3) - 2] = rank_ - 2;
  }

  // The positions, or without them the angles, are [batch, sequence, ...].
  void rotary() {
    const bool has_positions = flows_.size() > 3 && rank_of(3) > 0;
    if (has_positions ? rank_of(3) != 2 : rank_of(1) != 3 || rank_of(2) != 3) return;
    flows_[0].at(rank_ - 2) = rank_ - 2;
    if (has_positions) {
      flows_[3][1] = rank_ - 2;
    } else {
      flows_[1][1] = flows_[2][1] = rank_ - 2;
    }
  }

  const edit::Node& node_;
  const TensorFacts& facts_;
  std::int64_t opset_;
  /// The output's.
  int rank_ = 0;
  Flows flows_;
};

}  // namespace

Flows flows_of(const edit::Node& node, const TensorFacts& facts, std::int64_t opset) {
  return Rules(node, facts, opset).apply();
}

}  // namespace tinforge
