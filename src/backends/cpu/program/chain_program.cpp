// Compiles an epilogue of cheap steps for a two-register vector interpreter (simd/chain.hpp), so
// that its intermediate values never reach memory.

#include "backends/cpu/program/chain_program.hpp"

#include <array>

#include "backends/cpu/program/match_requantization.hpp"

namespace tinforge::cpu {
namespace {

using Kind = Instruction::Kind;
using enum DataType;

constexpr std::size_t kMostLinks = 32;

bool is_word(DataType type) { return type == float32 || type == int32; }

std::optional<Link::Kind> arithmetic_link(const Instruction& step) {
  const bool is_integers = step.type == int32;
  if (!is_word(step.type)) return std::nullopt;
  if (step.opcode == Opcode::add) return is_integers ? Link::Kind::add_integers : Link::Kind::add;
  if (step.opcode == Opcode::sub) return is_integers ? Link::Kind::sub_integers : Link::Kind::sub;
  if (is_integers) return std::nullopt;
  switch (step.opcode) {
    case Opcode::mul: return Link::Kind::mul;
    case Opcode::div: return Link::Kind::div;
    case Opcode::min: return Link::Kind::min;
    case Opcode::max: return Link::Kind::max;
    default: return std::nullopt;
  }
}

}  // namespace

// Each `write` appends the links that leave a step's value in the registers, or returns false.
class ChainProgram::Writer {
 public:
  Writer(const Program& program, const Sizes& sizes) : program_(program), sizes_(sizes) {}

  std::vector<Step> steps;

  bool write_all() {
    const Instruction& last = program_.steps.back();
    if (program_.rank() != 2 || program_.store.strides[1] != 1 || !write(last, true)) return false;
    steps.push_back(located(is_word(last.type) ? Link::Kind::store_words : Link::Kind::store_bytes,
                            program_.store, last.type));
    return steps.size() <= kMostLinks;
  }

 private:
  const Instruction& operand(const Instruction& step, int side) const {
    return program_.steps[step.operands[side]];
  }

  Step located(Link::Kind kind, const Affine& affine, DataType type) const {
    const auto bytes = [&](const Dim& count) { return count.evaluate(sizes_) * width_of(type); };
    return {kind, nullptr, bytes(affine.offset), bytes(affine.strides[0]),
            bytes(affine.strides[1])};
  }

  Step reading(Link::Kind kind, const Instruction& leaf) const {
    Step step = leaf.kind == Kind::load ? located(kind, leaf.affine, leaf.type) : Step{kind};
    step.leaf = &leaf;
    return step;
  }

  static bool is_leaf(const Instruction& step) {
    if (step.kind == Kind::constant || step.kind == Kind::anchor) return is_word(step.type);
    if (step.kind != Kind::load || !step.dependencies().empty()) return false;
    return step.affine.strides[1] == 1 || (step.affine.strides[1] == 0 && is_word(step.type));
  }

  static bool is_same_in_all_rows(const Instruction& step) {
    return is_leaf(step) && step.kind != Kind::anchor &&
           (step.kind == Kind::constant || step.affine.strides[0] == 0);
  }

  bool write(const Instruction& step, bool may_save) {
    // A step that is used twice is written twice, so this also bounds the work of matching.
    if (++visits_ > 8 * kMostLinks || (!is_word(step.type) && !is_byte(step.type))) return false;
    if (is_leaf(step)) {
      steps.push_back(reading(step.type == int8    ? Link::Kind::load_signed_bytes
                              : step.type == uint8 ? Link::Kind::load_unsigned_bytes
                                                   : Link::Kind::load_words,
                              step));
      return true;
    }
    if (step.kind != Kind::compute) return false;
    if (arity(step.opcode) == 1) return write(operand(step, 0), may_save) && write_unary(step);
    const std::optional<Link::Kind> kind = arithmetic_link(step);
    if (!kind) return false;
    const std::size_t start = steps.size();
    if (write_binary(*kind, operand(step, 0), operand(step, 1), may_save)) return true;
    steps.resize(start);
    return step.opcode != Opcode::sub && step.opcode != Opcode::div &&
           write_binary(*kind, operand(step, 1), operand(step, 0), may_save);
  }

  bool write_unary(const Instruction& step) {
    const DataType from = operand(step, 0).type;
    if (step.opcode == Opcode::round) {
      steps.push_back({Link::Kind::round});
    } else if (step.opcode == Opcode::checked_finite) {
      steps.push_back({Link::Kind::check_finite});
    } else if (step.opcode != Opcode::cast) {
      return false;
    } else if (from != float32 && step.type == float32) {
      steps.push_back({Link::Kind::to_float});
    } else if (from == float32 && is_byte(step.type)) {
      steps.push_back(
          {step.type == int8 ? Link::Kind::to_signed_byte : Link::Kind::to_unsigned_byte});
    } else {
      return is_byte(from) && step.type == int32;
    }
    return true;
  }

  bool write_binary(Link::Kind kind, const Instruction& left, const Instruction& right,
                    bool may_save) {
    if (is_same_in_all_rows(right)) {
      if (!write(left, may_save)) return false;
      steps.push_back(reading(kind, right));
      return true;
    }
    if (!may_save || !write(left, true)) return false;
    steps.push_back({Link::Kind::save});
    if (!write(right, false)) return false;
    steps.push_back({kind});
    return true;
  }

  const Program& program_;
  const Sizes& sizes_;
  std::size_t visits_ = 0;
};

std::optional<ChainProgram> ChainProgram::match(const Program& program, const Sizes& sizes) {
  Writer writer(program, sizes);
  if (!writer.write_all()) return std::nullopt;
  ChainProgram chain;
  chain.steps_ = std::move(writer.steps);
  return chain;
}

std::int64_t ChainProgram::run(const LaunchArgs& args, Tile anchor, std::int64_t row,
                               std::int64_t column, TileSize size) const {
  std::array<Link, kMostLinks> links;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    const auto tile_in = [&](const void* data) {
      return Tile{static_cast<std::byte*>(const_cast<void*>(data)) + step.offset +
                      row * step.row_bytes + column * step.column_bytes,
                  step.row_bytes, step.column_bytes == 0};
    };
    links[i].kind = step.kind;
    if (i + 1 == steps_.size()) links[i].operand = tile_in(args.output);
    if (step.leaf == nullptr) continue;
    links[i].operand = step.leaf->kind == Kind::anchor ? anchor
                       : step.leaf->kind == Kind::load ? tile_in(args.inputs[step.leaf->input])
                                                       : tile_in(step.leaf->value.data());
  }
  const ChainKernel& kernel = chain_kernel();
  size.columns -= size.columns % kernel.lanes;
  const std::span used = std::span(links).first(steps_.size());
  if (const std::optional<Requantization> job = match_requantization(used)) {
    requantize(*job, size);
  } else if (!kernel.run(used, size)) {
    args.report(Opcode::checked_finite);
  }
  return size.columns;
}

}  // namespace tinforge::cpu
