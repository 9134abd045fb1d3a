// The primitives of the tile interpreter: one opcode, reduction, strided copy or gather over a
// whole tile, by a SIMD kernel where there is one.

#include "backends/cpu/program/tile_operation.hpp"

#include <algorithm>
#include <cstring>

#include "base/convert.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kChunk = 256;
constexpr std::int64_t kShortestMeanRun = 16;

template <class Visitor>
void visit_word(std::int64_t width, const Visitor& visit) {
  switch (width) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}

template <class Word>
void copy_line(const Word* source, std::int64_t source_stride, Word* target,
               std::int64_t target_stride, std::int64_t count) {
  if (source_stride == 1 && target_stride == 1 && count >= 8) {
    std::memcpy(target, source, count * sizeof(Word));
  } else if (source_stride == 0 && target_stride == 1) {
    const Word value = *source;
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) target[i] = value;
  } else if (source_stride == 2 && target_stride == 1) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) target[i] = source[2 * i];
  } else {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) target[i * target_stride] = source[i * source_stride];
  }
}

// Where the run of guards that equal the one at `first` ends.
std::int64_t end_of_run(const std::uint8_t* guards, std::int64_t first, std::int64_t count) {
  const void* change = std::memchr(guards + first, guards[first] != 0 ? 0 : 1, count - first);
  return change == nullptr ? count : static_cast<const std::uint8_t*>(change) - guards;
}

// Masks often choose long runs, which are quicker to copy than to blend. Returns false,
// perhaps after some rows, if it meets many short ones.
bool select_by_runs(const TileOperation::Operands& operands, Tile result, TileSize size,
                    std::int64_t width) {
  if (size.columns < kShortestMeanRun) return false;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const auto* conditions = operands[0].row<std::uint8_t>(row);
    for (std::int64_t begin = 0, end = 0, runs = 0; begin < size.columns; begin = end) {
      if (++runs > 3 + begin / kShortestMeanRun) return false;
      end = operands[0].is_splat ? size.columns : end_of_run(conditions, begin, size.columns);
      const Tile& chosen = operands[conditions[begin] != 0 ? 1 : 2];
      const std::int64_t stride = chosen.is_splat ? 0 : 1;
      visit_word(width, [&]<class Word>(Word) {
        copy_line(chosen.row<Word>(row) + begin * stride, stride, result.row<Word>(row) + begin, 1,
                  end - begin);
      });
    }
  }
  return true;
}

// The run of consecutive offsets through the middle, as a pad of an image by itself has one.
std::pair<std::int64_t, std::int64_t> middle_run(const std::int64_t* offsets, std::int64_t count) {
  std::int64_t begin = count / 2;
  std::int64_t end = begin + 1;
  while (begin > 0 && offsets[begin - 1] + 1 == offsets[begin]) --begin;
  while (end < count && offsets[end - 1] + 1 == offsets[end]) ++end;
  return {begin, end};
}

}  // namespace

TileOperation::TileOperation(Opcode opcode, DataType type, DataType result)
    : opcode_(opcode),
      type_(type),
      result_(result),
      width_(width_of(type)),
      result_width_(width_of(result)),
      tile_kernel_(type == DataType::float32 && result == type ? float_kernel(opcode) : nullptr),
      array_kernel_(array_kernel(opcode, type, result)),
      check_kernel_(check_kernel(opcode)) {}

std::int64_t TileOperation::operand_width(int operand) const {
  return opcode_ == Opcode::select && operand == 0 ? 1 : width_;
}

// Rows that follow each other without gaps are one long row, which has only one ragged end.
void TileOperation::join_rows(Operands& operands, const Tile& result, TileSize& size) const {
  if (size.rows == 1 || result.row_bytes != size.columns * result_width_) return;
  Operands joined = operands;
  for (int i = 0; i < arity(opcode_); ++i) {
    Tile& tile = joined[i];
    if (size.columns == 1) tile.is_splat = tile.row_bytes == 0;
    if (tile.row_bytes != (tile.is_splat ? 0 : size.columns * operand_width(i))) return;
  }
  operands = joined;
  size = {1, size.rows * size.columns};
}

bool TileOperation::run(Operands operands, Tile result, TileSize size) const {
  join_rows(operands, result, size);
  if (check_kernel_ != nullptr && !operands[0].is_splat)
    return check_kernel_(operands[0], result, size);
  if (opcode_ == Opcode::checked_index && !operands[0].is_splat && operands[1].is_splat) {
    bool is_valid = true;
    for (std::int64_t row = 0; row < size.rows; ++row) {
      is_valid &=
          check_indices(operands[0].row<std::int64_t>(row), *operands[1].row<std::int64_t>(row),
                        result.row<std::int64_t>(row), size.columns);
    }
    return is_valid;
  }
  if (opcode_ == Opcode::select && select_by_runs(operands, result, size, width_)) return true;
  if (tile_kernel_ == nullptr) return run_as_arrays(operands, result, size);
  tile_kernel_(operands.data(), result, size);
  return true;
}

bool TileOperation::run_as_arrays(const Operands& operands, Tile result, TileSize size) const {
  const int count = arity(opcode_);
  alignas(64) std::array<std::array<std::byte, kChunk * sizeof(std::int64_t)>, 3> spread;
  std::array<const void*, 3> sources{};
  bool is_valid = true;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    for (std::int64_t column = 0; column < size.columns; column += kChunk) {
      const std::int64_t length = std::min(kChunk, size.columns - column);
      for (int i = 0; i < count; ++i) {
        const Tile& tile = operands[i];
        if (!tile.is_splat) {
          sources[i] = tile.row(row) + column * operand_width(i);
        } else if (column == 0 && (row == 0 || tile.row_bytes != 0)) {
          copy_tile({tile.row(row), 0, 0}, {spread[i].data(), 0, 1}, {1, length}, operand_width(i));
          sources[i] = spread[i].data();
        }
      }
      std::byte* target = result.row(row) + column * result_width_;
      if (array_kernel_ != nullptr) {
        array_kernel_(sources.data(), target, length);
      } else {
        is_valid &= apply(opcode_, type_, std::span(sources).first(count), result_, target, length);
      }
    }
  }
  return is_valid;
}

TileFold::TileFold(ReduceKind kind, DataType type)
    : kind_(kind),
      type_(type),
      float_kernels_(type == DataType::float32 ? float_fold_kernels(kind) : FoldKernels()),
      array_kernel_(array_fold_kernel(kind, type)),
      combine_(combiner(kind), type, type) {}

void TileFold::fold_columns(Tile source, Tile result, TileSize size) const {
  if (float_kernels_.columns != nullptr) return float_kernels_.columns(&source, result, size);
  if (array_kernel_ != nullptr) {
    for (std::int64_t row = 0; row < size.rows; ++row) {
      const void* values = source.row(row);
      array_kernel_(&values, result.row(row), size.columns);
    }
    return;
  }
  reference::visit_wide(type_, [&]<class Wide>(Wide) {
    std::array<Wide, kChunk> values;
    for (std::int64_t row = 0; row < size.rows; ++row) {
      Wide total = 0;
      for (std::int64_t column = 0; column < size.columns; column += kChunk) {
        const std::int64_t count = std::min(kChunk, size.columns - column);
        load_elements(type_, source.row(row) + column * width_of(type_), count, values.data());
        visit_kind(kind_, [&](auto kind) {
          Wide part = column == 0 ? values[0] : reference::combine(kind, total, values[0]);
#pragma GCC unroll 4
          for (std::int64_t i = 1; i < count; ++i) part = reference::combine(kind, part, values[i]);
          total = part;
        });
      }
      store_elements(&total, 1, type_, result.row(row));
    }
  });
}

void TileFold::fold_rows(Tile source, std::byte* result, TileSize size, bool is_first) const {
  if (is_first) {
    const std::int64_t width = width_of(type_);
    copy_tile(strided(source, width), {result, 0, 1}, {1, size.columns}, width);
    source.data += source.row_bytes;
    --size.rows;
  }
  if (float_kernels_.rows != nullptr && !source.is_splat)
    return float_kernels_.rows(&source, {result}, size);
  combine_.run({Tile{result}, source}, {result}, size);
}

StridedTile strided(Tile tile, std::int64_t width) {
  return {tile.data, tile.row_bytes / width, tile.is_splat ? 0 : 1};
}

void copy_tile(StridedTile source, StridedTile target, TileSize size, std::int64_t width) {
  if (size.columns == 1 && size.rows > 1) {
    return copy_tile({source.data, 0, source.row_stride}, {target.data, 0, target.row_stride},
                     {1, size.rows}, width);
  }
  if (size.rows > 1 && source.column_stride != 0) {
    if (source.row_stride == 1 && target.column_stride == 1 && source.column_stride != 1) {
      return transpose_tile({source.data, source.column_stride * width},
                            {target.data, target.row_stride * width}, {size.columns, size.rows},
                            width);
    }
    if (source.column_stride == 1 && target.row_stride == 1 && target.column_stride != 1) {
      return transpose_tile({source.data, source.row_stride * width},
                            {target.data, target.column_stride * width}, size, width);
    }
  }
  if (width == 4 && source.column_stride == 1 && target.column_stride == 1 &&
      size.columns <= kChunk) {
    std::int64_t no_offset = 0;
    return gather_word_rows({source.data, source.row_stride * width},
                            {reinterpret_cast<std::byte*>(&no_offset)},
                            {target.data, target.row_stride * width}, size);
  }
  const std::int64_t done =
      width == 4
          ? copy_near_words({source.data, source.row_stride * width}, source.column_stride,
                            {target.data, target.row_stride * width}, target.column_stride, size)
          : 0;
  if (done == size.columns) return;
  visit_word(width, [&]<class Word>(Word) {
    const auto* from = reinterpret_cast<const Word*>(source.data) + done * source.column_stride;
    auto* to = reinterpret_cast<Word*>(target.data) + done * target.column_stride;
    for (std::int64_t row = 0; row < size.rows; ++row) {
      copy_line(from + row * source.row_stride, source.column_stride, to + row * target.row_stride,
                target.column_stride, size.columns - done);
    }
  });
}

void gather_tile(StridedTile source, std::int64_t first, Tile offsets, Tile guards, Tile result,
                 TileSize size, std::int64_t width) {
  const bool has_one_offset = offsets.is_splat && offsets.row_bytes == 0;
  if ((offsets.data == nullptr || has_one_offset) && guards.data == nullptr) {
    source.data += (first + (has_one_offset ? *offsets.row<std::int64_t>(0) : 0)) * width;
    return copy_tile(source, {result.data, result.row_bytes / width, 1}, size, width);
  }
  if (width == 4 && guards.data == nullptr && offsets.is_splat &&
      (source.column_stride == 1 || size.columns == 1)) {
    return gather_word_rows({source.data + first * width, source.row_stride * width}, offsets,
                            result, size);
  }
  if (guards.data == nullptr && !offsets.is_splat && offsets.row_bytes == 0 &&
      source.column_stride == 0 && size.rows > 1) {
    const auto [begin, end] = middle_run(offsets.row<std::int64_t>(0), size.columns);
    if (end - begin > size.columns / 2 && end - begin >= kShortestMeanRun) {
      const auto gather = [&](std::int64_t column, std::int64_t count, bool is_run) {
        if (count == 0) return;
        gather_tile({source.data, source.row_stride, is_run ? 1 : 0}, first,
                    {offsets.data + column * sizeof(std::int64_t), 0, is_run}, {},
                    {result.data + column * width, result.row_bytes}, {size.rows, count}, width);
      };
      gather(begin, end - begin, true);
      gather(0, begin, false);
      return gather(end, size.columns - end, false);
    }
  }
  visit_word(width, [&]<class Word>(Word) {
    const auto* from = reinterpret_cast<const Word*>(source.data);
    const std::int64_t stride = source.column_stride;
    for (std::int64_t row = 0; row < size.rows; ++row, first += source.row_stride) {
      auto* to = result.row<Word>(row);
      const auto* guard = guards.row<std::uint8_t>(row);
      const auto* offset = offsets.row<std::int64_t>(row);
      for (std::int64_t begin = 0, end = 0; begin < size.columns; begin = end) {
        const bool is_uniform = guard == nullptr || guards.is_splat;
        end = is_uniform ? size.columns : end_of_run(guard, begin, size.columns);
        if (guard != nullptr && guard[begin] == 0) {
          std::fill(to + begin, to + end, 0);
        } else if (offset == nullptr || offsets.is_splat) {
          const std::int64_t at = first + begin * stride + (offset == nullptr ? 0 : *offset);
          copy_line(from + at, stride, to + begin, 1, end - begin);
        } else if (stride == 0) {
#pragma GCC unroll 4
          for (std::int64_t i = begin; i < end; ++i) to[i] = from[first + offset[i]];
        } else {
          for (std::int64_t i = begin; i < end; ++i) to[i] = from[first + i * stride + offset[i]];
        }
      }
    }
  });
}

}  // namespace tinforge::cpu
