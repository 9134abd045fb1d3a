#include "runtime/executable.hpp"

#include "ir/archive.hpp"

namespace tinforge {

namespace op {

TINFORGE_ARCHIVED(Input, name, type)
TINFORGE_ARCHIVED(Constant, elements, recipe)
TINFORGE_ARCHIVED(Iota, size)
TINFORGE_ARCHIVED(SizeValues, type, values)
TINFORGE_ARCHIVED(Pointwise, opcode, result)
TINFORGE_ARCHIVED(Reduce, kind, axes)
TINFORGE_ARCHIVED(Cumulative, kind, axis)
TINFORGE_ARCHIVED(Reshape, shape)
TINFORGE_ARCHIVED(Transpose, order)
TINFORGE_ARCHIVED(Broadcast, shape)
TINFORGE_ARCHIVED(Slice, starts, steps, shape)
TINFORGE_ARCHIVED(Concat, axis)
TINFORGE_ARCHIVED(Pad, before, shape)
TINFORGE_ARCHIVED(Gather, axis)
TINFORGE_ARCHIVED(Scatter, combine, is_unique)
TINFORGE_ARCHIVED(Assign, starts, steps)
TINFORGE_ARCHIVED(TopK, k, largest)
TINFORGE_ARCHIVED(Conv, window, groups, unread_channels, pad_value)
TINFORGE_ARCHIVED(Pool, window, is_max)
TINFORGE_ARCHIVED(Softmax, axis)
TINFORGE_ARCHIVED(Normalize, axes, epsilon, centered)
TINFORGE_ARCHIVED(Attention, scale, zeroes_nan_rows, zeroes_hidden_rows, has_mask, has_mask_tiles,
                  is_packed, has_lengths, softcap)
TINFORGE_ARCHIVED(Recurrence, cell, backwards, has_lengths)
TINFORGE_ARCHIVED(Fourier, terms, is_inverse)
TINFORGE_ARCHIVED(NonZero, count)
TINFORGE_ARCHIVED(Suppress, most, pixel)
TINFORGE_ARCHIVED(WeightOnlyMatMul, levels)
TINFORGE_ARCHIVED(QuantizeWeights, bits, gives_scales)
TINFORGE_ARCHIVED(RoiAlign, rows, columns, is_max)
TINFORGE_ARCHIVED(ReadSizes, symbols, most)
TINFORGE_ARCHIVED(Loop::Carry, mode, axis)

// Their graphs have become routines.
void members(Archive& archive, If& branch) { archive(branch.results); }
void members(Archive& archive, Loop& loop) {
  archive(loop.carried, loop.results, loop.carries, loop.is_counted);
}

void members(Archive& /*archive*/, External& /*external*/) {
  fail<FileError>("code from outside has no stored form");
}

}  // namespace op

TINFORGE_ARCHIVED(TensorType, dtype, shape)
TINFORGE_ARCHIVED(Window, kernel, strides, dilations, pads_before, output)
TINFORGE_ARCHIVED(WeightReference, weight, bits)
TINFORGE_ARCHIVED(Recipe::Step, operation, type, inputs, reference)
TINFORGE_ARCHIVED(Recipe, steps)
TINFORGE_ARCHIVED(Affine, offset, strides)
TINFORGE_ARCHIVED(Instruction, kind, type, operands, opcode, reduction, constant, affine, limit,
                  input, offset, guard)
TINFORGE_ARCHIVED(StoredStep, step, place)
TINFORGE_ARCHIVED(Program, extents, row_axes, steps, store, stores_per_row, extra_stores,
                  may_approximate, column_axes, pair_distance, stores_per_pair)
TINFORGE_ARCHIVED(MaskProgram, program, type, axis_of_loop)
TINFORGE_ARCHIVED(DeviceSize, symbol, most)
TINFORGE_ARCHIVED(Operand, buffer, dtype, shape, strides, offset, is_constant)
TINFORGE_ARCHIVED(Layer, anchor, anchor_type, anchor_inputs, program, inputs, outputs, sources,
                  subgraphs, may_overflow, is_in_place, mask, device_symbol)
TINFORGE_ARCHIVED(BufferPort, name, buffer, type)
TINFORGE_ARCHIVED(Check, left, relation, right, what)
TINFORGE_ARCHIVED(LayerGraph, buffers, layers, inputs, outputs, checks, assumes_equal_sizes,
                  device_size)
TINFORGE_ARCHIVED(TacticConfig, family, parameters)
TINFORGE_ARCHIVED(Executable::Choice, config, typical)
TINFORGE_ARCHIVED(Executable::Step, choice, name, callees, prepacked)
TINFORGE_ARCHIVED(Executable::Routine, graph, steps)
TINFORGE_ARCHIVED(Executable, routines, choices, typical, allows_tf32, optimization_level,
                  runs_once, can_be_stored)

void members(Archive& archive, Buffer& buffer) {
  auto& [kind, type, value, recipe] = buffer;
  archive(kind, type, recipe);
}

std::string serialize_executable(const Executable& executable) {
  Archive archive;
  archive(const_cast<Executable&>(executable));
  return std::move(archive).written();
}

Executable parse_executable(std::string_view bytes) {
  Executable executable;
  Archive archive(bytes);
  archive(executable);
  return executable;
}

}  // namespace tinforge
