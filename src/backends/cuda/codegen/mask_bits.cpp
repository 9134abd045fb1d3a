// Bit slicing of an attention mask's logic: a word holds a condition for 32 keys. One on the key
// alone is a warp's ballot, and a comparison with the key's position is a shift.

#include "backends/cuda/codegen/mask_bits.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "backends/cuda/codegen/step_printer.hpp"

namespace tinforge::cuda {
namespace {

using Kind = Instruction::Kind;
constexpr int kQueryAxis = 2;
constexpr int kKeyAxis = 3;

// An integer at the first key, and what each further key adds to it.
struct Line {
  std::string start;
  std::int64_t slope;
};

class MaskSlicer {
 public:
  MaskSlicer(KernelSource& source, const Layer& layer, const MaskProgram& mask)
      : source_(source),
        layer_(layer),
        mask_(mask),
        steps_(mask.program.steps),
        by_query_(varying_along(kQueryAxis)),
        by_key_(varying_along(kKeyAxis)) {}

  std::optional<int> print() {
    if (loops_along(mask_, kKeyAxis).size() != 1) return std::nullopt;
    // Past the last key, bits disagree with the other steps, which stay at that key.
    std::vector<bool> decides_access(steps_.size());
    for (int step = static_cast<int>(steps_.size()) - 1; step >= 0; --step) {
      const Instruction& own = steps_[step];
      const bool accesses =
          own.kind == Kind::load || (own.kind == Kind::compute && fault_of(own.opcode));
      for (const int other : own.dependencies()) {
        if (accesses || decides_access[step]) decides_access[other] = true;
      }
      if (own.type != DataType::boolean || !by_key_[step] || decides_access[step]) continue;
      ballots_.clear();
      of_rows_.clear();
      if (const auto word = word_of(step)) {
        print_function(*word);
        return step;
      }
    }
    return std::nullopt;
  }

 private:
  std::vector<bool> varying_along(int axis) const {
    const Axes loops = loops_along(mask_, axis);
    return loops.empty() ? std::vector<bool>(steps_.size())
                         : varies_along(mask_.program, loops.front(), loops.back() + 1);
  }

  std::string at_first_key(int step) {
    of_rows_.insert(step);
    return fmt::format("s{}{}", step, by_key_[step] ? "[0]" : "");
  }

  // Only sums of positions and small constants have one, as those cannot wrap.
  std::optional<std::int64_t> slope_of(int step, int depth = 0) const {
    constexpr std::int64_t kLargestConstant = std::int64_t{1} << 40;
    constexpr int kDeepestSum = 6;
    const Instruction& own = steps_[step];
    if (own.type != DataType::int64 || depth > kDeepestSum) return std::nullopt;
    if (own.kind == Kind::index) return slope_of(own.affine);
    if (own.kind == Kind::constant) {
      const std::int64_t value = own.value.values<std::int64_t>()[0];
      return value > -kLargestConstant && value < kLargestConstant ? std::optional(0)
                                                                   : std::nullopt;
    }
    if (own.kind != Kind::compute || (own.opcode != Opcode::add && own.opcode != Opcode::sub))
      return std::nullopt;
    const auto left = slope_of(own.operands[0], depth + 1);
    const auto right = slope_of(own.operands[1], depth + 1);
    if (!left || !right) return std::nullopt;
    return own.opcode == Opcode::add ? *left + *right : *left - *right;
  }

  static std::optional<std::int64_t> slope_of(const Affine& affine) {
    constexpr std::int64_t kLargestOffset = std::int64_t{1} << 40;
    const auto is_huge = [](const Dim& size) {
      return size.is_constant() &&
             (size.value() > kLargestOffset || size.value() < -kLargestOffset);
    };
    const auto is_step = [](const Dim& stride) {
      return stride == 0 || stride == 1 || stride == -1;
    };
    if (is_huge(affine.offset) || !std::ranges::all_of(affine.strides, is_step))
      return std::nullopt;
    return affine.strides.back().value();
  }

  std::optional<Line> line_of(int step) {
    const auto slope = by_key_[step] ? slope_of(step) : 0;
    if (!slope || steps_[step].type != DataType::int64) return std::nullopt;
    return Line{by_key_[step] ? at_first_key(step) : "moderate(" + at_first_key(step) + ")",
                *slope};
  }

  static std::optional<std::string> is_below(const Line& x, const Line& y, bool or_equal) {
    const std::int64_t slope = x.slope - y.slope;
    if (std::abs(slope) != 1) return std::nullopt;
    return fmt::format("keys_below<{}>({} - {} + {:d}, j)", slope, y.start, x.start, or_equal);
  }

  static std::optional<std::string> joined(const std::optional<std::string>& left, char operation,
                                           const std::optional<std::string>& right) {
    if (!left || !right) return std::nullopt;
    return fmt::format("({} {} {})", *left, operation, *right);
  }

  std::optional<std::string> comparison(int left, int right, bool or_equal) {
    const auto inside_abs = [&](int step) {
      const bool is_abs = steps_[step].kind == Kind::compute && steps_[step].opcode == Opcode::abs;
      return is_abs && by_key_[step] ? steps_[step].operands[0] : step;
    };
    const auto negated = [](const Line& line) {
      return Line{"(-" + line.start + ")", -line.slope};
    };
    const auto x = line_of(inside_abs(left));
    const auto y = line_of(inside_abs(right));
    const bool is_left_abs = inside_abs(left) != left;
    const bool is_right_abs = inside_abs(right) != right;
    if (!x || !y || (is_left_abs && is_right_abs)) return std::nullopt;
    const auto plain = is_below(*x, *y, or_equal);
    if (is_left_abs) return joined(plain, '&', is_below(negated(*x), *y, or_equal));
    return is_right_abs ? joined(plain, '|', is_below(*x, negated(*y), or_equal)) : plain;
  }

  std::optional<std::string> range_word(const Instruction& step) {
    const auto slope = slope_of(step.affine);
    if (!slope) return std::nullopt;
    std::string start = source_.size(step.affine.offset);
    for (int loop = 0; loop < mask_.program.rank(); ++loop)
      start += fmt::format(" + p{} * {}", loop, step.affine.strides[loop]);
    const Line x{"(" + start + ")", *slope};
    return joined(is_below({"0", 0}, x, true), '&',
                  is_below(x, {source_.size(step.limit), 0}, false));
  }

  // An expression for word `j` of a row.
  std::optional<std::string> word_of(int step, int depth = 0) {
    constexpr int kDeepestLogic = 8;
    if (!by_key_[step]) return fmt::format("(0u - {})", at_first_key(step));
    if (!by_query_[step]) {
      ballots_.insert(step);
      return fmt::format("ballot{}[j]", step);
    }
    const Instruction& own = steps_[step];
    if (own.kind == Kind::in_range) return range_word(own);
    if (own.kind != Kind::compute || depth == kDeepestLogic) return std::nullopt;
    const std::vector<int>& operands = own.operands;
    const auto word = [&](int operand) { return word_of(operands[operand], depth + 1); };
    switch (own.opcode) {
      case Opcode::bit_and: return joined(word(0), '&', word(1));
      case Opcode::bit_or: return joined(word(0), '|', word(1));
      case Opcode::bit_xor: return joined(word(0), '^', word(1));
      case Opcode::bit_not: return joined(word(0), '^', "~0u");
      case Opcode::less: return comparison(operands[0], operands[1], false);
      case Opcode::less_equal: return comparison(operands[0], operands[1], true);
      case Opcode::equal:
        return joined(comparison(operands[0], operands[1], true), '&',
                      comparison(operands[1], operands[0], true));
      default: return std::nullopt;
    }
  }

  StepPrinter printer_at(const std::string& query, const std::string& key) {
    StepPrinter printer(source_, layer_, mask_.program, mask_.program.rank() - 1, 1);
    printer.use_steady_forms();
    for (int axis = 0; const std::string& position : {std::string("batch"), {"head"}, query, key})
      printer.print_positions(position, loops_along(mask_, axis++));
    return printer;
  }

  void print_function(const std::string& word) {
    source_.line(
        "template <int Rows, int Words>\nINLINE void mask_bits(const Args& a, u32 batch, u32 head, "
        "const u32 (&queries)[Rows], u32 first, u32 last, u32 (&bits)[Rows][Words]) {{");
    for (const int step : ballots_) source_.line("u32 ballot{}[Words];", step);
    source_.line("EACH(j, Words) {{");
    StepPrinter of_lane = printer_at("0", "smaller(first + 32 * j + threadIdx.x % 32, last)");
    for (const int step : ballots_) {
      of_lane.print(step);
      source_.line("ballot{0}[j] = __ballot_sync(~0u, s{0}[0]);", step);
    }
    source_.line("}}\nEACH(h, Rows) {{");
    StepPrinter of_row = printer_at("queries[h]", "first");
    for (const int step : of_rows_) of_row.print(step);
    source_.line("EACH(j, Words) bits[h][j] = {};\n}}\n}}", word);
  }

  KernelSource& source_;
  const Layer& layer_;
  const MaskProgram& mask_;
  const std::vector<Instruction>& steps_;
  std::vector<bool> by_query_;
  std::vector<bool> by_key_;
  /// The steps that the word reads: for each lane's key, and at each row's first key.
  std::set<int> ballots_;
  std::set<int> of_rows_;
};

}  // namespace

Axes loops_along(const MaskProgram& mask, int axis) {
  Axes loops;
  for (int loop = 0; loop < mask.program.rank(); ++loop) {
    if (mask.axis_of_loop[loop] == axis) loops.push_back(loop);
  }
  return loops;
}

std::optional<int> print_mask_bits(KernelSource& source, const Layer& layer,
                                   const MaskProgram& mask) {
  return MaskSlicer(source, layer, mask).print();
}

}  // namespace tinforge::cuda
