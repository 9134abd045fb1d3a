// Fused epilogues of GEMMs and convolutions. A residual and a clamp run in the microkernel's
// registers; any other runs on a staged block while it is in cache.

#include "backends/cpu/program/epilogue.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/team.hpp"

namespace tinforge::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr std::int64_t kEpilogueTileElements = 2048;

// Matches a program from its last step back to the anchor.
class SimpleMatcher {
 public:
  explicit SimpleMatcher(const Layer& layer)
      : layer_(layer), program_(layer.program.value()), step_(&program_.steps.back()) {}

  std::optional<SimpleEpilogue> match() {
    const auto output = matrix_of(program_.store);
    if (!output || layer_.outputs[0].dtype != DataType::float32) return std::nullopt;
    SimpleEpilogue simple{*output};
    take_bound(Opcode::min, simple.high);
    take_bound(Opcode::max, simple.low);
    if (simple.high == Destination{}.high) take_bound(Opcode::min, simple.high);
    if (const Instruction* added = take(Opcode::add, Kind::load)) {
      const auto residual = matrix_of(added->affine);
      if (!residual || !added->dependencies().empty()) return std::nullopt;
      if (layer_.inputs[added->input].dtype != DataType::float32) return std::nullopt;
      simple.residual_input = added->input;
      simple.residual = *residual;
    }
    const bool is_ordered = simple.low <= simple.high;
    return step_->kind == Kind::anchor && is_ordered ? std::optional(simple) : std::nullopt;
  }

 private:
  std::optional<SimpleEpilogue::Matrix> matrix_of(const Affine& affine) const {
    if (program_.rank() > 2 || affine.strides.back() != 1) return std::nullopt;
    return SimpleEpilogue::Matrix{affine.offset, program_.rank() == 2 ? affine.strides[0] : 0};
  }

  // If the step is `opcode` with an operand of `kind`, returns that one and moves to the other.
  const Instruction* take(Opcode opcode, Kind kind) {
    if (step_->kind != Kind::compute || step_->opcode != opcode) return nullptr;
    for (const int side : {0, 1}) {
      const Instruction& operand = program_.steps[step_->operands[side]];
      if (operand.kind != kind) continue;
      step_ = &program_.steps[step_->operands[1 - side]];
      return &operand;
    }
    return nullptr;
  }

  void take_bound(Opcode opcode, float& bound) {
    if (const Instruction* limit = take(opcode, Kind::constant)) {
      bound = limit->value.values<float>()[0];
    }
  }

  const Layer& layer_;
  const Program& program_;
  const Instruction* step_;
};

}  // namespace

std::optional<SimpleEpilogue> simple_epilogue(const Layer& layer) {
  if (!layer.program) return SimpleEpilogue{{0, layer.anchor_type.shape.back()}};
  return SimpleMatcher(layer).match();
}

Epilogue::Epilogue(const Layer& layer, const Sizes& sizes, TileSize most, Staging staging) {
  if (const auto simple = simple_epilogue(layer); simple && staging == Staging::if_needed) {
    simple_ = {.stride = simple->output.stride.evaluate(sizes),
               .residual_stride = simple->residual.stride.evaluate(sizes),
               .low = simple->low,
               .high = simple->high};
    output_offset_ = simple->output.offset.evaluate(sizes);
    residual_input_ = simple->residual_input;
    residual_offset_ = simple->residual.offset.evaluate(sizes);
    return;
  }
  program_ = with_explicit_casts(layer);
  tile_size_ = most;
  const auto schedule = [&] {
    tiles_.emplace(program_, sizes, Tiling{program_.rank() - 2, program_.rank() - 1, tile_size_});
  };
  schedule();
  if (!tiles_.value().stays_in_registers()) {
    tile_size_.columns = std::min(most.columns, kEpilogueTileElements);
    tile_size_.rows = std::min(most.rows, kEpilogueTileElements / tile_size_.columns);
    schedule();
  }
  staging_stride_ = staging_stride(most.columns);
  staging_bytes_ = round_up(most.rows * staging_stride_ * width_of(DataType::float32), 64);
}

std::int64_t Epilogue::workspace_bytes() const {
  return tiles_ ? staging_bytes_ + tiles_->workspace_bytes() : 0;
}

Destination Epilogue::begin(const Block& block, const LaunchArgs& args,
                            std::byte* workspace) const {
  if (tiles_) return {part_of<float>(workspace, 0), staging_stride_};
  Destination whole = simple_;
  whole.data = static_cast<float*>(args.output) + output_offset_;
  if (residual_input_ != Instruction::kNone) {
    whole.residual = static_cast<const float*>(args.inputs[residual_input_]) + residual_offset_;
  }
  return whole.at(block.row, block.column);
}

void Epilogue::end(const Block& block, const LaunchArgs& args, std::byte* workspace) const {
  if (!tiles_) return;
  const std::int64_t width = width_of(DataType::float32);
  const Ints& extents = tiles_->extents();
  const int row_axis = program_.rank() - 2;
  TileProgram::Cursor cursor{args, workspace + staging_bytes_};
  std::int64_t* position = TileProgram::position(cursor);
  for (std::int64_t row = 0; row < block.size.rows; row += cursor.size.rows) {
    std::int64_t rest = block.row + row;
    for (int axis = row_axis; axis > 0; rest /= extents[axis--])
      position[axis] = rest % extents[axis];
    position[0] = rest;
    cursor.size.rows =
        std::min({tile_size_.rows, block.size.rows - row, extents[row_axis] - position[row_axis]});
    for (std::int64_t column = 0; column < block.size.columns; column += tile_size_.columns) {
      position[row_axis + 1] = block.column + column;
      cursor.size.columns = std::min(tile_size_.columns, block.size.columns - column);
      cursor.anchor = {workspace + (row * staging_stride_ + column) * width,
                       staging_stride_ * width};
      tiles_->run(0, cursor);
    }
  }
}

}  // namespace tinforge::cpu
