// An attention layer as constants and functions for its kernel, with the mask as code.

#include "backends/cuda/tactics/attention_problem.hpp"

#include <algorithm>
#include <array>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/codegen/mask_bits.hpp"
#include "backends/cuda/codegen/step_printer.hpp"
#include "backends/cuda/cuda_backend.hpp"

namespace tinforge::cuda {
namespace {

Dim stride_of(const Operand& operand, int axis) {
  return operand.shape[axis] == 1 ? 0 : operand.strides[axis];
}

// A stored mask is a program of one load.
MaskProgram mask_program_of(const Layer& layer) {
  if (layer.mask) return *layer.mask;
  Instruction step{.kind = Instruction::Kind::constant,
                   .type = DataType::float32,
                   .value = Tensor(DataType::float32, {})};
  TensorType type{DataType::float32, {1, 1, 1, 1}};
  if (layer.as<op::Attention>()->has_mask) {
    const Operand& mask = layer.inputs[operand::kMask];
    type = {mask.dtype, mask.shape};
    step = {.kind = Instruction::Kind::load, .type = mask.dtype, .input = operand::kMask};
    for (int axis = 0; axis < 4; ++axis) step.affine.strides.push_back(stride_of(mask, axis));
  }
  return {{.extents = type.shape, .steps = {step}}, type, {0, 1, 2, 3}};
}

// Declares the positions along the keys' loops from a Key. Whole tiles start at multiples of
// `tile`.
void print_key_positions(KernelSource& source, StepPrinter& printer, const Program& program,
                         Axes loops, std::optional<std::int64_t> tile) {
  const Dim& last = program.extents.back();
  if (loops.size() == 1)
    return source.line("const i64 p{} = i64(key.first + key.lane) + key.step;", loops[0]);
  if (!tile || !last.is_constant() || !last.is_multiple_of(8))
    return printer.print_positions("key.whole() / 2", loops);
  const bool divides_tile = *tile % last.value() == 0;
  source.line("const i64 p{} = i64(key.lane) + ({}key.step) % {};", loops.back(),
              divides_tile ? "" : "key.first + ", last);
  loops.pop_back();
  printer.print_positions(divides_tile ? fmt::format("key.first / {0} + key.step / {0}", last)
                                       : fmt::format("(key.first + key.step) / {}", last),
                          loops);
}

// It gives `width` neighbouring keys. The step `sliced` is not computed, but given as bits.
void print_mask(KernelSource& source, const Layer& layer, const MaskProgram& mask,
                std::int64_t width, std::optional<std::int64_t> tile, std::optional<int> sliced) {
  const Program& program = mask.program;
  StepPrinter printer(source, layer, program, program.rank() - 1, width);
  printer.use_steady_forms();
  source.line("INLINE {}(const Args& a, u32 batch, u32 head, u32 query, {} key, Bit bit) {{",
              width == 1 ? "float mask_one" : "float2 mask_two", width == 1 ? "u32" : "Key");
  constexpr std::array kPositions{"batch", "head", "query", "key"};
  for (int axis = 0; axis < 4; ++axis) {
    const Axes loops = loops_along(mask, axis);
    if (axis == 3 && width == 2)
      print_key_positions(source, printer, program, loops, tile);
    else
      printer.print_positions(kPositions[axis], loops);
  }
  if (sliced) printer.supply_condition(*sliced, "(bit.word & bit.place << v)");
  const int last = static_cast<int>(program.steps.size()) - 1;
  printer.print(last);
  source.line("float all[{0}]; EACH(v, {0}) all[v] = op::bitcast<float>({1});\nreturn {2};\n}}",
              width, printer.value(last), width == 1 ? "all[0]" : "{all[0], all[1]}");
}

}  // namespace

AttentionSizes::AttentionSizes(const Layer& layer)
    : attention(*layer.as<op::Attention>()),
      mask(mask_type(layer)),
      batch(layer.inputs[attention.is_packed ? attention.extents_at() : 0].shape[0]),
      queries(attention.is_packed ? mask.value().shape[3] : layer.inputs[0].shape[1]),
      heads(layer.inputs[0].shape[2]),
      heads_per_key(floor_div(heads, layer.inputs[1].shape[2])),
      keys(attention.is_packed ? queries : layer.inputs[1].shape[1]),
      head_size(layer.inputs[0].shape[3].value()),
      value_head_size(layer.inputs[2].shape[3].value()),
      has_tiles(attention.has_mask_tiles && !attention.is_packed),
      gathers(layer.mask &&
              std::ranges::any_of(layer.mask->program.steps, [](const Instruction& step) {
                return step.offset != Instruction::kNone;
              })) {}

std::int64_t widest_piece(const Layer& layer, std::int64_t most) {
  for (const Operand& x : std::span(layer.inputs).first(3)) {
    for (const Dim& size :
         {x.offset, x.shape[3], stride_of(x, 0), stride_of(x, 1), stride_of(x, 2)})
      most = widest_vector(size, most);
  }
  return most;
}

bool suits_tensor_cores(const Layer& layer) {
  return layer.as<op::Attention>() && is_half(layer.anchor_type.dtype) &&
         widest_piece(layer, 8) == 8;
}

void print_attention(KernelSource& source, const Layer& layer, const AttentionPlan& plan) {
  const AttentionSizes sizes(layer);
  const op::Attention& attention = sizes.attention;
  const MaskProgram mask = mask_program_of(layer);
  const bool has_extents = attention.is_packed || attention.has_lengths;
  const bool has_whole_tiles = !has_extents && sizes.keys.is_multiple_of(plan.keys_at_once);
  const bool has_pairs = !attention.is_packed && mask.axis_of_loop.back() == 3 &&
                         mask.program.extents.back().is_multiple_of(2);
  source.line("#define HAS_MASK {:d}\n#define HAS_MASK_TILES {:d}", sizes.mask.has_value(),
              plan.skips_tiles);
  source.line("#define HAS_EPILOGUE {:d}\n#define SHARES_SCREENING {:d}", layer.program.has_value(),
              plan.lookahead != 0);
  source.line("using Element = {};", stored_type(layer.anchor_type.dtype));
  source.line("enum MaskTile : u8 {{ kZeros, kMixed, kHidden }};");
  source.line("constexpr float kScale = {:a}, kSoftcap = {:a}, kTameMagnitude = {:a};",
              attention.scale, attention.softcap, kTameMagnitude);
  source.constant("kMaskSide", kMaskTile);
  source.constant("kZeroesNanRows", attention.zeroes_nan_rows);
  source.constant("kZeroesHiddenRows", attention.zeroes_hidden_rows);
  source.constant("kHeadSize", sizes.head_size);
  source.constant("kValueHeadSize", sizes.value_head_size);
  source.constant("kIsPacked", attention.is_packed);
  source.constant("kHasLengths", attention.has_lengths);
  source.constant("kHasWholeTiles", has_whole_tiles);
  source.constant("kHasPairedMask", has_pairs);
  source.constant("kMaskSelects", mask.type.dtype == kSelectingMask);
  source.constant("kScreeningWidth", plan.piece);
  source.size_function("query_count", sizes.queries);
  source.size_function("key_count", sizes.keys);
  source.size_function("head_count", sizes.heads);
  source.size_function("heads_per_key", sizes.heads_per_key);
  source.size_function("all_heads", sizes.batch * sizes.heads);
  source.size_function("lookahead", plan.lookahead);
  const auto print_strides = [&](std::string_view name, int input) {
    for (int axis = 0; axis < 3; ++axis)
      source.size_function(fmt::format("{}_stride{}", name, axis),
                           stride_of(layer.inputs[input], axis));
  };
  for (int input = 0; const char* name : {"q", "k", "v"}) print_strides(name, input++);
  if (plan.skips_tiles) {
    print_strides("tiles", attention.tiles_at());
    source.line("INLINE const u8* mask_tiles(const Args& a) {{ return a.in{}; }}",
                attention.tiles_at());
  }
  source.line("INLINE const i64* extents(const Args& a) {{ return {}; }}",
              has_extents ? fmt::format("a.in{}", attention.extents_at()) : "nullptr");
  source.include("attention_problem");
  source.include("mask_bits");
  const auto sliced = plan.slices_mask ? print_mask_bits(source, layer, mask) : std::nullopt;
  source.constant("kHasMaskBits", sliced.has_value());
  print_mask(source, layer, mask, 1, std::nullopt, sliced);
  if (has_pairs)
    print_mask(source, layer, mask, 2,
               has_whole_tiles ? std::optional(plan.keys_at_once) : std::nullopt, sliced);
  else
    source.line("INLINE float2 mask_two(const Args&, u32, u32, u32, Key, Bit) {{ return {{}}; }}");
  source.include("attention_screening");
  print_epilogue(source, layer, plan.epilogue_width);
}

}  // namespace tinforge::cuda
