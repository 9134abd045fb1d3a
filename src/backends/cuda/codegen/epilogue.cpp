#include "backends/cuda/codegen/epilogue.hpp"

#include "backends/cuda/codegen/step_printer.hpp"
#include "ir/builder.hpp"

namespace tinforge::cuda {

std::int64_t print_epilogue(Source& source, const Layer& layer, std::int64_t width) {
  const Program program = layer.program.value_or(identity_epilogue(layer.anchor_type));
  const int last_axis = program.rank() - 1;
  StepPrinter printer(source, layer, program, last_axis, width);
  const auto print_positions = [&] {
    printer.print_positions("row", identity_order(last_axis));
    source.line("const i64 p{} = column;", last_axis);
  };

  // What every row reads alike stays in the cache, and is not worth registers.
  const std::vector<bool> differs_by_row = varies_along(program, 0, last_axis);
  std::vector<int> fetched;
  std::int64_t registers = 0;
  source.constant("kEpilogueWidth", width);
  source.line("struct Fetched {{");
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    if (!printer.is_plain_load(step) || !differs_by_row[step] || printer.packet_length(step) == 0)
      continue;
    const DataType type = layer.inputs[program.steps[step].input].dtype;
    source.line("Packet<{}, {}> s{};", stored_type(type), printer.packet_length(step), step);
    registers += ceil_div(printer.packet_length(step) * width_of(type), 4);
    fetched.push_back(step);
  }
  source.line("}};\nINLINE Fetched fetch(const Args& a, i64 row, i64 column) {{\nFetched fetched;");
  print_positions();
  for (const int step : fetched) {
    source.line("fetched.s{} = {};", step, printer.packet(step));
    printer.supply_packet(step, fmt::format("fetched.s{}", step));
  }
  source.line(
      "return fetched;\n}}\nINLINE void finish(const Args& a, i64 row, i64 column, "
      "const {} (&anchor)[{}], const Fetched& fetched) {{",
      register_type(compute_type(layer.anchor_type.dtype)), width);
  print_positions();
  printer.print_store("true");
  source.line("}}");
  return registers;
}

}  // namespace tinforge::cuda
