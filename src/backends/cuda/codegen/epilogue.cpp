#include "backends/cuda/codegen/epilogue.hpp"

#include "backends/cuda/codegen/step_printer.hpp"
#include "ir/builder.hpp"

namespace tinforge::cuda {
namespace {

class EpiloguePrinter {
 public:
  EpiloguePrinter(KernelSource& source, const Layer& layer, std::int64_t width)
      : source_(source),
        layer_(layer),
        program_(layer.program.value_or(identity_epilogue(layer.anchor_type))),
        last_axis_(program_.rank() - 1),
        width_(width),
        printer_(source, layer, program_, last_axis_, width),
        differs_by_row_(varies_along(program_, 0, last_axis_)) {}

  EpilogueRegisters print() {
    source_.constant("kEpilogueWidth", width_);
    const EpilogueRegisters registers{print_loads("Fetched", "fetch", "fetched", true),
                                      print_loads("Columns", "fetch_columns", "columns", false)};
    const std::string parameters = fmt::format(
        "const Args& a, i64 row, i64 column, const {} (&anchor)[{}], const Fetched& fetched",
        register_type(compute_type(layer_.anchor_type.dtype)), width_);
    source_.line("INLINE void finish({}, const Columns& columns) {{", parameters);
    print_positions();
    printer_.print_store("true");
    source_.line(
        "}}\nINLINE void finish({}) {{\n"
        "finish(a, row, column, anchor, fetched, fetch_columns(a, row, column));\n}}",
        parameters);
    return registers;
  }

 private:
  void print_positions() {
    printer_.print_positions("row", identity_order(last_axis_));
    source_.line("const i64 p{} = column;", last_axis_);
  }

  std::vector<int> loads(bool by_row) const {
    std::vector<int> steps;
    for (int step = 0; step < std::ssize(program_.steps); ++step) {
      if (printer_.is_plain_load(step) && differs_by_row_[step] == by_row &&
          printer_.packet_length(step) > 0) {
        steps.push_back(step);
      }
    }
    return steps;
  }

  std::int64_t print_loads(std::string_view type, std::string_view function, std::string_view name,
                           bool by_row) {
    std::int64_t registers = 0;
    source_.line("struct {} {{", type);
    for (const int step : loads(by_row)) {
      const DataType stored = layer_.inputs[program_.steps[step].input].dtype;
      source_.line("Packet<{}, {}> s{};", stored_type(stored), printer_.packet_length(step), step);
      registers += ceil_div(printer_.packet_length(step) * width_of(stored), 4);
    }
    source_.line("}};\nINLINE {0} {1}(const Args& a, i64 row, i64 column) {{\n{0} loaded;", type,
                 function);
    print_positions();
    for (const int step : loads(by_row)) {
      source_.line("loaded.s{} = {};", step, printer_.packet(step));
      printer_.supply_packet(step, fmt::format("{}.s{}", name, step));
    }
    source_.line("return loaded;\n}}");
    return registers;
  }

  KernelSource& source_;
  const Layer& layer_;
  Program program_;
  int last_axis_;
  std::int64_t width_;
  StepPrinter printer_;
  std::vector<bool> differs_by_row_;
};

}  // namespace

EpilogueRegisters print_epilogue(KernelSource& source, const Layer& layer, std::int64_t width) {
  return EpiloguePrinter(source, layer, width).print();
}

}  // namespace tinforge::cuda
