#include "backends/cuda/codegen/step_printer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/codegen/saturating_cast.hpp"

namespace tinforge::cuda {
namespace {

using Kind = Instruction::Kind;
constexpr int kNone = Instruction::kNone;

bool has_quick_form(Opcode opcode) {
  constexpr std::array kQuick{Opcode::add,       Opcode::sub,     Opcode::mul,
                              Opcode::exp,       Opcode::sigmoid, Opcode::gelu,
                              Opcode::gelu_tanh, Opcode::div,     Opcode::sqrt};
  return std::ranges::count(kQuick, opcode) > 0;
}

bool is_sine(const Instruction& step) {
  return step.kind == Kind::compute && step.type == DataType::float32 &&
         (step.opcode == Opcode::sin || step.opcode == Opcode::cos);
}

bool is_moderate_constant(const Instruction& step) {
  return step.kind == Kind::constant && step.type == DataType::float32 &&
         std::abs(std::log2(std::abs(step.value.values<float>()[0]))) < 64;
}

bool is_unary_check(const Instruction& step) {
  return step.kind == Kind::compute && fault_of(step.opcode) && arity(step.opcode) == 1;
}

bool checks_relu(const Program& program, const Instruction& check) {
  const Instruction& checked = program.steps[check.operands[0]];
  if (fault_of(check.opcode) != Fault::overflow || checked.kind != Kind::compute ||
      checked.opcode != Opcode::max) {
    return false;
  }
  const Instruction& floor = program.steps[checked.operands[1]];
  return floor.kind == Kind::constant && floor.value.values<float>()[0] == 0;
}

std::string fault_arguments(Opcode check) {
  return fmt::format("a.fault, a.fault_code + {}", static_cast<int>(fault_of(check).value()));
}

bool may_be_quick(const Layer& layer, const Program& program) {
  const auto jumps = [&](const Instruction& step) { return is_jump(program, step); };
  return program.may_approximate ||
         (is_half(layer.outputs[0].dtype) && std::ranges::none_of(program.steps, jumps));
}

}  // namespace

StepPrinter::StepPrinter(KernelSource& source, const Layer& layer, const Program& program,
                         int vector_axis, std::int64_t width)
    : source_(source),
      layer_(layer),
      program_(program),
      vector_axis_(vector_axis),
      width_(width),
      is_quick_(may_be_quick(layer, program)),
      is_vector_(varies_along(program, vector_axis, vector_axis + 1)),
      changes_in_row_(varies_along(program, program.rank() - program.row_axes, program.rank())) {}

void StepPrinter::use_steady_forms() {
  is_steady_ = true;
  // A mask's bits only carry its value.
  is_quick_ |= is_half(layer_.anchor_type.dtype) &&
               std::ranges::none_of(program_.steps, [&](const Instruction& step) {
                 return step.opcode != Opcode::bitcast && is_jump(program_, step);
               });
}

std::string StepPrinter::name(int step) const {
  return fmt::format("s{}{}", step, changes_in_row_[step] ? part_ : "");
}

std::string StepPrinter::value(int step) const {
  return name(step) + (is_vector_[step] ? "[v]" : "");
}

std::string StepPrinter::position(int axis) const {
  return fmt::format("p{}{}", axis, axis >= program_.rank() - program_.row_axes ? part_ : "");
}

void StepPrinter::print_positions(const std::string& index, const Axes& axes) {
  const std::string_view counter =
      counter_type(count_vectors(program_, axes, vector_axis_, width_));
  std::string rest = fmt::format("{}({})", counter, index);
  for (std::size_t i = axes.size(); i-- > 0;) {
    const std::string extent = fmt::format(
        "{}({})", counter, source_.size(count_vectors(program_, {axes[i]}, vector_axis_, width_)));
    source_.line("const i64 {} = i64({}{}) * {};", position(axes[i]), rest,
                 i > 0 ? " % " + extent : "", axes[i] == vector_axis_ ? width_ : 1);
    rest += " / " + extent;
  }
}

std::string StepPrinter::affine(const Affine& terms, bool at_lane) {
  std::string text = source_.size(terms.offset);
  for (int axis = 0; axis < program_.rank(); ++axis) {
    if (terms.strides[axis] == 0) continue;
    text +=
        fmt::format(" + ({}{}) * {}", position(axis), at_lane && axis == vector_axis_ ? " + v" : "",
                    source_.size(terms.strides[axis]));
  }
  return "(" + text + ")";
}

bool StepPrinter::is_aligned(const Affine& terms, const Dim& offset) const {
  for (int axis = 0; axis < program_.rank(); ++axis) {
    const Dim& stride = terms.strides[axis];
    if (axis == vector_axis_ ? stride != 1 : !stride.is_multiple_of(width_)) return false;
  }
  return (terms.offset + offset).is_multiple_of(width_);
}

bool StepPrinter::is_multiple_of_width(int step) const {
  const Instruction& own = program_.steps[step];
  const auto is_multiple = [&](int operand) { return is_multiple_of_width(operand); };
  if (own.kind == Kind::index) {
    return own.affine.offset.is_multiple_of(width_) &&
           std::ranges::all_of(own.affine.strides,
                               [&](const Dim& stride) { return stride.is_multiple_of(width_); });
  }
  if (own.kind != Kind::compute) return false;
  if (own.opcode == Opcode::mul)
    return program_.steps[own.operands[1]].kind == Kind::index && is_multiple(own.operands[1]);
  return own.opcode == Opcode::add && own.operands[0] != own.operands[1] &&
         std::ranges::all_of(own.operands, is_multiple);
}

bool StepPrinter::is_plain_load(int step) const {
  return program_.steps[step].kind == Kind::load && program_.steps[step].dependencies().empty();
}

std::int64_t StepPrinter::packet_length(int step) const {
  const Instruction& load = program_.steps[step];
  if (!is_vector_[step]) return 1;
  const bool is_whole =
      is_aligned(load.affine, layer_.inputs[load.input].offset) &&
      (load.guard == kNone || !is_vector_[load.guard]) &&
      (load.offset == kNone || (!is_vector_[load.offset] && is_multiple_of_width(load.offset)));
  return is_whole ? width_ : 0;
}

bool StepPrinter::is_byte_packet(int step) const {
  const Instruction& load = program_.steps[step];
  return load.kind == Kind::load && is_byte(load.type) && packet_length(step) > 0;
}

std::string StepPrinter::address(const Instruction& load, bool at_lane) {
  return fmt::format("{}, a.in{} + {}{}", load.guard == kNone ? "true" : value(load.guard),
                     load.input, affine(load.affine, at_lane),
                     load.offset == kNone ? "" : " + " + value(load.offset));
}

std::string StepPrinter::packet(int step) {
  const Instruction& load = program_.steps[step];
  return fmt::format("{}<{}, {}>({})", load_function(), packet_length(step),
                     layer_.inputs[load.input].is_constant, address(load, false));
}

std::string StepPrinter::expression(const Instruction& step) {
  switch (step.kind) {
    case Kind::constant: return literal(step.value);
    case Kind::anchor: return step.is_partner() ? "partner[v]" : "anchor[v]";
    case Kind::index: return affine(step.affine, true);
    case Kind::in_range:
      return fmt::format("u64{} < u64({})", affine(step.affine, true), source_.size(step.limit));
    case Kind::load:
      return fmt::format("{}<1, {}>({})[0]", load_function(), layer_.inputs[step.input].is_constant,
                         address(step, true));
    default: break;
  }
  if (const int first = step.operands[0];
      step.opcode == Opcode::cast && step.type == DataType::float32 && is_byte_packet(first)) {
    return fmt::format("{}_packet.byte_as_float({})", name(first), is_vector_[first] ? "v" : "0");
  }
  std::vector<std::string> operands;
  operands.reserve(step.operands.size());
  for (const int operand : step.operands) operands.push_back(value(operand));
  if (is_unary_check(step)) return operands[0];
  if (step.opcode == Opcode::checked_index) operands.push_back(fault_arguments(step.opcode));
  if (is_steady_ && step.opcode == Opcode::select && step.type == DataType::float32) {
    if (conditions_.contains(step.operands[0])) operands[0] = conditions_[step.operands[0]];
    return fmt::format("select_steady({})", fmt::join(operands, ", "));
  }
  if (is_quick_ && step.opcode == Opcode::div &&
      is_moderate_constant(program_.steps[step.operands[1]]))
    return fmt::format("{} * (1 / {})", operands[0], operands[1]);
  const bool converts = step.opcode == Opcode::cast || step.opcode == Opcode::bitcast;
  const bool is_quick = is_quick_ && step.type == DataType::float32 && has_quick_form(step.opcode);
  return fmt::format("{}::{}{}({})", is_quick ? "quick" : "op", step.opcode,
                     converts ? fmt::format("<{}>", register_type(step.type)) : "",
                     fmt::join(operands, ", "));
}

void StepPrinter::print(int step) {
  if (printed_.contains(name(step))) return;
  const Instruction& own = program_.steps[step];
  if (is_unary_check(own)) {
    // A ReLU is free in the store's conversion, unless the check comes between the two.
    const bool is_relu = checks_relu(program_, own);
    const int checked = is_relu ? program_.steps[own.operands[0]].operands[0] : own.operands[0];
    print(checked);
    source_.line("{{ {0} all[{1}]; EACH(v, {1}) all[v] = {2}; op::{3}{4}(all, {5}); }}",
                 register_type(own.type), is_vector_[checked] ? width_ : 1, value(checked),
                 own.opcode, is_relu ? "<true>" : "", fault_arguments(own.opcode));
  }
  const bool is_supplied = conditions_.contains(step);
  for (const int other : is_supplied ? std::vector<int>() : own.dependencies()) print(other);
  declare(step);
  std::string text;
  if (is_supplied) {
    text = conditions_[step] + " != 0";
  } else if (own.kind == Kind::load && packet_length(step) > 0) {
    source_.line("const auto {}_packet = {};", name(step),
                 packets_.contains(step) ? packets_[step] : packet(step));
    text = fmt::format("{}_packet[{}]", name(step), is_vector_[step] ? "v" : "0");
  } else if (is_quick_ && is_sine(own)) {
    source_.line("float {0}_all[{1}]; EACH(v, {1}) {0}_all[v] = {2}; quick::sines<{3}>({0}_all);",
                 name(step), is_vector_[step] ? width_ : 1, value(own.operands[0]),
                 own.opcode == Opcode::cos);
    text = fmt::format("{}_all[{}]", name(step), is_vector_[step] ? "v" : "0");
  } else {
    text = expression(own);
  }
  if (is_vector_[step]) {
    source_.line("{0} {1}[{2}]; EACH(v, {2}) {1}[v] = {3};", register_type(own.type), name(step),
                 width_, text);
  } else {
    source_.line("const {} {} = {};", register_type(own.type), name(step), text);
  }
}

void StepPrinter::forget_part() {
  for (int step = 0; step < std::ssize(program_.steps); ++step) {
    if (changes_in_row_[step]) printed_.erase(name(step));
  }
}

void StepPrinter::print_store(const std::string& condition) {
  print_store(static_cast<int>(program_.steps.size()) - 1, program_.store, 0, condition);
  for (int output = 1; const auto& [step, place] : program_.extra_stores)
    print_store(step, place, output++, condition);
}

void StepPrinter::print_store(int step, const Affine& place, int output,
                              const std::string& condition) {
  const bool has_lanes =
      !program_.stores_per_row || vector_axis_ < program_.rank() - program_.row_axes;
  const bool is_whole = has_lanes && is_aligned(place, layer_.outputs[output].offset);
  const auto saturating =
      is_whole && width_ % 4 == 0 ? saturating_cast_of(program_, step) : std::nullopt;
  if (saturating) step = saturating->source;
  print(step);
  const std::string_view type = register_type(program_.steps[step].type);
  const std::string address = fmt::format("a.out{} + {}", output > 0 ? std::to_string(output) : "",
                                          affine(place, !is_whole));
  if (is_whole) {
    source_.line("if ({0}) {{ {1} all[{2}]; EACH(v, {2}) all[v] = {3}; {4}({5}, all); }}",
                 condition, type, width_, value(step),
                 saturating ? fmt::format("store_quantized<{}>", saturating->quantizer) : "store",
                 address);
  } else {
    source_.line("if ({}) EACH(v, {}) {{ const {} one[1] = {{{}}}; store({}, one); }}", condition,
                 has_lanes ? width_ : 1, type, value(step), address);
  }
}

Dim count_vectors(const Program& program, const Axes& axes, int vector_axis, std::int64_t width) {
  Dim count = 1;
  for (const int axis : axes)
    count = count * floor_div(program.extents[axis], axis == vector_axis ? width : 1);
  return count;
}

std::string_view counter_type(const Dim& count) {
  return count.upper_bound() < (std::int64_t{1} << 31) ? "u32" : "u64";
}

}  // namespace tinforge::cuda
