#include "backends/cuda/codegen/epilogue.hpp"

#include <numeric>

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
        row_axes_(program_.rank() - program_.column_axes),
        has_pairs_(program_.pair_distance > 0),
        width_(has_pairs_ ? width / 2 : width),
        printer_(source, layer, program_, program_.rank() - 1, width_),
        differs_by_row_(varies_along(program_, 0, row_axes_)) {}

  EpilogueRegisters print() {
    const std::int64_t members = has_pairs_ ? 2 : 1;
    const std::int64_t stored = program_.stores_per_pair ? 1 : members;
    source_.constant("kEpilogueWidth", members * width_);
    source_.line("using Sum = {};", register_type(compute_type(layer_.anchor_type.dtype)));
    if (has_pairs_) source_.line("namespace member {{");
    const EpilogueRegisters registers{
        stored * print_loads("Fetched", "fetch", "fetched", true),
        stored * print_loads("Columns", "fetch_columns", "columns", false)};
    source_.line(
        "INLINE void finish(const Args& a, i64 row, i64 column, const Sum (&anchor)[{}], {}"
        "const Fetched& fetched, const Columns& columns) {{",
        width_, has_pairs_ ? fmt::format("const Sum (&partner)[{}], ", width_) : "");
    print_positions();
    printer_.print_store("true");
    source_.line("}}");
    if (has_pairs_) {
      source_.line("}}");
      source_.constant("kPairDistance", program_.pair_distance);
      source_.constant("kStoredMembers", stored);
      source_.include("paired_epilogue");
    }
    source_.line(
        "INLINE void finish(const Args& a, i64 row, i64 column, const Sum "
        "(&anchor)[kEpilogueWidth], "
        "const Fetched& fetched) {{\n"
        "finish(a, row, column, anchor, fetched, fetch_columns(a, row, column));\n}}");
    return registers;
  }

 private:
  void print_positions() {
    printer_.print_positions("row", identity_order(row_axes_));
    if (program_.column_axes == 1) return source_.line("const i64 p{} = column;", row_axes_);
    Axes columns(program_.column_axes);
    std::iota(columns.begin(), columns.end(), row_axes_);
    printer_.print_positions(fmt::format("u32(column) / {}", width_), columns);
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
  int row_axes_;
  bool has_pairs_;
  std::int64_t width_;
  StepPrinter printer_;
  std::vector<bool> differs_by_row_;
};

}  // namespace

EpilogueRegisters print_epilogue(KernelSource& source, const Layer& layer, std::int64_t width) {
  return EpiloguePrinter(source, layer, width).print();
}

void print_epilogue_by_element(KernelSource& source, const Layer& layer) {
  print_epilogue(source, layer, has_pairs(layer) ? 2 : 1);
  source.line("INLINE i64 column_at(i64 place) {{ return {}; }}",
              has_pairs(layer) ? "member_column(place, place % 2)" : "place");
}

std::int64_t epilogue_width(const Layer& layer, std::int64_t most) {
  if (!layer.program) return widest_vector(layer.anchor_type.shape.back(), most);
  const Dim& last = layer.program->extents.back();
  const std::int64_t distance = layer.program->pair_distance;
  return distance > 0 ? 2 * widest_vector(distance, widest_vector(last, most / 2))
                      : widest_vector(last, most);
}

std::int64_t paired_column(std::int64_t place, std::int64_t distance, std::int64_t width) {
  if (distance == 0) return place;
  const std::int64_t half = width / 2;
  const std::int64_t pair = place / width * half + place % half;
  return (pair / distance * 2 + place % width / half) * distance + pair % distance;
}

}  // namespace tinforge::cuda
