// Code generation for the accumulator machine of simd/chain.hpp. A value goes to memory only if a
// step other than the next one needs it.

#include "backends/cpu/program/chain_writer.hpp"

#include <cmath>
#include <map>
#include <optional>

#include "backends/cpu/program/byte_tables.hpp"

namespace tinforge::cpu {
namespace {

bool is_word(DataType type) {
  return type == DataType::float32 || type == DataType::int32 || type == DataType::uint32;
}

// For one row.
void truncate_to_int32(const Tile* operands, Tile result, TileSize size) {
  const void* source = operands->data;
  array_kernel(Opcode::cast, DataType::float32, DataType::int32)(&source, result.data,
                                                                 size.columns);
}

std::optional<Link::Kind> cast_link(DataType from, DataType to) {
  using enum DataType;
  if (!is_word(from) && !is_byte(from) && from != boolean) return std::nullopt;
  if (from == uint32 || to == uint32) {
    return from == to || from == boolean ? std::optional(Link::Kind::keep) : std::nullopt;
  }
  if (from == to || (to == int32 && from != float32)) return Link::Kind::keep;
  if (to == float32) return Link::Kind::to_float;
  if (to == int32) return Link::Kind::call;
  if (from != float32 || !is_byte(to)) return std::nullopt;
  return to == int8 ? Link::Kind::to_signed_byte : Link::Kind::to_unsigned_byte;
}

// The accumulator holds the first operand, or if `is_reversed`, the second.
std::optional<Link::Kind> link_for(const Program& program, const Instruction& step,
                                   bool is_reversed) {
  using enum Link::Kind;
  const Instruction& other = program.steps[is_reversed ? step.operands[0] : step.operands.back()];
  if (is_look_up(step)) return Link::Kind::look_up;
  if (step.opcode == Opcode::cast) return cast_link(other.type, step.type);
  if (is_word(step.type)) {
    if (step.opcode == Opcode::select) return select;
    if (step.opcode == Opcode::bitcast) return keep;
  }
  if (is_word(step.type) || step.type == DataType::boolean) {
    if (step.opcode == Opcode::bit_and) return bit_and;
    if (step.opcode == Opcode::bit_or) return bit_or;
  }
  if (step.type == DataType::boolean && step.opcode == Opcode::bit_not) return is_false;
  if (other.type == DataType::int32 && step.opcode == Opcode::add) return add_integers;
  if (other.type == DataType::int32 && step.opcode == Opcode::sub && !is_reversed)
    return sub_integers;
  if (other.type != DataType::float32) return std::nullopt;
  const bool is_bound =
      other.kind == Instruction::Kind::constant && !std::isnan(other.value.values<float>()[0]);
  switch (step.opcode) {
    case Opcode::neg: return neg;
    case Opcode::abs: return abs;
    case Opcode::round: return round;
    case Opcode::sigmoid: return sigmoid;
    case Opcode::exp: return exp;
    case Opcode::checked_finite: return check_finite;
    case Opcode::add: return add;
    case Opcode::sub: return is_reversed ? reversed_sub : sub;
    case Opcode::mul: return step.operands[0] == step.operands[1] ? square : mul;
    case Opcode::div: return is_reversed ? reversed_div : div;
    case Opcode::min: return is_bound ? at_most : min;
    case Opcode::max: return is_bound ? at_least : max;
    case Opcode::less: return is_reversed ? greater : less;
    case Opcode::less_equal: return is_reversed ? greater_equal : less_equal;
    case Opcode::equal: return equal;
    case Opcode::is_nan: return is_nan;
    default: break;
  }
  if (arity(step.opcode) == 1 && float_kernel(step.opcode) != nullptr) return call;
  return std::nullopt;
}

class ChainWriter {
 public:
  ChainWriter(const Program& program, const std::vector<bool>& stored)
      : program_(program), stored_(stored) {}

  void add(int index) {
    const Instruction& step = program_.steps[index];
    const std::vector<int>& operands = step.operands;
    const bool is_reversed = operands.size() == 2 && operands[0] != held_ && operands[1] == held_ &&
                             link_for(program_, step, true);
    std::vector<Link>& links = links_by_step_[index];
    if (const int first = operands[is_reversed ? 1 : 0]; first != held_)
      links.push_back(load(first));
    Link link{
        .kind = link_for(program_, step, is_reversed).value(),
        .function = step.opcode == Opcode::cast ? truncate_to_int32 : float_kernel(step.opcode),
        .table = step.value.data()};
    if (link.kind >= Link::Kind::add) link.operand = place_of(operands[is_reversed ? 0 : 1]);
    if (link.operand >= 0 && step.type == DataType::boolean) {
      if (link.kind == Link::Kind::bit_and) link.kind = Link::Kind::and_bytes;
      if (link.kind == Link::Kind::bit_or) link.kind = Link::Kind::or_bytes;
    }
    if (link.kind == Link::Kind::select) link.otherwise = place_of(operands[2]);
    if (link.kind != Link::Kind::keep) links.push_back(link);
    if (stored_[index])
      links.push_back(
          {is_word(step.type) ? Link::Kind::store_words : Link::Kind::store_bytes, index});
    held_ = index;
  }

  std::vector<Link> finish() const {
    std::vector<Link> all;
    for (const auto& [step, links] : links_by_step_)
      all.insert(all.end(), links.begin(), links.end());
    for (Link& link : all)
      link.reads_input =
          link.operand >= 0 && program_.steps[link.operand].kind == Instruction::Kind::load;
    return all;
  }

 private:
  // Spills an earlier step of the chain, if nothing holds it yet.
  int place_of(int step) {
    if (!links_by_step_.contains(step) || stored_[step]) return step;
    const auto [spill, is_new] = spills_.emplace(step, ~static_cast<int>(spills_.size()));
    if (is_new) links_by_step_[step].push_back({Link::Kind::store_words, spill->second});
    return spill->second;
  }

  Link load(int step) {
    const int place = place_of(step);
    const DataType type = program_.steps[step].type;
    if (place < 0 || is_word(type)) return {Link::Kind::load_words, place};
    return {
        type == DataType::int8 ? Link::Kind::load_signed_bytes : Link::Kind::load_unsigned_bytes,
        place};
  }

  const Program& program_;
  const std::vector<bool>& stored_;
  std::map<int, std::vector<Link>> links_by_step_;
  std::map<int, int> spills_;
  int held_ = Instruction::kNone;
};

}  // namespace

bool has_link(const Program& program, const Instruction& step) {
  return step.kind == Instruction::Kind::compute && link_for(program, step, false);
}

std::vector<Link> write_chain(const Program& program, const std::vector<int>& steps,
                              const std::vector<bool>& stored) {
  ChainWriter writer(program, stored);
  for (const int step : steps) writer.add(step);
  return writer.finish();
}

}  // namespace tinforge::cpu
