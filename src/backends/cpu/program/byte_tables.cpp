// Tables are filled by the kernels that would have run, so they give the same bits.

#include "backends/cpu/program/byte_tables.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/program/tile_operation.hpp"
#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kByteValues = 256;
// A vector's gather takes about as long as this many steps.
constexpr int kFewestTabulatedSteps = 9;

// A step as a function of the 8-bit step `source`.
struct ByteFunction {
  int source = Instruction::kNone;
  int depth = 0;
  Tensor values;
};

ByteFunction function_of(const Program& program, int index, std::span<ByteFunction> earlier) {
  const Instruction& step = program.steps[index];
  if (step.kind != Instruction::Kind::compute || fault_of(step.opcode)) return {};
  ByteFunction own;
  TileOperation::Operands operands;
  for (std::size_t i = 0; i < step.operands.size(); ++i) {
    const Instruction& operand = program.steps[step.operands[i]];
    ByteFunction& other = earlier[step.operands[i]];
    if (operand.kind == Instruction::Kind::constant) {
      operands[i] = {static_cast<std::byte*>(const_cast<void*>(operand.value.data())), 0, true};
      continue;
    }
    if (other.source == Instruction::kNone || (own.depth > 0 && other.source != own.source))
      return {};
    own = {other.source, std::max(own.depth, other.depth + 1)};
    operands[i] = {static_cast<std::byte*>(other.values.data())};
  }
  if (own.depth == 0) return {};
  own.values = Tensor(step.type, {kByteValues});
  TileOperation(step.opcode, program.steps[step.operands.back()].type, step.type)
      .run(operands, {static_cast<std::byte*>(own.values.data())}, {1, kByteValues});
  return own;
}

}  // namespace

void tabulate_functions_of_bytes(Program& program) {
  std::vector<ByteFunction> functions(program.steps.size());
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    Instruction& step = program.steps[index];
    ByteFunction& own = functions[index] = function_of(program, index, functions);
    if (own.source == Instruction::kNone && is_byte(step.type)) {
      own = {index, 0, Tensor(step.type, {kByteValues})};
      const auto bits = own.values.values<std::uint8_t>();
      std::iota(bits.begin(), bits.end(), 0);
    }
    if (own.depth < kFewestTabulatedSteps) continue;
    if (step.type != DataType::float32 && !is_byte(step.type)) continue;
    step.opcode = Opcode::cast;
    step.operands = {own.source};
    step.value = is_byte(step.type) ? converted(own.values, DataType::int32) : own.values;
  }
}

void look_up(const Instruction& step, Tile bytes, Tile result, TileSize size) {
  const auto table = step.value.values<std::uint32_t>();
  for (std::int64_t row = 0; row < size.rows; ++row) {
    for (std::int64_t i = 0; i < size.columns; ++i) {
      const std::uint32_t word = table[bytes.row<std::uint8_t>(row)[bytes.is_splat ? 0 : i]];
      if (is_byte(step.type)) {
        result.row<std::uint8_t>(row)[i] = static_cast<std::uint8_t>(word);
      } else {
        std::memcpy(result.row<float>(row) + i, &word, sizeof word);
      }
    }
  }
}

}  // namespace tinforge::cpu
